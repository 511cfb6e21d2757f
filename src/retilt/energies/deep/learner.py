"""A copy of the user's module, as the training loop's learner."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn

from retilt.arrays import Array
from retilt.energies.deep.fitted import energies, evaluate, place_of
from retilt.energies.deep.inputs import Inputs
from retilt.errors import RetiltError

LONGEST_GRADIENT = 5.0  # times its running mean, since one row's exp(score) can be huge


def form_for(module: nn.Module) -> str:
    first = next(layer for layer in module.modules() if list(layer.parameters(recurse=False)))
    return "tokens" if isinstance(first, nn.Embedding | nn.EmbeddingBag) else "scaled"


@contextmanager
def seeded(module: nn.Module, rng: np.random.Generator) -> Iterator[None]:
    """With gradients on, and PyTorch's own random streams put back afterwards."""
    device = place_of(module)[0]
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type), torch.inference_mode(False):
        seed = int(rng.integers(2**62))
        (torch.manual_seed if others else torch.default_generator.manual_seed)(seed)
        with torch.enable_grad():
            yield


class Learner:
    """Scores are `offset` + a constant - module. Parameters stay on the module's device."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Inputs,
        lines: Array,
        offset: Array,
        rate: float,
        decay: float,
    ) -> None:
        self.inputs, self.lines, self.offset, self.rate = inputs, lines, offset, rate
        try:
            self.module = deepcopy(module).eval()
        except (RuntimeError, TypeError) as error:
            raise RetiltError(
                f"Torch(module) trains copies, but this module cannot be copied: {error}"
            ) from error
        start = evaluate(self.module, inputs, lines[:256])  # this also shapes lazy layers
        self.constant = torch.tensor(start.mean(), dtype=torch.float32, device=place_of(module)[0])
        self.judge, self.judged_constant = deepcopy(self.module), self.constant.clone()
        trained = [part for part in self.module.train().parameters() if part.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [part for part in trained if part.ndim > 1], "weight_decay": decay},
            {"params": [*(part for part in trained if part.ndim < 2), self.constant]},
        ]
        self.trained = [*trained, self.constant.requires_grad_()]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=0.0, foreach=True)
        self.moving = _moving(self.module, self.constant)
        self.typical: Any = None

    @property
    def parameters(self) -> Any:
        return torch.cat([part.detach().flatten() for part in self.moving])

    def forward(self, rows: slice) -> Array:
        self.scores = self.constant - energies(self.module, self.inputs, self.lines[rows])
        scores = self.scores.detach().cpu().double().numpy()
        if not np.isfinite(scores).all():
            raise RetiltError(
                f"Training diverged: the module's output is not finite at rate={self.rate:g}. "
                "Use a lower rate=, or look for a log or a division in the module."
            )
        return scores + self.offset[rows]

    def step(self, slope: Array, rate: float) -> None:
        self.optimiser.zero_grad()
        self.scores.backward(torch.as_tensor(slope, dtype=self.scores.dtype).to(self.scores.device))
        for part in self.trained:
            if part.grad is not None and part.grad.is_sparse:
                part.grad = part.grad.to_dense()
        limit = LONGEST_GRADIENT * self.typical if self.typical else torch.inf
        length = min(limit, float(nn.utils.clip_grad_norm_(self.trained, limit, foreach=True)))
        self.typical = 0.9 * self.typical + 0.1 * length if self.typical else length
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate * rate
        self.optimiser.step()

    def evaluate(self, parameters: Any, rows: slice) -> Array:
        module, constant = self.finished(parameters)
        return self.offset[rows] + constant - evaluate(module, self.inputs, self.lines[rows])

    def finished(self, parameters: Any) -> tuple[nn.Module, float]:
        """The module and the constant under these parameters."""
        parts = _moving(self.judge, self.judged_constant)
        with torch.no_grad():
            for part, values in zip(parts, parameters.split([part.numel() for part in parts])):
                part.copy_(values.view(part.shape))
        return self.judge, float(self.judged_constant)


def _moving(module: nn.Module, constant: torch.Tensor) -> list[torch.Tensor]:
    """What training changes: the parameters, and running statistics such as a batch norm's."""
    buffers = [part for part in module.buffers() if part.is_floating_point()]
    return [*(part for part in module.parameters() if part.requires_grad), *buffers, constant]
