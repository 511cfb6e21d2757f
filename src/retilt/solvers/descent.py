"""The one training loop: batches, early stopping and averaging, for any learner."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from retilt.arrays import Array
from retilt.methods import Objective


class Learner(Protocol):
    @property
    def parameters(self) -> Any:
        """One line of numbers: a NumPy array, or a tensor on its own device."""

    def forward(self, rows: slice) -> Array:
        """The batch's scores."""

    def step(self, slope: Array, rate: float) -> None:
        """Move `parameters` downhill, given the cost's slope in the last batch's scores."""

    def evaluate(self, parameters: Any, rows: slice) -> Array:
        """Scores under other parameters."""


@dataclass(frozen=True)
class Schedule:
    batch: int
    check_every: int  # steps
    patience: int  # checks without a gain of `enough` before the rate drops, or training ends
    enough: float
    most_steps: int
    slowdowns: int = 1


class Descent:
    """Trains on all rows but `held`. It can be paused, to see whether more is worth the time."""

    def __init__(
        self,
        learner: Learner,
        objective: Objective,
        held: slice,
        schedule: Schedule,
        rng: np.random.Generator,
    ) -> None:
        self.learner, self.objective, self.held = learner, objective, held
        self.schedule, self.rng = schedule, rng
        self.average = deepcopy(learner.parameters)
        self.best = deepcopy(self.average)
        judged = int(np.clip(len(objective.signs) // 8, 50_000, 200_000))
        self.judged = slice(held.start, min(held.stop, held.start + judged))
        self.lowest = self.mark = self._cost()
        self.steps = self.idle = self.slowdowns = 0
        self.queue: list[slice] = []

    @property
    def finished(self) -> bool:
        return self.slowdowns > self.schedule.slowdowns or self.steps >= self.schedule.most_steps

    def run(self, until: int) -> Array:
        """Train on, up to this many steps in all. Returns the best held-out scores so far."""
        while not self.finished and self.steps < until:
            for _ in range(self.schedule.check_every):
                self._step()
            cost = self._cost()
            if cost < self.lowest:
                self.lowest, self.best = cost, deepcopy(self.average)
            self.idle += 1
            if cost < self.mark - self.schedule.enough:
                self.mark, self.idle = cost, 0
            elif self.idle >= self.schedule.patience:
                self.slowdowns, self.idle = self.slowdowns + 1, 0
        return self.learner.evaluate(self.best, self.held)

    def _step(self) -> None:
        rows = self._next_batch()
        slope = self.objective[rows].terms(self.learner.forward(rows)).slope
        self.steps += 1
        self.learner.step(slope, min(1.0, self.steps / 10) * 0.4**self.slowdowns)
        # The average covers about the last tenth of the steps.
        self.average += (self.learner.parameters - self.average) * min(1.0, 10 / (self.steps + 9))

    def _next_batch(self) -> slice:
        """Rows are shuffled already, so an epoch only needs new cuts, in a new order."""
        if not self.queue:
            size = self.schedule.batch
            for first, end in ((0, self.held.start), (self.held.stop, len(self.objective.signs))):
                inner = range(
                    first + size // 2 + int(self.rng.integers(size)), end - size // 2, size
                )
                cuts = [first, *inner, end]
                self.queue += [slice(a, b) for a, b in zip(cuts, cuts[1:]) if a < b]  # noqa: RUF007
            self.rng.shuffle(self.queue)  # type: ignore[arg-type]
        return self.queue.pop()

    def _cost(self) -> float:
        scores = self.learner.evaluate(self.average, self.judged)
        return float(self.objective[self.judged].terms(scores).value.sum(dtype=float))
