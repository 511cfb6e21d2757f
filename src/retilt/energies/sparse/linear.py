"""A linear energy on bags. Each family of flags is shrunk as far as its evidence says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from retilt.arrays import Array
from retilt.energies.base import Energy, Fit, Fitted, Job
from retilt.energies.rows import Rows
from retilt.energies.sparse.bags import FEW_KMERS, MOST_KMERS, Bags, Vocabulary
from retilt.runtime import announce, each
from retilt.solvers import newton
from retilt.solvers.design import sketch

DENSE_FLAGS = 1_500  # the commonest, whose curvature is taken jointly
GRAM_WORK = 60_000_000
FIRST_RIDGE = 10.0
MOST_MOTIFS = 300
MANY_ROWS = 100_000  # with more, the ridge matters little, and gets fewer rounds


@dataclass(frozen=True)
class FittedSparse(Fitted):
    kind = "sparse"
    vocabulary: Vocabulary
    theta: Array

    def score(self, rows: Rows) -> Array:
        return self.vocabulary.of_rows(rows).dot(self.theta)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "vocabulary": vars(self.vocabulary)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedSparse":
        return cls(Vocabulary(**state["vocabulary"]), state["theta"])


class SparseLinear(Energy):
    """All columns' flags and short k-mers, and those longer k-mers that stand out."""

    @property
    def linear(self) -> bool:
        return True

    def choose(self, job: Job) -> Vocabulary | None:
        announce("Fitting letters and k-mers")
        return Vocabulary.of(job.sample, MOST_KMERS)

    def fit(self, job: Job) -> Fit:
        if (vocabulary := self.choose(job)) is None:
            return Fit.nothing(len(job.offset))
        bags, sizes = vocabulary.of_sample(job.sample), np.array(vocabulary.families)
        family = np.repeat(np.arange(len(sizes)), sizes)
        free = (family <= len(sizes) - vocabulary.longest) | (sizes[family] <= FEW_KMERS)
        ridge = np.where(family > 0, FIRST_RIDGE, 1e-6)
        problem = newton.Problem(bags, job.objective, job.offset, ridge)
        state = problem.at(np.zeros(bags.width))
        for turn in range(2 if bags.rows > MANY_ROWS else 4):
            curvature = _Curvature(bags, state.curvature, ridge, free)
            state = newton.refine(problem, state, curvature.inverse, 1.0, 4)
            ridge = _evident(ridge, family, state.theta, curvature.variances, free)
            problem = replace(problem, ridge=ridge)
            state = problem.at(state.theta)
            if turn == 0:
                free[_motifs(state.gradient, bags.tdot(state.curvature), free)] = True
        inverse = _Curvature(bags, state.curvature, ridge, free).inverse
        theta = newton.refine(problem, state, inverse, 1e-5 * bags.rows, 60).theta

        def without(held: slice) -> Array:
            weights = job.objective.weights.copy()
            weights[held] = 0
            own = replace(problem, objective=replace(job.objective, weights=weights))
            start = own.at(theta)
            enough = float(start.gradient @ inverse(start.gradient)) / 200  # 1% of what is to gain
            return newton.refine(own, start, inverse, enough, 60).scores[held]

        folds = job.sample.folds.held
        if len(folds) < 2 or not job.gains(
            held := np.concatenate(each(without, folds)) - job.offset
        ):
            return Fit.nothing(len(job.offset))
        return Fit(FittedSparse(vocabulary, theta), held)


class _Curvature:
    """A rough Hessian of the `free` flags: whole among the commonest, and else diagonal."""

    def __init__(self, bags: Bags, curvature: Array, ridge: Array, free: Array) -> None:
        own = bags.tdot(curvature) * free
        self.dense = np.argsort(-own, kind="stable")[: min(DENSE_FLAGS, np.count_nonzero(own))]
        gram = bags.gram(*sketch(curvature, bags.affordable(GRAM_WORK)), self.dense)
        gram += np.diag(ridge[self.dense] + 1e-4 * own[self.dense])
        self.means = own / (own[0] or 1.0)
        self.means[self.dense] = 0
        self.root = lapack.dtrtri(lapack.dpotrf(gram, lower=1)[0], lower=1)[0]
        self.variances = free / (own + ridge)
        self.variances[self.dense] = np.einsum("ij,ij->j", self.root, self.root)

    def inverse(self, gradient: Array) -> Array:
        # Rare flags are centred, or all would correct the intercept at once.
        step = (gradient - self.means * gradient[0]) * self.variances
        step[self.dense] = self.root.T @ (self.root @ gradient[self.dense])
        step[0] -= self.means @ step
        return step


def _motifs(gradient: Array, curvature: Array, free: Array) -> Array:
    """The long k-mers that the short ones leave most unexplained, beyond what chance would."""
    squares = ~free * gradient**2 / (curvature + 1)
    best = np.argsort(-squares, kind="stable")[:MOST_MOTIFS]
    return best[squares[best] > 2 * np.log(len(free))]


def _evident(ridge: Array, family: Array, theta: Array, variances: Array, free: Array) -> Array:
    """MacKay's update: a family's well-measured coefficients, over the sum of its squares."""
    measured = np.bincount(family, free * (1 - ridge * variances).clip(0))
    found = (measured + 1) / (np.bincount(family, theta**2) + 1e-3)
    return np.where(free & (family > 0), found[family], ridge)
