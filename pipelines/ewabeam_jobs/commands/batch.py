"""`ewabeam batch`."""

from argparse import ArgumentParser, Namespace

from ewabeam_jobs import flags
from ewabeam_jobs.summary import Summary

_EXAMPLES = """examples:
  ewabeam batch readings.csv --key sensor --value temp
  ewabeam batch 'logs/*.csv.gz' --key-from-file --value '*' --halflife 10min -o smooth.parquet
  ewabeam batch history/ --key sensor --value temp --stats ewa,std,zscore -o smooth/ --state state/

An OUTPUT that ends in .parquet, .csv or .jsonl is one file; any other is a folder of parts."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, folders or globs")
    flags.add_job_flags(parser)
    flags.add_reading_flags(parser)
    flags.add_average_flags(parser)


def run(args: Namespace) -> Summary:
    from ewabeam_jobs.local.batch import run_batch

    return run_batch(args)
