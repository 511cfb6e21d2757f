"""A small network of gated units, in float32: its inputs, its layers, and how it steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retilt.arrays import Array
from retilt.energies import layer_kernels
from retilt.energies.base import Fitted
from retilt.energies.binning import look_up
from retilt.energies.rows import Binned, Grid, Rows

INPUT_LEVELS = 13
CHUNK = 512
RATE = 0.02
DECAY = 6.7  # over the square root of the rows
SPARSITY = 0.4  # the group lasso's strength, relative to the decay
TURN_EVERY = 64


def input_tables(grid: Grid, columns: Sequence[int]) -> list[tuple[int, Array]]:
    """A number's coordinate and missing flag, and a flag for each of a category's main levels."""
    inputs: list[tuple[int, Array]] = []
    for column in columns:
        axis = grid.axes[column]
        if axis.categorical:
            groups = axis.coarse(INPUT_LEVELS)
            flags = [groups == group for group in np.unique(groups[axis.share > 0])]
        else:
            flags = [np.arange(axis.size) == 0] if 0 < axis.share[0] < 1 else []
            inputs.append((column, grid.coordinates[column]))
        inputs += [(column, (2 * (flag - axis.share @ flag)).astype(np.float32)) for flag in flags]
    return inputs


def read_inputs(binned: Binned, inputs: Sequence[tuple[int, Array]]) -> Array:
    lines = np.empty((len(inputs), len(binned)), np.float32)
    for line, (column, table) in zip(lines, inputs):
        look_up(table, binned.cells[column], line)
    return lines


def run_network(parameters: Array, shapes: Array, lines: Array, rows: slice) -> Array:
    scores = np.empty(rows.stop - rows.start, np.float32)
    work = np.empty(shapes.sum() * min(CHUNK, len(scores)), np.float32)
    for first in range(0, len(scores), CHUNK):
        part = scores[first : first + CHUNK]
        layer_kernels.forward(parameters, shapes, lines, rows.start + first, work, part)
    return scores


def run_networks(networks: Array, shapes: Array, lines: Array) -> Array:
    """Their mean score."""
    every = slice(0, lines.shape[1])
    return np.mean([run_network(network, shapes, lines, every) for network in networks], axis=0)


@dataclass(frozen=True)
class FittedNetwork(Fitted):
    """The mean of one network a fold."""

    kind = "network"
    inputs: list[tuple[int, Array]]
    shapes: Array
    networks: Array

    def score(self, rows: Rows) -> Array:
        return run_networks(self.networks, self.shapes, read_inputs(rows.binned, self.inputs))


class Learner:
    """Scores are `offset` + network."""

    outputs = 1

    def __init__(
        self,
        lines: Array,
        widths: Sequence[int],
        offset: Array,
        rng: np.random.Generator,
        decay: float = 1.0,
    ) -> None:
        self.lines, self.offset = lines, offset
        self.decay = decay * min(0.1, DECAY / np.sqrt(len(offset)))
        inputs = [len(lines) + 1, *(width + 1 for width in widths)]
        self.shapes = np.column_stack([[*(2 * width for width in widths), self.outputs], inputs])
        layers = [rng.normal(0, 1 / np.sqrt(shape[1]), shape) for shape in self.shapes[:-1]]
        self.parameters = np.concatenate(
            [*(layer.ravel() for layer in layers), np.zeros(self.shapes[-1].prod())],
            dtype=np.float32,
        )
        self.gradient = np.zeros_like(self.parameters)
        self.moments = np.zeros((2, len(self.parameters)), np.float32)
        axes = np.concatenate([np.eye(size).ravel() for size in self.shapes.flat])
        self.frames = np.array([0 * axes, axes], np.float32)
        self.work = np.empty(0, np.float32)
        self.steps = 0

    def forward(self, rows: slice) -> Array:
        return self._forward(self.lines, rows.start, rows)

    def _forward(self, lines: Array, first: int, rows: slice) -> Array:
        scores = np.empty(rows.stop - rows.start, np.float32)
        if len(self.work) < (size := int(self.shapes.sum()) * len(scores)):
            self.work = np.empty(size, np.float32)
        layer_kernels.forward(self.parameters, self.shapes, lines, first, self.work, scores)
        return scores + self.offset[rows]

    def evaluate(self, parameters: Array, rows: slice) -> Array:
        scores = run_network(parameters, self.shapes, self.lines, rows)
        return scores + self.offset[rows]

    def step(self, slope: Array, rate: float) -> None:
        self.steps += 1
        parameters, shapes = self.parameters, self.shapes
        layer_kernels.backward(parameters, shapes, self.work, slope, self.gradient)
        layer_kernels.descend(
            parameters, shapes, self.gradient, self.moments, self.frames, self.steps, RATE * rate
        )
        if self.steps % 8 == 0:
            self._shrink(8 * RATE * rate)
        if self.steps in (3, 8, 16, 32) or self.steps % TURN_EVERY == 0:
            self._turn_axes()

    def _shrink(self, rate: float) -> None:
        """Weight decay, and a group lasso that switches useless inputs off."""
        decay = rate * self.decay
        self.parameters *= 1 - decay
        first = self.parameters[: self.shapes[0].prod()].reshape(self.shapes[0])[:, :-1]
        first *= np.maximum(0, 1 - decay * SPARSITY / np.sqrt((first**2).mean(axis=0) + 1e-12))

    def _turn_axes(self) -> None:
        """Find each matrix's main axes anew, and carry the mean squares over to them."""
        weight = frame = 0
        for shape in self.shapes.tolist():
            turns = []
            for size in shape:
                spread, axes = self.frames[:, frame : frame + size * size].reshape(2, size, size)
                fresh = np.linalg.eigh(spread)[1].T
                turns.append((fresh @ axes.T) ** 2)
                axes[:], frame = fresh, frame + size * size
            squares = self.moments[1, weight : weight + shape[0] * shape[1]].reshape(shape)
            squares[:], weight = turns[0] @ squares @ turns[1].T, weight + squares.size
