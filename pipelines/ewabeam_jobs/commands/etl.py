"""`ewabeam etl`."""

from argparse import ArgumentParser, Namespace

from ewabeam.errors import UsageError
from ewabeam_jobs.settings import Settings, add_resuming_flags
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.summary import Summary

_EXAMPLES = """examples:
  ewabeam etl incoming/ --key sensor --value temp -o smooth/ --state state/
  ewabeam etl 'logs/*.csv*' --key-from-file --value '*' -o smooth/ --state state/ --quiet

Each run takes the new files and appended rows. The folder stays equal to one batch job over all."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, folders or globs")
    add_resuming_flags(parser, stream=False)


def run(args: Namespace) -> Summary:
    settings = Settings.of(args)
    if args.runner != "local":
        raise UsageError("etl runs on the local runner; on a cluster, use batch or stream")
    with (stop := Stop()).on_signals():
        from ewabeam_jobs.local.stream import run_job

        return run_job(args, settings, stop)
