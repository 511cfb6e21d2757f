"""Rising maps of one column, to a scale on which it is standard, or standard normal."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from retilt.arrays import Array, effective_size, shares
from retilt.methods import Maxent
from retilt.solvers import newton
from retilt.solvers.design import Blocks

FEWEST_VALUES = 50
MOST_TERMS = 40
KNOTS = 200  # of each of three spacings
# As places among the observables: none; the normal, beta, and log-normal either way.
FAMILIES: list[list[int]] = [[], [0, 1], [2, 4], [2, 3], [4, 5]]


@dataclass(frozen=True)
class Warp:
    """Straight between the knots (x, z). Beyond them it goes straight on, or, given `tails`, so
    that a normal z makes an exponential x of that scale."""

    x: Array
    z: Array
    tails: Array | None = None
    terms: int = 0  # how many numbers were fitted

    @classmethod
    def standard(cls, values: Array) -> "Warp":
        low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
        scale = min(values.std(), high - low or np.inf) or 1.0
        return cls(np.array([middle, middle + scale]), np.array([0.0, 1.0]))

    def forward(self, values: Array) -> tuple[Array, Array]:
        """z, and the log of its slope."""
        slopes = np.diff(self.z) / np.diff(self.x)
        cell = np.searchsorted(self.x[1:-1], values)
        z, log_slope = self.z[cell] + (values - self.x[cell]) * slopes[cell], np.log(slopes)[cell]
        if self.tails is not None:
            for end, sign in ((0, -1), (-1, 1)):
                out = np.flatnonzero(sign * (values - self.x[end]) > 0)
                far = np.sqrt(
                    self.z[end] ** 2 + 2 * abs(values[out] - self.x[end]) / self.tails[end]
                )
                z[out], log_slope[out] = sign * far, -np.log(self.tails[end] * far)
        return z, log_slope

    def inverse(self, z: Array) -> Array:
        cell = np.searchsorted(self.z[1:-1], z)
        values = self.x[cell] + (z - self.z[cell]) * (np.diff(self.x) / np.diff(self.z))[cell]
        if self.tails is not None:
            for end, sign in ((0, -1), (-1, 1)):
                out = sign * (z - self.z[end]) > 0
                beyond = self.tails[end] * (z[out] ** 2 - self.z[end] ** 2) / 2
                values[out] = self.x[end] + sign * beyond
        return values


def normalising(values: Array, weights: Array) -> Warp:
    """From a maximum-entropy density on the values' range, so that a hard edge stays hard.

    Each side beyond the range gets the mass that it has on average, that of one row.
    """
    plain, distinct = Warp.standard(values), np.unique(values)
    rows = effective_size(weights)
    if min(len(distinct), rows) < FEWEST_VALUES:
        return plain
    steps = np.linspace(0, 1, KNOTS)
    chances = np.r_[steps, ndtr(ndtri(1 / len(distinct)) * (2 * steps - 1))]
    ends = np.arcsinh(plain.forward(distinct[[0, -1]])[0])
    even = plain.inverse(np.sinh(np.linspace(ends[0], ends[1], KNOTS)[1:-1]))
    knots = np.unique(np.r_[np.quantile(distinct, chances, method="nearest"), even])
    counts = np.histogram(values, knots, weights=shares(weights) * rows)[0]
    # The gaps between the last few values give the scale of what lies beyond them.
    tails = np.array([np.arange(1, 7) @ abs(np.diff(distinct[::way][:7])) / 6 for way in (1, -1)])
    mass, terms = _smoothed(counts, np.diff(knots), _observables(knots, distinct, tails))
    below = (1 + (rows - 1) * np.r_[0, np.cumsum(shares(mass + 1e-7))]) / (rows + 1)
    return Warp(knots, ndtri(below), tails, terms + 2)


def _observables(knots: Array, distinct: Array, tails: Array) -> Array:
    """The terms of the usual families, then steps, bends and peaks at ever finer quantiles."""
    x = knots[:-1] / 2 + knots[1:] / 2
    plain = Warp.standard(distinct).forward(x)[0]
    lines = [plain, plain**2]
    for distance, tail in zip((x - knots[0], knots[-1] - x), tails):
        lines += [np.log(distance + tail), np.log(distance + tail) ** 2]
    for parts in (1, 2, 4, 8, 16, 32):
        marks = np.quantile(distinct, np.linspace(0.005, 0.995, 4 * parts + 1))
        for low, centre, high in zip(marks[:-2], marks[1:-1], marks[2:]):
            for scale in (centre - low, high - centre)[: 2 if parts < 8 else 1]:
                u = (x - centre) / scale
                lines += [np.tanh(u), np.hypot(1, u), np.log1p(u * u / 4), np.exp(-u * u / 2)]
    return np.array(lines) / np.abs(lines).max(axis=1, keepdims=True).clip(1e-30)


def _smoothed(counts: Array, widths: Array, lines: Array) -> tuple[Array, int]:
    """Each cell's mass, from the observables that are worth their price, and how many they are."""
    rows, cells = counts.sum(), len(counts)
    flat, metric = shares(widths) * rows, shares(counts + rows / cells / 20)
    # Each cell is a row of the uniform reference, and one of the data.
    objective = Maxent(np.repeat([-1.0, 1.0], cells), np.r_[flat, counts])

    def search(forced: list[int]) -> tuple[float, int, Array]:
        """Add the most promising observable, until three running fail to pay."""
        basis, rest, theta = np.ones((1, cells)), lines.copy(), np.zeros(1)
        best = np.inf, 0, flat
        while len(basis) <= min(MOST_TERMS, best[1] + 4):
            rest -= np.outer(rest @ (metric * basis[-1]), basis[-1])
            problem = newton.Problem(
                Blocks(np.tile(basis, 2)), objective, np.zeros(2 * cells), 1e-6
            )
            state = newton.solve(problem, theta, 0.1)
            terms, mass = len(basis) - 1, state.slope[:cells]
            if (cost := state.value + (np.log(rows) / 2 + 1) * terms) < best[0]:
                best = cost, terms, mass
            gains = (rest @ (counts - mass)) ** 2 / (rest**2 @ (rows * metric + mass) + 1e-16)
            line = rest[forced[terms] if terms < len(forced) else gains.argmax()]
            basis = np.vstack([basis, line / np.sqrt(metric @ line**2 + 1e-30)])
            theta = np.r_[state.theta, 0]
        return best

    # A greedy search misses terms that only work together, so it also starts from some.
    _, terms, mass = min(map(search, FAMILIES), key=lambda found: found[0])
    return mass, terms
