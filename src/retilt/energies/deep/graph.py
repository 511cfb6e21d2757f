"""A module as data: a list of PyTorch's own tensor operations, which needs no pickle to run."""

import logging
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from retilt.errors import RetiltError

# A file can name these, and PyTorch's pointwise and core operations; none reaches past its tensors.
_LAYERS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d add_ all arange batch_norm chunk concat contiguous conv1d conv2d conv3d
    detach dropout dropout_ einsum elu elu_ embedding expand_as feature_dropout flatten glu
    group_norm gru hardswish instance_norm layer_norm leaky_relu_ lift_fresh_copy linalg_vector_norm
    linear log_sigmoid log_softmax logsumexp lstm masked_fill masked_fill_ matmul max max_pool1d
    max_pool2d max_pool3d min mish movedim narrow new_ones new_zeros ones ones_like pad prelu relu6
    reshape rms_norm rnn_relu rnn_tanh rsub scaled_dot_product_attention softmax softplus split
    square stack std sum swapaxes sym_size t to transpose tril triu type_as unbind unflatten
    squeeze view_as zeros zeros_like mean detach_ eq ne __and__ __or__
"""
_ARITHMETIC = ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod")
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def packed(tensor: torch.Tensor) -> dict[str, Any]:
    wide = tensor.float() if tensor.dtype == torch.bfloat16 else tensor  # NumPy has no such type
    values = wide.detach().cpu().numpy().ravel()
    return {"values": values, "shape": list(tensor.shape), "type": _encoded(tensor.dtype)}


def unpacked(part: dict[str, Any]) -> torch.Tensor:
    return torch.tensor(part["values"]).reshape(part["shape"]).to(_decoded(part["type"], []))


class Graph(nn.Module):
    """Runs on the CPU. Each step is an input, a weight, a fixed tensor, or a call."""

    def __init__(self, graph: dict[str, Any], weights: dict[str, Any]) -> None:
        super().__init__()
        self.graph = graph
        self.register_buffer("place", torch.zeros(0, dtype=_decoded(graph["type"], [])))
        self.steps: list[Callable[..., Any]] = [self._step(s, weights) for s in graph["steps"]]

    @staticmethod
    def _step(step: dict[str, Any], weights: dict[str, Any]) -> Callable[..., Any]:
        if "input" in step:
            return lambda batch, done: batch
        if "call" not in step:
            tensor = unpacked(weights[step["weight"]] if "weight" in step else step["fixed"])
            return lambda batch, done: tensor
        call, args, options = _operation(step["call"]), step["args"], step["options"]
        return lambda batch, done: call(
            *_decoded(args, done), **{key: _decoded(item, done) for key, item in options.items()}
        )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        done: list[Any] = []
        for step in self.steps:
            done.append(step(batch, done))
        return _decoded(self.graph["output"], done)


def _operation(name: str) -> Callable[..., Any]:
    if name in _ARITHMETIC:
        return getattr(operator, name)
    space, family, overload = name.split(".")
    call = getattr(getattr(torch.ops.aten, family), overload)
    known = family in _LAYERS.split() or {torch.Tag.core, torch.Tag.pointwise} & set(call.tags)
    if space != "aten" or not known:
        raise RetiltError(f"The model file names {name!r}, which is no layer that retilt runs.")
    return call


def _encoded(item: Any, places: dict[Any, int] | None = None) -> Any:
    if isinstance(item, list | tuple):
        return [_encoded(inner, places) for inner in item]
    if isinstance(item, torch.fx.Node):
        return {"step": (places or {})[item]}
    if isinstance(item, torch.device):
        return {"device": "cpu"}
    if isinstance(item, _CONSTANTS):
        return {"torch": str(item).removeprefix("torch.")}
    if item is None or isinstance(item, int | float | str):
        return item
    raise TypeError(item)


def _decoded(item: Any, done: list[Any]) -> Any:
    if not isinstance(item, dict):
        return [_decoded(inner, done) for inner in item] if isinstance(item, list) else item
    if "step" in item:
        return done[item["step"]]
    if "device" in item:
        return torch.device("cpu")
    if not isinstance(constant := vars(torch)[item["torch"]], _CONSTANTS):
        raise TypeError(item)
    return constant


def trace(module: nn.Module, probe: torch.Tensor) -> dict[str, Any] | None:
    """The graph of a module on the CPU; None unless it gives the same on batches of other sizes."""
    weights = {name: packed(part) for name, part in module.state_dict().items()}
    quiet = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            graph = _exported(module, probe[:3].clone(), weights)
            again = Graph(graph, weights)
            for batch in (probe[:1], probe):
                found, wanted = (run(batch.clone()).reshape(-1) for run in (again, module))
                torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    except Exception:  # tracing runs the user's code, which can fail in any way
        return None
    finally:
        logging.disable(quiet)
    return graph


def _exported(module: nn.Module, batch: torch.Tensor, weights: dict[str, Any]) -> dict[str, Any]:
    program = torch.export.export(module, (batch,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    steps: list[dict[str, Any]] = []
    places: dict[Any, int] = {}
    for node in program.graph.nodes:
        if node.op == "output":
            [output] = _encoded(node.args[0], places)
        elif node.op == "placeholder":
            target = targets[node.name]
            if target is None:
                steps.append({"input": True})
            elif target in weights:
                steps.append({"weight": target})
            else:
                steps.append({"fixed": packed(program.constants[target])})  # type: ignore[arg-type]
        elif "_assert" not in str(node.target):
            own = getattr(node.target, "__module__", "") == "_operator"
            call = node.target.__name__ if own else str(node.target)
            options = {key: _encoded(item, places) for key, item in node.kwargs.items()}
            steps.append({"call": call, "args": _encoded(node.args, places), "options": options})
        places[node] = len(steps) - 1
    floats = batch.dtype if batch.is_floating_point() else torch.float32
    return {"steps": steps, "output": output, "type": _encoded(floats)}
