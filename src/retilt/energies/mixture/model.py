"""A mixture of Student's t over warped numbers, with shares of its own for each state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from retilt.arrays import Array, grouped, shares
from retilt.energies.base import Fitted
from retilt.energies.mixture import kernels
from retilt.energies.mixture.margins import Warp
from retilt.energies.mixture.variables import Variable
from retilt.energies.rows import Rows
from retilt.runtime import lazy, over_partitions
from retilt.tables.schema import Values, take

FARTHEST = 1e100  # its square is finite


@dataclass(frozen=True)
class Points:
    """Rows as components read them: a line of `z` for each continuous variable, and `states`
    for each variable. Where a value is an atom, `present` is false and z is 0."""

    z: Array
    present: Array
    states: list[Array]
    log_slope: Array

    @classmethod
    def of(cls, values: Values, variables: Sequence[Variable], warps: Sequence[Warp]) -> "Points":
        states = [v.states(values[v.name]) for v in variables]
        spread = [(v, own) for v, own in zip(variables, states) if v.continuous]
        z, log_slopes = np.zeros((2, len(spread), len(states[0])))
        present = np.zeros(z.shape, bool)
        for j, ((variable, own), warp) in enumerate(zip(spread, warps)):
            present[j] = own == len(variable.atoms)
            z[j], log_slopes[j] = warp.forward(np.where(present[j], values[variable.name], 0))
        log_slope = (log_slopes * present).sum(axis=0)
        return cls(z.clip(-FARTHEST, FARTHEST) * present, present, states, log_slope)

    @lazy
    def dimensions(self) -> Any:
        """How many columns each row has present; one number, if all rows have all."""
        return len(self.z) if self.present.all() else self.present.sum(axis=0)

    @lazy
    def varied(self) -> list[bool]:
        return [bool(states.any()) for states in self.states]


@dataclass(frozen=True)
class Components:
    """Each array has one entry a component. `root` (z - `mean`) is standard t.

    A root is lower triangular, so each column is a regression on those before it; an atom
    leaves its own out, and stands at the mean in the others.
    """

    weights: Array
    means: Array
    roots: Array
    freedoms: Array
    log_shares: list[Array]  # of each variable's states, "unseen" too

    def __len__(self) -> int:
        return len(self.weights)

    def posterior(self, points: Points, dtype: type = float) -> tuple[Array, Array, Array]:
        """Each row's log density; and its share in, and distance from, each component."""
        distances: Array = np.empty((len(self), len(points.log_slope)), dtype)
        kernels.distances(points.z, points.present, self.means, self.roots, distances)
        joints = log_t(distances, points.dimensions, self.freedoms)
        log_scales = np.log(np.diagonal(self.roots, axis1=1, axis2=2))
        constants = np.log(self.weights)
        if np.ndim(points.dimensions):
            joints += log_scales @ points.present
        else:
            constants += log_scales.sum(axis=1)
        for table, states, varied in zip(self.log_shares, points.states, points.varied):
            if varied:
                joints += table.astype(dtype).take(states, axis=1)
            else:
                constants += table[:, 0]
        joints += constants.astype(dtype)[:, None]
        top = joints.max(axis=0)
        joints -= top
        np.exp(np.maximum(joints, -40, out=joints), out=joints)
        total = joints.sum(axis=0)
        joints /= total
        return points.log_slope + top + np.log(total), joints, distances

    def draw(self, k: int, present: Array, rng: np.random.Generator) -> Array:
        z = rng.standard_normal(present.shape)
        z *= np.sqrt(self.freedoms[k] / rng.chisquare(self.freedoms[k], z.shape[1]))
        for j, line in enumerate(self.roots[k]):
            z[j] = (z[j] - line[:j] @ z[:j]) / line[j] * present[j]
        return z + self.means[k, :, None]


def log_t(distances: Array, dimensions: Any, freedoms: Array) -> Array:
    """The standard t's log density: one line for each of the `freedoms`."""
    freedom, each = freedoms[:, None], np.arange(np.max(dimensions, initial=0) + 1)
    powers = (freedom + each) / 2
    constants = gammaln(powers) - gammaln(freedom / 2) - each / 2 * np.log(freedom * np.pi)
    scores = distances * (1 / freedom).astype(distances.dtype)
    np.log1p(scores, out=scores)
    scores *= -powers.astype(scores.dtype)[:, np.atleast_1d(dimensions)]
    scores += constants.astype(scores.dtype)[:, np.atleast_1d(dimensions)]
    return scores


@dataclass(frozen=True)
class Mixture(Fitted):
    """Its score is its log density."""

    kind = "mixture"
    variables: Sequence[Variable]
    warps: Sequence[Warp]
    components: Components

    def score(self, rows: Rows) -> Array:
        return self.logpdf(rows.values)

    def logpdf(self, values: Values) -> Array:
        def part(rows: slice) -> Array:
            points = Points.of(take(values, rows), self.variables, self.warps)
            return self.components.posterior(points)[0]

        return np.concatenate(over_partitions(part, len(values[self.variables[0].name]), 8192))

    def covers(self, values: Values) -> Array:
        """Could it draw these rows? Others score as very rare, not as impossible."""
        return np.all([v.states(values[v.name]) < v.size for v in self.variables], axis=0)

    def draw(self, count: int, rng: np.random.Generator) -> Values:
        components = self.components
        states = np.zeros((len(self.variables), count), np.int64)
        z = np.zeros((len(self.warps), count))
        continuous = [j for j, variable in enumerate(self.variables) if variable.continuous]
        spread = np.array([len(self.variables[j].atoms) for j in continuous])[:, None]
        for k, rows in grouped(rng.choice(len(components), count, p=components.weights)).items():
            for line, table in zip(states, components.log_shares):
                if len(chances := shares(np.exp(table[k, :-1]))) > 1:
                    line[rows] = rng.choice(len(chances), len(rows), p=chances)
            z[:, rows] = components.draw(k, states[:, rows][continuous] == spread, rng)
        values, numbers = {}, (warp.inverse(line) for warp, line in zip(self.warps, z))
        for variable, own in zip(self.variables, states):
            atom = own < len(variable.atoms)
            column = next(numbers) if variable.continuous else np.empty(count, variable.atoms.dtype)
            column[atom] = variable.atoms[own[atom]]
            values[variable.name] = column
        return values

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "variables": [vars(variable) for variable in self.variables],
            "warps": [vars(warp) for warp in self.warps],
            "components": vars(self.components),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Mixture":
        variables = [Variable(**variable) for variable in state["variables"]]
        warps = [Warp(**warp) for warp in state["warps"]]
        return cls(variables, warps, Components(**state["components"]))
