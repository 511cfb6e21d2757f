"""Fit the scaling: a rising curve of the predicted probability, and a bias for each class."""

from dataclasses import dataclass

import numpy as np

from retilt import losses
from retilt.arrays import Array, shares, spread_rows
from retilt.energies.scaling import CURVES, FittedScaling, curves
from retilt.recalibration.candidates import Candidates
from retilt.recalibration.reading import Observed
from retilt.solvers import newton
from retilt.solvers.design import Blocks

MOST_CANDIDATES = 500_000  # so few coefficients need no more
SLOPE_RIDGE, BIAS_RIDGE = 0.05, 0.25  # keep a fit finite where the model made no mistake


@dataclass(frozen=True)
class Form:
    """How many of the curves a scaling uses, and whether the classes have biases."""

    curves: int
    biased: bool


TEMPERATURE, PLATT, RICHEST = Form(1, False), Form(1, True), Form(CURVES, True)
SCALINGS = {
    "auto": (Form(0, False), TEMPERATURE, PLATT, Form(CURVES, False), RICHEST),
    "temperature": (TEMPERATURE,),
    "platt": (PLATT,),
    "none": (Form(0, False),),
}


def fit_scaling(
    observed: Observed,
    floor: float,
    forms: tuple[Form, ...],
    loss: losses.Loss,
    further: Array | None = None,
) -> FittedScaling:
    """The forms' mean, by Akaike's weights. `further` are scores to add, one line an example."""
    used = np.flatnonzero(observed.weights)
    count = len(observed.classes)
    used = used[spread_rows(len(used), max(5_000, MOST_CANDIDATES // (count if count > 2 else 1)))]
    own = observed.take(used)
    rows = Candidates.of(own.chances, floor)
    objective = rows.objective(own.labels, own.weights, loss)
    offset = np.zeros(len(rows.offset)) if further is None else further[used].ravel()
    lines = curves(rows.logits, count == 2)
    classes = np.arange(len(offset)) % rows.each
    fits, costs, centred = [], [], _centred(lines, rows, np.zeros(len(offset)))
    for form in forms:
        theta = np.r_[1.0, np.zeros(CURVES - 1 + rows.each)]
        if not form.curves:
            fits.append(theta)
            costs.append(objective.all_terms(rows.offset + offset).value.sum())
            continue
        design = Blocks(centred[: form.curves], [classes] * form.biased, [rows.each] * form.biased)
        free = np.r_[: form.curves, CURVES : CURVES + rows.each * form.biased]
        ridge = np.where(free < CURVES, SLOPE_RIDGE, BIAS_RIDGE)
        # A slope pays this price only below zero, so the curve rises and keeps the model's ranks.
        price = np.where(free < CURVES, 100 * objective.mass, 0.0)
        target = ridge * theta[free] + price
        problem = newton.Problem(design, objective, offset, ridge, target, price)
        state = _solve(problem, form.curves if rows.each > 1 and form.biased else None)
        theta[free] = state.theta
        fits.append(theta)
        freedom = np.count_nonzero(state.theta[: form.curves]) + (count - 1) * form.biased
        costs.append(objective.all_terms(state.scores).value.sum() + freedom)
        centred = _centred(lines, rows, state.scores - rows.offset)
    mean = shares(np.exp(min(costs) - np.array(costs))) @ np.array(fits)
    return FittedScaling(observed.classes, floor, mean[:CURVES], mean[CURVES:])


def _solve(problem: newton.Problem, first_bias: int | None) -> newton.State:
    theta = np.zeros(problem.design.width)
    for tolerance in (1e-1, 1e-2, 1e-4):
        if first_bias is not None:
            # No softmax sees the biases' mean, but the solver cannot tell, and would crawl to 0.
            theta[first_bias:] -= theta[first_bias:].mean()
        state = newton.solve(problem, theta, tolerance * np.sqrt(problem.objective.mass))
        theta = state.theta.copy()
    return state


def _centred(lines: Array, rows: Candidates, scores: Array) -> Array:
    """Less each example's mean. No softmax changes, but Newton's steps come out the right size."""
    if rows.each == 1:
        return lines
    cube = lines.reshape(len(lines), -1, rows.each)
    return (cube - (cube * rows.chances(scores)).sum(axis=2, keepdims=True)).reshape(lines.shape)
