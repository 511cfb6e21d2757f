"""The last step for signed weights: bring averages back to what the original signs say."""

from collections.abc import Sequence

import numpy as np

from retilt.arrays import Array, effective_size, log_mean_exp
from retilt.energies.base import Fit
from retilt.energies.linear import FittedLinear
from retilt.energies.rows import Sample
from retilt.features import Features, resolve
from retilt.methods import Maxent, Method
from retilt.observables import Observable, bumps, product
from retilt.solvers import newton
from retilt.solvers.design import Blocks

SMOOTH_BUMPS = 5
SLACK = 0.5  # standard errors by which an average may miss for free
STIFFNESS = 0.2  # and further standard errors for each unit of its coefficient


def restore_averages(
    sample: Sample,
    method: Method,
    is_data: Array,
    weights: Array,
    scores: Array,
    observables: Sequence[Observable] | None,
) -> Fit:
    """Cancelling signs adds mass where the net weight is near zero. A `maxent` step removes it.

    Each target is as loose as its sampling error, so one that is met within that is left alone.
    """
    features = _features(sample, observables)
    design = Blocks.of(features, sample.sides, sample.sizes).take(sample.folds.order)
    totals = np.where(is_data, weights @ is_data, weights @ ~is_data)
    objective = Maxent(2.0 * is_data - 1, weights / totals, method.linear)
    shift = 0.0 if method.linear else np.nan_to_num(log_mean_exp(scores, weights * ~is_data))
    slope = objective.terms(scores - shift).slope
    mean = design.tdot(np.where(is_data, weights / totals, 0))
    variance = (
        design.diagonal(slope**2) - 2 * mean * design.tdot(slope**2) + mean**2 * (slope @ slope)
    )
    error = np.sqrt(np.r_[0, variance[1:].clip(0)])
    # The ridge bounds the step where a target is out of reach, as a negative share is.
    ridge = np.r_[0, error[1:] * STIFFNESS + 1e-9]
    problem = newton.Problem(design, objective, scores - shift, ridge, slack=SLACK * error)
    state = newton.solve(problem, np.zeros(design.width), 1e-7, floor=-1e3)
    ratios = objective.ratio(state.scores) * weights * ~is_data
    if np.abs(state.gradient).max() > 1e-4 or not effective_size(ratios) > 1:
        return Fit.nothing(len(scores))  # the diagnostics will show what is left
    fitted = FittedLinear.of(features, state.theta, design, np.abs(weights))
    return Fit(fitted, state.scores - scores + shift)


def _features(sample: Sample, observables: Sequence[Observable] | None) -> Features:
    if observables is None:
        chosen = []
        for axis in sample.binned.grid.axes:
            chosen.append(product(axis.name))
            if not axis.categorical and axis.size > 3:
                present = np.cumsum(axis.share[1:]) / axis.share[1:].sum()
                marks = np.searchsorted(present, (np.arange(SMOOTH_BUMPS) + 0.5) / SMOOTH_BUMPS)
                centres = np.unique(axis.value[1:][marks])
                chosen += [bumps(axis.name, centres.tolist()), product(axis.name, axis.name)]
        observables = chosen
    return resolve(observables, sample.schema, sample.sides)
