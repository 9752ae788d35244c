"""One pass over the input, and one page from what is left of it."""

import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from ewabeam import __version__
from ewabeam.combinations import STAT_OPTIONS
from ewabeam.decay import Decay
from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import UsageError
from ewabeam.watch.rules import WatchRules
from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.output import Output
from ewabeam_jobs.decay_trials import Explored, flag_of, memory_of, surveyed
from ewabeam_jobs.formats.files import InputFile, is_url
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import TIME_UNITS
from ewabeam_jobs.local.file_fold import FileFold
from ewabeam_jobs.report.page import page
from ewabeam_jobs.report.pictures import Pictures, clipped
from ewabeam_jobs.report.sketches import Sketches
from ewabeam_jobs.report.trial import Trial
from ewabeam_jobs.settings import Settings

BETAS = (0.5, 0.9, 0.98)
MOST_DECAYS = 6
MOST_SERIES = 20_000
SHOWN_REJECTS = 200


def run(settings: Settings) -> Explored:
    output = _output(settings.output or "ewabeam-report.html", settings.rejects)
    files, layout, options = surveyed(_for_drawing(settings), output, BETAS)
    if len(options.decays) > MOST_DECAYS:
        raise UsageError(f"a report draws at most {MOST_DECAYS} decays; ewabeam tune takes more")
    decays = sorted(options.decays, key=lambda decay: (decay.halflife_nanos, decay.beta))
    options = replace(options, decays=tuple(decays), stats=("ewa", "error", "mean"))
    axis, unit_nanos = _axis(layout)
    watched = settings.options_for(layout) if settings.watch else None

    def target() -> Sketches | Trial:
        sketches = Sketches(options, unit_nanos, settings.only)
        return Trial(sketches, settings.watch, watched) if watched else sketches

    with output.staged() as draft:
        fold = FileFold(files, layout, options, draft, settings)
        filled, _, summary = fold.into(lambda: nullcontext(target()))
        sketches, trial = (filled.sketches, filled) if isinstance(filled, Trial) else (filled, None)
        if trial:
            trial.finish()
            summary.events, summary.events_place = trial.total, str(output.path or "the page")
        sketches.check_only()
        pictures = Pictures(sketches, MOST_SERIES, trial)
        facts = {
            "version": __version__,
            "title": _title(files),
            "layout": clipped(layout.describe(), 1000),
            "axis": axis,
            "keyName": clipped(", ".join(options.key)),
            "columns": len(options.value),
            "decays": [_decay(decay) for decay in decays],
            "judge": sketches.judge,
            "isPlain": not (options.weighed_by or options.angle),
            "startDecay": _decay(pictures.start_decay),
            "rows": summary.read,
            "total": pictures.total,
            "rejected": summary.rejected,
            "rejectsFile": clipped(output.rejects.name),
            "rejects": _first_rejects(draft.rejects),
        }
        draft.path.write_bytes(page(facts, pictures))
    if output.path:
        console.note(f"open {output.path.as_uri()}")
    return Explored(**asdict(summary))


def _for_drawing(settings: Settings) -> Settings:
    """Without the rules and their stats, which have a fold of their own."""
    averages = {name: x for name, x in settings.averages.items() if name not in STAT_OPTIONS}
    return replace(settings, averages=averages, watch=WatchRules())


def _output(name: str, rejects: str | None) -> Output:
    if name == "-":
        return Output.of(name, "html", rejects)
    if is_url(name) or not name.lower().endswith((".html", ".htm")):
        raise UsageError(f"the output {name} must be a local file that ends in .html")
    path = Path(os.path.abspath(os.path.expanduser(name)))
    return Output(path, "html", False, Path(rejects or f"{path}.rejects.jsonl"), bool(rejects))


def _axis(layout: Layout) -> tuple[dict[str, Any], int]:
    """How the page shows times, and the nanoseconds in one of its units."""
    form = layout.time_format
    if form is None:
        return {"dates": False, "title": "reading"}, 1
    if form.assumed:
        return {"dates": False, "title": "time"}, TIME_UNITS[form.unit or "ns"]
    column_zone = getattr(layout.schema.field(layout.time[0]).type, "tz", None)
    is_utc = form.zoned or layout.options.timezone or column_zone
    return {"dates": True, "title": "UTC" if is_utc else ""}, UNIT_NANOS["ms"]


def _title(files: list[InputFile]) -> str:
    name = clipped(os.path.basename(files[0].path))
    return name if len(files) == 1 else f"{name} and {len(files) - 1:,} more"


def _decay(decay: Decay) -> dict[str, Any]:
    return {
        "flag": clipped(flag_of(decay)),
        "memory": memory_of(decay),
        "alpha": decay.alpha,
        "halflife": decay.halflife_nanos / UNIT_NANOS["ms"],
    }


def _first_rejects(path: Path) -> list[list[str]]:
    with path.open("rb") as file:
        return [_reject(**orjson.loads(line)) for line in islice(file, SHOWN_REJECTS)]


def _reject(source: str, reason: str, raw: str, **place: int) -> list[str]:
    where = [os.path.basename(source), *(f"{unit} {number}" for unit, number in place.items())]
    return [clipped(text) for text in (", ".join(where), reason, raw)]
