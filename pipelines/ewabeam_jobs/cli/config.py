"""A YAML config, turned into the command line that it stands for."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from ewabeam.decay import DECAY_OPTIONS
from ewabeam.errors import UsageError, unknown
from ewabeam_jobs.cli.flags import JOBS, Flag, commands_with, flags_of

MAX_BYTES = 1 << 20
MAX_DEPTH = 10
_ALIASES = {"inputs": "input", "source": "input", "sink": "output", "command": "job"}
_SWITCHES = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)
# A flag from one of these groups replaces the config's whole group.
_GROUPS = (
    DECAY_OPTIONS,
    ("key", "no_key", "key_from_file", "key_from_message"),
    ("time", "no_time"),
)


class _Loader(yaml.BaseLoader):
    """Keeps every scalar as typed, so that 007, no and 12:30 stay text."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("~", "null"):
            node.value = ""
        if isinstance(node, yaml.MappingNode):
            names = [_normal(key.value) for key, _ in node.value if isinstance(key.value, str)]
            if len(set(names)) < len(names):
                raise yaml.YAMLError(f"{max(names, key=names.count)!r} is given twice")
        return node


def command_line(path: str, overrides: list[str]) -> tuple[str, list[str], list[str]]:
    """The config's job, its arguments with `overrides` in their place, and Beam's flags."""
    settings = _load(path)
    job = str(settings.pop("job", "") or "batch").lower()
    if job not in JOBS:
        raise unknown(f"job in {path}:", job, JOBS)
    flags = {_normal(word): flag for word, flag in flags_of(job).items()}
    given = [flags.get(_normal(word.split("=")[0])) for word in overrides if word.startswith("-")]
    overridden = {flag.name for flag in given if flag}
    overridden.update(*(group for group in _GROUPS if overridden & set(group)))

    inputs = [text for text in _texts("input", settings.pop("input", "")) if text]
    if not inputs:
        raise UsageError(f"{path} must name its input, as in 'input: readings.csv'")
    beam = settings.pop("beam", "") or []
    beam_flags = [f"--{text.lstrip('-')}" for text in _texts("beam", beam)]
    arguments = []
    for name, value in settings.items():
        flag = flags.get(name) or flags.get(name.removesuffix("s"))
        if flag is None:
            if others := commands_with(f"--{name.replace('_', '-')}"):
                raise UsageError(f"{path}: {job} takes no {name}; it is for {', '.join(others)}")
            raise unknown(
                f"key in {path}:", name, [*(n for n in flags if len(n) > 1), "input", "job"]
            )
        if value != "" and (flag.name not in overridden or flag.name.endswith("_option")):
            arguments += _flags(name, flag, value)
    return job, [*arguments, *overrides, "--", *inputs], beam_flags


def _load(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise yaml.YAMLError("it is larger than 1 MiB")
        settings = yaml.load(content, _Loader)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # Without the line itself, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line} is not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UsageError(f"{path} is not a usable config: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path} must hold 'name: value' lines, such as 'input: readings.csv'")
    return {_ALIASES.get(_normal(name), _normal(name)): value for name, value in settings.items()}


def _normal(name: str) -> str:
    return re.sub("[- ]", "_", name.strip().lstrip("-").lower())


def _flags(name: str, flag: Flag, value: Any) -> list[str]:
    word, texts = flag.words[-1], _texts(name, value)
    if len(texts) > 1 and not flag.repeats:
        raise UsageError(f"{name} takes one value, not a list")
    if flag.metavar:
        return [f"{word}={text}" for text in texts]
    if any(text.lower() not in _SWITCHES for text in texts):
        raise UsageError(f"{name} must be true or false, not {texts[0]!r}")
    return [word for text in texts if _SWITCHES[text.lower()]]


def _texts(name: str, value: Any) -> list[str]:
    if isinstance(value, dict) and all(isinstance(item, str) for item in value.values()):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and "\0" not in item for item in items):
        raise UsageError(f"{name} must be a value, a list of values or 'name: value' lines")
    return [re.sub(r"\$\{(\w+)\}", _variable, item) for item in items]


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise UsageError(f"the config uses {match[0]}, but no such environment variable is set")
    return os.environ[match[1]]
