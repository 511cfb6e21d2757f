"""A sample with its weights and sampling design, and a pair of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from retilt.arrays import Array, grouped
from retilt.errors import RetiltError
from retilt.runtime import lazy
from retilt.tables.columns import Category
from retilt.tables.schema import Schema, Values, take
from retilt.tables.table import Table


@dataclass(frozen=True)
class Side:
    table: Table
    values: Values
    weights: Array
    clusters: Category | None = None
    strata: Category | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array) -> "Side":
        """Some rows' values, weights and design; `table` stays whole."""
        design = [c and replace(c, values=c.values[rows]) for c in (self.clusters, self.strata)]
        return Side(self.table, take(self.values, rows), self.weights[rows], *design)

    @lazy
    def units(self) -> tuple[Array, Array]:
        """Each row's sampling unit, and each unit's stratum. Clusters nest in strata."""
        strata = np.zeros(len(self), np.int64) if self.strata is None else self.strata.values
        if self.clusters is None:
            return np.arange(len(self)), strata
        count = len(self.clusters.levels) + 1
        keys, units = np.unique(
            strata * np.int64(count) + self.clusters.values, return_inverse=True
        )
        return units, keys // count

    @property
    def freedom(self) -> int:
        """Sampling units less strata."""
        return len(self.units[1]) - int(np.count_nonzero(np.bincount(self.units[1])))

    def deviations(self, pulls: Array) -> Array:
        """Each unit's sum, centred and scaled so that their squares add to the total's variance."""
        if self.clusters is None and self.strata is None:
            return (pulls - pulls.mean()) * np.sqrt(len(pulls) / max(1, len(pulls) - 1))
        units, strata = self.units
        sums, counts = np.bincount(units, pulls), np.bincount(strata)[strata]
        # A stratum of one unit has no spread of its own: centre it on all, which errs high.
        means = np.where(counts > 1, np.bincount(strata, sums)[strata] / counts, sums.mean())
        return (sums - means) * np.sqrt(np.where(counts > 1, counts / np.maximum(counts - 1, 1), 1))

    def variance(self, pulls: Array) -> float:
        """Of the sum of `pulls`, under sampling of units with replacement."""
        deviations = self.deviations(pulls)
        return float(deviations @ deviations)

    def resample(self, rng: np.random.Generator) -> Array:
        """Rao and Wu's bootstrap: k - 1 of each stratum's k units, scaled up. A factor a row."""
        units, strata = self.units
        factors = np.ones(len(strata))
        for own in self._strata_units:
            if len(own) < 2:
                raise RetiltError(
                    "replicates= needs two units or more in each stratum. Merge strata."
                )
            drawn = np.bincount(rng.integers(len(own), size=len(own) - 1), minlength=len(own))
            factors[own] = drawn * len(own) / (len(own) - 1)
        return factors[units]

    @lazy
    def _strata_units(self) -> list[Array]:
        return list(grouped(self.units[1]).values())


@dataclass(frozen=True)
class Study:
    """`schema` reads the columns in use, `within` among them. `others` are shared, and unused.

    `notes` say what was assumed; `doubts` lower the verdict.
    """

    schema: Schema
    reference: Side
    data: Side | None = None
    within: Sequence[str] = ()
    others: Sequence[str] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    seed: int = 0
    threads: int | None = None
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def sides(self) -> list[Side]:
        return [self.reference] if self.data is None else [self.reference, self.data]

    @property
    def on(self) -> list[str]:
        return [name for name in self.schema if name not in self.within]

    def reweighted(self, reference: Array | None = None, data: Array | None = None) -> "Study":
        sides = [
            s if w is None else replace(s, weights=w) for s, w in zip(self.sides, (reference, data))
        ]
        return replace(self, **dict(zip(("reference", "data"), sides)))  # type: ignore[arg-type]

    def joint_clusters(self) -> Array | None:
        """A cluster for every row of both sides; a label that both use is one cluster."""
        if all(side.clusters is None for side in self.sides):
            return None
        labels = sorted({level for s in self.sides if s.clusters for level in s.clusters.levels})
        parts, first = [], len(labels) + 1
        for side in self.sides:
            own = side.clusters
            parts.append(own.recode(tuple(labels)) if own else first + np.arange(len(side)))
            first += len(side)
        return np.unique(np.concatenate(parts), return_inverse=True)[1]
