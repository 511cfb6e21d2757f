"""The energy `Network`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import FEW_ROWS, Energy, Fit, Job
from retilt.energies.rows import Binned
from retilt.errors import RetiltError, require_number
from retilt.runtime import announce, each
from retilt.solvers.descent import Descent, Schedule

if TYPE_CHECKING:
    from retilt.energies.layers import Learner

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
        binned, folds, some = job.sample.binned, job.sample.folds.held, job.thinned()
        some = some if len(some.sample.folds.held) == len(folds) else job
        inputs = layers.input_tables(binned.grid, range(len(binned.cells)))
        learner = partial(
            layers.Learner, layers.read_inputs(some.sample.binned, inputs), self.widths
        )
        if (trained := train_networks(some, learner, schedule_for(len(some.offset)))) is None:
            return Fit.nothing(len(binned))
        shapes, networks, held_out = trained

        def scores(fold: int) -> Array:
            own = Binned(binned.grid, binned.cells[:, folds[fold]])
            return layers.run_networks(networks[[fold]], shapes, layers.read_inputs(own, inputs))

        if some is not job:
            held_out = np.concatenate(each(scores, range(len(folds))), dtype=float)
        return Fit(layers.FittedNetwork(inputs, shapes, networks), held_out)


def schedule_for(rows: int) -> Schedule:
    batch = int(np.clip(rows // 30, 64, 1024))
    check_every = int(np.clip(rows // batch // 3, 20, max(100, min(300, rows // 10_000))))
    patience = 6 if rows < FEW_ROWS else 3
    most_steps = int(np.clip(rows / 100, 3_000, 20_000))
    return Schedule(batch, check_every, patience, enough=2.0, most_steps=most_steps)


def train_networks(
    job: Job, learner: "Callable[[Array, np.random.Generator], Learner]", schedule: Schedule
) -> tuple[Array, Array, Array] | None:
    """The layers' shapes, one network a fold, and their held-out scores; None if they gain nothing.

    `learner` makes one from the offset and a generator.
    """
    objective, offset = job.objective.single(), job.offset.astype(np.float32)
    learners, runs = [], []
    for index, held in enumerate(job.sample.folds.held):
        rng = job.sample.rng(2, index)
        learners.append(learner(offset, rng))
        runs.append(Descent(learners[-1], objective, held, schedule, rng))

    def train(some: list[Descent], until: int) -> Array:
        scores = np.concatenate(each(lambda run: run.run(until), some))
        return (scores - offset[: len(scores)]).astype(float)

    if not job.promising(train(runs[:2], TRIAL_STEPS)) or not job.gains(
        held_out := train(runs, schedule.most_steps)
    ):
        return None
    return learners[0].shapes, np.array([run.best for run in runs]), held_out
