"""The prior. Models work on its normal scores z, under which every prior is a standard normal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.inference.mixture import LOG_ROOT_TAU

MOST_PARAMETERS = 50
FARTHEST = 8.0
AT_EDGE = 3.7  # the last 10,000th of the prior, where it ends in a wall and not a tail
SUSPICIOUS = 1e-7  # the chance below which parameters are not the prior's

_EXAMPLE = "[scipy.stats.uniform(-1, 2), scipy.stats.norm(0, 1)]"


def log_normal(z: Array) -> Array:
    return -0.5 * (z * z).sum(axis=1) - z.shape[1] * LOG_ROOT_TAU


@dataclass(frozen=True)
class Edges:
    """The scores past which the ratio is held constant.

    Near a wall, scores run on while the parameter stands still, and no simulation guides a model.
    """

    low: Array
    high: Array

    def clip(self, z: Array) -> Array:
        return z.clip(self.low, self.high)

    def inputs(self, z: Array) -> Array:
        """For a network. Between two walls the quantile is smoother than the score."""
        walled = self.high - self.low < FARTHEST
        return np.where(walled, (special.ndtr(z) - 0.5) * np.sqrt(12), z)


class Prior:
    """Independent SciPy distributions, frozen or of the newer kind (`scipy.stats.Normal`)."""

    def __init__(self, given: Any) -> None:
        self.names = [str(name) for name in given] if isinstance(given, Mapping) else None
        if isinstance(given, Mapping):
            given = list(given.values())
        self.parts = list(given) if isinstance(given, Sequence | np.ndarray) else [given]
        if not 1 <= len(self.parts) <= MOST_PARAMETERS:
            raise RetiltError(
                f"prior= has {len(self.parts):,} distributions. Give one for each parameter, from "
                f"1 to {MOST_PARAMETERS}, as in {_EXAMPLE}."
            )
        for label, part in zip(self.names or range(len(self.parts)), self.parts):
            _require_continuous(part, f"prior[{label!r}]")

    def __len__(self) -> int:
        return len(self.parts)

    def values(self, z: Array) -> Array:
        tails, values = special.ndtr(-np.abs(z).clip(max=30)), np.empty_like(z)
        for j, part in enumerate(self.parts):
            upper = z[:, j] > 0
            values[~upper, j] = _method(part, "ppf", "icdf")(tails[~upper, j])
            values[upper, j] = _method(part, "isf", "iccdf")(tails[upper, j])
        return values

    def scores(self, values: Array) -> Array:
        z = np.empty_like(values)
        for j, part in enumerate(self.parts):
            below, above = part.cdf(values[:, j]), _method(part, "sf", "ccdf")(values[:, j])
            z[:, j] = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        return z.clip(-FARTHEST, FARTHEST)

    def log_density(self, values: Array) -> Array:
        return np.sum([part.logpdf(column) for part, column in zip(self.parts, values.T)], axis=0)

    def edges(self) -> Edges:
        def end(sign: int) -> Array:
            z = np.outer(sign * special.ndtri([1e-8, 1e-4, 1e-2]), np.ones(len(self)))
            last, before = np.abs(np.diff(self.values(z), axis=0))
            return np.where(last < 0.03 * before, AT_EDGE, FARTHEST)

        return Edges(-end(1), end(-1))

    def require_source(self, values: Array, names: Sequence[str]) -> None:
        """Parameters that were drawn from something else would give another prior's posterior."""
        z, rows = self.scores(values), len(values)
        remedy = (
            "Give the distribution that they were drawn from. SciPy's uniform(a, b) runs from a "
            "to a + b, and norm(m, s) takes a standard deviation."
        )
        for name, part, column, scores in zip(names, self.parts, values.T, z.T):
            (low, high), slack = part.support(), 1e-6 * np.abs(column).max()
            outside = column.min() < low - slack or column.max() > high + slack
            ranks = np.sort(special.ndtr(scores)) - (np.arange(rows) + 0.5) / rows
            distance = max(np.sqrt(np.log(2 / SUSPICIOUS) / (2 * rows)), 0.01)
            if outside or np.abs(ranks).max() > distance:
                quartiles = _method(part, "ppf", "icdf")(np.array([0.25, 0.75]))
                raise RetiltError(
                    f"Parameter {name!r} does not follow its prior: it runs from "
                    f"{_span([column.min(), column.max()])} with its middle half from "
                    f"{_span(np.quantile(column, [0.25, 0.75]))}, and the prior from "
                    f"{_span([low, high])} with its middle half from {_span(quartiles)}. {remedy}"
                )
        related = np.triu(np.atleast_2d(np.corrcoef(z.T)), 1)
        first, second = np.unravel_index(np.abs(related).argmax(), related.shape)
        if abs(related[first, second]) > max(6 / np.sqrt(rows), 0.02):
            raise RetiltError(
                f"Parameters {names[first]!r} and {names[second]!r} are correlated "
                f"({related[first, second]:.2f}), but the prior's are independent. Infer "
                "independent parameters, and transform the draws afterwards."
            )

    def probes(self) -> Array:
        """A few quantiles, to know the prior again by."""
        return self.values(np.outer([-2.1, 0.1, 1.3], np.ones(len(self))))

    def state(self) -> list[dict[str, Any]] | None:
        """None unless every part is one of SciPy's own, which a name can stand for."""
        families = [getattr(part, "dist", None) for part in self.parts]
        if not all(f and type(f) is type(getattr(stats, f.name, None)) for f in families):
            return None
        return [{"family": p.dist.name, "args": p.args, "kwds": p.kwds} for p in self.parts]

    @classmethod
    def from_state(cls, state: list[dict[str, Any]]) -> "Prior":
        families = [getattr(stats, part["family"]) for part in state]
        if not all(isinstance(family, stats.rv_continuous) for family in families):
            raise TypeError("not a distribution")
        return cls([family(*part["args"], **part["kwds"]) for family, part in zip(families, state)])


def _method(part: Any, old: str, new: str) -> Any:
    return getattr(part, old, None) or getattr(part, new)


def _span(ends: Any) -> str:
    return f"{ends[0]:.4g} to {ends[1]:.4g}"


def _require_continuous(part: Any, where: str) -> None:
    try:
        middle = _method(part, "ppf", "icdf")(0.5)
        usable = np.ndim(middle) == 0 and np.isfinite(middle) and part.logpdf(middle) < np.inf
    except (AttributeError, TypeError, ValueError):
        usable = False
    if not usable:
        kind = getattr(getattr(part, "dist", None), "name", type(part).__name__)
        raise RetiltError(
            f"{where} ({kind}) is not a continuous SciPy distribution of one number, with valid "
            f"arguments. Give one for each parameter, as in {_EXAMPLE}. For a whole number, "
            "round a continuous one inside the simulator."
        )
