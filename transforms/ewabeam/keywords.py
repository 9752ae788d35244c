"""The options as keywords: typed for editors, and spelled out for `help`, from one list."""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, TypeVar, get_args

from ewabeam.errors import UsageError

Public = TypeVar("Public", bound=Callable[..., Any])
Names: TypeAlias = str | Sequence[str] | None
Rates: TypeAlias = float | Sequence[float] | None
Duration: TypeAlias = str | timedelta
OnChange: TypeAlias = Annotated[
    Literal["continue"] | None, "Go on from a state with other options, where it would be refused."
]


class Keywords(TypedDict, total=False):
    """None stands for an option's default, and a list repeats an option."""

    key: Annotated[Names, "The columns that tell the series apart. Default: one series."]
    value: Annotated[Names, "The columns to average; '*' is every numeric one."]
    time: Annotated[str | None, "The column that orders the rows."]
    time_unit: Annotated[Literal["s", "ms", "us", "ns"] | None, "What a numeric time counts."]
    beta: Annotated[Rates, "The share of the average that each reading leaves. Default: 0.9."]
    alpha: Annotated[Rates, "The learning rate, 1 - beta."]
    memory: Annotated[Rates, "About how many readings to average, 1 / (1 - beta)."]
    span: Annotated[Rates, "As in pandas: alpha = 2 / (span + 1)."]
    com: Annotated[Rates, "As in pandas: alpha = 1 / (com + 1)."]
    halflife: Annotated[
        Rates | Duration | Sequence[Duration], "The readings, or a time like '10min', to halve in."
    ]
    alpha_column: Annotated[Names, "A column with each row's own alpha."]
    stats: Annotated[Names, "Which to add, each as <value>_<stat>. Default: 'ewa,mean,count'."]
    start: Annotated[
        Literal["corrected", "first"] | float | None, "How the average begins. Default: corrected."
    ]
    window: Annotated[int | None, "How many readings the stat sma averages."]
    min_count: Annotated[int | None, "The stats are null until a key has so many readings."]
    decay_missing: Annotated[bool | None, "Whether a missing reading ages the earlier ones."]
    duplicates: Annotated[
        Literal["all", "first", "last"] | None,
        "Which rows of equal key and time count. Default: all.",
    ]
    weight_column: Annotated[str | None, "A column with each reading's weight, 0 or more."]
    against: Annotated[str | None, "The column that the stats cov and corr compare with."]
    hold: Annotated[bool | None, "Each reading holds until the next row; needs a timed halflife."]
    counter: Annotated[Names | bool, "The values that are meters, whose rise a second is averaged."]
    angle: Annotated[Names | bool, "The values that are directions in degrees. True: all."]
    stale: Annotated[Duration | None, "After so long with no reading, the averages are null."]


def continues(on_change: OnChange) -> bool:
    if on_change not in (None, "continue"):
        raise UsageError(f"on_change={on_change!r} must be 'continue'; only a job can rebuild")
    return on_change is not None


def spelled_out(public: Public) -> Public:
    """Show each of `Keywords` in the signature, and each argument's meaning in the docstring."""
    signature = inspect.signature(public)
    *parameters, _ = signature.parameters.values()
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in Keywords.__annotations__.items()
    ]
    meanings = ""
    for place, parameter in enumerate(parameters):
        if hasattr(parameter.annotation, "__metadata__"):
            hint, meaning = get_args(parameter.annotation)
            parameters[place] = parameter.replace(annotation=hint)
            meanings += f"{parameter.name}: {meaning}\n"
    vars(public)["__signature__"] = signature.replace(parameters=parameters)
    public.__doc__ = f"{inspect.getdoc(public)}\n\nArgs:\n{textwrap.indent(meanings, '    ')}"
    return public
