"""Kernels of the network, on flat parameters and one workspace a batch.

Arrays have one line a unit and one column a row, and a last line of ones. A layer's lines come
in pairs (a, b), and each pair makes one unit, a * sigmoid(b): products of linear functions make
a length, an angle or an invariant mass easy to learn. `shapes` has each layer's (lines, inputs).
The last layer has no gates: its lines are the scores, one line after another.
"""

import numpy as np

from retilt.arrays import Array
from retilt.compiling import kernel

ONE, HALF = np.float32(1), np.float32(0.5)
MOMENTUM, MEMORY = np.float32(0.9), np.float32(0.99)


@kernel
def _matrix(flat: Array, start: int, lines: int, columns: int) -> Array:
    return flat[start : start + lines * columns].reshape(lines, columns)


@kernel
def forward(
    parameters: Array, shapes: Array, lines: Array, first: int, work: Array, scores: Array
) -> None:
    """Score the rows from `first` on. `work` keeps each layer's inputs, then its inner values."""
    count, weight, used = len(scores) // shapes[-1, 0], 0, 0
    for line in range(len(lines)):
        source, copy = lines[line, first:], work[line * count :]
        for row in range(count):
            copy[row] = source[row]
    for depth in range(len(shapes)):
        height, width = shapes[depth, 0], shapes[depth, 1]
        inputs = _matrix(work, used, width, count)
        inner = _matrix(work, used + width * count, height, count)
        for row in range(count):
            inputs[width - 1, row] = 1
        np.dot(_matrix(parameters, weight, height, width), inputs, inner)
        weight, used = weight + height * width, used + (width + height) * count
        for unit in range(height // 2 if depth < len(shapes) - 1 else 0):
            a, b, out = inner[unit], inner[height // 2 + unit], work[used + unit * count :]
            for row in range(count):  # a sigmoid that needs no exp
                out[row] = a[row] * HALF * (ONE + b[row] / np.sqrt(ONE + b[row] * b[row]))
    for place in range(len(scores)):
        scores[place] = work[used - len(scores) + place]


@kernel
def backward(parameters: Array, shapes: Array, work: Array, slope: Array, gradient: Array) -> None:
    """The cost's gradient, from its slope in the last `forward`'s scores. Overwrites `work`."""
    count = len(slope) // shapes[-1, 0]
    weight = used = 0
    for depth in range(len(shapes)):
        weight += shapes[depth, 0] * shapes[depth, 1]
        used += (shapes[depth, 0] + shapes[depth, 1]) * count
    for place in range(len(slope)):
        work[used - len(slope) + place] = slope[place]
    for depth in range(len(shapes) - 1, -1, -1):
        height, width = shapes[depth, 0], shapes[depth, 1]
        inner = _matrix(work, used - height * count, height, count)
        for unit in range(height // 2 if depth < len(shapes) - 1 else 0):
            a, b, above = inner[unit], inner[height // 2 + unit], work[used + unit * count :]
            for row in range(count):
                root, half = ONE / np.sqrt(ONE + b[row] * b[row]), HALF * above[row]
                a[row], b[row] = half * (ONE + b[row] * root), half * a[row] * root * root * root
        weight, used = weight - height * width, used - (width + height) * count
        inputs = _matrix(work, used, width, count)
        np.dot(inner, inputs.T, _matrix(gradient, weight, height, width))
        if depth:
            np.dot(_matrix(parameters, weight, height, width).T, inner, inputs)


@kernel
def descend(
    parameters: Array,
    shapes: Array,
    gradient: Array,
    moments: Array,
    frames: Array,
    steps: int,
    rate: float,
) -> None:
    """One step of SOAP: Adam, along the main axes of each matrix's gradients.

    `moments` holds the mean gradient, and its mean square along the axes. `frames` holds, for
    each matrix's two sides, the gradients' spread and its axes.
    """
    unbias = np.float32(rate * np.sqrt(1 - MEMORY**steps) / (1 - MOMENTUM**steps))
    weight = frame = 0
    for depth in range(len(shapes)):
        height, width = shapes[depth, 0], shapes[depth, 1]
        fresh, mean = _matrix(gradient, weight, height, width), moments[0, weight:]
        _blend(mean, fresh, MOMENTUM)
        _blend(frames[0, frame:], np.dot(fresh, fresh.T), MEMORY)
        left, frame = _matrix(frames[1], frame, height, height), frame + height * height
        _blend(frames[0, frame:], np.dot(fresh.T, fresh), MEMORY)
        right, frame = _matrix(frames[1], frame, width, width), frame + width * width
        turned = np.dot(left, np.dot(fresh, right.T))
        step = np.dot(left, np.dot(_matrix(mean, 0, height, width), right.T))
        squares = _matrix(moments[1], weight, height, width)
        for i in range(height):
            for j in range(width):
                squares[i, j] += (ONE - MEMORY) * (turned[i, j] * turned[i, j] - squares[i, j])
                step[i, j] *= unbias / np.sqrt(squares[i, j] + np.float32(1e-8))
        step = np.dot(left.T, np.dot(step, right))
        for i in range(height):
            for j in range(width):
                parameters[weight + i * width + j] -= step[i, j]
        weight += height * width


@kernel
def _blend(average: Array, fresh: Array, memory: np.float32) -> None:
    flat = fresh.reshape(-1)
    for place in range(len(flat)):
        average[place] += (ONE - memory) * (flat[place] - average[place])
