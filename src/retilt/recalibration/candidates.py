"""A classifier's output as the core's rows: one for each example and class.

Two classes need only one row an example, since a softmax over two is a sigmoid.
"""

from dataclasses import dataclass

import numpy as np

from retilt import losses
from retilt.arrays import Array, effective_size
from retilt.energies.scaling import CLASS, LOGIT
from retilt.methods import Method, Objective, Softmax
from retilt.tables.schema import Values

LEAST_CHANCE = 1e-15  # so that no outcome is ever ruled out, and 1 - p is never 0


@dataclass(frozen=True)
class Candidates:
    """`logits` and `offset`, the model's own scores, have `each` entries an example."""

    each: int
    logits: Array
    offset: Array

    @classmethod
    def of(cls, chances: Array, floor: float) -> "Candidates":
        own = chances.clip(floor)
        top = np.arange(own.shape[1]) == own.argmax(axis=1)[:, None]
        total = own.sum(axis=1, keepdims=True)
        # For the likeliest class, total - own may be all rounding.
        others = np.where(top, np.where(top, 0, own).sum(axis=1, keepdims=True), total - own)
        logits = np.log(own / others)
        if own.shape[1] == 2:
            return cls(1, logits[:, 1].copy(), logits[:, 1].copy())
        return cls(own.shape[1], logits.ravel(), np.log(own / total).ravel())

    def values(self, features: Values) -> Values:
        own = {LOGIT: self.logits}
        if self.each > 1:
            own[CLASS] = 1 + np.arange(len(self.logits), dtype=np.int32) % self.each
        return {name: column.repeat(self.each) for name, column in features.items()} | own

    def objective(self, labels: Array, weights: Array, loss: losses.Loss) -> Objective:
        """`infonce` over the classes, scaled so that a unit of cost is about a nat of evidence."""
        weights = weights * (effective_size(weights) / weights.sum())
        if self.each == 1:
            return Method("nce", loss).unscaled(labels == 1, weights)
        examples, classes = np.divmod(np.arange(len(self.logits)), self.each)
        signs = 2.0 * (classes == labels[examples]) - 1
        return Softmax(signs, weights[examples], examples, loss is losses.SQUARED)

    def chances(self, scores: Array) -> Array:
        """The probabilities after these scores are added to the model's."""
        lines = (self.offset + scores).reshape(-1, self.each)
        if self.each == 1:
            lines = np.column_stack([np.zeros(len(lines)), lines])
        odds = np.exp(lines - lines.max(axis=1, keepdims=True)).clip(LEAST_CHANCE)
        return odds / odds.sum(axis=1, keepdims=True)
