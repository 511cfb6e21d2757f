"""Weight one sample to look like another: P(x) = exp(-E(x)) P0(x) / Z."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from retilt.errors import InfeasibleError, OverlapError, RetiltError, RetiltWarning

if TYPE_CHECKING:
    from retilt import observables
    from retilt.api import check, fit, match
    from retilt.densities import Density, density
    from retilt.energies.blend import Blend
    from retilt.energies.deep.autograd import torch_loss
    from retilt.energies.deep.energy import Torch
    from retilt.energies.linear import Linear
    from retilt.energies.network import Network
    from retilt.energies.trees import Trees
    from retilt.estimates import Estimate
    from retilt.information import mutual_information
    from retilt.losses import loss
    from retilt.result import Result
    from retilt.sklearn.trees import TreeClassifier, TreeRegressor
    from retilt.tilt import Tilt, load

__version__ = "0.1.0"

__all__ = [
    "Blend",
    "Density",
    "Estimate",
    "InfeasibleError",
    "Linear",
    "Network",
    "OverlapError",
    "Result",
    "RetiltError",
    "RetiltWarning",
    "Tilt",
    "Torch",
    "TreeClassifier",
    "TreeRegressor",
    "Trees",
    "check",
    "density",
    "fit",
    "load",
    "loss",
    "match",
    "mutual_information",
    "observables",
    "torch_loss",
]

# Names load on first use, so that `import retilt` costs nothing.
_HOMES = {
    "Blend": "energies.blend",
    "Density": "densities",
    "Estimate": "estimates",
    "Linear": "energies.linear",
    "Network": "energies.network",
    "Result": "result",
    "Tilt": "tilt",
    "Torch": "energies.deep.energy",
    "TreeClassifier": "sklearn.trees",
    "TreeRegressor": "sklearn.trees",
    "Trees": "energies.trees",
    "check": "api",
    "density": "densities",
    "fit": "api",
    "load": "tilt",
    "loss": "losses",
    "match": "api",
    "torch_loss": "energies.deep.autograd",
    "mutual_information": "information",
}
_APPLICATIONS = ("inference", "recalibration", "selection", "sklearn")


def __getattr__(name: str) -> Any:
    if name in ("observables", *_APPLICATIONS):
        return import_module(f"retilt.{name}")
    if name in _HOMES:
        return getattr(import_module(f"retilt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'retilt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_APPLICATIONS]
