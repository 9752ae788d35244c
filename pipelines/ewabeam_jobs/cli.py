"""The `ewabeam` command. A command's heavy imports wait until it runs."""

import argparse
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
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from ewabeam import __version__
from ewabeam.errors import EwabeamError, UsageError, unknown
from ewabeam_jobs import console, startup

COMMANDS = {
    "batch": "add averages to historical files",
    "etl": "add averages to what is new since the last run, then exit",
    "stream": "add averages to a folder, a pipe, Kafka or MQTT, until stopped",
    "run": "run a batch, etl or stream job from a YAML file; flags override it",
    "state": "print each key's current averages from a saved state",
    "report": "draw the readings and their averages in one HTML file",
    "tune": "find the decay that predicts the readings best",
}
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _command(name: str) -> ModuleType:
    return import_module(f"ewabeam_jobs.commands.{name}")


def _parser(name: str) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=f"ewabeam {name}",
        description=COMMANDS[name].capitalize() + ".",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    # So that --missing -200,0 and --start -1e3 are values and not flags.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    _command(name).add_arguments(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")
    parser.add_argument("--summary", metavar="FILE", help="write how the run ended, as JSON")
    needed = [a.metavar for a in parser._actions if not a.option_strings]
    parser.usage = parser.usage or f"%(prog)s {' '.join(map(str, needed))} [FLAG ...]"
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    split = words.index("--") if "--" in words else len(words)
    (name, *arguments), beam_args = words[:split] or ["--"], words[split + 1 :]
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    if name == "run":
        from ewabeam_jobs.config import command_line

        if not arguments or arguments[0].startswith("-"):
            raise UsageError("name the config first, as in: ewabeam run job.yaml --beta 0.8")
        name, arguments, from_config = command_line(arguments[0], arguments[1:], _parser)
        beam_args = from_config + beam_args
    parser = _parser(name)
    args, extra = parser.parse_known_args(arguments)
    for word in extra:
        if word.startswith("-") and word not in ("-", "--"):
            raise unknown("flag", word.partition("=")[0], parser._option_string_actions)
    if extra := [word for word in extra if word != "--"]:
        if not isinstance(getattr(args, "input", None), list):
            parser.error(f"unexpected argument {extra[0].partition('=')[0]!r}")
        args.input += extra
    if beam_args and getattr(args, "runner", "local") == "local":
        raise UsageError("flags after -- go to Beam, and need a --runner other than local")
    args.command, args.beam_args = name, beam_args
    return args


def _concerns_users(record: logging.LogRecord) -> bool:
    """Beam warns of its missing BigQuery and MongoDB clients whenever it is imported."""
    return not re.search("apitools|bson", str(record.msg))


def _run(args: argparse.Namespace) -> None:
    console.quiet = args.quiet
    for logger in ("root", "apache_beam.io.mongodbio"):
        logging.getLogger(logger).addFilter(_concerns_users)
    started = time.monotonic()
    ending: dict[str, Any] = {"status": "failed"}
    if args.summary:  # first, so that no earlier run's summary outlives a kill
        Path(args.summary).parent.mkdir(parents=True, exist_ok=True)
        Path(args.summary).write_text('{"status": "running"}\n')
    try:
        summary = _command(args.command).run(args)
        ending = {"status": "done", **(asdict(summary) if summary else {})}
        if summary:
            console.note(str(summary))
    except (EwabeamError, OSError) as error:
        ending["error"] = str(error)
        raise
    finally:
        if args.summary:
            ending["seconds"] = round(time.monotonic() - started, 3)
            Path(args.summary).write_text(json.dumps(ending, indent=2) + "\n")


def main(argv: Sequence[str | os.PathLike[str]] | None = None, own_process: bool = False) -> int:
    """Run a command line, and return the exit status: 0 done, 1 failed, 2 wrong usage."""
    words = sys.argv[1:] if argv is None else [str(word) for word in argv]
    try:
        if words[:1] == ["--version"]:
            print(f"ewabeam {__version__}")
        elif words[:1] in ([], ["-h"], ["--help"], ["help"]):
            listed = "\n".join(f"  {name:8}{text}" for name, text in COMMANDS.items())
            print(_HELP.format(commands=listed), file=sys.stdout if words else sys.stderr)
            return 0 if words else 2
        elif words[0] == "run" and {"-h", "--help"} & set(words):
            print(_RUN_HELP)
        else:
            args = _parse(words)
            if own_process:
                startup.prepare_command(args.command, getattr(args, "runner", "local") == "local")
            _run(args)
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
    startup.prepare_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main(own_process=True)
    # Tearing the interpreter down is slow, and aborts if one of Arrow's threads still wants it.
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
