"""A score held within bounds."""

from dataclasses import dataclass
from typing import Any

from retilt.arrays import Array
from retilt.energies.base import Fitted, restore
from retilt.energies.rows import Rows


@dataclass(frozen=True)
class Clipped(Fitted):
    """Far from every training row a flexible score is a guess, and must not run away."""

    kind = "clipped"
    inner: Fitted
    low: float
    high: float

    def score(self, rows: Rows) -> Array:
        return self.inner.score(rows).clip(self.low, self.high)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "inner": self.inner.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Clipped":
        return cls(restore(state["inner"]), float(state["low"]), float(state["high"]))
