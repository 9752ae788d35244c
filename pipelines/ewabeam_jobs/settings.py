"""What a job was asked to do, checked before anything is opened. Light to import."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from zoneinfo import ZoneInfo

from ewabeam.durations import SECOND, UNIT_NANOS
from ewabeam.errors import UsageError
from ewabeam.options import AVERAGE_OPTIONS, FURTHER_INPUTS, VALUE_KINDS, Options
from ewabeam.watch.rules import WatchRules
from ewabeam_jobs.connectors.addresses import Address, kind_of, parse_address
from ewabeam_jobs.connectors.mqtt.feedback import check_output
from ewabeam_jobs.formats.long.flags import (
    awaited_fields,
    check_alerted_fields,
    check_alerts,
    with_long,
)
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.metrics.place import Endpoint, check_metrics_place

if TYPE_CHECKING:
    from ewabeam_jobs.formats.layout import Layout

_CLIENT_OPTIONS = ("source_option", "sink_option", "events_option")


@dataclass(frozen=True)
class Settings:
    """Durations are in nanoseconds."""

    command: str
    inputs: tuple[str, ...]
    reading: ReadOptions = field(default_factory=ReadOptions)
    averages: dict[str, Any] = field(default_factory=dict)  # the library's options of that name
    output: str | None = None
    format: str | None = None
    partition_by: str | None = None
    state: str | None = None
    rejects: str | None = None
    strict: bool = False
    quiet: bool = False
    summary: str | None = None
    runner: str = "local"
    beam_flags: tuple[str, ...] = ()
    threads: int | None = None
    only: tuple[str, ...] = ()
    forget: tuple[str, ...] = ()
    late: str | None = None
    on_change: str | None = None
    settle: int = 10 * SECOND
    expire: int | None = None
    wait: int = 5 * SECOND
    max_future: int | None = 3600 * SECOND
    start_at: str | int = "earliest"  # or latest, or a time
    source_option: dict[str, str] = field(default_factory=dict, repr=False)
    sink_option: dict[str, str] = field(default_factory=dict, repr=False)
    watch: WatchRules = field(default_factory=WatchRules)
    events: str | None = None
    metrics: Endpoint | Path | None = None
    events_option: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, command: str, inputs: list[str], beam: list[str], given: dict[str, Any]) -> Self:
        """`given` holds the options that the user named, parsed."""
        given = with_long(given)
        averages = {name: given[name] for name in AVERAGE_OPTIONS if name in given}
        given = given | {"value": Options.of(**averages, value=given.get("value")).value}
        reading = {f.name: given[f.name] for f in fields(ReadOptions) if f.name in given}
        reading["columns"] = [name for text in given.get("columns", ()) for name in text.split(",")]
        own = {f.name: given[f.name] for f in fields(cls) if f.name in given}
        own |= {name: dict(own.get(name, ())) for name in _CLIENT_OPTIONS}
        own["watch"] = WatchRules.of(*map(given.get, ("alert", "alert_after", "silent")))
        if command == "etl":
            own["wait"] = 0
        if "from" in given:
            own["start_at"] = _start(given["from"], given.get("timezone"))
        settings = cls(
            command, tuple(inputs), ReadOptions(**reading), averages, beam_flags=tuple(beam), **own
        )
        settings._check_places()
        if settings.threads is not None and settings.threads < 1:
            raise UsageError(f"--threads {settings.threads} must be 1 or more")
        if beam and settings.runner == "local":
            raise UsageError("flags after -- go to Beam, and need a --runner other than local")
        if command in ("etl", "stream"):
            settings._check_resuming()
        elif broker := next(filter(None, map(parse_address, inputs)), None):
            raise UsageError(f"{command} reads files; for {broker}, use: ewabeam stream")
        settings._check_watching()
        check_metrics_place(settings)
        settings._check_mqtt_outputs()
        return settings

    @property
    def once(self) -> bool:
        """The job ends when it has read what is there."""
        return self.command != "stream"

    @property
    def duplicates(self) -> str | None:
        """None leaves rows that several files hold to the rules for repeats."""
        return str(self.averages["duplicates"]).lower() if "duplicates" in self.averages else None

    @property
    def state_folder(self) -> Path:
        assert self.state
        return Path(self.state).expanduser()

    @property
    def source(self) -> Address | None:
        return parse_address(self.inputs[0])

    @property
    def sink(self) -> Address | None:
        return parse_address(self.output or "-")

    @property
    def source_kind(self) -> str:
        return kind_of(self.inputs[0])

    @property
    def sink_kind(self) -> str:
        return kind_of(self.output or "-")

    def averages_among(self, columns: Sequence[str]) -> dict[str, Any]:
        """`averages`, with each column that they name spelled as it is among `columns`."""
        from ewabeam_jobs.formats.texts import folded

        spellings = {spell(name): name for spell in (folded, str) for name in columns}
        given = Options.of(**self.averages)
        return self.averages | {
            option: [spellings.get(name) or spellings.get(folded(name), name) for name in names]
            for option in (*FURTHER_INPUTS, *VALUE_KINDS)
            if (names := given.columns_of(option))
        }

    def options_for(self, layout: "Layout") -> Options:
        """The library's options, once the input has shown its columns."""
        from ewabeam.core.columns import check_names

        columns = {
            "key": layout.key,
            "value": layout.value,
            "time": "+".join(layout.time) or None,
            "time_unit": layout.time_unit if layout.time_unit in UNIT_NANOS else None,
        }
        options = Options.of(**self.averages_among(layout.schema.names) | columns)
        options.check_has_time()
        if options.timed_by and layout.time_is_counter:
            raise UsageError(
                f"{options.time!r} holds plain numbers; for {options.timed_by}, "
                "say what they count with --time-unit"
            )
        check_names(layout.schema.names, options)
        if self.partition_by and (not layout.time or layout.time_is_counter):
            raise UsageError(
                "--partition-by needs real times: name them with --time and --time-unit"
            )
        rules = self.watch.fitted(options)
        if self.reading.long:
            check_alerted_fields(rules, layout.fields, self.reading.long)
        if self.watch.silent and (not layout.time or layout.time_is_counter):
            raise UsageError("--silent needs real times: name them with --time and --time-unit")
        return options

    def describe(self, layout: "Layout") -> str:
        """What the job found, for its first line."""
        rules = self.watch.fitted(self.options_for(layout))
        awaited = awaited_fields(rules, layout.fields) if self.reading.long else []
        waits = (f"an alert waits for the field {name!r}" for name in awaited)
        return "; ".join([layout.describe(), *waits])

    def _check_places(self) -> None:
        if "://" in (self.inputs[0] if self.command == "state" else self.state or ""):
            raise UsageError(
                "--state must be a folder on a local or mounted disk: it needs locks and atomic "
                "renames, which an object store lacks"
            )
        for flag, place in (("--rejects", self.rejects), ("--summary", self.summary)):
            if "://" in (place or ""):
                raise UsageError(f"{flag} must be a file on a local or mounted disk")
        if self.partition_by and self.format != "delta":
            raise UsageError("--partition-by needs --format delta")

    def _check_watching(self) -> None:
        if self.events and not self.watch:
            raise UsageError("--events needs a rule that gives some: --alert or --silent")
        if self.events_option and not parse_address(self.events or "-"):
            raise UsageError("--events-option is for events that go to Kafka or MQTT")
        self.watch.check_expire(self.expire)
        # A stream would otherwise say so only when its first rows show the columns.
        if self.reading.long:
            check_alerts(self.watch, self.averages, self.reading.long)
        if self.watch and (values := self.reading.value) and "*" not in "".join(values):
            self.watch.fitted(Options.of(**self.averages | {"value": values}))

    def _check_mqtt_outputs(self) -> None:
        for place, options in ((self.output, self.sink_option), (self.events, self.events_option)):
            if (address := parse_address(place or "-")) and address.scheme != "kafka":
                check_output(address, options, self)

    def _check_resuming(self) -> None:
        if self.once and any(name == "-" or parse_address(name) for name in self.inputs):
            raise UsageError("etl reads files; for a pipe, Kafka or MQTT, use: ewabeam stream")
        if self.once and self.runner != "local":
            raise UsageError("etl runs on the local runner; on a cluster, use batch or stream")
        if not self.state:
            raise UsageError(
                f"{self.command} needs --state DIR, a folder for what it must remember"
            )
        source, sink = self.source, self.sink
        if sink and sink.scheme == "kafka" and sink == source:
            raise UsageError(f"{sink} cannot be both the source and the output")
        if sink and self.format not in (None, "jsonl"):
            raise UsageError(f"{sink} gets JSON messages, so --format {self.format} does not fit")
        if self.source_option and not source:
            raise UsageError("--source-option is for a Kafka or MQTT source")
        if self.sink_option and not sink:
            raise UsageError("--sink-option is for a Kafka or MQTT output")
        if self.start_at != "earliest" and not (source and source.scheme == "kafka"):
            raise UsageError("--from is for a Kafka source")
        is_keyed = self.reading.key or self.reading.key_from_message or self.reading.no_key
        if source and set("+#") & set(source.path) and self.reading.long and not is_keyed:
            raise UsageError(
                f"--long would mix the devices under {source.path}: give --key-from-message "
                "or --key, or --no-key to average them as one"
            )
        if source and self.reading.key_from_file:
            raise UsageError("--key-from-file needs files; for messages use --key-from-message")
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
