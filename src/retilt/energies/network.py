"""The energy `Network`."""

from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import FEW_ROWS, Energy, Fit, Job
from retilt.errors import RetiltError, require_number
from retilt.runtime import announce, each
from retilt.solvers.descent import Descent, Schedule

TRIAL_STEPS = 400


@dataclass(frozen=True)
class Network(Energy):
    """A small network of gated units, for structure that lies across the columns."""

    widths: tuple[int, ...] = (16, 12, 12, 12)

    def __post_init__(self) -> None:
        if not isinstance(self.widths, tuple | list) or not self.widths:
            raise RetiltError(
                f"widths={self.widths!r}: give each layer's units, as in (16, 12, 12, 12)."
            )
        for width in self.widths:
            require_number("widths", width, 1, 256, whole=True)

    def fit(self, job: Job) -> Fit:
        from retilt.energies import layers

        if len(job.sample.folds.held) < 2 or (job.rival is not None and len(job.sample.schema) < 2):
            return Fit.nothing(len(job.offset))  # nothing to hold out, or nothing to combine
        announce("Training networks")
        sample, binned = job.sample, job.sample.binned
        inputs = layers.input_tables(binned.grid, range(len(binned.cells)))
        lines = layers.read_inputs(binned, inputs)
        objective, offset = job.objective.single(), job.offset.astype(np.float32)
        batch = int(np.clip(len(binned) // 30, 64, 1024))
        check_every = int(np.clip(len(binned) // batch // 3, 20, 100))
        patience = 6 if len(binned) < FEW_ROWS else 3
        most_steps = int(np.clip(len(binned) / 100, 3_000, 20_000))
        schedule = Schedule(batch, check_every, patience, enough=2.0, most_steps=most_steps)
        learners, runs = [], []
        for index, held in enumerate(sample.folds.held):
            rng = sample.rng(2, index)
            learners.append(layers.Learner(lines, offset, self.widths, rng))
            runs.append(Descent(learners[-1], objective, held, schedule, rng))

        def train(some: list[Descent], until: int) -> Array:
            scores = np.concatenate(each(lambda run: run.run(until), some))
            return (scores - offset[: len(scores)]).astype(float)

        if not job.promising(train(runs[:2], TRIAL_STEPS)) or not job.gains(
            held_out := train(runs, schedule.most_steps)
        ):
            return Fit.nothing(len(binned))
        networks = np.array([run.best for run in runs])
        return Fit(layers.FittedNetwork(inputs, learners[0].shapes, networks), held_out)
