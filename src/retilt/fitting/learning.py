"""Fit an energy to a study, and score every row with models that did not train on it."""

from dataclasses import dataclass, replace

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Energy, Fit, Fitted, Job, Sum
from retilt.energies.blend import default_energy
from retilt.energies.rows import Grid, Rows, Sample
from retilt.fitting.signs import restore_averages
from retilt.methods import Method
from retilt.runtime import announce
from retilt.study import Study


@dataclass(frozen=True)
class Learned:
    """`scores` cover the reference's rows and then the data's. They are log ratios, up to Z."""

    fitted: Fitted
    scores: Array
    grid: Grid | None


def learn(study: Study, energy: Energy, method: Method) -> Learned:
    values = [side.values for side in study.sides]
    sample = Sample(study.schema, values, study.seed, study.joint_clusters())
    is_data = np.repeat([False, True], sample.sizes)
    weights = np.concatenate([side.weights for side in study.sides])
    signed = bool((weights < 0).any())
    # Averages take signs as they are; any other cost would have no minimum.
    cancel = signed and (energy.flexible or method.name != "maxent")
    if energy.flexible or cancel or method.relative:
        announce("Binning the columns")
        sample = sample.shuffle()
    is_data, weights = sample.arrange(is_data), sample.arrange(weights)
    positive = _cancel_signs(sample, is_data, weights) if cancel else weights
    folds = sample.folds.held if energy.flexible else ()
    objective = method.objective(is_data, positive, folds)
    fit = energy.fit(Job(sample, objective, np.full(len(weights), objective.neutral_score())))
    fitted, scores = fit.fitted, fit.held_out
    if method.relative and folds:
        scores = _levelled(sample, fit, objective.weights)
    if cancel:
        columns = None if energy.flexible else energy.named()
        last = restore_averages(sample, method, is_data, weights, scores, columns)
        fitted, scores = Sum([(1.0, fitted), (1.0, last.fitted)]), scores + last.held_out
    grid = sample.binned.grid if energy.flexible else None
    return Learned(fitted, sample.restore(scores), grid)


def _levelled(sample: Sample, fit: Fit, weights: Array) -> Array:
    """Each fold's model has a constant of its own: give them all the fitted function's."""
    whole = [fit.fitted.score(Rows(side, sample.binned.grid)) for side in sample.sides]
    gaps, scores = sample.arrange(np.concatenate(whole)) - fit.held_out, fit.held_out.copy()
    for held in sample.folds.held:
        scores[held] += weights[held] @ gaps[held] / (weights[held].sum() or 1.0)
    return scores


def _cancel_signs(sample: Sample, is_data: Array, weights: Array) -> Array:
    """|w| max(2p - 1, 0), with p(x) the chance of a positive sign: w's local mean, or 0."""
    announce("Cancelling negative weights")
    cancelled = weights.copy()
    for side in (~is_data, is_data):
        if (weights[side] < 0).any():
            size = np.abs(weights) * side
            objective = Method().objective(weights > 0, size)
            # Its two classes keep their true proportion: that is what is being learned.
            objective = replace(objective, weights=size * (objective.mass / size.sum()))
            neutral = np.full(len(weights), objective.neutral_score())
            logits = neutral + default_energy().fit(Job(sample, objective, neutral)).held_out
            cancelled[side] = (size * np.maximum(np.tanh(logits / 2), 1e-6))[side]
    return cancelled
