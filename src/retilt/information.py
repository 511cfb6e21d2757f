"""Mutual information: the mean log ratio of rows as they are paired to rows paired at random."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg  # noqa: F401  # its BLAS must be loaded before it can be held to one thread
from scipy.special import ndtri

from retilt.arrays import Array, generator
from retilt.bridging import LONGEST_LINK, Bridge
from retilt.energies.blend import default_energy
from retilt.errors import RetiltError, require_number, warn
from retilt.estimates import Estimate
from retilt.runtime import Progress, each, running
from retilt.tables.schema import Field, Values, agree
from retilt.tables.table import Table, as_names, as_table

FEWEST_ROWS = 20
MOST_COLUMNS = 500
CLUSTER_ROWS = 8  # rows swap partners within clusters, which stay in one fold
ENOUGH_ROWS = 40_000  # with fewer, each row gets several partners


def mutual_information(
    x: Any,
    y: Any,
    *,
    categorical: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = None,
) -> Estimate:
    """How much `x` says about `y`, in nats. Each is a column or a table; rows pair by position.

    Numbers count only through their ranks. Every row is scored by models that did not train on
    it. The standard error is the sampling error: what the models miss is not in it.
    """
    require_number("seed", seed, 0, whole=True)
    tables = _paired(x, y)
    names = as_names(categorical)
    for name in names:
        if not any(table.find(name) for table in tables):
            raise RetiltError(f"categorical= names {name!r}, which is a column of neither x nor y.")
    count = len(tables[0])
    with running(threads, progress):
        order = generator(seed, 30).permutation(count)
        sides = [_columns(table, names, order, (seed, k)) for k, table in enumerate(tables)]
        if not all(sides):
            return Estimate(0.0, 0.0, note="One side is constant.")
        pairs = Pairs(*sorted(sides, key=len, reverse=True))
        schema = {column.field.name: column.field for side in sides for column in side}
        links = Bridge(schema, pairs.waymark, pairs.clusters, default_energy(), seed).links()
    log_ratios = np.sum([link.log_ratio for link in links], axis=0)
    pulls = (log_ratios - log_ratios.mean()) / count + np.sum([k.pulls for k in links], axis=0)
    sums = np.bincount(pairs.clusters, pulls)
    # Where the models found nothing, the error is about the least that they could have found.
    variance = sums @ sums + 4 * len(sides[0]) * len(sides[1]) / count**2
    note = f"Bridged in {len(links)} links." if len(links) > 1 else ""
    if max(link.length for link in links) > 1.5 * LONGEST_LINK:
        note = "x all but determines y, or y x: the truth may be far larger, or infinite."
        warn(note)
    return Estimate(float(log_ratios.mean()), float(np.sqrt(variance)), len(sums) - 1, note)


def _paired(x: Any, y: Any) -> list[Table]:
    tables = [as_table(x, "x"), as_table(y, "y")]
    rows = [len(table) for table in tables]
    if rows[0] != rows[1]:
        raise RetiltError(f"x has {rows[0]:,} rows and y {rows[1]:,}. Give one row a pair in each.")
    if rows[0] < FEWEST_ROWS:
        raise RetiltError(f"x and y have {rows[0]} rows. Give at least {FEWEST_ROWS} pairs.")
    for table in tables:
        if not 0 < len(table.names) <= MOST_COLUMNS:
            raise RetiltError(
                f"{table.role} has {len(table.names):,} columns. Give from 1 to {MOST_COLUMNS}."
            )
    if isinstance(x, pd.Series | pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame):
        tables[0].aligned(pd.Series(0, y.index), "y")
    return tables


@dataclass(frozen=True)
class Column:
    """A category's codes, or a number's normal scores. `latent` is standard normal: the normal
    scores again, with ties broken at random."""

    field: Field
    values: Array
    latent: Array
    ladder: tuple[Array, Array] | None = None  # from a latent value back to a tied number

    def mixed(self, partners: Array, noise: float) -> Array:
        """Partly each row's own value and partly its partner's, with the same distribution."""
        if noise == 1:
            return self.values[partners].ravel()
        if self.field.levels is not None:
            swapped = self.latent[partners] < ndtri(noise**2)
            return np.where(swapped, self.values[partners], self.values).ravel()
        latent = (np.sqrt(1 - noise**2) * self.latent + noise * self.latent[partners]).ravel()
        if self.ladder is None:
            return latent
        return self.ladder[1][np.searchsorted(self.ladder[0], latent)]


def _columns(
    table: Table, categorical: Sequence[Any], order: Array, seeds: tuple[int, int]
) -> list[Column]:
    """Those that vary, with their rows in `order`."""
    forced = [table.find(name) for name in categorical]
    scores = ndtri((np.arange(len(order)) + 0.5) / len(order))

    def read(place: int) -> Column | None:
        field = agree(table.names[place], [table], [name for name in forced if name])
        values, rng = field.read(table)[order], generator(seeds[0], 31, seeds[1], place)
        named = Field(f"{table.role}{place}", field.levels)
        if field.levels is not None:
            return Column(named, values, rng.normal(size=len(order))) if np.ptp(values) else None
        # Point each column the same way, so that a falling map changes nothing either.
        known = values[~np.isnan(values)]
        if len(known) and known[(known != known[0]).argmax()] < known[0]:
            values = -values
        distinct, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) == len(known) == len(order):
            return Column(named, scores[ranks], scores[ranks])
        ends = np.cumsum(counts)
        tied = np.where(np.isnan(distinct), np.nan, ndtri((ends - counts / 2) / len(order)))
        latent = np.empty(len(order))
        latent[np.argsort(ranks + rng.random(len(order)))] = scores
        ladder = ndtri(ends[:-1] / len(order)), tied
        return Column(named, tied[ranks], latent, ladder) if len(distinct) > 1 else None

    return [column for column in each(read, range(len(table.names)), len(order)) if column]


class Pairs:
    """The waymarks: `kept` columns stay, and `moved` ones give way to those of other rows."""

    def __init__(self, kept: list[Column], moved: list[Column]) -> None:
        self.kept, self.moved = kept, moved
        rows = np.arange(len(kept[0].values))
        size = min(CLUSTER_ROWS, len(rows) // 8)
        self.clusters = np.minimum(rows // size, len(rows) // size - 1)
        first, sizes = self.clusters * size, np.bincount(self.clusters)[self.clusters]
        shifts = 1 + np.arange(np.clip(ENOUGH_ROWS // len(rows), 1, size - 1))
        self.partners = first + (rows - first + shifts[:, None]) % sizes

    def waymark(self, noise: float) -> Values:
        if noise == 0:
            return {column.field.name: column.values for column in (*self.kept, *self.moved)}
        kept = {c.field.name: np.tile(c.values, len(self.partners)) for c in self.kept}
        return kept | {c.field.name: c.mixed(self.partners, noise) for c in self.moved}
