"""The methods: `nce`, `maxent` and `infonce`, each under either loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retilt import losses
from retilt.arrays import Array, effective_size, generator
from retilt.errors import RetiltError, listed, suggestion
from retilt.methods.contests import InfoNCE, Softmax
from retilt.methods.objectives import LARGEST_SCORE, Brier, Logistic, Maxent, Objective, Terms

__all__ = [
    "LARGEST_SCORE",
    "Brier",
    "InfoNCE",
    "Logistic",
    "Maxent",
    "Method",
    "Objective",
    "Softmax",
    "Terms",
]

NAMES = ("nce", "maxent", "infonce")
# K - 1. With more rivals, the Brier score hangs on the few rows with the largest ratios.
RIVALS = {"log": 7, "squared": 3}
BRIER_EVIDENCE = 1.4  # K / 2 where the samples are alike, and less as they part


@dataclass(frozen=True)
class Method:
    """A cell of the table: a method's name and a loss."""

    name: str = "nce"
    loss: losses.Loss = losses.LOG

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            hint = suggestion(str(self.name).lower(), NAMES) or f" Use one of {listed(NAMES)}."
            raise RetiltError(f"method={self.name!r} is not available.{hint}")

    @property
    def linear(self) -> bool:
        """Is the ratio 1 + score, and not exp(score)?"""
        return self.name == "maxent" and self.loss is losses.SQUARED

    @property
    def relative(self) -> bool:
        """Does it only compare rows? Then it needs them mixed, and leaves the constant open."""
        return self.name == "infonce"

    def order(self, rows: int, seed: int) -> Array | slice:
        """An order that suits the method, for rows that are sorted by side."""
        return generator(seed, 6).permutation(rows) if self.relative else slice(None)

    def objective(self, is_data: Array, weights: Array, folds: Sequence[slice] = ()) -> Objective:
        """Scale the weights so that a unit of cost is worth about a nat of evidence.

        No row is compared with one from another of the `folds`.
        """
        sides = [np.where(is_data, 0.0, weights), np.where(is_data, weights, 0.0)]
        sizes = np.array([effective_size(side) for side in sides])
        shares, squared = sizes / sizes.sum(), self.loss is losses.SQUARED
        if self.name != "nce":
            sizes[:] = sizes[0] * shares[1] * (BRIER_EVIDENCE if self.relative and squared else 1)
        elif squared:
            sizes /= 4 * shares.prod()
        scaled = sides[0] / sides[0].sum() * sizes[0] + sides[1] / sides[1].sum() * sizes[1]
        return self.unscaled(is_data, scaled, folds)

    def unscaled(self, is_data: Array, weights: Array, folds: Sequence[slice] = ()) -> Objective:
        """The cost with these very weights."""
        signs, squared = 2.0 * is_data - 1, self.loss is losses.SQUARED
        if self.name == "maxent":
            return Maxent(signs, weights, self.linear)
        if self.relative:
            groups = np.zeros(len(signs), np.uint8)
            for index, rows in enumerate(folds):
                groups[rows] = index
            return InfoNCE(signs, weights, groups, squared, RIVALS[self.loss.name])
        return (Brier if squared else Logistic)(signs, weights)
