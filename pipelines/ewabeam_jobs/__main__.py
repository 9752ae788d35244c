from ewabeam_jobs.cli import entry

entry()
