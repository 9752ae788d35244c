"""`ewabeam stream`."""

from argparse import ArgumentParser, Namespace
from importlib import import_module

from ewabeam_jobs.settings import Settings, add_resuming_flags
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.summary import Summary

_EXAMPLES = """examples:
  ewabeam stream incoming/ --key sensor --value temp -o smooth/ --state state/
  tail -F log.jsonl | ewabeam stream - --key sensor --value temp --wait 0 --state state/
  ewabeam stream kafka://localhost:9092/readings --key sensor --value temp \\
      -o kafka://localhost:9092/smooth --state state/
  ewabeam stream 'mqtt://localhost/home/+/temp' --key-from-message -o smooth/ --state state/

OUTPUT is a folder, - or a kafka:// URL. Ctrl-C stops the stream; the same command resumes it."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "input",
        metavar="SOURCE",
        help="a folder to watch, - for standard input, kafka://HOST/TOPIC or mqtt[s]://HOST/FILTER",
    )
    add_resuming_flags(parser, stream=True)


def run(args: Namespace) -> Summary | None:
    if args.runner != "local":
        summary: Summary | None = import_module("ewabeam_jobs.flink.stream").run(args)
        return summary
    settings = Settings.of(args)
    with (stop := Stop()).on_signals():
        from ewabeam_jobs.local.stream import run_job

        return run_job(args, settings, stop)
