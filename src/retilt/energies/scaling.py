"""A linear energy in a classifier's own output: temperature, Platt scaling and their kin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Fitted
from retilt.energies.rows import Rows

LOGIT, CLASS = "(logit)", "(class)"
CURVES = 6


def curves(logits: Array, two_classes: bool) -> Array:
    """Rising functions of a predicted probability p, one a line. The first is the model's score.

    Then come log p and -log(1 - p), their logs, which suit wild overconfidence, and p itself.
    """
    low, high = np.logaddexp(0, -logits), np.logaddexp(0, logits)
    own = logits if two_classes else -low
    return np.array([own, -low, high, -np.log1p(low), np.log1p(high), np.exp(-low)])


@dataclass(frozen=True)
class FittedScaling(Fitted):
    """What turns the model's score into sum(slopes * curves) + the class's bias.

    `floor` stands in for smaller probabilities, such as exact zeros.
    """

    kind = "scaling"
    classes: Sequence[str]
    floor: float
    slopes: Array
    biases: Array

    def score(self, rows: Rows) -> Array:
        two = len(self.classes) == 2
        lines = curves(rows.values[LOGIT], two)
        return self.slopes @ lines - lines[0] + self.biases[0 if two else rows.values[CLASS] - 1]
