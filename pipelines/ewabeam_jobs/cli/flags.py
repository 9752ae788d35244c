"""The one table of options. Each is a flag, and a key in a config.

An option goes to the field of its name in `Settings` or `ReadOptions`, or to the library's option
of that name. Its default stands there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ewabeam.durations import parse_duration
from ewabeam.errors import UsageError
from ewabeam.options import STATS
from ewabeam_jobs.connectors.addresses import parse_client_option
from ewabeam_jobs.metrics.place import parse_metrics_place

RESUMING = ("etl", "stream")
JOBS = ("batch", *RESUMING)
FOLDING = (*JOBS, "report", "tune")
EVERY = (*FOLDING, "state")
_DRAWN = (*JOBS, "report")
_STREAM = ("stream",)

Parse = Callable[[str, str], Any]  # takes the text and the flag, which its errors name


class Flag(NamedTuple):
    spelling: str  # as in the help; ... at the end if it may be repeated
    help: str
    commands: tuple[str, ...] = FOLDING
    parse: Parse = lambda text, _: text

    @property
    def words(self) -> list[str]:
        return [word for word in self.spelling.split() if word.startswith("-")]

    @property
    def name(self) -> str:
        return self.words[-1].lstrip("-").replace("-", "_")

    @property
    def metavar(self) -> str | None:
        """None for a switch."""
        return next(iter(self.spelling.split()[len(self.words) :]), None)

    @property
    def repeats(self) -> bool:
        return self.spelling.endswith(" ...")


def _one_of(*choices: str) -> Parse:
    def parse(text: str, flag: str) -> str:
        if text.lower() not in choices:
            raise UsageError(f"{flag} {text!r} must be one of {', '.join(choices)}")
        return text.lower()

    return parse


def _duration_or_never(text: str, flag: str) -> int | None:
    return None if text.lower() == "never" else parse_duration(text, flag)


def _whole(text: str, flag: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"{flag} {text!r} must be a whole number") from None


GROUPS: dict[str, list[Flag]] = {
    "job": [
        Flag("-o --output OUTPUT", "where the rows go (default: standard output)", JOBS),
        Flag("-o --output FILE.html", "the page (default ewabeam-report.html)", ("report",)),
        Flag("-o --output FILE", "also write every key's best decay to this table", ("tune",)),
        Flag(
            "--format FORMAT",
            "parquet, csv, jsonl or delta, where OUTPUT does not say",
            JOBS,
            _one_of("parquet", "csv", "jsonl", "delta"),
        ),
        Flag(
            "--partition-by day|month",
            "partition a Delta table by its rows' times, in UTC",
            JOBS,
            _one_of("day", "month"),
        ),
        Flag("--format FORMAT", "csv (default) or jsonl", ("state",), _one_of("csv", "jsonl")),
        Flag("--state DIR", "the folder that keeps each key's state from run to run", JOBS),
        Flag(
            "--runner NAME",
            "local (default), flink or any Beam runner, with flags after --",
            ("batch",),
        ),
        Flag("--runner NAME", "local (default), or flink with its flags after --", _STREAM),
        Flag("--runner NAME", "only local; on a cluster, use batch or stream", ("etl",)),
        Flag("--only KEY ...", "draw just this key; may be repeated", ("report",)),
        Flag("--forget KEY ...", "start this key afresh; the job must be stopped", ("state",)),
        Flag("--rejects FILE", "JSON Lines of what could not be read (default: beside the output)"),
        Flag("--strict", "fail at the first reject"),
        Flag("--threads N", "use at most so many cores (default: all that it may)", parse=_whole),
        Flag("-q --quiet", "print errors only", EVERY),
        Flag("--summary FILE", "write how the run ended, as JSON", EVERY),
    ],
    "resuming": [
        Flag(
            "--late refold|reject",
            "for a row before its key's last (default: reject; etl refolds Parquet and Delta)",
            RESUMING,
            _one_of("refold", "reject"),
        ),
        Flag(
            "--on-change WHAT",
            "if the options differ from the state's: rebuild the output, or continue from here",
            RESUMING,
            _one_of("rebuild", "continue"),
        ),
        Flag(
            "--settle TIME",
            "take an unfinished line or file after it has rested this long (default 10s)",
            RESUMING,
            parse_duration,
        ),
        Flag(
            "--expire TIME",
            "forget the keys that have been silent this long (default never)",
            RESUMING,
            _duration_or_never,
        ),
        Flag(
            "--wait TIME",
            "hold rows this long, so that those out of order are not late (default 5s)",
            _STREAM,
            parse_duration,
        ),
        Flag(
            "--max-future TIME",
            "reject a row this far ahead of the clock (default 1h), or never",
            RESUMING,
            _duration_or_never,
        ),
    ],
    "watching": [
        Flag(
            "--alert COL=MIN:MAX ...",
            "an event when a value or stat leaves this range, as temp_ewa=:80; may be repeated",
            _DRAWN,
        ),
        Flag("--alert-after N", "it takes N rows in a row to raise or clear (default 1)", _DRAWN),
        Flag("--silent TIME", "an event when a key has had no reading for this long", _DRAWN),
        Flag(
            "--events DEST",
            "a JSON Lines file (default: beside the output), kafka:// or mqtt://",
            JOBS,
        ),
        Flag(
            "--events-option NAME=VALUE ...",
            "a setting of the events' client",
            JOBS,
            parse_client_option,
        ),
        Flag(
            "--metrics [HOST:]PORT|FILE.prom",
            "serve metrics for Prometheus (on loopback unless HOST is given), or write them",
            RESUMING,
            parse_metrics_place,
        ),
        Flag(
            "--metrics FILE.prom", "write metrics for Prometheus", ("batch",), parse_metrics_place
        ),
    ],
    "brokers": [
        Flag("--key-from-message", "key by Kafka key or MQTT topic", _STREAM),
        Flag(
            "--from WHERE",
            "where Kafka first starts: earliest (default), latest or a time",
            _STREAM,
        ),
        Flag(
            "--source-option NAME=VALUE ...",
            "a setting of the source's client",
            _STREAM,
            parse_client_option,
        ),
        Flag(
            "--sink-option NAME=VALUE ...",
            "a setting of the output's client",
            RESUMING,
            parse_client_option,
        ),
    ],
    "columns (--key, --value and --time may be repeated)": [
        Flag("--key COL ...", "the column that tells the series apart (default: one series)"),
        Flag("--value COL ...", "the column to average; '*' is every numeric column"),
        Flag("--time COL ...", "the time column; repeat it for date + time"),
        Flag("--key-from-file", "use each file's name as the key"),
        Flag("--no-key", "insist that the rows are one series"),
        Flag("--no-time", "go by row order"),
        Flag("--keep COL ...", "pass only these further columns through (default: all)"),
    ],
    "reading (needed only where the data does not settle it)": [
        Flag("--time-format FORMAT", "day-first, month-first, or a pattern such as %d/%m/%Y"),
        Flag("--time-unit UNIT", "what a numeric time counts: s, ms, us, ns, min, h, d or excel"),
        Flag("--timezone ZONE", "the zone of times that give none, such as Europe/Berlin"),
        Flag("--missing TEXT ...", "a further marker of a missing reading, such as -200"),
        Flag("--since DATE", "reject the rows before this date or time"),
        Flag(
            "--valid COL=MIN:MAX ...",
            "outside this range, or a list such as COL=Good,OK, readings are missing",
        ),
        Flag("--delimiter CHAR", "the separator between fields"),
        Flag("--decimal CHAR", "the decimal mark: . or ,"),
        Flag("--encoding NAME", "such as cp1252 or utf-16"),
        Flag("--skip-rows N", "the number of lines above the header", parse=_whole),
        Flag("--columns A,B,... ...", "the columns' names, for a file with no header"),
        Flag("--sheet NAME", "the sheet of a workbook"),
    ],
    "decay ({decays})": [
        Flag("--beta B ...", "the share that the past keeps at each reading, 0 <= B < 1"),
        Flag("--alpha A ...", "the learning rate, 1 - beta"),
        Flag("--memory N ...", "average over about the last N readings"),
        Flag("--span N ...", "as in pandas"),
        Flag("--com N ...", "as in pandas"),
        Flag("--halflife N|TIME ...", "in readings, or in time, such as 90s, 1.5h or 7d"),
        Flag(
            "--alpha-column COL ...",
            "a column with each row's own learning rate",
            _DRAWN,
        ),
    ],
    "kinds of sensor": [
        Flag("--long", "make each number or on/off field a series; --value takes patterns", JOBS),
        Flag("--hold", "each reading holds until the next row; needs a --halflife in time"),
        Flag("--counter COL ...", "a value that is a meter: average its rise per second"),
        Flag("--angle COL ...", "a value that is a direction in degrees"),
        Flag("--weight-column COL", "a column with each reading's weight, 0 or more"),
        Flag(
            "--stale TIME",
            "leave the averages empty once the last reading is older than this",
            _DRAWN,
        ),
    ],
    "averages": [
        Flag("--stats A,B,... ...", f"any of {', '.join(STATS)} (default ewa,mean,count)", JOBS),
        Flag("--stats A,B,... ...", "the stats that --alert may name, as in batch", ("report",)),
        Flag("--start HOW", "corrected (default), first, or an initial estimate", _DRAWN),
        Flag("--window N", "the number of readings in sma", _DRAWN),
        Flag("--against COL", "the column that cov and corr compare with", _DRAWN),
        Flag("--min-count N", "leave the averages empty until a key has N readings"),
        Flag("--decay-missing", "let a missing reading age the older ones"),
        Flag(
            "--duplicates first|last|all",
            "which rows of one key and time count (default: all but those that files repeat)",
        ),
    ],
}


def commands_with(word: str) -> list[str]:
    return [command for command in EVERY if word in flags_of(command)]


def flags_of(command: str) -> dict[str, Flag]:
    """By each of their spellings, such as -o and --output."""
    flags = (flag for group in GROUPS.values() for flag in group if command in flag.commands)
    return {word: flag for flag in flags for word in flag.words}
