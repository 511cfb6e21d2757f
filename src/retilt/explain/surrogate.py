"""Split a score into columns' and pairs' parts, by regressing it on real rows.

Only rows that occur are scored, so correlated columns cannot lead into empty space.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from retilt.arrays import Array
from retilt.features import Cells, Features, cross
from retilt.methods import Maxent
from retilt.observables import Observable
from retilt.solvers import newton
from retilt.solvers.design import Blocks
from retilt.tables.schema import Schema, Values

CURVE_BINS, PAIR_BINS, SCAN_BINS = 32, 12, 5
MOST_PAIRS = 8
LEAST_PAIR_SHARE = 0.005
SCAN_COLUMNS = 60


@dataclass(frozen=True)
class Part:
    """A table over one or two columns; `effects` has mean zero under `mass`."""

    cells: Cells
    effects: Array
    mass: Array

    def of(self, values: Values) -> Array:
        return self.effects[self.cells.codes(values)]


def decompose(
    schema: Schema, values: Values, scores: Array, mass: Array, influence: dict[str, float]
) -> list[Part]:
    """Columns first, then pairs on what they leave, so that a pair is pure interaction."""
    count = int(np.clip(len(scores) // 60, 4, CURVE_BINS))
    names = [name for name in schema if influence[name] > 0]
    parts = _regress(
        [_cells([name], count, schema, values) for name in names], values, scores, mass
    )
    variance = mass @ (scores - mass @ scores) ** 2
    residual = scores - mass @ scores - sum(part.of(values) for part in parts)
    leading = sorted(names, key=lambda name: -influence[name])[:SCAN_COLUMNS]
    coarse = {
        name: _coarse(_cells([name], SCAN_BINS, schema, values).codes(values)) for name in leading
    }
    strength = {}
    for first, second in combinations(sorted(leading), 2):
        joint = coarse[first] * 32 + coarse[second]
        sums, weight = np.bincount(joint, mass * residual), np.bincount(joint, mass)
        chance = np.count_nonzero(weight) * ((mass * residual) ** 2).sum()
        strength[first, second] = (sums**2 / (weight + 1e-12)).sum() - chance
    ranked = sorted(strength, key=lambda pair: -strength[pair])[:MOST_PAIRS]
    pairs = [pair for pair in ranked if strength[pair] > LEAST_PAIR_SHARE * variance / 2]
    count = int(np.clip(np.sqrt(len(scores) / 30), 3, PAIR_BINS))
    return parts + _regress(
        [_cells(list(pair), count, schema, values) for pair in pairs], values, residual, mass
    )


def _coarse(codes: Array) -> Array:
    rank = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(rank, 31)[codes]


def _cells(names: list[str], count: int, schema: Schema, values: Values) -> Cells:
    return cross(Observable("bins", tuple(names), count), schema, [values])


def _regress(blocks: list[Cells], values: Values, scores: Array, mass: Array) -> list[Part]:
    design = Blocks.of(Features((), blocks), [values], [len(scores)])
    # A ridge of a fifth of a row shares an effect evenly among columns that say the same.
    ridge = np.r_[0, np.full(design.width - 1, 0.2 / len(scores))]
    problem = newton.Problem(design, Maxent(-mass, mass), mass, ridge)
    theta = newton.curvature_inverse(problem, mass)(design.tdot(mass * scores))
    weight = design.tdot(mass)
    return [
        Part(cells, (theta[span] - weight[span] @ theta[span]) * (weight[span] > 0), weight[span])
        for cells, span in zip(blocks, design.spans)
    ]
