"""What the report and tuning share: their options, and decays, keys and counts in words."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import readings
from ewabeam.core.keys import key_parts
from ewabeam.decay import DECAY_OPTIONS, Decay
from ewabeam.options import Options
from ewabeam_jobs import console, flags
from ewabeam_jobs.connectors.files.batch_output import Output
from ewabeam_jobs.formats.files import InputFile, find_files
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.summary import Summary


@dataclass
class Explored(Summary):
    """The summary of a run that writes no rows."""

    def __str__(self) -> str:
        return super().__str__().replace(" written", " folded", 1)


def surveyed(
    args: Namespace, output: Output, betas: Sequence[float]
) -> tuple[list[InputFile], Layout, Options]:
    """The input and the options for it, with `betas` as the decays where the user names none."""
    args = Namespace(**vars(args) | {"stats": "error"})
    if not any(getattr(args, name, None) for name in DECAY_OPTIONS):
        args.beta = betas
    reading = flags.read_options(args)
    files = find_files(args.input)
    output.check(file.path for file in files)
    layout = survey(files, reading)
    options = flags.fold_options(args, layout)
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
