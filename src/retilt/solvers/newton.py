"""Newton's method for any objective on any design."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from retilt.arrays import Array, added
from retilt.methods import Objective
from retilt.solvers.design import Blocks, Design, sketch

Inverse = Callable[[Array], Array]

CHOLESKY_WIDTH = 400  # wider designs take conjugate-gradient steps
SKETCH_ROWS_PER_TERM = 200
DAMPING = 1e-13


@dataclass(frozen=True)
class State:
    theta: Array
    value: float
    gradient: Array
    scores: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Problem:
    """Minimise cost(offset + X theta) - target.theta + ridge.theta^2 / 2 + slack.|theta|.

    Under `maxent`, `target` holds the averages to hit, and each may be missed by its `slack`.
    """

    design: Design
    objective: Objective
    offset: Array
    ridge: Array | float = 0.0
    target: Array | float = 0.0
    slack: Array | None = None

    def at(self, theta: Array) -> State:
        design = self.design
        expanded = design.expand(theta)
        scores, slope, curvature = np.empty((3, design.rows), self.offset.dtype)

        def visit(rows: slice) -> tuple[float, Array]:
            np.add(self.offset[rows], design.dot_rows(expanded, rows), out=scores[rows])
            value, slope[rows], curvature[rows] = self.objective[rows].terms(scores[rows])
            return float(value.sum(dtype=float)), design.tdot_rows(slope[rows], rows)

        values, sums = zip(*design.over(visit))
        bare = State(theta, sum(values), design.collect(added(sums)), scores, slope, curvature)
        return self.penalised(bare)

    def penalised(self, bare: State) -> State:
        """Add the terms that do not depend on rows. At a kink, take the smallest gradient."""
        theta = bare.theta
        value = bare.value + theta @ (self.ridge * theta / 2 - self.target)
        gradient = bare.gradient + self.ridge * theta - self.target
        if self.slack is not None:
            value += self.slack @ np.abs(theta)
            kinked = -np.clip(gradient, -self.slack, self.slack)
            gradient += np.where(theta == 0, kinked, np.sign(theta) * self.slack)
        return replace(bare, value=float(value), gradient=gradient)


def solve(problem: Problem, start: Array, tolerance: float, floor: float = -np.inf) -> State:
    """Step until no gradient exceeds `tolerance`, or progress ends; the caller checks which.

    A value under `floor` proves that there is no minimum.
    """
    state = problem.at(start)
    first = size = float(np.abs(state.gradient).max())
    inverse, rough, stalled = None, True, 0
    for _ in range(300):
        if size <= tolerance or state.value < floor or stalled > 6:
            break
        if problem.slack is not None:
            step = _step_within_orthant(problem, state)
        else:
            inverse = inverse or curvature_inverse(problem, state.curvature, rough=rough)
            step = -inverse(state.gradient)
        previous, before = state, size
        state = _search(problem, state, step)
        size = float(np.abs(state.gradient).max())
        level = previous.value - state.value <= 1e-14 * abs(previous.value)
        stalled = stalled + 1 if level and size > before / 2 else 0
        # A sketch serves far from the optimum, and an old Hessian while it converges fast.
        if rough or size > before / 50:
            inverse = None
        rough = rough and first / 300 < size < before
    return state


def refine(problem: Problem, state: State, inverse: Inverse, enough: float, steps: int) -> State:
    """Quasi-Newton (L-BFGS) steps from a rough Hessian, until under `enough` is left to gain."""
    history: list[tuple[Array, Array]] = []
    for _ in range(steps):
        direction, shares = state.gradient, []
        for moved, change in reversed(history):
            shares.append(moved @ direction / (moved @ change))
            direction = direction - shares[-1] * change
        direction = inverse(direction)
        for (moved, change), share in zip(history, reversed(shares)):
            direction = direction + (share - change @ direction / (moved @ change)) * moved
        if direction @ state.gradient < 2 * enough:
            break
        previous, state = state, _search(problem, state, -direction)
        moved, change = state.theta - previous.theta, state.gradient - previous.gradient
        if not moved @ change > 0:
            break
        history.append((moved, change))
    return state


def _search(problem: Problem, state: State, step: Array) -> State:
    """Backtrack until the value falls; where rounding hides that, until the gradient does."""
    length, size = 1.0, float(np.abs(state.gradient).max())
    rounding = 30 * float(np.finfo(state.scores.dtype).eps) * (1 + abs(state.value))
    for _ in range(40):
        theta = state.theta + length * step
        if problem.slack is not None:
            theta[(theta * state.theta < 0) & (problem.slack > 0)] = 0
        trial = problem.at(theta)
        rise = trial.value - state.value
        if rise <= 1e-4 * min(0.0, float(state.gradient @ (theta - state.theta))):
            return trial
        if rise <= rounding and np.abs(trial.gradient).max() < size:
            return trial
        length *= 0.5 if rise < 10 * abs(length * step @ state.gradient) else 0.15
    return state


def _step_within_orthant(problem: Problem, state: State) -> Array:
    """A coefficient at its kink moves only downhill; one whose step points uphill stays."""
    assert problem.slack is not None
    kinked = (state.theta == 0) & (problem.slack > 0)
    free = ~kinked | (state.gradient != 0)
    while True:
        step = -curvature_inverse(problem, state.curvature, free=free)(state.gradient)
        uphill = kinked & (step * state.gradient > 0)
        if not uphill.any():
            return step
        free &= ~uphill


def curvature_inverse(
    problem: Problem, curvature: Array, *, rough: bool = False, free: Array | None = None
) -> Inverse:
    """Solves (X' diag(curvature) X + ridge) step = gradient, over the `free` coefficients."""
    design = problem.design
    assert isinstance(design, Blocks)
    ridge = np.broadcast_to(problem.ridge, design.width)
    mask = np.ones(design.width) if free is None else free.astype(float)
    if design.width - len(design.dense) > CHOLESKY_WIDTH:
        return partial(_conjugate_gradients, design, curvature, ridge, mask)
    count = SKETCH_ROWS_PER_TERM * design.width
    if rough and not design.codes and design.rows > 8 * count:
        rows, curvature = sketch(curvature, count)
        design = design.take(rows)
    hessian = design.gram(curvature) + np.diag(ridge)
    diagonal = np.diag(hessian)
    scale = mask / np.sqrt(diagonal + DAMPING * diagonal.max() + 1e-300)
    inverse = invert(hessian * scale * scale[:, None], 1000 * DAMPING if rough else DAMPING)
    return lambda gradient: scale * inverse(scale * gradient)


def invert(matrix: Array, damping: float) -> Inverse:
    """For a matrix with unit diagonal, which redundant observables may have made singular."""
    while True:
        try:
            lower = np.linalg.cholesky(matrix + damping * len(matrix) * np.eye(len(matrix)))
        except np.linalg.LinAlgError:
            if damping > 1:
                raise
            damping *= 100
        else:
            root = np.linalg.inv(lower)
            return lambda vector: root.T @ (root @ vector)


def _conjugate_gradients(
    design: Blocks, curvature: Array, ridge: Array, mask: Array, gradient: Array
) -> Array:
    diagonal = design.diagonal(curvature) + ridge
    diagonal += DAMPING * diagonal.max()
    step, residual = np.zeros_like(gradient), mask * gradient
    direction = residual / diagonal
    first = size = residual @ direction
    for _ in range(200):
        if size <= 1e-8 * first:
            break
        bent = design.tdot(curvature * design.dot(direction)) + ridge * direction
        bent = mask * (bent + 1e-10 * diagonal * direction)
        length = size / (direction @ bent)
        step, residual = step + length * direction, residual - length * bent
        size, before = residual @ (residual / diagonal), size
        direction = residual / diagonal + size / before * direction
    return step
