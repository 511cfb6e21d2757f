"""Trained modules as a scoring part, and how they are saved."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Fitted
from retilt.energies.deep import require_torch
from retilt.energies.deep.inputs import Inputs
from retilt.energies.rows import Rows
from retilt.errors import RetiltError

require_torch()  # a model file can lead here

import torch  # noqa: E402
from torch import nn  # noqa: E402

from retilt.energies.deep.graph import Graph, packed, trace, unpacked  # noqa: E402

CHUNK_ROWS, CHUNK_NUMBERS = 2048, 1 << 20


def require_module(module: object) -> None:
    if not isinstance(module, nn.Module):
        raise RetiltError(f"module={module!r}: give an instance of a torch.nn.Module.")


def place_of(module: nn.Module) -> tuple[torch.device, torch.dtype]:
    floats = (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())
    first = next(floats, torch.zeros(0))
    return first.device, first.dtype


def as_batch(module: nn.Module, inputs: Inputs, lines: Array) -> torch.Tensor:
    device, dtype = place_of(module)
    if inputs.form == "tokens":
        return torch.from_numpy(lines.astype(np.int64)).to(device)
    floats = lines if lines.dtype.kind == "f" and lines.itemsize > 2 else lines.astype(np.float32)
    return torch.from_numpy((floats - inputs.centre) / inputs.scale).to(dtype).to(device)


def energies(module: nn.Module, inputs: Inputs, lines: Array) -> torch.Tensor:
    try:
        output = module(as_batch(module, inputs, lines))
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        raise RetiltError(
            f"The module failed on its input, which is {inputs.describe()}: {error}. Fit its "
            "first layer to that; nn.LazyLinear finds its own width."
        ) from error
    if not isinstance(output, torch.Tensor) or output.numel() != len(lines):
        found = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
        raise RetiltError(
            f"The module must return one number a row, but for {len(lines)} rows it gave {found}. "
            "End it with a layer of one output."
        )
    return output.reshape(-1)


def evaluate(module: nn.Module, inputs: Inputs, lines: Array) -> Array:
    found, step = np.empty(len(lines)), min(CHUNK_ROWS, 1 + CHUNK_NUMBERS // prod(inputs.shape))
    with torch.no_grad():
        for start in range(0, len(lines), step):
            rows = slice(start, start + step)
            found[rows] = energies(module, inputs, lines[rows]).cpu().double().numpy()
    if not np.isfinite(found).all():
        raise RetiltError(
            "The module's output is missing or infinite for some rows. Look for a log or a "
            "division in it, or for rows far from those that it was trained on."
        )
    return found


@dataclass
class FittedTorch(Fitted):
    """A constant less the mean of one module a fold. Out of a file, those are `saved` weights."""

    kind = "torch"
    inputs: Inputs
    constant: float
    modules: Sequence[nn.Module]
    saved: Sequence[dict[str, Any]] = ()

    def score(self, rows: Rows) -> Array:
        lines = self.inputs.gather(rows.values)
        return self.constant - np.mean([evaluate(m, self.inputs, lines) for m in self.modules], 0)

    def state(self) -> dict[str, Any]:
        first = self.modules[0]
        graph: dict[str, Any] | None
        if isinstance(first, Graph):
            graph, weights = first.graph, self.saved
        else:
            first = deepcopy(first).cpu()
            shape, rng = (5, *self.inputs.shape), np.random.default_rng(0)
            probe = rng.integers(2, size=shape) * self.inputs.scale + self.inputs.centre
            graph = trace(first, as_batch(first, self.inputs, probe))
            weights = [
                {name: packed(part) for name, part in module.state_dict().items()}
                for module in self.modules
            ]
        shared = {"kind": self.kind, "inputs": vars(self.inputs), "constant": self.constant}
        return shared | {"graph": graph, "weights": weights}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Fitted":
        graph, weights = state["graph"], state["weights"]
        modules = [Graph(graph, own) for own in weights] if graph else []
        return cls(Inputs(**state["inputs"]), float(state["constant"]), modules, weights)

    def use_module(self, module: Any) -> None:
        """After loading: run on copies of this module, on its device, and not on the graph."""
        if module is None:
            if not self.modules:
                raise RetiltError(
                    "This model's network could not be saved as a graph, so the file holds only "
                    "its weights. Build the module again, and pass retilt.load(path, module=...)."
                )
            return
        require_module(module)
        self.modules = [deepcopy(module).eval() for _ in self.saved]
        try:
            for copy, weights in zip(self.modules, self.saved):
                copy.load_state_dict({name: unpacked(part) for name, part in weights.items()})
        except RuntimeError as error:
            raise RetiltError(
                f"module= is not the kind of network that was saved: {' '.join(str(error).split())}"
            ) from error
