"""A linear energy on bags. Each family of flags is shrunk as far as its evidence says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from retilt.arrays import Array, added
from retilt.energies.base import Energy, Fit, Fitted, Job
from retilt.energies.rows import Rows
from retilt.energies.sparse import kernels
from retilt.energies.sparse.bags import Bags, Vocabulary
from retilt.runtime import announce, each
from retilt.solvers import newton
from retilt.solvers.design import sketch

DENSE_FLAGS = 1_200  # the commonest, whose curvature is taken jointly
GRAM_WORK = 100_000_000
FIRST_RIDGE = 10.0
ROUNDS = 3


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
    @property
    def linear(self) -> bool:
        return True

    def fit(self, job: Job) -> Fit:
        announce("Fitting letters and k-mers")
        vocabulary = Vocabulary.of(job.sample)
        bags, sizes = vocabulary.of_sample(job.sample), vocabulary.families
        family = np.repeat(np.arange(len(sizes)), sizes)
        ridge = np.where(family > 0, FIRST_RIDGE, 1e-6)
        problem = newton.Problem(bags, job.objective, job.offset, ridge)
        state = problem.at(np.zeros(bags.width))
        for _ in range(ROUNDS):
            curvature = _Curvature(bags, state.curvature, ridge)
            state = newton.refine(problem, state, curvature.inverse, 5.0, 8)
            ridge = _evident(ridge, family, state.theta, curvature.variances)
            problem = replace(problem, ridge=ridge)
            state = problem.at(state.theta)
        inverse = _Curvature(bags, state.curvature, ridge).inverse
        theta = newton.refine(problem, state, inverse, 0.3, 60).theta

        def without(held: slice) -> Array:
            weights = job.objective.weights.copy()
            weights[held] = 0
            own = replace(problem, objective=replace(job.objective, weights=weights))
            return newton.refine(own, own.at(theta), inverse, 0.3, 60).scores[held]

        folds = job.sample.folds.held
        if len(folds) < 2 or not job.gains(
            held := np.concatenate(each(without, folds)) - job.offset
        ):
            return Fit.nothing(len(job.offset))
        return Fit(FittedSparse(vocabulary, theta), held)


class _Curvature:
    """A rough Hessian: whole among the commonest flags, and diagonal for the others."""

    def __init__(self, bags: Bags, curvature: Array, ridge: Array) -> None:
        own = bags.tdot(curvature)
        self.dense = np.argsort(-own, kind="stable")[: min(DENSE_FLAGS, np.count_nonzero(own))]
        places = np.full(bags.width, -1)
        places[self.dense] = np.arange(len(self.dense))
        work = (bags.ends[-1] / bags.rows) ** 2 / 2
        rows, weights = sketch(curvature, max(2_000, int(GRAM_WORK / work)))

        def half(part: slice) -> Array:
            out = np.zeros((len(self.dense), len(self.dense)))
            kernels.gram(bags.ends, bags.flags, rows[part], weights[part], places, out)
            return out

        middle = len(rows) // 2
        gram = added(each(half, [slice(middle), slice(middle, None)]))
        gram += gram.T + np.diag(ridge[self.dense] + 1e-4 * own[self.dense])
        self.root = lapack.dtrtri(lapack.dpotrf(gram, lower=1)[0], lower=1)[0]
        self.variances = 1 / (own + ridge)
        self.variances[self.dense] = np.einsum("ij,ij->j", self.root, self.root)

    def inverse(self, gradient: Array) -> Array:
        step = gradient * self.variances
        step[self.dense] = self.root.T @ (self.root @ gradient[self.dense])
        return step


def _evident(ridge: Array, family: Array, theta: Array, variances: Array) -> Array:
    """MacKay's update: a family's well-measured coefficients, over the sum of its squares."""
    measured = np.bincount(family, (1 - ridge * variances).clip(0))
    found = (measured + 1) / (np.bincount(family, theta**2) + 1e-3)
    return np.where(family > 0, found[family], ridge)
