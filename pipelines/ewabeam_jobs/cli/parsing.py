"""A command line as a job's settings."""

import argparse
import re
from typing import Any, NoReturn

from ewabeam.errors import UsageError, unknown
from ewabeam_jobs.cli.commands import COMMANDS
from ewabeam_jobs.cli.config import command_line
from ewabeam_jobs.cli.flags import GROUPS, commands_with, flags_of
from ewabeam_jobs.settings import Settings

_NEGATIVE = re.compile(r"-\.?\d")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(words: list[str]) -> Settings:
    split = words.index("--") if "--" in words else len(words)
    (name, *arguments), beam_flags = words[:split] or ["--"], words[split + 1 :]
    if name == "run":
        if not arguments or arguments[0].startswith("-"):
            raise UsageError("name the config first, as in: ewabeam run job.yaml --beta 0.8")
        name, arguments, from_config = command_line(arguments[0], arguments[1:])
        beam_flags = from_config + beam_flags
    if name not in COMMANDS:
        raise unknown("command", name, [*COMMANDS, "run"])
    flags, parser = flags_of(name), _parser(name)
    parsed, extra = parser.parse_known_args(_with_negative_values(arguments, name))
    given: dict[str, Any] = vars(parsed)
    for word in extra:
        if word.startswith("-") and word not in ("-", "--"):
            if others := commands_with(spelling := word.partition("=")[0]):
                raise UsageError(f"{name} takes no {spelling}; it is for {', '.join(others)}")
            raise unknown("flag", spelling, flags)
    inputs = [*given.pop("input"), *(word for word in extra if word != "--")]
    if len(inputs) > 1 and COMMANDS[name].takes[0] != "INPUT":
        parser.error(f"unexpected argument {inputs[1].partition('=')[0]!r}")
    if len(set(given.get("output", ()))) > 1:
        raise UsageError(f"a job has one output, but -o is given {len(given['output'])} times")
    for flag in set(flags.values()):
        if flag.metavar and flag.name in given:
            values = tuple(flag.parse(text, flag.words[-1]) for text in given[flag.name])
            given[flag.name] = values if flag.repeats else values[-1]
    return Settings.of(name, inputs, beam_flags, given)


def _parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    parser = _Parser(
        prog=f"ewabeam {name}",
        usage=f"%(prog)s {command.takes[0]} [FLAG ...]",
        description=f"{command.purpose[0].upper()}{command.purpose[1:]}.",
        epilog=f"examples:\n{command.examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("input", nargs="+", metavar=command.takes[0], help=command.takes[1])
    for title, flags in GROUPS.items():
        group = parser.add_argument_group(title.format(decays=command.decays))
        for flag in (flag for flag in flags if name in flag.commands):
            text = flag.help.replace("%", "%%")
            if flag.metavar:
                group.add_argument(*flag.words, action="append", metavar=flag.metavar, help=text)
            else:
                group.add_argument(*flag.words, action="store_true", help=text)
    return parser


def _with_negative_values(words: list[str], command: str) -> list[str]:
    """argparse would take the values in `--missing -200,0` and `--start -1e3` for flags."""
    takers = {word for word, flag in flags_of(command).items() if flag.metavar}
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in takers and _NEGATIVE.match(word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
