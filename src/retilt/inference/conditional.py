"""Models of one number given others. Inputs have one line a number and one column a row."""

from dataclasses import dataclass, replace

import numpy as np

from retilt.arrays import Array
from retilt.energies import layers
from retilt.inference import mixture
from retilt.methods import Logistic, Objective
from retilt.solvers.descent import Descent, Schedule

WIDTHS = (16, 16, 16, 16)
NARROWEST = 1e-4  # the line's least spread, for numbers of spread 1


@dataclass(frozen=True)
class Conditional:
    """A density: a straight line, and about it the mean of some networks' normal mixtures.

    With no networks, the spread about the line is normal.
    """

    slopes: Array
    intercept: float
    spread: float
    shapes: Array
    networks: Array

    @classmethod
    def fit(
        cls, lines: Array, targets: Array, held: int, members: int, rng: np.random.Generator
    ) -> "Conditional":
        """The first `held` rows only say when to stop."""
        line = cls(*_ridge(lines[:, held:], targets[held:]), np.zeros(0), np.zeros(0))
        gaps = line._gaps(lines, targets)
        normal = line.log_density(lines[:, :held], targets[:held])
        networks = []
        for _ in range(members):
            learner = mixture.Learner(lines, WIDTHS, np.zeros(len(gaps), np.float32), rng)
            networks.append(_train(learner, mixture.Cost.of(gaps), held, rng))
            fitted = replace(line, shapes=learner.shapes, networks=np.array(networks))
            if len(networks) == 1:
                # Clipped, or one row that the line gets very wrong would hide a real gain.
                gain = (fitted.log_density(lines[:, :held], targets[:held]) - normal).clip(max=3)
                if gain.sum() < 2 * gain.std() * np.sqrt(held) and abs(gaps).max() < 6:
                    return line
        return fitted

    def _centres(self, lines: Array) -> Array:
        return self.slopes @ lines + self.intercept

    def _gaps(self, lines: Array, targets: Array) -> Array:
        return ((targets - self._centres(lines)) / self.spread).astype(np.float32)

    def log_density(self, lines: Array, targets: Array) -> Array:
        gaps, every = self._gaps(lines, targets), slice(0, len(targets))
        members = [
            mixture.log_density(mixture.run(network, self.shapes, lines, every), gaps)
            for network in self.networks
        ] or [-0.5 * gaps * gaps - mixture.LOG_ROOT_TAU]
        return mixture.softmax(np.array(members))[1] - np.log(len(members) * self.spread)

    def draw(self, lines: Array, rng: np.random.Generator) -> Array:
        gaps = rng.normal(size=(lines.shape[1],))
        turns = rng.integers(len(self.networks) or 1, size=len(gaps))
        for member, network in enumerate(self.networks):
            if len(rows := np.flatnonzero(turns == member)):
                own = np.ascontiguousarray(lines[:, rows])
                scores = mixture.run(network, self.shapes, own, slice(0, len(rows)))
                gaps[rows] = mixture.draw(scores, rng)
        return self._centres(lines) + self.spread * gaps


@dataclass(frozen=True)
class Chance:
    """The chance of an event, from one network."""

    shapes: Array
    network: Array
    offset: float

    @classmethod
    def fit(cls, lines: Array, happened: Array, held: int, rng: np.random.Generator) -> "Chance":
        objective = Logistic(2.0 * happened - 1, np.ones(len(happened))).single()
        offset = objective.neutral_score()
        learner = layers.Learner(lines, WIDTHS, np.full(len(happened), offset, np.float32), rng)
        return cls(learner.shapes, _train(learner, objective, held, rng), offset)

    def log(self, lines: Array) -> Array:
        scores = layers.run_network(self.network, self.shapes, lines, slice(0, lines.shape[1]))
        return -np.logaddexp(0, -self.offset - scores)


def _train(
    learner: layers.Learner, objective: Objective, held: int, rng: np.random.Generator
) -> Array:
    rows = len(objective.signs)
    batch = int(np.clip(rows // 30, 64, 256 if rows < 50_000 else 512))
    check_every = int(np.clip(rows // 200, 15, 200))
    most_steps = int(np.clip(rows // 4, 6_000, 20_000))
    schedule = Schedule(batch, check_every, 4, enough=2.0, most_steps=most_steps, slowdowns=2)
    descent = Descent(learner, objective, slice(0, held), schedule, rng)
    descent.run(most_steps)
    return descent.best


def _ridge(lines: Array, targets: Array) -> tuple[Array, float, float]:
    """Slopes, intercept and the spread to expect on new rows, by generalised cross-validation."""
    rows, means = len(targets), lines.mean(axis=1, dtype=float)
    inputs, centred = lines - means[:, None], targets - targets.mean(dtype=float)
    sizes, axes = np.linalg.eigh(inputs @ inputs.T)
    sizes, along = sizes.clip(min=0), axes.T @ (inputs @ centred)
    penalties = rows * np.geomspace(1e-8, 100, 31)[:, None]
    slopes = along / (sizes + penalties)
    squares = centred @ centred - (slopes * (2 * along - sizes * slopes)).sum(axis=1)
    freedom = rows - 1 - (sizes / (sizes + penalties)).sum(axis=1)
    variances = np.where(freedom > rows / 10, rows * squares / freedom.clip(min=1) ** 2, np.inf)
    best = axes @ slopes[variances.argmin()]
    spread = float(np.sqrt(max(variances.min(), NARROWEST**2)))
    return best, float(targets.mean(dtype=float) - best @ means), spread
