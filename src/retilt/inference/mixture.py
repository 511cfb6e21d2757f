"""The core's network, with a mixture of normals for its output.

Scores have one column a row, and three blocks of lines: logits, means and log scales.
"""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array
from retilt.energies import layer_kernels, layers
from retilt.methods import Objective, Terms

COMPONENTS = 6
LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))
DECAY_SHARE = 0.15  # a density is far sharper than a classifier, and needs larger weights

# Added to the scores: about a standard normal, from components that differ and so can part.
START = np.concatenate(
    [np.zeros(COMPONENTS), np.linspace(-0.8, 0.8, COMPONENTS), np.full(COMPONENTS, -0.2)],
    dtype=np.float32,
)[:, None]


def softmax(logits: Array) -> tuple[Array, Array]:
    """Shares along the first axis, and the log of the sum that they were divided by."""
    top = logits.max(axis=0)
    shares = np.exp(np.maximum(logits - top, -40))  # denormal numbers are slow
    total = shares.sum(axis=0)
    return shares / total, top + np.log(total)


def unpack(scores: Array) -> tuple[Array, Array, Array]:
    logits, means, log_scales = scores.reshape(3, COMPONENTS, -1)
    return logits, means, log_scales.clip(-9, 5)


def log_density(scores: Array, targets: Array) -> Array:
    logits, means, log_scales = unpack(scores)
    gaps = (targets - means) * np.exp(-log_scales)
    return softmax(logits - log_scales - 0.5 * gaps * gaps)[1] - softmax(logits)[1] - LOG_ROOT_TAU


def draw(scores: Array, rng: np.random.Generator) -> Array:
    logits, means, log_scales = unpack(scores)
    rows = np.arange(logits.shape[1])
    picked = (softmax(logits)[0].cumsum(axis=0)[:-1] < rng.random(len(rows))).sum(axis=0)
    return means[picked, rows] + np.exp(log_scales[picked, rows]) * rng.normal(size=len(rows))


def run(parameters: Array, shapes: Array, lines: Array, rows: slice) -> Array:
    work = np.empty(shapes.sum() * layers.CHUNK, np.float32)
    firsts = range(rows.start, rows.stop, layers.CHUNK)
    chunks = (slice(first, min(first + layers.CHUNK, rows.stop)) for first in firsts)
    return np.hstack([_forward(parameters, shapes, lines, chunk, work) for chunk in chunks])


def _forward(parameters: Array, shapes: Array, lines: Array, rows: slice, work: Array) -> Array:
    scores = np.empty((len(START), rows.stop - rows.start), np.float32)
    layer_kernels.forward(parameters, shapes, lines, rows.start, work, scores.reshape(-1))
    return scores + START


@dataclass(frozen=True)
class Cost(Objective):
    """Minus the log density of `targets`. A mixture is normalised, so it needs no reference."""

    targets: Array

    @classmethod
    def of(cls, targets: Array) -> "Cost":
        ones = np.ones(len(targets), np.float32)
        return cls(ones, ones, targets)

    def terms(self, scores: Array) -> Terms:
        logits, means, log_scales = unpack(scores)
        inverse = np.exp(-log_scales)
        gaps = (self.targets - means) * inverse
        before, total = softmax(logits)
        after, joint = softmax(logits - log_scales - 0.5 * gaps * gaps)
        gaps = gaps.clip(-10, 10)  # one wild row must not undo the training
        slope = np.concatenate([before - after, -after * gaps * inverse, after * (1 - gaps * gaps)])
        return Terms(total - joint + LOG_ROOT_TAU, slope.reshape(-1), self.weights)

    def pull(self, ratios: Array) -> Array:
        raise TypeError("Trees cannot fit a mixture.")

    def __getitem__(self, rows: slice | Array) -> "Cost":
        return Cost(self.signs[rows], self.weights[rows], self.targets[rows])


class Learner(layers.Learner):
    outputs = len(START)

    def forward(self, rows: slice) -> Array:
        if len(self.work) < (size := int(self.shapes.sum()) * (rows.stop - rows.start)):
            self.work = np.empty(size, np.float32)
        return _forward(self.parameters, self.shapes, self.lines, rows, self.work)

    def evaluate(self, parameters: Array, rows: slice) -> Array:
        return run(parameters, self.shapes, self.lines, rows)

    def _shrink(self, rate: float) -> None:
        super()._shrink(DECAY_SHARE * rate)
