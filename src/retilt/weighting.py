"""What every call ends with: weights, and what the diagnostics and estimates need beside them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from retilt.arrays import Array
from retilt.features import Features
from retilt.methods import Method
from retilt.study import Coverage, Study
from retilt.tilt import Tilt


@dataclass(frozen=True)
class Balanced:
    """Features whose averages, on these rows, were made to agree with a target.

    `active` marks those held exactly.
    """

    features: Features
    rows: Array | slice
    data_rows: Array | slice
    active: Array | None = None
    exact: bool = False


@dataclass(frozen=True)
class Replicates:
    """One line a replicate. `data` is the data's resampled weights; `failed` says why any did."""

    reference: Array
    data: Array | None = None
    failed: Sequence[str] = ()


@dataclass(frozen=True)
class Tally:
    """Sums over rows of their starting and final weights. Pieces' tallies add."""

    rows: int = 0
    used: int = 0
    start_total: float = 0.0
    start_squares: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, start: Array, final: Array) -> "Tally":
        sums = (start.sum(), start @ start, final.sum(), final @ final, final.min(), final.max())
        return cls(len(start), int(np.count_nonzero(start)), *map(float, sums))

    def __add__(self, other: "Tally") -> "Tally":
        sums = (a + b for a, b in zip(astuple(self), astuple(other)))
        return replace(Tally(*sums), low=min(self.low, other.low), high=max(self.high, other.high))

    def scaled(self, by: float) -> "Tally":
        return replace(
            self, total=by * self.total, squares=by**2 * self.squares,
            low=by * self.low, high=by * self.high,
        )  # fmt: skip

    @property
    def ess(self) -> float:
        return self.total**2 / self.squares

    @property
    def start_ess(self) -> float:
        return self.start_total**2 / self.start_squares

    @property
    def mean_start(self) -> float:
        return self.start_total / self.used


@dataclass(frozen=True)
class Weighting:
    """`call` is "fit", "match", "check" or "apply".

    `aim` is the data's weights as the fit saw them: without the rows that were set aside, and
    times `spectrum`, which gives it the reference's groups. `scores` are log ratios of both sides'
    rows, from models that did not train on them. Where the study is a subsample, `tally` and
    `data_rows` are those of all rows.
    """

    call: str
    study: Study
    weights: Array
    tilt: Tilt | None = None
    method: Method = field(default_factory=Method)
    aim: Array | None = None
    spectrum: Array | float = 1.0
    coverage: Coverage | None = None
    scores: tuple[Array, Array] | None = None
    thorough: bool = False  # did the default energy look for every difference?
    balanced: Sequence[Balanced] = ()
    replicates: Replicates | None = None
    mean_ratio: float = 1.0
    tally: Tally | None = None
    data_rows: int | None = None

    @property
    def goal(self) -> Array:
        """The whole data's weights, with the reference's spectrum of `within`."""
        assert self.study.data is not None
        return self.study.data.weights * self.spectrum
