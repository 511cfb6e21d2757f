"""`density`: from arguments to a normalised model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg  # noqa: F401  # its BLAS must be loaded before it can be held to one thread

from retilt import losses
from retilt.arrays import Array, generator, log_mean_exp
from retilt.densities.contrast import contrast, over_given, over_mixture
from retilt.densities.given import Exact, Given, first_draws, variable_like
from retilt.densities.layout import Layout
from retilt.densities.model import Density, Distribution
from retilt.densities.tilted import Source, Tilted
from retilt.energies.base import Sum
from retilt.energies.blend import as_energy
from retilt.energies.mixture.search import Mixtures
from retilt.energies.mixture.variables import Variable
from retilt.errors import RetiltError, require_number, warn
from retilt.methods import Method
from retilt.runtime import Progress, announce, running
from retilt.study.reading import labels_rows
from retilt.tables.schema import Values, agree, take
from retilt.tables.table import Table, as_names, as_table

FEWEST_ROWS = 10
MOST_COLUMNS = 200
FIRST_DRAWS = 20_000
NEAR_ENOUGH = 0.02  # the effective share of a reference's draws, below which it is bridged


def density(
    data: Any,
    reference: Any = None,
    *,
    energy: Any = None,
    method: str = "nce",
    loss: str | losses.Loss = "log",
    on: Any = None,
    weights: Any = None,
    categorical: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = None,
) -> Density:
    """Learn the distribution of `data`'s rows, as a tilt of `reference`.

    The reference is anything with `rvs` and `logpdf`; by default, a mixture fitted to the data.
    docs/guides/densities.md describes every argument.
    """
    require_number("seed", seed, 0, whole=True)
    chosen = None if energy is None else as_energy(energy)
    cell = Method(method, losses.loss(loss))
    if cell.linear:
        raise RetiltError(
            "method='maxent' under loss='squared' can give a negative ratio, and so no density. "
            "Use loss='log', or method='nce'."
        )
    table, rng = as_table(data, "the data"), generator(seed, 22)
    names, mass = _columns(table, on, weights), _weights(table, weights)
    with running(threads, progress):
        layout, given = _read(data, table, names, categorical, reference, rng)
        values = layout.read(table)
        if given:
            given.require_support(table, values, mass)
        values, mass = take(values, mass > 0), mass[mass > 0]
        first = given.draw(FIRST_DRAWS, rng) if given else None
        variables = [
            variable_like(name, own, first[name]) if first else Variable.of(name, own)
            for name, own in values.items()
        ]
        values = _unrounded(values, variables, given, rng)
        announce("Fitting a mixture")
        mixtures = Mixtures.fit(values, mass, variables, seed)
        base: Source = mixtures.best
        link = given and Exact(mixtures.best, given)
        if link and first:
            link.given.require_consistent(first, mixtures.best, rng)
            if chosen or log_mean_exp(link.log_ratio(values), mass) < -np.log(NEAR_ENOUGH):
                base, link = link.given, None
        found = contrast(
            layout.schema,
            base.draw(_noise_rows(len(mass)), rng),
            values,
            mass,
            chosen
            or (
                over_given(values, mass) if base is given else over_mixture(mixtures, values, mass)
            ),
            cell,
            seed,
            bounded=chosen is None,
        )
        tilt = replace(found.tilt, array_width=None if table.named else len(table.names))
        precision = float(np.clip(5 / len(mass), 2.5e-4, 2e-3))
        tilted = Tilted(base, tilt, link.given if link else None).normalised(precision, rng)
        tilt, kl = tilted.tilt, found.kl
        if link:
            tilt = replace(tilt, fitted=Sum([(1.0, tilt.fitted), (1.0, link)]))
            kl += float(np.average(link.log_ratio(values), weights=mass))
    if found.held_back > 0.05 or tilted.se > 0.01:
        warn(
            "The data is far more concentrated than the reference, so the density is blurred, and "
            f"log Z is known to {tilted.se:.2g}. Use fewer columns, and none that others determine."
        )
    if reference is None:
        reference = Distribution(base, layout, variables)
    return Density(tilted, layout, variables, reference, tilt, kl)


def _columns(table: Table, on: Any, weights: Any) -> list[str]:
    if on is not None:
        names = list(dict.fromkeys(table.require(name) for name in as_names(on)))
    else:
        named = table.require(weights) if weights is not None and not np.ndim(weights) else None
        names = [name for name in table.names if name != named]
    if not 0 < len(names) <= MOST_COLUMNS:
        raise RetiltError(
            f"That is {len(names):,} columns; a density takes from 1 to {MOST_COLUMNS}. Use on=."
        )
    for name in names if on is None and table.named and len(names) > 1 else ():
        if labels_rows(name, [table]):
            raise RetiltError(
                f"Column {name!r} looks like a row number, an ID or a timestamp. Name the columns "
                "to model in on=, with or without it."
            )
    return names


def _weights(table: Table, weights: Any) -> Array:
    mass = table.weights(weights, "weights") if len(table) else np.zeros(0)
    if (negative := mass < 0).any():
        raise RetiltError(
            f"weights= is negative, first in {table.row(int(negative.argmax()))}, and a density "
            "cannot be. Use retilt.fit, which takes signed weights."
        )
    if (count := np.count_nonzero(mass)) < FEWEST_ROWS:
        raise RetiltError(f"The data has {count} row(s) that count. Give at least {FEWEST_ROWS}.")
    return mass / mass.max()


def _read(
    data: Any,
    table: Table,
    names: list[str],
    categorical: Any,
    reference: Any,
    rng: np.random.Generator,
) -> tuple[Layout, Given | None]:
    tables, dimensions = [table], None
    if reference is not None:
        draws, dimensions = first_draws(reference, names, FIRST_DRAWS, rng)
        tables.append(draws)
    forced = [table.require(name) for name in as_names(categorical)]
    # Sorted, so that the order of a table's columns cannot change a result.
    schema = {name: agree(name, tables, forced) for name in sorted(names)}
    array = not table.named and not isinstance(data, pd.DataFrame)
    layout = Layout.of(schema, names, tables, min(np.ndim(data), 2) if array else None)
    return layout, None if reference is None else Given(reference, layout, dimensions)


def _unrounded(
    values: Values, variables: list[Variable], given: Given | None, rng: np.random.Generator
) -> Values:
    moved = {v.name: v.unrounded(values[v.name], rng) for v in variables}
    if given is None:
        return moved
    inside = np.isfinite(given.logpdf(moved))
    return {name: np.where(inside, moved[name], values[name]) for name in values}


def _noise_rows(rows: int) -> int:
    """With k draws a row, the variance is 1 + 1/k times that of maximum likelihood."""
    return max(rows, min(20 * rows, 100_000), 2_000)
