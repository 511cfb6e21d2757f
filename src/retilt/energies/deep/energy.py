"""The energy `Torch`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from retilt.energies.base import Energy, Fit, Job
from retilt.energies.deep import require_torch
from retilt.energies.deep.inputs import FORMS, Inputs
from retilt.errors import RetiltError, listed, require_number
from retilt.runtime import announce
from retilt.solvers.descent import Descent, Schedule

PATIENCE = 8


@dataclass(frozen=True, eq=False)
class Torch(Energy):
    """E(x) = module(x), for a module that maps a batch of rows to one number each.

    One copy a fold is trained with AdamW, on the module's device, until its held-out cost stops
    falling or `steps` are done. The module itself is left as it is. `inputs` is "scaled" (to mean
    0 and variance 1), "raw", or "tokens" (integers); "auto" is "tokens" if the first layer is an
    Embedding, and else "scaled".
    """

    module: Any = field(repr=False)
    rate: float = field(default=3e-3, kw_only=True)
    decay: float = field(default=0.1, kw_only=True)
    batch: int = field(default=256, kw_only=True)
    steps: int = field(default=10_000, kw_only=True)
    inputs: str = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        require_torch()
        from retilt.energies.deep.fitted import require_module

        require_module(self.module)
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise RetiltError(
                "Torch(module): the module has no parameters to train. Unfreeze some."
            )
        require_number("rate", self.rate, 1e-12, 10)
        require_number("decay", self.decay, 0, 1 / self.rate)
        require_number("batch", self.batch, 8, whole=True)
        require_number("steps", self.steps, 1, whole=True)
        if self.inputs not in FORMS:
            raise RetiltError(f"inputs={self.inputs!r}: give one of {listed(FORMS)}.")

    @property
    def reads_tensors(self) -> bool:
        return True

    def fit(self, job: Job) -> Fit:
        from retilt.energies.deep.fitted import FittedTorch
        from retilt.energies.deep.learner import Learner, form_for, seeded

        sample, rows = job.sample, len(job.offset)
        folds = sample.folds.held
        if len(folds) < 2:
            return Fit.nothing(rows)
        form = form_for(self.module) if self.inputs == "auto" else self.inputs
        inputs = Inputs.of(sample.schema, sample.sides, form)
        lines = np.concatenate([inputs.gather(side) for side in sample.sides])[sample.folds.order]
        batch = min(self.batch, max(32, rows // 16))
        check_every = min(self.steps, int(np.clip(rows // batch // 2, 20, 200)))
        schedule = Schedule(batch, check_every, PATIENCE, enough=1.0, most_steps=self.steps)
        networks, scores = [], []
        # One fold after the other: PyTorch has threads of its own, and one stream of dropout.
        for index, held in enumerate(folds):
            announce(f"Training the module, fold {index + 1} of {len(folds)}")
            rng = sample.rng(7, index)
            with seeded(self.module, rng):
                learner = Learner(self.module, inputs, lines, job.offset, self.rate, self.decay)
                run = Descent(learner, job.objective, held, schedule, rng)
                scores.append(run.run(self.steps) - job.offset[held])
            networks.append(learner.finished(run.best))
        if not job.gains(held_out := np.concatenate(scores)):
            return Fit.nothing(rows)
        modules, constants = zip(*networks)
        return Fit(FittedTorch(inputs, float(np.mean(constants)), list(modules)), held_out)
