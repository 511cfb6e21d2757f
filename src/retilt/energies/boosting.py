"""Boost trees, one fold a thread."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array, added
from retilt.energies.base import Fit, Fitted, Job
from retilt.energies.rows import Rows
from retilt.methods import Objective
from retilt.runtime import announce, each
from retilt.solvers.grower import Grower, Limits, routing
from retilt.solvers.grower.growth import BINS

PRIOR_MASS = 60.0  # shrinks a leaf with few rows
SHAPE_SHARE = 0.4  # of the rows decide a tree's shape; all set its leaves' values
SHAPE_ROWS = (8_000, 100_000)
TRIAL_TREES = 32
CHECK_EVERY = 4
PATIENCE = 20  # trees without a better held-out cost, plus 15% of those so far


@dataclass(frozen=True)
class FittedTrees(Fitted):
    kind = "trees"
    splits: Array
    goes_left: Array
    values: Array

    def score(self, rows: Rows) -> Array:
        scores = np.zeros(len(rows))
        routing.add_trees(scores, rows.binned.bins, 0, self.splits, self.goes_left, self.values)
        return scores


def boost(job: Job, leaves: int, rate: float, rounds: int) -> Fit:
    announce("Boosting trees")
    binned, objective = job.sample.binned, job.objective
    grower = binned.grower(objective.loss, Limits(leaves, least_mass=5.0, prior_mass=PRIOR_MASS))
    single, ratios = objective.single(), np.exp(job.offset.clip(-30, 30)).astype(np.float32)
    folds = [
        _Fold(grower, single, ratios.copy(), held, job.sample.rng(1, index))
        for index, held in enumerate(job.sample.folds.held)
    ]

    def train(some: list[_Fold], until: int) -> Array:
        each(lambda fold: fold.boost(rate, until), some)
        return np.concatenate([fold.best_scores for fold in some]).astype(float)

    trial = train(folds[:2], min(rounds, TRIAL_TREES))
    if (
        not trial.any()
        or not job.promising(trial)
        or not job.gains(held_out := train(folds, rounds))
    ):
        return Fit.nothing(len(binned))
    trees = [tree for fold in folds for tree in fold.trees[: fold.best_count]]
    splits, goes_left, values = map(np.array, zip(*trees))
    return Fit(FittedTrees(splits, goes_left, values / len(folds)), held_out)


class _Fold:
    """Keeps each row's ratio and multiplies it by its leaf's factor, which spares an exp a row."""

    def __init__(
        self,
        grower: Grower,
        objective: Objective,
        ratios: Array,
        held: slice,
        rng: np.random.Generator,
    ) -> None:
        self.grower, self.ratios, self.held, self.rng = grower, ratios, held, rng
        self.side = (objective.signs > 0).astype(np.uint8)
        self.ranges = [slice(0, held.start), slice(held.stop, len(ratios))]
        self.parts = [objective[rows] for rows in self.ranges]
        self.training = np.r_[self.ranges[0], self.ranges[1]].astype(np.uint32)
        self.pull = np.zeros_like(ratios)
        self.leaves = np.empty(len(ratios), np.uint8)
        self.trees: list[tuple[Array, Array, Array]] = []
        self.judge, self.start = objective[held], np.log(ratios[held])
        self.lowest = self.judge.terms(self.start).value.sum(dtype=float)
        self.best_scores, self.best_count = np.zeros_like(self.start), 0

    def boost(self, rate: float, until: int) -> None:
        while len(self.trees) < min(until, 1.15 * self.best_count + PATIENCE):
            self.trees.append(self._add_tree(rate))
            if len(self.trees) % CHECK_EVERY == 0 or len(self.trees) in (1, until):
                self.ratios.clip(1e-15, 1e15, out=self.ratios)
                scores = np.log(self.ratios[self.held])
                if (cost := self.judge.terms(scores).value.sum(dtype=float)) < self.lowest:
                    self.lowest, self.best_count = cost, len(self.trees)
                    self.best_scores = scores - self.start

    def _add_tree(self, rate: float) -> tuple[Array, Array, Array]:
        grower, count = self.grower, self.grower.limits.leaves or 0
        for rows, part in zip(self.ranges, self.parts):
            self.pull[rows] = part.pull(self.ratios[rows])
        tree = grower.classes(self._shape_rows(), self.side, self.pull, 2)
        splits = np.full((count - 1, 4), -1, np.int16)
        goes_left = np.zeros((count - 1, BINS), np.uint8)
        routing.flatten(
            tree.column, tree.left, tree.goes_left, grower.categorical, splits, goes_left
        )
        routing.route(grower.by_column, 0, splits, goes_left, self.leaves)
        reference, data = added(
            routing.leaf_sums(self.leaves[rows], self.side[rows], self.pull[rows], count)
            for rows in self.ranges
        ).T
        values = rate * 2 * (data - reference) / (data + reference + PRIOR_MASS)
        routing.scale_by_leaf(self.ratios, self.leaves, np.exp(values).astype(np.float32))
        return splits, goes_left, values

    def _shape_rows(self) -> Array:
        """A block of the shuffled rows, which may wrap around."""
        total = len(self.training)
        count = min(int(np.clip(SHAPE_SHARE * total, *SHAPE_ROWS)), int(0.7 * total))
        start = int(self.rng.integers(max(1, total)))
        wrapped = self.training[: max(0, start + count - total)]
        return np.concatenate([wrapped, self.training[start : start + count]])
