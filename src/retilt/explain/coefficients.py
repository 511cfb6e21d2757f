"""A linear energy's theta, with sandwich standard errors."""

import numpy as np
import pandas as pd

from retilt.arrays import Array, shares
from retilt.energies.linear import FittedLinear, units
from retilt.methods import Maxent, Objective
from retilt.solvers.design import Blocks
from retilt.weighting import Weighting

MOST_ERRORS = 600  # past this many coefficients, their errors are left out


def coefficient_table(weighting: Weighting) -> pd.DataFrame | None:
    """None unless the whole tilt is one `Linear` on named observables."""
    tilt = weighting.tilt
    parts = list(tilt.whole.parts()) if tilt else []
    if tilt is None or len(parts) != 1 or not isinstance(fitted := parts[0][1], FittedLinear):
        return None
    theta = 0.0 - fitted.coefficients * units(fitted.features)
    theta[0] = tilt.log_z if weighting.method.relative else -fitted.intercept
    names = fitted.features.names(tilt.schema)
    known = len(theta) <= MOST_ERRORS and weighting.call != "apply"
    table = pd.DataFrame({"theta": theta, "se": _errors(weighting, fitted) if known else np.nan})
    table.index = pd.Index(names, name="observable")
    table = table[(table.theta != 0) | ~table.index.str.endswith(("=(other)", "=(missing)"))]
    return table.rename(index={"(intercept)": "(log Z)"})


def _errors(weighting: Weighting, fitted: FittedLinear) -> Array:
    study = weighting.study.reweighted(data=weighting.aim)
    sizes = [len(side) for side in study.sides]
    design = Blocks.of(fitted.features, [side.values for side in study.sides], sizes)
    weights = np.concatenate([side.weights for side in study.sides])
    objective: Objective = Maxent(-np.ones(sizes[0]), shares(weights), weighting.method.linear)
    neutral = 0.0
    if study.data is not None:
        objective = weighting.method.objective(np.repeat([False, True], sizes), weights)
        neutral = objective.neutral_score()
    scores = design.dot(fitted.coefficients).clip(-700) + neutral
    order = weighting.method.order(len(scores), study.seed)
    slope, curvature = np.empty((2, len(scores)))
    _, slope[order], curvature[order] = objective[order].terms(scores[order])
    # From the design's coefficients to those reported: raw units, and levels less their mean.
    report = np.diag(units(fitted.features))
    report[0, 1 : len(design.dense)] = [-line.centre / line.scale for line in fitted.features.lines]
    mass = shares(
        np.abs(objective.weights) * (objective.signs < 0 if weighting.call == "match" else 1)
    )
    for span in design.spans:
        own = design.tdot(mass)[span]
        report[span, span] -= own
        report[0, span] = own
    normalising, constants = np.zeros(len(scores)), report[:, 0].copy()
    if weighting.method.relative:
        # The cost leaves the constant open. It follows from the others, and the reference's sum.
        own, start = scores[: sizes[0]], weights[: sizes[0]]
        normalising[: sizes[0]] = shares(start * np.exp(own - own.max()))
        report -= np.outer(constants, design.tdot(normalising))
    sensitivity = report @ np.linalg.pinv(design.gram(curvature), 1e-11, hermitian=True)
    errors = []
    for line, constant in zip(sensitivity, constants):
        pulls = np.split(slope * design.dot(line) + constant * normalising, sizes[:-1])
        totals = [own.sum() * shares(side.weights) for own, side in zip(pulls, study.sides)]
        errors.append(sum(s.variance(p - t) for s, p, t in zip(study.sides, pulls, totals)))
    return np.sqrt(errors)
