"""A network that reads the values themselves, not their cells, so that it is smooth throughout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from retilt.arrays import Array, spread_rows
from retilt.energies.base import Energy, Fit, Fitted, Job
from retilt.energies.layers import INPUT_LEVELS, Learner, run_networks
from retilt.energies.mixture.margins import Warp, normalising
from retilt.energies.mixture.variables import Variable
from retilt.energies.network import schedule_for, train_networks
from retilt.energies.rows import Rows
from retilt.runtime import announce
from retilt.tables.schema import Values, take

REACH = 12.0  # inputs level off here, in standard deviations
NEARLY_STRAIGHT = 0.995
WIDTHS = (24, 24, 24)


@dataclass(frozen=True)
class Inputs:
    """Warped numbers, each with its variable's place; then flags, each a place and a state."""

    variables: Sequence[Variable]
    warps: Sequence[tuple[int, Warp]]
    flags: Sequence[tuple[int, int]]
    centre: Array
    whitening: Array

    @classmethod
    def fit(cls, values: Values, weights: Array) -> "Inputs":
        """Each number on a standard scale; and as a normal score too, where that bends it."""
        some = spread_rows(len(weights), 50_000)
        values, weights = take(values, some), weights[some]
        variables = [Variable.of(name, column) for name, column in values.items()]
        plain, bent, flags = [], [], []
        for j, variable in enumerate(variables):
            column = values[variable.name]
            known = column[~np.isnan(column)]
            if column.dtype.kind == "f" and len(known) and np.ptp(known):
                plain.append((j, Warp.standard(known)))
                if (rows := variable.spread(column)).any():
                    margin = normalising(column[rows], weights[rows])
                    both = [_levelled(warp, known) for warp in (margin, plain[-1][1])]
                    bent += [(j, margin)] * bool(np.corrcoef(both)[0, 1] < NEARLY_STRAIGHT)
            counts = np.bincount(variable.states(column))[: len(variable.atoms)]
            flags += [(j, int(k)) for k in np.argsort(-counts, kind="stable")[:INPUT_LEVELS]]
        raw = cls(variables, plain + bent, flags, np.zeros(0), np.zeros(0))
        lines = raw._unwhitened(values)
        whitening = np.eye(len(lines))
        for block in (slice(0, len(plain)), slice(len(plain), len(raw.warps))):
            if block.stop > block.start:
                spreads, axes = np.linalg.eigh(np.atleast_2d(np.cov(lines[block])))
                whitening[block, block] = axes / np.sqrt(spreads + 1e-9) @ axes.T
        return replace(raw, centre=lines.mean(axis=1), whitening=whitening)

    def read(self, values: Values) -> Array:
        """One line an input."""
        lines = self.whitening @ (self._unwhitened(values) - self.centre[:, None])
        return lines.clip(-2 * REACH, 2 * REACH).astype(np.float32)

    def _unwhitened(self, values: Values) -> Array:
        columns = [values[variable.name] for variable in self.variables]
        states = {j: self.variables[j].states(columns[j]) for j in dict(self.flags)}
        numbers = [_levelled(warp, columns[j]) for j, warp in self.warps]
        return np.array([*numbers, *(2.0 * (states[j] == state) for j, state in self.flags)])


def _levelled(warp: Warp, values: Array) -> Array:
    z = np.nan_to_num(warp.forward(values)[0]).clip(-1e9, 1e9)
    return z / np.sqrt(1 + (z / REACH) ** 2)


@dataclass(frozen=True)
class FittedSurface(Fitted):
    kind = "surface"
    inputs: Inputs
    shapes: Array
    networks: Array

    def score(self, rows: Rows) -> Array:
        return run_networks(self.networks, self.shapes, self.inputs.read(rows.values))

    def state(self) -> dict[str, Any]:
        variables = [vars(variable) for variable in self.inputs.variables]
        warps = [[j, vars(warp)] for j, warp in self.inputs.warps]
        inputs = {**vars(self.inputs), "variables": variables, "warps": warps}
        return {**super().state(), "inputs": inputs}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedSurface":
        inputs = state.pop("inputs")
        inputs["variables"] = [Variable(**variable) for variable in inputs["variables"]]
        inputs["warps"] = [(j, Warp(**warp)) for j, warp in inputs["warps"]]
        return cls(Inputs(**inputs), **state)


@dataclass(frozen=True)
class Surface(Energy):
    inputs: Inputs

    def fit(self, job: Job) -> Fit:
        sample, rows = job.sample, len(job.offset)
        if len(sample.folds.held) < 2:
            return Fit.nothing(rows)
        announce("Training networks")
        lines = sample.arrange(np.hstack([self.inputs.read(side) for side in sample.sides]))
        trained = train_networks(job, partial(Learner, lines, WIDTHS), schedule_for(rows))
        if trained is None:
            return Fit.nothing(rows)
        shapes, networks, held_out = trained
        return Fit(FittedSurface(self.inputs, shapes, networks), held_out)
