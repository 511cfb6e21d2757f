"""A reference that the user gives: anything with `rvs` and `logpdf`."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from retilt.arrays import Array
from retilt.densities.layout import Layout, by_position, shaped
from retilt.energies.base import Fitted
from retilt.energies.mixture.model import Mixture
from retilt.energies.mixture.variables import Variable
from retilt.energies.rows import Rows
from retilt.errors import OverlapError, RetiltError
from retilt.tables.columns import UNKNOWN
from retilt.tables.schema import Values, take
from retilt.tables.table import Table, as_table

DRAWS = "the reference's draws"


def first_draws(
    reference: Any, names: list[str], count: int, rng: np.random.Generator
) -> tuple[Table, int | None]:
    """Some draws, and their dimensions if they come as an array."""
    if not hasattr(reference, "rvs") or not any(
        hasattr(reference, m) for m in ("logpdf", "logpmf")
    ):
        raise RetiltError(
            f"reference= is a {type(reference).__name__}. Give an object with rvs(size) and "
            "logpdf(rows), such as scipy.stats.norm(0, 2); to weight a sample, use retilt.fit."
        )
    drawn = _rvs(reference, count, len(names), rng)
    table = as_table(drawn, DRAWS)
    if len(table) != count:
        raise RetiltError(f"reference.rvs(size={count}) gave {len(table)} rows. Give a line a row.")
    return by_position(table, names), None if table.named else np.ndim(drawn)


def _rvs(reference: Any, count: int, columns: int, rng: np.random.Generator) -> Any:
    parameters = inspect.signature(reference.rvs).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    seeds = [name for name in ("random_state", "rng", "seed") if name in parameters]
    options = dict.fromkeys(seeds[:1] or ["random_state"] * takes_any, rng)

    def call(size: Any) -> Any:
        if "size" in parameters or takes_any:
            return reference.rvs(size=size, **options)
        return reference.rvs(size, **options)

    try:
        return call(count)
    except ValueError:
        with suppress(ValueError, TypeError):  # SciPy's, with a parameter for each column
            return call((count, columns))
        raise


@dataclass(frozen=True)
class Given:
    """The user's object is handed rows in the form of its own draws."""

    reference: Any
    layout: Layout
    dimensions: int | None

    def draw(self, count: int, rng: np.random.Generator) -> Values:
        drawn = _rvs(self.reference, count, len(self.layout.schema), rng)
        values = self.layout.read(self.layout.table(drawn, DRAWS))
        return take(values, self._known(values))

    def _known(self, values: Values) -> Array:
        """A level too rare for the data and the first draws is left out of the density."""
        return np.all([(v != UNKNOWN) | (v.dtype.kind == "f") for v in values.values()], axis=0)

    def logpdf(self, values: Values) -> Array:
        known = self._known(values)
        scores, count = np.full(len(known), -np.inf), int(known.sum())
        if count:
            rows = shaped(self.layout.frame(take(values, known), rounded=False), self.dimensions)
            method = getattr(self.reference, "logpdf", None) or self.reference.logpmf
            with np.errstate(all="ignore"):
                found = np.asarray(method(rows), float)
            if found.size not in (count, count * len(values)):
                raise RetiltError(
                    f"reference.logpdf gave shape {found.shape} for {count:,} rows. It must give "
                    "one number a row."
                )
            scores[known] = found.reshape(count, -1).sum(axis=1)
        return np.where(np.isnan(scores), -np.inf, scores)

    def require_support(self, table: Table, values: Values, weights: Array) -> None:
        if (outside := ~np.isfinite(self.logpdf(values)) & (weights > 0)).any():
            raise OverlapError(
                f"The reference's logpdf is not finite at {outside.sum():,} row(s) of the data, "
                f"first at {table.row(int(outside.argmax()))}, and no tilt can change that. Give "
                "a reference that covers the data, or none."
            )

    def require_consistent(self, draws: Values, mixture: Mixture, rng: np.random.Generator) -> None:
        """E_p[q / (p + q)] = E_q[p / (p + q)], if each logpdf is that of its own draws."""
        own = expit(Exact(mixture, self).log_ratio(draws)) * mixture.covers(draws)
        others = mixture.draw(len(own), rng)
        other = expit(self.logpdf(others) - mixture.logpdf(others))
        if (
            abs(own.mean() - other.mean())
            > 5 * np.sqrt((own.var() + other.var()) / len(own)) + 1e-3
        ):
            raise RetiltError(
                "reference.logpdf is not the density of reference.rvs. It must integrate to 1, "
                "constants included, and describe the same columns in the same order."
            )


def variable_like(name: str, values: Array, draws: Array) -> Variable:
    """Masses where the reference has masses, so that the two can be compared."""
    drawn = Variable.of(name, draws)
    spread = draws[drawn.spread(draws)]
    if len(np.unique(spread)) > len(spread) / 2:
        return drawn
    return Variable(name, np.unique(values), False)


@dataclass(frozen=True)
class Exact(Fitted):
    """The link from the user's reference to a waymark whose density is known."""

    kind = "exact"
    waymark: Mixture
    given: Given

    def score(self, rows: Rows) -> Array:
        return self.log_ratio(rows.values)

    def log_ratio(self, values: Values) -> Array:
        below = self.given.logpdf(values)
        return np.where(below > -np.inf, self.waymark.logpdf(values) - below, -np.inf)

    def state(self) -> dict[str, Any]:
        raise RetiltError(
            "This tilt bridges from your reference by calling its logpdf, and a model file holds "
            "no code. Fit with reference=None, or with energy=, for a tilt that can be saved."
        )
