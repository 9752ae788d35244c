"""One pass over the input with a grid of decays, each giving the stat `error`."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace

from ewabeam_jobs.connectors.files.output import Output
from ewabeam_jobs.decay_trials import Explored, flag_of, surveyed
from ewabeam_jobs.local.file_fold import FileFold
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.tune.error_sums import ErrorSums
from ewabeam_jobs.tune.scores import Scores, baselines
from ewabeam_jobs.tune.tables import key_rows, text_lines

# The error is flat around its least, so a finer grid would cost time and find nothing better.
BETAS = (
    *(percent / 100 for percent in (*range(0, 70, 5), *range(70, 94, 2), *range(94, 99))),
    *(0.985, 0.99, 0.993, 0.995, 0.998, 0.999, 0.9999),
)


@dataclass
class Tuned(Explored):
    best: dict[str, str] = field(default_factory=dict)  # the flag, for each value column

    def __str__(self) -> str:
        flags = set(self.best.values())
        return super().__str__() + (f"; best is {flags.pop()}" if len(flags) == 1 else "")


def run(settings: Settings) -> Tuned:
    output = Output.of(settings.output, None, settings.rejects)
    files, layout, given = surveyed(settings, output, BETAS)
    options = replace(given, decays=tuple(dict.fromkeys(given.decays + baselines(given))))
    with output.staged() as draft:
        fold = FileFold(files, layout, options, draft, settings)
        sums, _, summary = fold.into(lambda: nullcontext(ErrorSums(options)))
        scores = [Scores.of(sums, options, value, given.decays) for value in options.value]
        if settings.output:
            batches = [key_rows(column, options.key) for column in scores]
            with draft.writer(batches[0].schema, options) as writer:
                for batch in batches:
                    writer.write(batch)
        else:
            draft.path.touch()
    if settings.output != "-":
        print("\n\n".join("\n".join(text_lines(one, options.key)) for one in scores), flush=True)
    return Tuned(**asdict(summary), best={one.value: flag_of(one.best) for one in scores})
