"""Pairs of columns that act together. A network needs far more rows to find these."""

from dataclasses import replace

import numpy as np

from retilt.energies.base import Job
from retilt.energies.sparse.bags import Vocabulary
from retilt.energies.sparse.linear import DENSE_FLAGS, SparseLinear
from retilt.runtime import announce

SCAN_WORK = 100_000_000
MOST_PAIRS = 16
MOST_CELLS = 5_000  # of one pair


class Pairs(SparseLinear):
    def choose(self, job: Job) -> Vocabulary | None:
        """By a score test on each pair's cells, among the commonest flags."""
        announce("Fitting pairs of columns")
        columns = Vocabulary.of(job.sample, 0)
        bags, sizes = columns.of_sample(job.sample), np.array(columns.families[1:])
        flags = 1 + np.argsort(-bags.tdot(job.objective.weights)[1:], kind="stable")[:DENSE_FLAGS]
        rows = np.arange(min(bags.rows, bags.affordable(SCAN_WORK)))  # they are shuffled
        slope = job.objective.all_terms(job.offset).slope[rows]
        sums, squares = (bags.gram(rows, weights, flags) for weights in (slope, slope**2))
        owners = np.eye(len(sizes))[np.repeat(np.arange(len(sizes)), sizes)[flags - 1]]
        found, chance = (owners.T @ (x / (squares + 1)) @ owners for x in (sums**2, squares))
        # Wilson and Hilferty's normal score of a chi-square.
        sigmas = (np.cbrt((found + 1) / (chance + 1)) - 1) * np.sqrt(4.5 * (chance + 1))
        sigmas = np.triu(sigmas, 1) * (np.outer(sizes + 1, sizes + 1) <= MOST_CELLS)
        best = np.argsort(-sigmas, axis=None, kind="stable")[:MOST_PAIRS]
        best = best[sigmas.flat[best] > 1 + np.sqrt(2 * np.log(sigmas.size))]
        pairs = np.column_stack(np.unravel_index(best, sigmas.shape)).tolist()
        return replace(columns, pairs=pairs) if pairs else None
