"""Records under one set of options made into records under another, for `on_change="continue"`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.plan import Name, Plan, plan_for
from ewabeam.core.stats.sums import PAIR_WEIGHT
from ewabeam.decay import Decay
from ewabeam.errors import StateError
from ewabeam.options import Options, is_hidden


def check_same(old: Options, new: Options) -> None:
    if differences := old.differences(new):
        raise StateError(
            f"the state was made with other options: {'; '.join(differences)}; "
            "on_change='continue' goes on under the new ones"
        )


def check_continuable(old: Options, new: Options) -> None:
    """The records belong to their keys and times, so those must stay."""
    if lost := [text for text in old.differences(new) if text.startswith(("key ", "time "))]:
        raise StateError(f"the averages cannot continue, since {'; '.join(lost)}")


def carry_over(records: Numbers, old: Options, new: Options) -> Numbers:
    """What `records` have is kept, and the rest starts as for a new key.

    A decay that replaces another takes over what that had.
    """
    check_continuable(old, new)
    before, after = plan_for(old), plan_for(new)
    carried = np.tile(after.blank, (len(records), 1))
    carried[:, 0] = records[:, 0]
    for name, words in after.parts.items():
        value, part, decay = name
        if (earlier := _earlier_value(value, old, new)) is None:
            continue
        counts = records[:, before.parts[earlier, "count", None].start]
        floats = carried[:, words].view(np.float64)
        source = earlier, part, decay and _earlier_decay(decay, old, new)
        if _fits(source, words, before, new):
            carried[:, words] = records[:, before.parts[source]]
            if decay and source[2] and part.startswith(("ewa", "pair")):
                _reweigh(
                    floats[:, PAIR_WEIGHT if part == "pair" else 1], source[2], decay, old, new
                )
            if before.blank[before.parts[source]].tobytes() != after.blank[words].tobytes():
                carried[counts == 0, words] = after.blank[words]  # it has yet to start
        elif part.endswith("clock"):
            carried[:, words.start] = records[:, 0]
        else:
            _begin_late(part, floats, counts)
    return carried


@dataclass(frozen=True)
class CarriedSeed:
    """A seed whose records were saved under the options `old`."""

    seed: Callable[[list[bytes]], Iterable[tuple[bytes, bytes]]]
    old: Options
    new: Options

    def __call__(self, keys: list[bytes]) -> list[tuple[bytes, bytes]]:
        if not (saved := dict(self.seed(keys))):
            return []
        records = np.frombuffer(b"".join(saved.values()), "<i8").reshape(len(saved), -1)
        carried = carry_over(records, self.old, self.new).astype("<i8")
        return [(key, record.tobytes()) for key, record in zip(saved, carried, strict=True)]


def _earlier_value(value: str, old: Options, new: Options) -> str | None:
    """The column whose readings go on as `value`. Pairs have no name, and go by place."""
    earlier = value if value in old.value else None
    if any(map(is_hidden, old.value + new.value)) and old.value and value == new.value[0]:
        earlier = old.value[0]
    return earlier if earlier and old.is_counter(earlier) == new.is_counter(value) else None


def _earlier_decay(decay: Decay, old: Options, new: Options) -> Decay | None:
    """The same decay, however it was spelled, or else the next of those that were given up."""
    olds, news = ({each.rate: each for each in options.decays} for options in (old, new))
    replaced = [each for rate, each in olds.items() if rate not in news]
    added = [rate for rate in news if rate not in olds]
    return (olds | dict(zip(added, replaced, strict=False))).get(decay.rate)


def _fits(source: Name, words: slice, before: Plan, new: Options) -> bool:
    """Whether the old records have this part, and it means the same."""
    old, part, held = before.options, source[1], before.parts.get(source)
    if held is None or held.stop - held.start != words.stop - words.start:
        return False
    if part.startswith("weighted mean"):
        return (old.hold, old.weight_column) == (new.hold, new.weight_column)
    return not part.startswith("pair") or old.against == new.against


def _reweigh(weights: Numbers, earlier: Decay, decay: Decay, old: Options, new: Options) -> None:
    """A corrected average weighs its past in readings; any other, and a held one, at most as 1."""
    was, now = (
        options.start_of(its) == "corrected" and not options.hold
        for options, its in ((old, earlier), (new, decay))
    )
    if was and not now:
        np.minimum(weights, 1.0, out=weights)
    elif now and not was and decay.alpha > 1e-15:
        weights /= decay.alpha


def _begin_late(part: str, floats: Numbers, counts: Numbers) -> None:
    """These parts go by the count, and must know that they missed its readings."""
    begun, kind = counts > 0, part.split()[0]
    if kind == "ewa":
        floats[begun & (floats[:, 1] == 0), 0] = np.nan
    elif kind in ("mean", "sma"):
        floats[begun, 0] = np.nan
        floats[begun, 3] = 2.0 * counts[begun] if kind == "mean" else -1.0
