"""The energy `Trees`."""

from dataclasses import dataclass

from retilt.energies.base import Energy, Fit, Job
from retilt.errors import require_number


@dataclass(frozen=True)
class Trees(Energy):
    """Boosted trees: E(x) = -sum over trees of `rate` * log(A / B) in x's leaf.

    A and B are how hard the leaf's data and reference rows pull. Each fold stops when its
    held-out cost does, or after `rounds` trees.
    """

    leaves: int = 16
    rate: float = 0.5
    rounds: int = 2000

    def __post_init__(self) -> None:
        require_number("leaves", self.leaves, 2, 127, whole=True)
        require_number("rate", self.rate, 1e-3, 1)
        require_number("rounds", self.rounds, 1, whole=True)

    def fit(self, job: Job) -> Fit:
        from retilt.energies.boosting import boost

        return boost(job, self.leaves, self.rate, self.rounds)


MOPPING_UP = Trees(leaves=8, rate=0.3)  # what other energies leave is faint
