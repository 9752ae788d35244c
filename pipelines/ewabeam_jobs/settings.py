"""The flags of `etl` and `stream`, checked before anything is opened. Light to import."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from ewabeam.durations import parse_duration
from ewabeam.errors import UsageError
from ewabeam_jobs import flags
from ewabeam_jobs.connectors.addresses import Address, parse_address, parse_client_options


def add_resuming_flags(parser: ArgumentParser, stream: bool) -> None:
    flags.add_job_flags(parser)
    add = parser.add_argument_group("resuming").add_argument
    add(
        "--late",
        choices=("refold", "reject"),
        help="what becomes of a row older than its key's last (default: "
        + ("reject)" if stream else "refold into Parquet, else reject)"),
    )
    times = {
        "--settle": ("10s", "take an unfinished line or file after it has rested this long"),
        "--expire": (None, "forget the keys that have been silent this long"),
    }
    if stream:
        times["--wait"] = "5s", "hold rows this long, so that those out of order are not late"
        times["--max-future"] = "1h", "reject a row this far ahead of the clock"
    for flag, (default, text) in times.items():
        add(flag, metavar="TIME", default=default, help=f"{text} (default {default or 'never'})")
    client = {"action": "append", "metavar": "NAME=VALUE"}
    if stream:
        add("--key-from-message", action="store_true", help="key by Kafka key or MQTT topic")
        add(
            "--from",
            dest="start_at",
            metavar="WHERE",
            default="earliest",
            help="where Kafka starts with no saved position: earliest (default), latest or a time",
        )
        add("--source-option", help="a setting of the source's client", **client)  # type: ignore[arg-type]
    add("--sink-option", help="a setting of the Kafka sink's client", **client)  # type: ignore[arg-type]
    flags.add_reading_flags(parser)
    flags.add_average_flags(parser)


@dataclass(frozen=True)
class Settings:
    """Durations are in nanoseconds."""

    inputs: tuple[str, ...]
    source: Address | None
    sink: Address | None
    once: bool
    settle: int
    wait: int
    max_future: int | None
    expire: int | None
    start: str | int
    source_options: dict[str, str] = field(repr=False)
    sink_options: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, args: Namespace) -> "Settings":
        once = args.command == "etl"
        inputs = tuple(args.input) if once else (args.input,)
        if once and any(name == "-" or parse_address(name) for name in inputs):
            raise UsageError("etl reads files; for a pipe, Kafka or MQTT, use: ewabeam stream")
        if not args.state:
            raise UsageError(
                f"{args.command} needs --state DIR, a folder for what it must remember"
            )
        settings = cls(
            inputs=inputs,
            source=parse_address(inputs[0]),
            sink=parse_address(args.output or "-"),
            once=once,
            settle=parse_duration(args.settle, "--settle"),
            wait=0 if once else parse_duration(args.wait, "--wait"),
            max_future=None if once else parse_duration(args.max_future, "--max-future"),
            expire=None if args.expire is None else parse_duration(args.expire, "--expire"),
            start="earliest" if once else _start(args.start_at, args.timezone),
            source_options=parse_client_options(
                getattr(args, "source_option", None) or (), "--source-option"
            ),
            sink_options=parse_client_options(args.sink_option or (), "--sink-option"),
        )
        settings._check(args.format)
        return settings

    def _check(self, form: str | None) -> None:
        if self.sink and self.sink.scheme != "kafka":
            raise UsageError("the output must be a folder, - or a kafka:// URL")
        if self.sink and self.sink == self.source:
            raise UsageError(f"{self.sink} cannot be both the source and the output")
        if self.sink and form not in (None, "jsonl"):
            raise UsageError(f"Kafka gets JSON messages, so --format {form} does not fit")
        if self.source_options and not self.source:
            raise UsageError("--source-option is for a Kafka or MQTT source")
        if self.sink_options and not self.sink:
            raise UsageError("--sink-option is for a Kafka output")
        if self.start != "earliest" and not (self.source and self.source.scheme == "kafka"):
            raise UsageError("--from is for a Kafka source")
        if self.expire == 0:
            raise UsageError("--expire 0 would forget every key at once; leave it out for never")


def _start(text: str, zone: str | None) -> str | int:
    if text.lower() in ("earliest", "latest"):
        return text.lower()
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.replace(tzinfo=moment.tzinfo or (ZoneInfo(zone) if zone else UTC))
        return round(moment.timestamp() * 1000) * 10**6
    except (ValueError, KeyError, OverflowError):
        raise UsageError(
            f"--from {text!r} must be earliest, latest or a time such as 2024-03-01T12:00Z"
        ) from None
