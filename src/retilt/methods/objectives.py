"""What a row costs, given its score. Plain NumPy, in the scores' precision."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from retilt import losses
from retilt.arrays import Array
from retilt.runtime import over_partitions

LARGEST_SCORE = 60.0  # its exponential fits a float32


class Terms(NamedTuple):
    """Per row: the cost, its slope in the score, and a curvature that is never negative."""

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Objective(ABC):
    """A method's cost on given rows. `signs` is +1 on the data's rows, -1 on the reference's."""

    signs: Array
    weights: Array

    @property
    def loss(self) -> losses.Loss:
        return losses.SQUARED if isinstance(self, Brier) else losses.LOG

    @abstractmethod
    def terms(self, scores: Array) -> Terms: ...

    @abstractmethod
    def pull(self, ratios: Array) -> Array:
        """The size of each row's slope, from exp(score): all that a tree needs."""

    @property
    def mass(self) -> float:
        """What the cost is divided by to make it a mean."""
        return float(self.weights.sum())

    def neutral_score(self) -> float:
        """The score that says: no difference."""
        data = self.weights @ (self.signs > 0)
        return float(np.log(data / (self.weights.sum() - data)))

    def __getitem__(self, rows: slice | Array) -> "Objective":
        return replace(self, signs=self.signs[rows], weights=self.weights[rows])

    def single(self) -> "Objective":
        """The same in float32."""
        signs, weights = self.signs.astype(np.float32), self.weights.astype(np.float32)
        return replace(self, signs=signs, weights=weights)

    def all_terms(self, scores: Array) -> Terms:
        parts = over_partitions(lambda rows: self[rows].terms(scores[rows]), len(scores))
        return Terms(*map(np.concatenate, zip(*parts)))


@dataclass(frozen=True)
class Logistic(Objective):
    """`nce` under the log loss: -log of the chance that sigmoid(score) gives the row's side."""

    def terms(self, scores: Array) -> Terms:
        margin = np.minimum(self.signs * scores, LARGEST_SCORE)
        odds = np.exp(margin)
        miss = 1 / (1 + odds)
        pull = self.weights * miss
        value = self.weights * (np.log1p(odds) - margin)
        return Terms(value, -self.signs * pull, pull * miss * odds)

    def pull(self, ratios: Array) -> Array:
        return self.weights * _miss(ratios, self.signs)


@dataclass(frozen=True)
class Brier(Objective):
    """`nce` under the squared loss, with Gauss-Newton's curvature."""

    def terms(self, scores: Array) -> Terms:
        miss = 1 / (1 + np.exp(np.minimum(self.signs * scores, LARGEST_SCORE)))
        value = 2 * self.weights * miss * miss
        pull = 2 * value * (1 - miss)
        return Terms(value, -self.signs * pull, pull * (1 - miss))

    def pull(self, ratios: Array) -> Array:
        miss = _miss(ratios, self.signs)
        return 4 * self.weights * miss * miss * (1 - miss)


def _miss(ratios: Array, signs: Array) -> Array:
    """The chance given to the other side: 1 / (1 + r) for data, r / (1 + r) for reference."""
    return _reference_only(ratios, signs) / (1 + ratios)


def _reference_only(ratios: Array, signs: Array) -> Array:
    """The ratio on the reference's rows, 1 on the data's; without a branch, which is slow."""
    return np.maximum(ratios * -signs, signs)


@dataclass(frozen=True)
class Maxent(Objective):
    """`maxent`: the data pay -score, the reference the integral of its ratio.

    The ratio is exp(score), or 1 + score if `linear` (the squared loss), clipped to the bounds.
    So at the optimum the weighted reference has the data's averages, and log Z is an intercept.
    """

    linear: bool = False
    low: float = -np.inf
    high: float | Array = np.inf

    def ratio(self, scores: Array) -> Array:
        free = 1 + scores if self.linear else np.exp(np.minimum(scores, LARGEST_SCORE))
        return np.clip(free, self.low, self.high) if self.bounded else free

    @property
    def mass(self) -> float:
        return float(self.weights @ (self.signs < 0))

    @property
    def bounded(self) -> bool:
        return self.low > -np.inf or isinstance(self.high, np.ndarray) or self.high < np.inf

    def terms(self, scores: Array) -> Terms:
        ratio = self.ratio(scores)
        integral = ratio * ratio / 2 if self.linear else ratio
        bend = np.ones_like(ratio) if self.linear else ratio
        if self.bounded:
            # Past a bound the cost goes on in a straight line.
            beyond = scores - (ratio - 1 if self.linear else np.log(np.maximum(ratio, 1e-300)))
            integral = integral + ratio * beyond
            bend = np.where((ratio > self.low) & (ratio < self.high), bend, 1e-8 * bend)
        data = self.weights * (self.signs > 0)
        reference = self.weights - data
        value = reference * integral - data * scores
        return Terms(value, reference * ratio - data, np.abs(reference) * bend)

    def pull(self, ratios: Array) -> Array:
        return self.weights * _reference_only(ratios, self.signs)

    def __getitem__(self, rows: slice | Array) -> "Maxent":
        high = self.high[rows] if isinstance(self.high, np.ndarray) else self.high
        return replace(self, signs=self.signs[rows], weights=self.weights[rows], high=high)
