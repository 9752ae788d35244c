"""`ewabeam report`."""

from argparse import ArgumentParser, Namespace

from ewabeam_jobs import flags
from ewabeam_jobs.summary import Summary

_EXAMPLES = """examples:
  ewabeam report readings.csv --key sensor --value temp -o report.html
  ewabeam report readings.csv --key sensor --value '*' --halflife 10min --halflife 2h
  ewabeam report history/ --key sensor --value temp --only boiler -o boiler.html

The file opens in a browser with no network, and stays under 10 MB."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, folders or globs")
    parser.add_argument(
        "-o", "--output", default="ewabeam-report.html", help="the page (default %(default)s)"
    )
    parser.add_argument(
        "--only", action="append", metavar="KEY", help="draw just this key; may be repeated"
    )
    flags.add_reject_flags(parser)
    flags.add_reading_flags(parser)
    flags.add_average_flags(
        parser, "default: beta 0.5, 0.9 and 0.98; give up to six", without=("--stats", "--window")
    )


def run(args: Namespace) -> Summary:
    from ewabeam_jobs.report.job import run_report

    return run_report(args)
