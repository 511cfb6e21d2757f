"""The contracts: an energy is a recipe, and what it fits is a scoring part."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from retilt.arrays import Array
from retilt.energies.rows import Rows, Sample
from retilt.errors import RetiltError
from retilt.methods import Brier, Logistic, Maxent, Objective
from retilt.observables import Observable

FEW_ROWS = 30_000  # below this, fits are cheap and noisy, so it pays to average more of them
OUTNUMBERED, ENOUGH_ROWS = 1.5, 150_000

# Where each saved kind of part lives. A model file can name nothing else.
_PARTS = {
    "sum": ("base", "Sum"),
    "linear": ("linear", "FittedLinear"),
    "groups": ("linear", "FittedGroups"),
    "tables": ("smooth.fitted", "FittedTables"),
    "trees": ("boosting", "FittedTrees"),
    "network": ("layers", "FittedNetwork"),
    "scaling": ("scaling", "FittedScaling"),
    "torch": ("deep.fitted", "FittedTorch"),
    "surface": ("surface", "FittedSurface"),
    "mixture": ("mixture.model", "Mixture"),
    "sparse": ("sparse.linear", "FittedSparse"),
    "embedding": ("sparse.network", "FittedEmbedding"),
    "clipped": ("clipped", "Clipped"),
}


class Fitted(ABC):
    """A function of rows: the score, which is minus the energy."""

    kind: ClassVar[str]

    @abstractmethod
    def score(self, rows: Rows) -> Array: ...

    def state(self) -> dict[str, Any]:
        """JSON values and arrays."""
        return {"kind": self.kind, **vars(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Fitted":
        return cls(**state)

    def parts(self) -> Iterator[tuple[float, "Fitted"]]:
        yield 1.0, self

    def use_module(self, module: Any) -> None:  # noqa: B027
        """After loading: take the user's PyTorch module, if this part has a use for one."""


def restore(state: dict[str, Any]) -> Fitted:
    module, name = _PARTS[state.pop("kind")]
    part: type[Fitted] = getattr(import_module(f"retilt.energies.{module}"), name)
    return part.from_state(state)


@dataclass(frozen=True)
class Sum(Fitted):
    """With no members: no difference."""

    kind = "sum"
    members: Sequence[tuple[float, Fitted]] = ()

    def score(self, rows: Rows) -> Array:
        scores = np.zeros(len(rows))
        for share, part in self.parts():
            scores += share * part.score(rows)
        return scores

    def parts(self) -> Iterator[tuple[float, Fitted]]:
        for share, member in self.members:
            yield from ((share * inner, part) for inner, part in member.parts() if share)

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "members": [[s, part.state()] for s, part in self.parts()]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Sum":
        return cls([(float(share), restore(part)) for share, part in state["members"]])


@dataclass(frozen=True)
class Fit:
    """A fitted part, and each training row's score from models that did not train on it."""

    fitted: Fitted
    held_out: Array

    @classmethod
    def nothing(cls, rows: int) -> "Fit":
        return cls(Sum(), np.zeros(rows))

    @property
    def empty(self) -> bool:
        return not any(self.fitted.parts())


@dataclass(frozen=True)
class Job:
    """What an energy is fitted to: whatever `offset`, the scores so far, leaves over.

    In a blend, `rival` holds the others' held-out scores, on top of the offset. An energy that
    shows no sign of adding to them gives up early.
    """

    sample: Sample
    objective: Objective
    offset: Array
    rival: Array | None = None

    def thinned(self) -> "Job":
        """Without most rows of a side that far outnumbers the other. Those kept weigh more."""
        objective, is_data = self.objective, self.objective.signs > 0
        many = is_data if 2 * is_data.sum() > len(is_data) else ~is_data
        share = max(OUTNUMBERED * (~many).sum(), ENOUGH_ROWS) / many.sum()
        if share > 0.7 or not isinstance(objective, Logistic | Brier | Maxent):
            return self
        rows = np.flatnonzero(~many | (self.sample.rng(10).random(len(many)) < share))
        weights = objective.weights * np.where(many, 1 / share, 1)
        rival = None if self.rival is None else self.rival[rows]
        kept = replace(objective, weights=weights)[rows]
        return Job(self.sample.take(rows), kept, self.offset[rows], rival)

    def promising(self, scores: Array) -> bool:
        """Would some of these held-out scores, for the first rows, improve on the rival?"""
        if self.rival is None:
            return True
        rows = slice(0, len(scores))
        terms = self.objective[rows].terms(self.offset[rows] + self.rival[rows])
        change = scores - self.rival[rows]
        change -= terms.curvature @ change / (terms.curvature.sum() or 1.0)
        sigmas = -(terms.slope @ change) / np.sqrt(terms.curvature @ change**2 + 1e-12)
        return bool(sigmas > (0.5 if len(self.offset) < FEW_ROWS else 3.0))

    def gains(self, scores: Array) -> bool:
        """Do held-out scores beat the offset by two standard errors?

        Stopping at the lowest held-out cost flatters that cost, so any gain is not enough.
        """
        before, after = (self.objective.all_terms(self.offset + s).value for s in (0, scores))
        spread = before - after - (before - after).mean()
        if self.sample.clusters is not None:
            spread = np.bincount(self.sample.clusters, spread)
        return bool((before - after).sum() > 2 * np.sqrt(spread @ spread))


class Energy(ABC):
    @abstractmethod
    def fit(self, job: Job) -> Fit: ...

    @property
    def linear(self) -> bool:
        return False

    @property
    def flexible(self) -> bool:
        """Could it learn single rows, so that it needs folds?"""
        return True

    @property
    def reads_tensors(self) -> bool:
        return False

    def named(self) -> list[Observable]:
        """The observables that it was given."""
        return []


def require_energy(given: object) -> Energy:
    if not isinstance(given, Energy):
        raise RetiltError(
            f"energy={given!r}: give Linear(), Trees(), Network(), Torch(module), Blend(...), or "
            "a list of them."
        )
    return given
