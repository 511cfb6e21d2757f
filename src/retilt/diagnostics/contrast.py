"""What a classifier's held-out scores say about two weighted samples."""

from dataclasses import dataclass, replace

import numpy as np

from retilt.arrays import Array, log_mean_exp, shares, spread_rows
from retilt.diagnostics.measures import auc
from retilt.energies.blend import default_energy
from retilt.estimates import Estimate
from retilt.fitting.learning import learn
from retilt.methods import Method
from retilt.runtime import lazy
from retilt.study import Side, Study

FRESH_ROWS = 25_000  # of each side, for a classifier that only judges
STRAY_ROWS = 3


@dataclass(frozen=True)
class Contrast:
    reference: Side
    data: Side
    scores: tuple[Array, Array]

    @classmethod
    def fresh(cls, study: Study) -> "Contrast":
        """Train the default energy to tell the samples apart, as they are weighted."""
        sides = [side.take(_sampled(side)) for side in study.sides]
        schema = {name: field for name, field in study.schema.items() if name in sides[1].values}
        small = replace(
            study, schema=schema, reference=sides[0], data=sides[1], seed=study.seed + 1
        )
        scores = learn(small, default_energy(), Method()).scores
        return cls(sides[0], sides[1], (scores[: len(sides[0])], scores[len(sides[0]) :]))

    @lazy
    def auc(self) -> float:
        return auc(self.scores, (self.reference.weights, self.data.weights))

    @lazy
    def sigmas(self) -> float:
        """By how many standard errors the data's mean score exceeds the reference's."""
        gap = variance = 0.0
        for sign, side, scores in zip((-1, 1), (self.reference, self.data), self.scores):
            mass, bounded = shares(side.weights), np.tanh(scores / 2)
            gap += sign * (mass @ bounded)
            variance += side.variance(mass * (bounded - mass @ bounded))
        return float(gap / np.sqrt(variance + 1e-18))

    @lazy
    def kl(self) -> Estimate:
        """Donsker and Varadhan's bound: the data's mean score, less log Z."""
        mass = [shares(side.weights) for side in (self.reference, self.data)]
        log_z, mean = log_mean_exp(self.scores[0], mass[0]), mass[1] @ self.scores[1]
        variance = self.data.variance(mass[1] * (self.scores[1] - mean))
        variance += self.reference.variance(
            mass[0] * np.expm1((self.scores[0] - log_z).clip(max=60))
        )
        return Estimate(max(0.0, float(mean - log_z)), float(np.sqrt(variance)))

    @lazy
    def beyond(self) -> Array:
        """The data rows that outscore the whole reference, if there are too many for chance."""
        own = self.scores[0][self.reference.weights != 0]
        # A few reference rows stray into any learned region, through its blurred edge.
        rank = min(STRAY_ROWS, len(own) // 200) + 1
        marks = self.scores[1] > np.partition(own, -rank)[-rank]
        expected = rank * len(marks) / len(own)
        return marks & (marks.sum() > 12 * expected + 10)


def _sampled(side: Side) -> Array:
    used = np.flatnonzero(side.weights)
    rows = used[spread_rows(len(used), FRESH_ROWS)]
    return rows if side.weights[rows].sum() > 0 else used
