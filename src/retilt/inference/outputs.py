"""Simulated outputs: a scale that suits a network, and the region that they cover."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array, spread_rows

MOST_LANDMARKS = 1 << 21  # numbers kept
WORTH_BENDING = 0.2  # nats a row
NEAR = 0.25  # a distance, in standard deviations, that never counts as far


@dataclass(frozen=True)
class Scale:
    """Standardises each column; first takes arcsinh((x - pivot) / knee) where knee is not 0."""

    pivots: Array
    knees: Array
    means: Array
    spreads: Array

    @classmethod
    def of(cls, x: Array) -> "Scale":
        pivots, knees = np.array([_bend(column) for column in x[spread_rows(len(x), 5_000)].T]).T
        bent = cls(pivots, knees, np.zeros(1), np.ones(1))(x)
        # In a constant column any real change is a long way off.
        least = 1e-6 * np.abs(pivots) + 1e-12
        return cls(pivots, knees, bent.mean(axis=0), np.where(np.ptp(x, 0), bent.std(0), least))

    def __call__(self, x: Array) -> Array:
        bent, curved = x - self.pivots, self.knees > 0
        with np.errstate(over="ignore"):
            bent[:, curved] = np.arcsinh(bent[:, curved] / self.knees[curved])
            return ((bent - self.means) / self.spreads).clip(-1e9, 1e9)


def _bend(column: Array) -> tuple[float, float]:
    """The pivot and knee that make a column most nearly normal, if that is worth a curve."""
    middle, low = float(np.median(column)), float(column.min())
    if len(np.unique(column)) < 10:
        return middle, 0.0
    choices, widest = [], np.abs(column - middle).max()
    for pivot in (middle, 0.0 if low >= 0 else low):
        gaps = column - pivot
        sizes = np.abs(gaps[gaps != 0])
        for knee in np.quantile(sizes, [0.5, 0.8] if pivot == middle else [0.001, 0.05, 0.5]):
            cost = np.log(np.arcsinh(gaps / knee).std()) + np.log(np.hypot(gaps, knee)).mean()
            choices.append((cost, pivot, float(knee)))
    straight = np.log(((column - middle) / widest).std() * widest)
    return min([(straight - WORTH_BENDING, middle, 0.0), *choices])[1:]


def without_ties(x: Array, rng: np.random.Generator) -> Array:
    """Spread each repeated value over the gap around it: a density cannot fit a point mass."""
    blurred = x.copy()
    for column in blurred.T:
        values, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        steps = np.diff(values)
        gaps = np.minimum(np.r_[steps, np.inf], np.r_[np.inf, steps]).clip(max=2)
        widths = np.maximum(gaps * (counts > 1), 0.1 * (counts > len(column) / 100))
        column += 0.3 * widths[which] * rng.normal(size=len(column))
    return blurred


@dataclass(frozen=True)
class Region:
    """Some of the simulations, and how far from them the loneliest one lies.

    Distances are in standard deviations along the outputs' main axes, so a row can be far away
    although each of its numbers is usual.
    """

    axes: Array
    landmarks: Array
    loneliest: float
    low: Array
    high: Array

    @classmethod
    def of(cls, x: Array) -> "Region":
        """From rescaled rows, in random order."""
        sizes, axes = np.linalg.eigh(x.T @ x / len(x))
        # Few rows cannot show that a direction is never taken.
        axes /= np.sqrt(sizes.clip(min=0) + max(1e-4, (x.shape[1] / len(x)) ** 2))
        kept = min(10_000, MOST_LANDMARKS // x.shape[1])
        # Each column's extremes are the rows most likely to stand alone.
        rows = np.union1d(np.arange(min(kept, len(x))), [x.argmin(axis=0), x.argmax(axis=0)])
        landmarks = (x[rows] @ axes).astype(np.float32)
        loneliest = float(_distances(landmarks, landmarks, itself=True).max())
        return cls(axes, landmarks, loneliest, x.min(axis=0), x.max(axis=0))

    def remoteness(self, x: Array) -> Array:
        """The distance to the nearest simulation, in multiples of the loneliest one's."""
        distances = _distances(x @ self.axes, self.landmarks, itself=False)
        # Among many columns, one that is far out would hardly show in the distance.
        beyond = np.maximum(self.low - x, x - self.high) / np.maximum(self.high - self.low, 1)
        return np.maximum(distances / max(self.loneliest, NEAR / 2), 4 * beyond.max(axis=1))


def _distances(points: Array, landmarks: Array, itself: bool) -> Array:
    marks, nearest = landmarks.astype(float), []
    halves = (marks * marks).sum(axis=1) / 2
    for first in range(0, len(points), 64):
        some = points[first : first + 64].astype(float)
        closeness = some @ marks.T - halves
        if itself:
            np.fill_diagonal(closeness[:, first:], -np.inf)
        nearest.append(np.linalg.norm(some - marks[closeness.argmax(axis=1)], axis=1))
    return np.concatenate(nearest)
