"""What a family declares. Everything that depends on the family is reached through this."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats, Mask
from posterity_engine.compiled.kernel import Compiled, inlined
from posterity_engine.families.callbacks import Formulas, Likelihood, compile_loops
from posterity_engine.families.links import IDENTITY, Link

PriorSpec = dict[str, Any]
LARGEST_COUNT = 2.0**53
# Below this count, adding up probabilities is quicker than an incomplete beta or gamma integral.
SUMMED_COUNTS = 48


class ResponseScale(NamedTuple):
    """The response's size, for priors and starting values that follow the data's units."""

    mean: float
    spread: float


@dataclass(frozen=True)
class Parameter:
    """A positive parameter of a family."""

    name: str
    default_priors: Callable[[ResponseScale], dict[str, PriorSpec]]  # by default set; "weak" fills the gaps
    # The powers with which the likelihood vanishes as the parameter goes to 0 and to infinity, from the number of
    # rows, the number of coefficients with flat priors, and the design's rank. They say which moments exist.
    tail_powers: Callable[[float, int, int], tuple[float, float]]
    noise_power: float = 0.0  # the noise's sd goes as this power of the parameter, if it can vanish at all
    is_sd: bool = False


@dataclass(frozen=True)
class KnownColumn:
    """A column that the request may name, which becomes the rows' `extra`."""

    field: str
    requirement: str
    is_valid: Callable[[Floats], Mask]
    for_new_rows: float  # used where a new row does not give it; NaN leaves new observations unpredicted
    replaces: str | None = None  # the parameter that it makes unnecessary


def is_count(values: Floats) -> Mask:
    return (values >= 0) & (values <= LARGEST_COUNT) & (values == np.floor(values))


@inlined
def no_setting(parameters: Floats) -> float:
    return 0.0


@inlined
def no_score(y: float, extra: float, at: Any, setting: float, k: int) -> float:
    return 0.0


@dataclass(frozen=True)
class Family:
    name: str
    links: tuple[Link, ...]  # the default first
    formulas: Formulas
    support: str
    in_support: Callable[[Floats, Floats], Mask]  # (y, extra)
    # (y, extra, link) -> a mean for each row that is near y and that the link can take
    start_mean: Callable[[Floats, Floats, Link], Floats]
    # (generator, fitted values, extra, parameters) -> one new observation a row
    draw: Callable[[np.random.Generator, Floats, Floats, Floats], Floats]
    parameters: tuple[Parameter, ...] = ()
    known_column: KnownColumn | None = None
    default_extra: Callable[[Floats], Floats] = np.ones_like
    is_discrete: bool = False
    lowest: float = 0.0
    counts_successes: bool = False  # y is out of `extra` trials, and may be given as a factor or by cbind()
    normal_under_identity: bool = False
    is_log_concave: Callable[[Link], bool] = lambda link: True  # in the predictor
    _loops: dict[str, list[Compiled]] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        self._loops.update({link.name: compile_loops(self.name, self.formulas, link) for link in self.links})

    def likelihood(self, link: Link) -> Likelihood:
        """Loads the compiled loops."""
        bend = 1 / (link.unit or math.inf)
        is_normal = self.normal_under_identity and link is IDENTITY
        return Likelihood._make(
            [*(loop.address for loop in self._loops[link.name]), len(self.parameters), bend, is_normal]
        )
