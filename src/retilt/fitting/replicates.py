"""Bootstrap both samples, and weight each resample again."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from retilt.arrays import Array, effective_size, generator
from retilt.energies.base import Energy, Fitted, Sum
from retilt.energies.linear import FittedLinear
from retilt.errors import InfeasibleError, RetiltError
from retilt.features import Features, resolve
from retilt.fitting.fitter import Fitter
from retilt.methods import Method
from retilt.observables import bins, product
from retilt.runtime import announce, each
from retilt.solvers import newton
from retilt.solvers.design import Blocks
from retilt.study import Study
from retilt.weighting import Replicates

Again = Callable[[Array, Array | None], tuple[Array, float, Fitted]]

ROWS_PER_BIN = 60


def bootstrap(
    study: Study, count: int, again: Again
) -> tuple[Replicates, list[tuple[float, Fitted]]]:
    """`again` maps each side's resampling factors to weights, and a replicate of the tilt."""
    announce(f"Weighting {count:,} replicates")

    def one(index: int) -> tuple[Array | None, Array, float, Fitted] | str:
        rng = generator(study.seed, 3, index)
        factors = (
            study.reference.resample(rng),
            None if study.data is None else study.data.resample(rng),
        )
        try:
            return factors[1], *again(*factors)
        except InfeasibleError as error:
            return str(error)

    tried = each(one, range(count), sum(map(len, study.sides)))
    failed = [outcome for outcome in tried if isinstance(outcome, str)]
    done = [outcome for outcome in tried if not isinstance(outcome, str)]
    if len(done) < max(2, count / 2):
        raise RetiltError(
            f"{len(failed)} of {count} replicates failed, too many to give errors. {failed[0]} "
            "Merge rare levels, or loosen the bounds."
        )
    if failed:
        study.doubts.append(
            f"{len(failed)} of {count} replicates failed and are left out, so their errors may be "
            f"too small. {failed[0]} Merge rare levels, or loosen the bounds."
        )
    data = (
        None
        if study.data is None
        else np.array([outcome[0] for outcome in done]) * study.data.weights
    )
    weights = np.array([outcome[1] for outcome in done])
    return Replicates(weights, data, failed), [outcome[2:] for outcome in done]


def marginal_features(study: Study) -> Features:
    """Each column's mean or shares, and as many quantile bins as the rows can bear."""
    size = min(effective_size(side.weights) for side in study.sides)
    count = int(min(8, size / ROWS_PER_BIN / len(study.schema)))
    numbers = [name for name, field in study.schema.items() if field.levels is None]
    shapes = [bins(name, count) for name in numbers] if count > 2 else []
    observables = [*map(product, study.schema), *shapes]
    return resolve(observables, study.schema, [side.values for side in study.sides])


class Refit:
    """A fit's replicate: a linear energy is refitted whole, from its solution.

    A flexible one keeps its shape. Its scale and every column's margin are refitted, and the
    replicate moves by as much as that refit moves with the resampling.
    """

    def __init__(self, fitter: Fitter, energy: Energy) -> None:
        self.fitter, study = fitter, fitter.study
        values, sizes = [side.values for side in study.sides], [len(side) for side in study.sides]
        self.scores = np.concatenate(fitter.scores)
        self.features = (
            marginal_features(study)
            if energy.flexible
            else resolve(energy.named(), study.schema, values)
        )
        self.own = Blocks.of(self.features, values, sizes)
        self.scaled = len(self.own.dense)
        line = self.scores * energy.flexible
        self.design = Blocks(np.vstack([self.own.dense, line]), self.own.codes, self.own.sizes)
        weights = np.concatenate([side.weights for side in study.sides])
        is_data = np.repeat([False, True], sizes)
        signed = (weights < 0).any() and not fitter.method.linear
        method = Method("maxent") if signed else fitter.method  # it alone takes signs as they are
        self.order = method.order(len(weights), study.seed)
        self.objective = method.objective(is_data, weights)[self.order]
        ridge = np.r_[0, np.full(self.design.width - 1, 1.0 if energy.flexible else 1e-3)]
        offset = self.scores + self.objective.neutral_score()
        design = self.design if isinstance(self.order, slice) else self.design.take(self.order)
        self.problem = newton.Problem(design, self.objective, offset[self.order], ridge)
        state = newton.solve(self.problem, np.zeros(self.design.width), 1e-6)
        self.theta, self.inverse = (
            state.theta,
            newton.curvature_inverse(self.problem, state.curvature),
        )

    def __call__(self, factors: Array, data_factors: Array | None) -> tuple[Array, float, Fitted]:
        assert data_factors is not None
        fitter = self.fitter
        drawn = self.objective.weights * np.r_[factors, data_factors][self.order]
        start, aim = fitter.study.reference.weights * factors, fitter.aim * data_factors
        if not (start.sum() > 0 and aim.sum() > 0):
            raise InfeasibleError("The weights that were drawn sum to zero or less.")
        problem = replace(self.problem, objective=replace(self.objective, weights=drawn))
        change = (
            newton.refine(problem, problem.at(self.theta), self.inverse, 1e-3, 20).theta
            - self.theta
        )
        scores = (self.scores + self.design.dot(change))[: len(start)]
        shift = fitter.normaliser(scores, start)
        theta = np.delete(change, self.scaled)
        theta[0] -= shift
        part: Fitted = FittedLinear(self.features, theta)
        weights = start * fitter.link.ratio(scores - shift)
        if fitter.matcher:
            assert fitter.matcher.study.data is not None
            goal = fitter.matcher.study.data.weights * data_factors
            weights, last = fitter.matcher.again(start, goal, scores - shift)
            part = Sum([(1.0, part), (1.0, last)])
        return weights, 1 + float(change[self.scaled]), part
