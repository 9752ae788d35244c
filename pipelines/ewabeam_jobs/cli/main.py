"""Runs a command line, and turns its end into a message and an exit status."""

import atexit
import json
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from ewabeam import __version__
from ewabeam.core.threads import limited
from ewabeam.errors import EwabeamError, UsageError
from ewabeam_jobs import console, startup, summary
from ewabeam_jobs.cli.commands import COMMANDS
from ewabeam_jobs.cli.parsing import parse
from ewabeam_jobs.settings import Settings

_RUN_PURPOSE = "run a batch, etl or stream job from a YAML file; flags override it"
_HELP = """usage: ewabeam COMMAND ...

Bias-corrected exponentially weighted averages and running means, for each key.

commands:
{commands}

examples:
  ewabeam batch readings.csv --key sensor --value temp -o smooth.parquet
  ewabeam tune readings.csv --key sensor --value temp
  ewabeam etl incoming/ --key sensor --value temp -o smooth/ --state state/
  ewabeam run job.yaml --beta 0.8

'ewabeam COMMAND --help' lists a command's flags; 'ewabeam --version' gives the release."""
_RUN_HELP = """usage: ewabeam run CONFIG.yaml [FLAG ...]

Runs the job in CONFIG.yaml. Its keys are the job's flags, and flags given here override them.
${NAME} stands for an environment variable.

example:
  job: batch
  input: readings.csv
  output: smooth.parquet
  key: sensor
  value: temp
  beta: [0.9, 0.99]"""


def _concerns_users(record: logging.LogRecord) -> bool:
    """Beam warns of its missing BigQuery and MongoDB clients whenever it is imported."""
    return not re.search("apitools|bson", str(record.msg))


def _run(settings: Settings) -> None:
    console.quiet = settings.quiet
    for logger in ("root", "apache_beam.io.mongodbio"):
        logging.getLogger(logger).addFilter(_concerns_users)
    started = time.monotonic()
    ending: dict[str, Any] = {"status": "failed"}
    if settings.summary:  # first, so that no earlier run's summary outlives a kill
        Path(settings.summary).parent.mkdir(parents=True, exist_ok=True)
        Path(settings.summary).write_text('{"status": "running"}\n')
    try:
        summary.tracked(summary.Summary())
        with limited(settings.threads):
            counts = COMMANDS[settings.command].run(settings)
        ending = {"status": "done", **(asdict(counts) if counts else {})}
        if counts:
            console.note(str(counts))
    except (EwabeamError, OSError) as error:
        ending |= {"error": str(error), **asdict(summary.so_far)}
        raise
    finally:
        if settings.summary:
            ending["seconds"] = round(time.monotonic() - started, 3)
            Path(settings.summary).write_text(json.dumps(ending, indent=2) + "\n")


def main(argv: Sequence[str | os.PathLike[str]] | None = None, own_process: bool = False) -> int:
    """Run a command line, and return the exit status: 0 done, 1 failed, 2 wrong usage."""
    words = sys.argv[1:] if argv is None else [str(word) for word in argv]
    try:
        if words[:1] == ["--version"]:
            print(f"ewabeam {__version__}")
        elif words[:1] in ([], ["-h"], ["--help"], ["help"]):
            purposes = {name: one.purpose for name, one in COMMANDS.items()} | {"run": _RUN_PURPOSE}
            listed = "\n".join(f"  {name:8}{text}" for name, text in purposes.items())
            print(_HELP.format(commands=listed), file=sys.stdout if words else sys.stderr)
            return 0 if words else 2
        elif words[0] == "run" and {"-h", "--help"} & set(words):
            print(_RUN_HELP)
        else:
            settings = parse(words)
            if own_process:
                startup.prepare_command(settings.command, settings.runner == "local")
            _run(settings)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (EwabeamError, OSError, MemoryError) as error:
        cause = "out of memory: " * isinstance(error, MemoryError) + str(error)
        console.say(f"error: {cause}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        console.say("error: interrupted")
        return 1
    return 0


def entry() -> NoReturn:
    """`main` in a process of its own."""

    def leave() -> None:
        """Tearing the interpreter down is slow, and aborts if one of Arrow's threads wants it."""
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)

    status: int = 1
    atexit.register(leave)  # first, so that it runs after the libraries' own handlers
    startup.prepare_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = main(own_process=True)
    except SystemExit:  # argparse has printed a command's help
        status = 0
    sys.exit(status)
