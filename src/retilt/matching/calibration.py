"""Find the weights closest to the starting ones that have the given averages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from retilt.arrays import Array, shares
from retilt.energies.linear import FittedLinear
from retilt.errors import RetiltError, require_number
from retilt.matching.moments import Moments
from retilt.methods import Maxent
from retilt.solvers import newton
from retilt.solvers.design import Blocks, sketch
from retilt.tilt import Link

AIM = 1e-13  # in standard deviations of an observable, or in shares
MET = 1e-10
GUESS_ROWS = 30_000


def make_link(
    linear: bool, bounds: tuple[float | None, float | None] | None, cap: float | None
) -> Link:
    if cap is not None:
        require_number("cap", cap, 1)
    if bounds is None:
        return Link(linear, cap=cap)
    if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != 2:
        raise RetiltError(
            f"bounds={bounds!r}: give (low, high), the limits of weight / starting weight."
        )
    low, high = (
        -np.inf if bounds[0] is None else bounds[0],
        np.inf if bounds[1] is None else bounds[1],
    )
    require_number("bounds[0]", low, -np.inf, 1)
    require_number("bounds[1]", high, 1)
    return Link(linear, float(low), float(high), cap)


@dataclass(frozen=True)
class Calibration:
    """Rows with `start` weights and scores `offset` must reach the moments' target.

    `tolerance` is in standard deviations. `mean_weight` is what `link.cap` multiplies.
    """

    moments: Moments
    start: Array
    link: Link
    tolerance: float = 0.0
    offset: Array | None = None
    mean_weight: float | None = None
    sized_as: Array | None = None  # in a replicate, the weights that the cap judges rows by
    variance: Array | None = None  # of each observable, where more rows than these have told it

    @property
    def slack(self) -> Array:
        design, start = self.moments.design, shares(np.abs(self.start))
        if not self.tolerance:
            return np.zeros(design.width)
        variance = self.variance
        if variance is None:
            variance = design.diagonal(start) - design.tdot(start) ** 2
        return self.tolerance * np.sqrt(np.r_[0, variance[1:].clip(0)])

    @property
    def unit_ratio(self) -> Array:
        """The ratio that would give each row the mean weight."""
        start = self.start if self.sized_as is None else self.sized_as
        mean = self.mean_weight or start.sum() / np.count_nonzero(start)
        return mean / np.where(start == 0, mean, np.abs(start))

    @property
    def high(self) -> Array | float:
        cap = self.link.cap
        return self.link.high if cap is None else np.minimum(self.link.high, cap * self.unit_ratio)

    def solve(self, warm: Array | None = None) -> "Solution | None":
        """None if the targets were not met."""
        design, target, slack = self.moments.design, self.moments.target, self.slack
        # A level whose target is zero needs a score of -inf, which no solver reaches.
        emptied = (np.arange(design.width) >= len(design.dense)) & (target == 0) & (slack == 0)
        emptied &= design.tdot(np.abs(self.start)) > 0 if design.codes else False
        dropped = design.dot(emptied * 1.0) > 0 if emptied.any() else np.zeros(design.rows, bool)
        if (dropped & (self.start != 0)).any() and self.link.low > 0:
            return None
        start = np.where(dropped, 0.0, shares(self.start))
        small, mass, offset, high, rows = self._merged(start)
        if np.any(high < self.link.low):
            return None
        objective = Maxent(np.full(len(mass), -1.0), mass, self.link.linear, self.link.low, high)
        problem = newton.Problem(
            small, objective, offset, 0.0, target, slack if slack.any() else None
        )
        floor = self._floor(mass, offset, high)
        if warm is None:
            warm = _guess(problem, objective, floor)
        state = newton.solve(problem, warm, AIM, floor)
        if not np.abs(state.gradient).max() <= MET:
            return None
        ratios = objective.ratio(state.scores)
        ratios = np.where(dropped, 0.0, ratios if rows is None else ratios.take(rows))
        fitted = FittedLinear.of(self.moments.features, state.theta, small, np.abs(mass))
        fitted = replace(fitted, coefficients=np.where(emptied, -np.inf, fitted.coefficients))
        return Solution(self.start * ratios, fitted, state.theta, (slack == 0) | (state.theta != 0))

    def _floor(self, mass: Array, offset: Array, high: Array | float) -> float:
        """By duality the least value is minus a divergence. No feasible weights have this much."""
        if self.link.linear or mass.min() < 0:
            return -1e12 if self.link.linear else -1e4
        total = self.moments.target[0]
        top = min(np.max(high), total / mass.min(initial=1, where=mass > 1e-300))
        return float(total * (0.99 + offset.min() - np.log(top)))

    def _merged(self, start: Array) -> tuple[Blocks, Array, Array, Array | float, Array | None]:
        """Raking sees only the table of all margins, which may have far fewer cells than rows."""
        design, high = self.moments.design, self.high
        if isinstance(high, np.ndarray) and np.ptp(high) == 0:
            high = float(high[0])
        alike = len(design.dense) == 1 and self.offset is None and isinstance(high, float)
        if not (alike and design.codes and prod(design.sizes) <= 8 * design.rows):
            offset = np.zeros(design.rows) if self.offset is None else self.offset
            return design, start, offset, high, None
        keys = design.codes[0].copy()
        for codes, size in zip(design.codes[1:], design.sizes[1:]):
            keys *= size
            keys += codes
        occurs = np.bincount(keys) > 0
        cells = np.flatnonzero(occurs)
        small = Blocks(
            np.ones((1, len(cells))), np.unravel_index(cells, design.sizes), design.sizes
        )
        rows = (np.cumsum(occurs) - 1).take(keys)
        return small, np.bincount(rows, start), np.zeros(len(cells)), high, rows


def _guess(problem: newton.Problem, objective: Maxent, floor: float) -> Array:
    """On a tall table of numbers, a few of its rows take the first steps."""
    design, zero = problem.design, np.zeros(problem.design.width)
    assert isinstance(design, Blocks)
    if design.codes or design.rows < 8 * GUESS_ROWS or objective.weights.min() < 0:
        return zero
    rows, mass = sketch(objective.weights, GUESS_ROWS)
    few = replace(objective[rows], weights=mass)
    small = replace(problem, design=design.take(rows), objective=few, offset=problem.offset[rows])
    state = newton.solve(small, zero, 1e-3, floor)
    # Rows that were left out may be the ones that a steep tilt needs, or would inflate.
    trusted = np.abs(state.gradient).max() <= 1e-3 and np.abs(design.dot(state.theta)).max() < 8
    return state.theta if trusted else zero


@dataclass(frozen=True)
class Solution:
    """`weights` have the starting weights' total; `active` marks the targets that bind."""

    weights: Array
    fitted: FittedLinear
    theta: Array
    active: Array
