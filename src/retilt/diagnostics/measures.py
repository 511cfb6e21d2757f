"""Single numbers about weights and scores."""

import numpy as np

from retilt.arrays import Array, shares


def pareto_shape(weights: Array) -> float:
    """The shape k of a generalised Pareto fit to the largest weights; NaN if they are tied.

    Above 0.5 their variance is infinite; above 0.7 averages converge too slowly to trust. The
    tail length and the prior are those of Pareto-smoothed importance sampling, and the fit is
    Zhang and Stephens'.
    """
    sizes = np.abs(weights[weights != 0])
    count = int(3 * np.sqrt(len(sizes))) if len(sizes) > 225 else len(sizes) // 5
    if count < 5:
        return float("nan")
    top = np.sort(np.partition(sizes, -count - 1)[-count - 1 :])
    excess = (top[1:] - top[0]) / top[-1]
    quartile = excess[int(count / 4 + 0.5) - 1]
    if quartile < 1e-9 or len(np.unique(top)) < max(5, count / 10):
        return float("nan")
    points = 30 + int(np.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    likelihood = count * (np.log(-rates / shapes) - shapes - 1)
    rate = rates @ shares(np.exp(likelihood - likelihood.max()))
    return float((np.log1p(-rate * excess).sum() + 10 * 0.5) / (count + 10))


def auc(scores: tuple[Array, Array], weights: tuple[Array, Array]) -> float:
    """The chance that a data row outscores a reference row; ties count half."""
    pooled = np.concatenate(scores)
    order = np.argsort(pooled)
    ranked = pooled[order]
    starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    mass, is_data = np.concatenate([shares(own) for own in weights])[order], order >= len(scores[0])
    reference, data = (np.add.reduceat(mass * side, starts) for side in (~is_data, is_data))
    return float(np.clip(data @ (np.cumsum(reference) - reference / 2), 0, 1))
