"""The three objectives, for your own training loop."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from retilt import losses
from retilt.arrays import Array
from retilt.energies.deep import require_torch
from retilt.errors import RetiltError
from retilt.methods import InfoNCE, Method, Objective, Softmax


def torch_loss(
    *,
    data: Any,
    reference: Any,
    method: str = "nce",
    loss: str | losses.Loss = "log",
    weights: Any = None,
    to_weights: Any = None,
) -> Any:
    """A method's mean cost, as a tensor to call `backward` on.

    `data` and `reference` are your network's scores on a batch of each. The cost is lowest where
    the score is log(P / P0): up to a constant under `infonce`, and P / P0 - 1 under `maxent` with
    the squared loss. Under `infonce`, `reference` of shape (rows of data, K - 1) gives each data
    row its own rivals; any other shape is shared. `weights` go with `reference`, as in `fit`.
    """
    require_torch()
    import torch

    cell = Method(method, losses.loss(loss))
    own = _weights("reference", reference, "weights", weights)
    other = _weights("data", data, "to_weights", to_weights)
    paired = reference.ndim == 2 and len(reference) == len(other) and reference.shape[1] > 1
    if cell.relative and paired:
        if weights is not None:
            raise RetiltError(
                "weights= cannot apply to each row's own rivals. Draw those in proportion to their "
                "weights, or give reference= as one shared line of scores."
            )
        scores = torch.cat([data.reshape(-1, 1), reference], dim=1).flatten()
        size = reference.shape[1] + 1
        groups, places = np.divmod(np.arange(len(scores)), size)
        signs, squared = 2.0 * (places == 0) - 1, cell.loss is losses.SQUARED
        objective: Objective = Softmax(signs, other.repeat(size), groups, squared)
    else:
        scores = torch.cat([reference.flatten(), data.flatten()])
        if cell.name == "maxent":
            own, other = own / own.sum(), other / other.sum()
        objective = cell.unscaled(np.arange(len(scores)) >= len(own), np.r_[own, other])
        if isinstance(objective, InfoNCE):
            objective = replace(objective, rivals=len(own))
    return _cost().apply(scores, objective)


def _weights(side: str, scores: Any, argument: str, given: Any) -> Array:
    import torch

    if not (isinstance(scores, torch.Tensor) and scores.is_floating_point() and scores.numel()):
        raise RetiltError(f"{side}= must be a tensor of scores: floats, and at least one.")
    if given is None:
        return np.ones(scores.numel())
    found = torch.as_tensor(given, dtype=torch.float64, device="cpu").detach().numpy().ravel()
    if len(found) != scores.numel():
        raise RetiltError(
            f"{argument}= has {len(found):,} values, but {side}= has {scores.numel():,} scores. "
            "Give one for each."
        )
    if not ((found >= 0).all() and 0 < found.sum() < np.inf):
        raise RetiltError(
            f"{argument}= must be finite, not negative, and not all zero. For negative weights, "
            "use retilt.fit(energy=Torch(module))."
        )
    return found


@cache
def _cost() -> Any:
    import torch

    class Cost(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, scores: torch.Tensor, objective: Objective) -> torch.Tensor:
            own = scores.detach().cpu().double().numpy()
            value, slope, _ = objective.terms(own + objective.neutral_score())
            context.slope = scores.new_tensor(slope / objective.mass)
            return scores.new_tensor(value.sum() / objective.mass)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None]:
            return outer * context.slope, None

    return Cost
