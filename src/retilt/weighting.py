"""What every call ends with: weights, and what the diagnostics and estimates need beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
class Weighting:
    """`call` is "fit", "match", "check" or "apply".

    `aim` is the data's weights as the fit saw them: without the rows that were set aside, and
    times `spectrum`, which gives it the reference's groups. `scores` are log ratios of both sides'
    rows, from models that did not train on them.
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

    @property
    def goal(self) -> Array:
        """The whole data's weights, with the reference's spectrum of `within`."""
        assert self.study.data is not None
        return self.study.data.weights * self.spectrum
