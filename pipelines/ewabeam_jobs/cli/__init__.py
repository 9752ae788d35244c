"""The `ewabeam` command: from flags and configs to a job's typed settings."""

from ewabeam_jobs.cli.main import entry, main

__all__ = ["entry", "main"]
