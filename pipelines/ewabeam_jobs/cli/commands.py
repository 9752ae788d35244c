"""The commands. Each one's heavy imports wait until it runs."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.summary import Summary

Run = Callable[[Settings], Summary | None]


class Command(NamedTuple):
    purpose: str
    run: Run
    examples: str
    takes: tuple[str, str] = "INPUT", "files, folders or globs"
    decays: str = "default --beta 0.9; give several for several averages"


def _run_of(module: str) -> Run:
    return lambda settings: import_module(f"ewabeam_jobs.{module}").run(settings)


def _resumed(settings: Settings) -> Summary:
    runner = "local" if settings.runner == "local" else "flink"
    with (stop := Stop()).on_signals():  # before the imports, so that a stop in them is clean
        summary: Summary = import_module(f"ewabeam_jobs.{runner}.stream").run(settings, stop)
        return summary


COMMANDS = {
    "batch": Command(
        "add averages to historical files",
        _run_of("batch"),
        """\
  ewabeam batch readings.csv --key sensor --value temp
  ewabeam batch 'logs/*.csv.gz' --key-from-file --value '*' --halflife 10min -o smooth.parquet
  ewabeam batch history/ --key sensor --value temp --stats ewa,std,zscore -o smooth/ --state state/
  ewabeam batch history/ --key sensor --value temp --alert temp_ewa=:80 --silent 1h -o smooth/

An OUTPUT that ends in .parquet, .csv or .jsonl is one file; any other is a folder of parts.""",
    ),
    "etl": Command(
        "add averages to what is new since the last run, then exit",
        _resumed,
        """\
  ewabeam etl incoming/ --key sensor --value temp -o smooth/ --state state/
  ewabeam etl 'logs/*.csv*' --key-from-file --value '*' -o smooth/ --state state/ --quiet

Each run takes the new files and appended rows. The folder stays equal to a batch job over all.""",
    ),
    "stream": Command(
        "add averages to a folder, a pipe, Kafka or MQTT, until stopped",
        _resumed,
        """\
  ewabeam stream incoming/ --key sensor --value temp -o smooth/ --state state/
  tail -F log.jsonl | ewabeam stream - --key sensor --value temp --wait 0 --state state/
  ewabeam stream kafka://localhost:9092/readings --key sensor --value temp \\
      -o kafka://localhost:9092/smooth --state state/
  ewabeam stream 'mqtt://localhost/home/+/temp' --key-from-message -o smooth/ --state state/

OUTPUT is a folder or Delta table, -, kafka://HOST/TOPIC or mqtt[s]://HOST/PREFIX.
Ctrl-C stops the stream; the same command resumes it.""",
        ("SOURCE", "a folder, - for standard input, kafka://HOST/TOPIC or mqtt[s]://HOST/FILTER"),
    ),
    "state": Command(
        "print each key's current averages from a saved state",
        _run_of("cli.state"),
        """\
  ewabeam state state/
  ewabeam state state/ --forget pump-7

A key of several columns is written as a CSV row: --forget north,pump-7""",
        ("DIR", "the folder that was given as --state"),
    ),
    "report": Command(
        "draw the readings and their averages in one HTML file",
        _run_of("report.job"),
        """\
  ewabeam report readings.csv --key sensor --value temp -o report.html
  ewabeam report readings.csv --key sensor --value '*' --halflife 10min --halflife 2h
  ewabeam report history/ --key sensor --value temp --only boiler -o boiler.html

The file opens in a browser with no network, and stays under 10 MB.""",
        decays="default: beta 0.5, 0.9 and 0.98; give up to six",
    ),
    "tune": Command(
        "find the decay that predicts the readings best",
        _run_of("tune.job"),
        """\
  ewabeam tune readings.csv --key sensor --value temp
  ewabeam tune history/ --key sensor --value temp -o best-by-key.csv
  ewabeam tune readings.csv --key sensor --value temp --halflife 5min --halflife 20min

The best decay is the one whose average comes closest to each next reading.
The last line of the output is the flag to paste.""",
        decays="default: betas from 0 to 0.9999; give your own to compare only those",
    ),
}
