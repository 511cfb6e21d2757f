"""The ratio of posterior to prior, which is likelihood over evidence.

A fitted model q(θ | x) is the reference. Contrasting each held-out simulation's own θ with draws
from q then fits a linear energy (InfoNCE), in observables that are fitted models themselves:

    log ratio = a log(q / prior) + sum of b_j log p(x_j | θ, x before j) + c log P(success | θ)

So whichever is easier to learn, the posterior or the likelihood, does the work.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from retilt.arrays import Array, generator
from retilt.inference import mixture
from retilt.inference.conditional import Chance, Conditional
from retilt.inference.prior import Edges, log_normal
from retilt.runtime import announce, each, over_partitions

MOST_LIKELIHOOD_COLUMNS = (
    32  # with more, each column's small error adds up, and time is better saved
)
CONTRASTS = 32
MOST_CONTRASTED = 2_000
CHUNK = 4_096  # rows whose scores stay in the cache


def held_rows(rows: int) -> int:
    return int(np.clip(rows // 10, min(200, rows // 4), 5_000))


@dataclass(frozen=True)
class Ratio:
    """It reads θ as normal scores `z`, and outputs `x` as rescaled; one line of each a row."""

    edges: Edges
    reference: list[Conditional]
    likelihood: list[Conditional]
    success: Chance | None
    powers: Array

    @classmethod
    def fit(
        cls, edges: Edges, z: Array, x: Array, blurred: Array, failed: Array, seed: int
    ) -> "Ratio":
        """Rows come shuffled. `blurred` is `x` without ties; `failed` has the failures' `z`."""
        held, outputs = held_rows(len(z)), x.shape[1] * (x.shape[1] <= MOST_LIKELIHOOD_COLUMNS)
        members = 4 if z.shape[1] + outputs <= 16 else 2
        forward, backward = _lines(edges.inputs(z), x[:, :outputs]), _lines(x, z)
        jobs = [(backward[: x.shape[1] + j], z[:, j]) for j in range(z.shape[1])]
        jobs += [(forward[: z.shape[1] + j], blurred[:, j]) for j in range(outputs)]
        announce("Training networks")
        parts = each(
            lambda job: Conditional.fit(*jobs[job], held, members, generator(seed, 21, job)),
            range(len(jobs)),
        )
        success = None
        if len(failed):
            rng = generator(seed, 22)
            order = rng.permutation(len(z) + len(failed))
            lines = _lines(edges.inputs(np.vstack([z, failed])[order]))
            success = Chance.fit(lines, order < len(z), held_rows(len(order)), rng)
        powers = np.ones(1 + outputs + (success is not None))
        ratio = cls(edges, parts[: z.shape[1]], parts[z.shape[1] :], success, powers)
        announce("Contrasting pairs")
        rows = slice(min(held, MOST_CONTRASTED))
        drawn, given = ratio.lineup(z[rows], x[rows], CONTRASTS, generator(seed, 23))
        observables = ratio.observables(drawn, given).reshape(len(powers), -1, CONTRASTS)
        offset = (log_normal(drawn) - ratio.log_reference(drawn, given)).reshape(-1, CONTRASTS)
        return replace(ratio, powers=_contrast(observables, offset, outputs))

    def lineup(
        self, z: Array, x: Array, size: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """`size` pairs for each simulation: its own, then its `x` with draws from the reference."""
        given = np.repeat(x, size, axis=0)
        drawn = self.draw(given, rng)
        drawn[::size] = z
        return drawn, given

    def draw(self, x: Array, rng: np.random.Generator) -> Array:
        """One draw from the reference for each row of `x`."""
        known = x.shape[1]
        lines = _lines(x, np.zeros((len(x), len(self.reference))))
        z = np.empty((len(x), len(self.reference)))
        for j, part in enumerate(self.reference):
            lines[known + j] = z[:, j] = part.draw(lines[: known + j], rng)
        return z

    def log_reference(self, z: Array, x: Array) -> Array:
        def some(rows: slice) -> Array:
            return self._log_reference(z[rows], x[rows])

        return np.concatenate(over_partitions(some, len(z), CHUNK))

    def _log_reference(self, z: Array, x: Array) -> Array:
        lines, known = _lines(x, z), x.shape[1]
        parts = enumerate(self.reference)
        return np.sum([p.log_density(lines[: known + j], z[:, j]) for j, p in parts], 0, float)

    def observables(self, z: Array, x: Array) -> Array:
        """One line for each power; zeros where the power is zero."""
        parts = over_partitions(lambda rows: self._observables(z[rows], x[rows]), len(z), CHUNK)
        return np.hstack(parts)

    def _observables(self, z: Array, x: Array) -> Array:
        z, known = self.edges.clip(z), z.shape[1]
        lines = _lines(self.edges.inputs(z), x[:, : len(self.likelihood)])
        values = np.zeros((len(self.powers), len(z)))
        if self.powers[0]:
            values[0] = self._log_reference(z, x) - log_normal(z)
        for j, part in enumerate(self.likelihood):
            if self.powers[1 + j]:
                values[1 + j] = part.log_density(lines[: known + j], x[:, j])
        if self.success:
            values[-1] = self.success.log(lines[:known])
        return values

    def log_ratio(self, z: Array, x: Array) -> Array:
        """Up to a constant for each `x`."""
        return self.powers @ self.observables(z, x)

    def state(self) -> dict[str, Any]:
        return {
            "edges": vars(self.edges),
            "reference": [vars(part) for part in self.reference],
            "likelihood": [vars(part) for part in self.likelihood],
            "success": self.success and vars(self.success),
            "powers": self.powers,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Ratio":
        return cls(
            Edges(**state["edges"]),
            [Conditional(**part) for part in state["reference"]],
            [Conditional(**part) for part in state["likelihood"]],
            state["success"] and Chance(**state["success"]),
            state["powers"],
        )


def _lines(*blocks: Array) -> Array:
    return np.ascontiguousarray(np.hstack(blocks).T, np.float32)


def _contrast(observables: Array, offset: Array, outputs: int) -> Array:
    """The powers, none negative, that best pick the first of each lineup.

    They shrink a little to the reference alone, and the likelihood's to their common mean.
    """
    count, columns = len(observables), slice(1, 1 + outputs)
    centre = np.ones(count)
    centre[columns] = 0
    penalty = np.eye(count) / 4
    if outputs:
        penalty[columns, columns] += (np.eye(outputs) - 1 / outputs) / 0.1**2
    observables = observables - observables[:, :, :1]
    units = np.maximum(np.median(observables.std(axis=2), axis=1), 1.0)

    def cost(scaled: Array) -> tuple[float, Array]:
        powers = scaled / units
        shares, totals = mixture.softmax((np.tensordot(powers, observables, 1) + offset).T)
        pull = penalty @ (powers - centre)
        value = (totals - offset[:, 0]).sum() + pull @ (powers - centre) / 2
        return value, (np.tensordot(observables, shares.T, 2) + pull) / units

    return minimize(cost, centre * units, jac=True, bounds=[(0, None)] * count).x / units
