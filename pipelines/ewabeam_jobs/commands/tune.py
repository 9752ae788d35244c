"""`ewabeam tune`."""

from argparse import ArgumentParser, Namespace

from ewabeam_jobs import flags
from ewabeam_jobs.summary import Summary

_EXAMPLES = """examples:
  ewabeam tune readings.csv --key sensor --value temp
  ewabeam tune history/ --key sensor --value temp -o best-by-key.csv
  ewabeam tune readings.csv --key sensor --value temp --halflife 5min --halflife 20min

The best decay is the one whose average comes closest to each next reading.
The last line of the output is the flag to paste."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, folders or globs")
    parser.add_argument(
        "-o", "--output", help="also write every key's best decay, to a .csv, .parquet or .jsonl"
    )
    flags.add_reject_flags(parser)
    flags.add_reading_flags(parser)
    flags.add_average_flags(
        parser,
        "default: betas from 0 to 0.9999; give your own to compare only those",
        without=("--alpha-column", "--stats", "--window", "--start"),
    )


def run(args: Namespace) -> Summary:
    from ewabeam_jobs.tune.job import run_tune

    return run_tune(args)
