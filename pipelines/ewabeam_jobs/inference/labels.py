"""What a column's name and cells say of its part: does it name a series, or describe a row?"""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum

import pyarrow as pa

from ewabeam.core.columns import TIME
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.numbers import looks_like_number
from ewabeam_jobs.formats.times.patterns import SHIFTING_ZONE, looks_like_time

_MOST_COLUMNS = 50


class Sense(IntEnum):
    """From the likeliest key to the least."""

    ENTITY = 0  # sensor, station_id: two of them are two series
    IDENTIFIER = 1  # id, job_name, or cells such as pump-3
    WORD = 2
    KIND = 3  # label, category: as often of a row as of a series
    NUMBER = 4
    STATE = 5  # status, mode, or cells such as ok and warn
    TIME = 6  # hour, millis, weekday: no part of any key


def _words(text: str) -> re.Pattern[str]:
    return re.compile("|".join(text.split()))


_ENTITIES = _words(
    "quantity units? uom sensor device dev entity station stations? node probe channel asset "
    "serial mac imei (dev)?eui site host(name)? topic metric field measurement parameter param "
    "variable var series symbol ticker instrument machine logger gerät messstelle capteur "
    "estaci[oó]n tag meter room raum location city turbine pump building vehicle plant zone "
    "addr(ess)? mote thermometer inverter buoy gauge server region country patient place ort "
    "standort anlage"
)
_ALSO_MEASURED = _words(
    "room raum meter pump zone field measurement tag location plant variable quantity units? uom "
    "thermometer inverter gauge place anlage"
)
_IDENTIFIERS = _words("id ids uid uuid name key no nr num number code")
_STATES = _words(
    "gateway receiver status state quality qc qf flags? valid(ity)? mode note notes comments? "
    "remarks? events? alarm alert error err fault warning message msg weather conditions? phase "
    "stage shift level severity result reason operator user batch lot run session version "
    "firmware dir(ection)? band tariff season"
)
_KINDS = _words("label category class")
_TIME_PARTS = _words(
    "he period interval slot step year month week weekday day dow doy hour hr minute sec(ond)?s? "
    "[mun]s(ec)? (milli|micro|nano).* frac(tion)? subsec.* time.* date.* ts clock seq(uence)? "
    "sample index idx count(er)? tick tz utc dst offset"
)
_STATE_CELLS = _words(
    "ok(ay)? good bad poor fair warn(ing)? err(or)? fail(ed|ure)? fault alarm alert normal "
    "critical high low on off true false yes no open(ed)? closed? idle run(ning)? stop(ped)? "
    "(in)?valid (in)?active suspect uncertain estimated measured manual auto info day night "
    "[ap]m"
)
_CALENDAR_CELLS = _words(
    "(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)? jan(uary)? feb(ruary)? march april "
    "june? july? aug(ust)? sep(tember)? oct(ober)? nov(ember)? dec(ember)? mar apr may"
)


def _words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(".")[2] or name).lower()
    words = re.findall(r"[^\W\d_]+", spaced) or [""]
    joined = re.fullmatch("(.+)(id|name)", words[-1])
    if joined and not any(known.fullmatch(words[-1]) for known in (_STATES, _ENTITIES)):
        words[-1:] = joined.groups() if _ENTITIES.fullmatch(joined[1]) else words[-1:]
    if "." in name and len(words) == 1 and _IDENTIFIERS.fullmatch(words[0]):
        return [*_words_of(name.rpartition(".")[0]), *words]
    return words


def sense_of(name: str, cells: Sequence[str] = ()) -> Sense:
    """`cells` are some of the column's distinct, filled cells."""

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(cell.strip().lower())) for cell in cells) > len(cells)

    states = sum(bool(_STATE_CELLS.fullmatch(cell.strip().lower())) for cell in cells)
    holds_states = 2 * states >= len(cells) > 0
    words = _words_of(name)
    identifies = _IDENTIFIERS.fullmatch(words[-1]) is not None
    subject = words[-2] if identifies and len(words) > 1 else words[-1]
    numeric = mostly(looks_like_number)
    if _ENTITIES.fullmatch(subject):
        # Numbers under light_sensor or room are readings.
        is_measured = len(words) > 1 or bool(_ALSO_MEASURED.fullmatch(subject))
        is_measured = is_measured or mostly(re.compile(r"[.,]\d*[1-9]").search)
        if identifies or not (numeric and is_measured):
            return Sense.STATE if holds_states and not identifies else Sense.ENTITY
    is_time = _TIME_PARTS.fullmatch(subject) or mostly(re.compile(SHIFTING_ZONE).match)
    if is_time or mostly(_CALENDAR_CELLS.fullmatch) or (not numeric and mostly(looks_like_time)):
        return Sense.TIME
    if _STATES.fullmatch(subject) or holds_states:
        return Sense.STATE
    if _KINDS.fullmatch(subject) and not numeric:
        return Sense.KIND
    if identifies or (not numeric and mostly(re.compile(r"^[a-z]\S*\d|\w[./:]\w").search)):
        return Sense.IDENTIFIER
    return Sense.NUMBER if numeric else Sense.WORD


def rank_of(name: str) -> int:
    """Among columns of one sense: an id makes the best key, and a unit the worst."""
    words = _words_of(name)
    if _IDENTIFIERS.fullmatch(words[-1]):
        return 0
    return 2 if {"unit", "units", "uom"} & set(words) else 1


def is_bare_identifier(name: str) -> bool:
    return name.strip(" _").lower() in ("id", "name", "key")


def label_columns(layout: Layout) -> list[str]:
    """The columns that have no role, and so might tell series apart."""
    if layout.options.no_key:
        return []
    taken = {TIME, *layout.key, *layout.time, *layout.numeric_inputs}
    taken |= {*dict(layout.allowed), *(name for name, _, _ in layout.valid)}
    names = [f.name for f in layout.schema if f.name not in taken and _is_plain(f.type)]
    likeliest = set(sorted(names, key=sense_of)[:_MOST_COLUMNS])
    return [name for name in names if name in likeliest]


def _is_plain(kind: pa.DataType) -> bool:
    types = pa.types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    is_text = types.is_string(kind) or types.is_large_string(kind)
    return bool(is_text or types.is_integer(kind) or kind in (pa.float32(), pa.float64()))
