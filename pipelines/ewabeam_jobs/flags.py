"""The flags that several commands share, and the options that they stand for."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import UsageError
from ewabeam.options import AVERAGE_OPTIONS, STATS, Options

if TYPE_CHECKING:
    from ewabeam_jobs.formats.layout import Layout
    from ewabeam_jobs.formats.options import ReadOptions

FORMATS = ("parquet", "csv", "jsonl")


def _adder(parser: ArgumentParser, title: str, without: Collection[str] = ()) -> Any:
    group = parser.add_argument_group(title)

    def add(flag: str, metavar: str | None, text: str, many: bool = False, **more: Any) -> None:
        if flag in without:
            return
        if metavar is None:
            group.add_argument(*flag.split(), action="store_true", help=text)
        else:
            action = "append" if many else "store"
            group.add_argument(*flag.split(), action=action, metavar=metavar, help=text, **more)

    return add


def add_reading_flags(parser: ArgumentParser) -> None:
    add = _adder(parser, "columns (--key, --value and --time may be repeated)")
    add("--key", "COL", "the column that tells the series apart (default: one series)", many=True)
    add("--value", "COL", "the column to average; '*' is every numeric column", many=True)
    add("--time", "COL", "the time column; repeat it for date + time", many=True)
    add("--key-from-file", None, "use each file's name as the key")
    add("--no-key", None, "insist that the rows are one series")
    add("--no-time", None, "go by row order")
    add = _adder(parser, "reading (needed only where the data does not settle it)")
    add("--time-format", "FORMAT", "day-first, month-first, or a pattern such as %%d/%%m/%%Y")
    add("--time-unit", "UNIT", "what a numeric time counts: s, ms, us, ns, min, h, d or excel")
    add("--timezone", "ZONE", "the zone of times that give none, such as Europe/Berlin")
    add("--missing", "TEXT", "a further marker of a missing reading, such as -200", many=True)
    add("--valid", "COL=MIN:MAX", "readings outside this range count as missing", many=True)
    add("--delimiter", "CHAR", "the separator between fields")
    add("--decimal", "CHAR", "the decimal mark: . or ,")
    add("--encoding", "NAME", "such as cp1252 or utf-16")
    add("--skip-rows", "N", "the number of lines above the header", type=int)
    add("--columns", "A,B,...", "the columns' names, for a file with no header", many=True)
    add("--sheet", "NAME", "the sheet of a workbook")


def add_average_flags(
    parser: ArgumentParser,
    decays: str = "default --beta 0.9; give several for several averages",
    without: Collection[str] = (),
) -> None:
    add = _adder(parser, f"decay ({decays})", without)
    add("--beta", "B", "the share that the past keeps at each reading, 0 <= B < 1", many=True)
    add("--alpha", "A", "the learning rate, 1 - beta", many=True)
    add("--memory", "N", "average over about the last N readings", many=True)
    add("--span", "N", "as in pandas", many=True)
    add("--com", "N", "as in pandas", many=True)
    add("--halflife", "N|TIME", "in readings, or in time, such as 90s, 1.5h or 7d", many=True)
    add("--alpha-column", "COL", "a column with each row's own learning rate", many=True)
    add = _adder(parser, "averages", without)
    add("--stats", "A,B,...", f"any of {', '.join(STATS)} (default ewa,mean,count)", many=True)
    add("--start", "HOW", "corrected (default), first, or an initial estimate")
    add("--window", "N", "the number of readings in sma")
    add("--min-count", "N", "leave the averages empty until a key has N readings")
    add("--decay-missing", None, "let a missing reading age the older ones")
    add("--duplicates", "all|first", "which rows of one key and time count (default all)")


def add_job_flags(parser: ArgumentParser) -> None:
    add = _adder(parser, "job")
    add("-o --output", "OUTPUT", "where the rows go (default: standard output)")
    add(
        "--format",
        "FORMAT",
        "parquet, csv or jsonl, where OUTPUT does not say",
        choices=FORMATS,
        type=str.lower,
    )
    add("--state", "DIR", "the folder that keeps each key's state from run to run")
    add(
        "--runner",
        "NAME",
        "local (default), flink or any Beam runner; Beam's flags follow --",
        default="local",
    )
    add_reject_flags(parser)


def add_reject_flags(parser: ArgumentParser) -> None:
    add = _adder(parser, "rejects")
    add("--rejects", "FILE", "JSON Lines of what could not be read (default: beside the output)")
    add("--strict", None, "fail at the first reject")


def read_options(args: Namespace, typed_times: bool = False) -> "ReadOptions":
    """Check every option, before any file is opened, and give those that concern reading."""
    from ewabeam_jobs.formats.options import ReadOptions

    Options.of(**_average_options(args))
    given = {f.name: getattr(args, f.name) for f in fields(ReadOptions) if hasattr(args, f.name)}
    given["columns"] = [name for text in args.columns or () for name in text.split(",")]
    return ReadOptions(**given, typed_times=typed_times)


def fold_options(args: Namespace, layout: "Layout") -> Options:
    from ewabeam.core.columns import check_names

    columns = {
        "key": layout.key,
        "value": layout.value,
        "time": "+".join(layout.time) or None,
        "time_unit": layout.time_unit if layout.time_unit in UNIT_NANOS else None,
        "alpha_column": layout.alpha_column,
    }
    options = Options.of(**_average_options(args) | columns)
    options.check_has_time()
    if options.decays_with_time and layout.time_is_counter:
        raise UsageError(
            f"{options.time!r} holds plain numbers; for a halflife in time, "
            "say what they count with --time-unit"
        )
    check_names(layout.schema.names, options)
    return options


def _average_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name, None) for name in AVERAGE_OPTIONS}
