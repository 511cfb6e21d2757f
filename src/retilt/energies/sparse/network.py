"""The core's network, on the sum of a learned vector for each of a row's flags."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from retilt.arrays import Array
from retilt.energies import layer_kernels, layers
from retilt.energies.base import Energy, Fit, Fitted, Job
from retilt.energies.clipped import Clipped
from retilt.energies.network import schedule_for, train_networks
from retilt.energies.rows import Rows
from retilt.energies.sparse import kernels
from retilt.energies.sparse.bags import FEW_KMERS, Bags, Vocabulary
from retilt.methods import LARGEST_SCORE
from retilt.runtime import announce

SIZE = 32
WIDTHS = (32, 32)
RATE = 0.01
START = 0.03
MOST_STEPS = 3_000
DECAY = 4.0
MOST_DATA = 0.995  # the network's score stops where this share of the data's scores does


def _embedded(parameters: Array, bags: Bags, rows: slice) -> Array:
    """The vectors are the last of the parameters."""
    lines = np.empty((SIZE, rows.stop - rows.start), np.float32)
    table = parameters[-bags.width * SIZE :].reshape(bags.width, SIZE)
    kernels.embed(bags.ends[rows.start :], bags.flags, table, lines)
    return lines


def _run(parameters: Array, shapes: Array, bags: Bags, rows: slice) -> Array:
    lines = _embedded(parameters, bags, rows)
    return layers.run_network(parameters, shapes, lines, slice(0, lines.shape[1]))


class Learner(layers.Learner):
    def __init__(self, bags: Bags, offset: Array, rng: np.random.Generator) -> None:
        super().__init__(np.empty((SIZE, 0), np.float32), WIDTHS, offset, rng, DECAY)
        vectors = rng.normal(0, START, bags.width * SIZE)
        self.bags, self.parameters = bags, np.r_[self.parameters, vectors].astype(np.float32)
        self.table = self.parameters[-len(vectors) :].reshape(bags.width, SIZE)
        self.state = np.zeros((3, *self.table.shape), np.float32)

    def forward(self, rows: slice) -> Array:
        self.batch = rows
        return self._forward(_embedded(self.parameters, self.bags, rows), 0, rows)

    def evaluate(self, parameters: Array, rows: slice) -> Array:
        return _run(parameters, self.shapes, self.bags, rows) + self.offset[rows]

    def step(self, slope: Array, rate: float) -> None:
        (height, width), count = self.shapes[0], len(slope)
        first = self.parameters[: height * width].reshape(height, width)[:, :-1].copy()
        super().step(slope, rate)
        # The step has left the first layer's slopes in the workspace, after its inputs.
        slopes = (
            self.work[width * count : (width + height) * count].reshape(height, count).T @ first
        )
        unbias = np.sqrt(1 - layer_kernels.MEMORY**self.steps) / (
            1 - layer_kernels.MOMENTUM**self.steps
        )
        ends = self.bags.ends[self.batch.start :]
        kernels.descend(ends, self.bags.flags, slopes, self.table, self.state, RATE * rate * unbias)


@dataclass(frozen=True)
class FittedEmbedding(Fitted):
    """The mean of one network a fold."""

    kind = "embedding"
    vocabulary: Vocabulary
    shapes: Array
    networks: Array

    def score(self, rows: Rows) -> Array:
        bags, every = self.vocabulary.of_rows(rows), slice(0, len(rows))
        return np.mean([_run(own, self.shapes, bags, every) for own in self.networks], axis=0)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "vocabulary": vars(self.vocabulary)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedEmbedding":
        return cls(Vocabulary(**state.pop("vocabulary")), **state)


class Embedding(Energy):
    def fit(self, job: Job) -> Fit:
        rows = len(job.offset)
        if len(job.sample.folds.held) < 2:
            return Fit.nothing(rows)
        announce("Training networks")
        vocabulary = Vocabulary.of(job.sample, FEW_KMERS)
        learner = partial(Learner, vocabulary.of_sample(job.sample))
        trained = train_networks(job, learner, replace(schedule_for(rows), most_steps=MOST_STEPS))
        if trained is None:
            return Fit.nothing(rows)
        shapes, networks, held_out = trained
        # Flags can meet in a row as they never did in training, and one row would take all weight.
        top = float(np.quantile(held_out[job.objective.signs > 0], MOST_DATA))
        fitted = Clipped(FittedEmbedding(vocabulary, shapes, networks), -LARGEST_SCORE, top)
        return Fit(fitted, held_out.clip(fitted.low, top))
