"""What the report and tuning share: their options, and decays, keys and counts in words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import readings
from ewabeam.core.keys import key_parts
from ewabeam.decay import DECAY_OPTIONS, Decay
from ewabeam.options import Options
from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.output import Output
from ewabeam_jobs.formats.files import InputFile, find_files
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.names import in_source_order
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.summary import Summary


@dataclass
class Explored(Summary):
    """The summary of a run that writes no rows."""

    def __str__(self) -> str:
        return super().__str__().replace(" written", " folded", 1)


def surveyed(
    settings: Settings, output: Output, betas: Sequence[float]
) -> tuple[list[InputFile], Layout, Options]:
    """The input and the options for it, with `betas` as the decays where the user names none."""
    averages = settings.averages | {"stats": "error"}
    if not averages.keys() & DECAY_OPTIONS:
        averages["beta"] = betas
    files = in_source_order(find_files(settings.inputs))
    output.check(file.path for file in files)
    layout = survey(files, settings.reading)
    options = replace(settings, averages=averages).options_for(layout)
    console.note(layout.describe())
    return files, layout, options


def stat_numbers(batch: pa.RecordBatch, options: Options, value: str, stat: str) -> list[Numbers]:
    """One stat of a folded batch for each decay, with NaN for null."""
    # By place, because an input column may bear a stat's name.
    stats = batch.select(range(batch.num_columns - len(options.outputs), batch.num_columns))
    return [readings(stats, o.name) for o in options.outputs if (o.value, o.stat) == (value, stat)]


def flag_of(decay: Decay) -> str:
    return f"--{decay.option.replace('_', '-')} {decay.text}"


def memory_of(decay: Decay) -> str:
    if decay.column:
        return "each row's own learning rate"
    if decay.halflife_nanos:
        return f"half the weight is in the last {decay.text}"
    readings = 1 / decay.alpha if decay.alpha > 1e-15 else None
    if readings is None or readings == 1:
        return "the last reading" if readings else "all readings alike"
    count = f"{readings:.2g}" if readings < 9.95 else f"{readings:,.0f}"
    return f"about the last {count} reading{'s' * (count != '1')}"


def key_text(key: bytes) -> str:
    return ", ".join(key_parts(key))
