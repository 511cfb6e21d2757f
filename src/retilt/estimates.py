"""Means and differences, with errors that include the weighting's own noise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from retilt.arrays import Array, effective_size, grouped, shares
from retilt.errors import RetiltError, listed, require_number
from retilt.fitting.replicates import marginal_features
from retilt.methods import Maxent
from retilt.runtime import lazy
from retilt.solvers import newton
from retilt.solvers.design import Blocks
from retilt.study import Side
from retilt.tables.columns import MISSING, UNKNOWN, Category, Number, find_levels, label
from retilt.tables.schema import agree, take
from retilt.tables.table import as_names
from retilt.weighting import Balanced, Weighting

MOST_TABLE_ROWS = 5_000


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error. It unpacks as `value, se`."""

    value: float
    se: float
    freedom: float = np.inf
    note: str = ""

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.se))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        note = f", note={self.note!r}" if self.note else ""
        return f"Estimate(value={self.value:.6g}, se={self.se:.3g}{note})"

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Student's interval, on the degrees of freedom that the sampling units leave."""
        from scipy.special import stdtrit

        require_number("level", level, 0, 1)
        reach = float(stdtrit(max(1.0, min(self.freedom, 1e9)), (1 + level) / 2)) * self.se
        return self.value - reach, self.value + reach


class _Mean(NamedTuple):
    """`sign` times the mean of `values` over `rows`, on side 0 (reference) or 1 (data)."""

    sign: float
    side: int
    values: Array
    rows: Array

    def under(self, weights: Array) -> Array:
        """For weights of shape (rows,) or (replicates, rows)."""
        own = weights[..., self.rows]
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.sign * (own @ self.values[self.rows]) / own.sum(axis=-1)


@dataclass
class _Regression:
    """Least squares on what was balanced, which is the part of a mean that weighting pins down."""

    balanced: Balanced
    design: Blocks
    data_design: Blocks | None
    weights: Array
    inverse: newton.Inverse = field(init=False)

    def __post_init__(self) -> None:
        mass = shares(self.weights)
        problem = newton.Problem(self.design, Maxent(-mass, mass), mass)
        self.inverse = newton.curvature_inverse(problem, mass, free=self.balanced.active)

    def coefficients(self, values: Array) -> Array:
        mass, found = shares(self.weights), np.zeros(self.design.width)
        for _ in range(2):  # the second pass removes what the damping left
            found += self.inverse(self.design.tdot(mass * (values - self.design.dot(found))))
        return found


class Estimator:
    def __init__(self, weighting: Weighting, note: str) -> None:
        self.weighting, self.study, self.note = weighting, weighting.study, note
        self.weights = [weighting.weights, weighting.aim]

    def mean(self, values: Any, by: Any) -> "Estimate | pd.DataFrame":
        return self._table(values, by, 1, lambda own, rows: [_Mean(1, 0, own[0], rows[0])])

    def difference(self, values: Any, by: Any, between: Any) -> "Estimate | pd.DataFrame":
        if between is None:
            if self.study.data is None:
                raise RetiltError("There is no data to differ from. Compare groups with between=.")
            return self._table(
                values,
                by,
                2,
                lambda own, rows: [_Mean(s, i, own[i], rows[i]) for s, i in ((-1, 0), (1, 1))],
            )
        first, second = self._two_groups(between)

        def contrast(own: list[Array], rows: list[Array]) -> list[_Mean]:
            pairs = ((1, first), (-1, second))
            return [_Mean(sign, 0, own[0], rows[0][marks[rows[0]]]) for sign, marks in pairs]

        return self._table(values, by, 1, contrast)

    def statistic(self, function: Callable[[Array], float]) -> Estimate:
        replicates = self.weighting.replicates
        if replicates is None:
            raise RetiltError("An error for any statistic needs replicates. Pass replicates=200.")
        spread = np.std([function(weights) for weights in replicates.reference], ddof=1)
        value = float(function(self.weighting.weights))
        return Estimate(
            value, float(spread), self._freedom(len(replicates.reference) - 1), self.note
        )

    def _two_groups(self, between: Any) -> tuple[Array, Array]:
        """A column of two levels (the later less the earlier), or (column, one, other)."""
        given, *wanted = between if isinstance(between, tuple) else (between,)
        table, name = self.study.reference.table.aligned(given, "between")
        column = table.category(name)
        order = sorted(
            range(1, len(column.levels) + 1), key=lambda k: _natural(column.levels[k - 1])
        )
        codes = find_levels(tuple(map(label, wanted)), column.levels) if wanted else order[::-1]
        if len(codes) != 2 or UNKNOWN in codes:
            raise RetiltError(
                f"between= must pick two groups, and {name!r} has {listed(column.levels)}. Write "
                f"between=({name!r}, one, other) for one less the other."
            )
        return column.values == codes[0], column.values == codes[1]

    def _columns(
        self, given: Any, argument: str, count: int, *, text: bool
    ) -> tuple[str, list[Any]]:
        """A column of the first `count` sides: by name, or as one array a side."""
        tables = [side.table for side in self.study.sides[:count]]
        if count > 1 and np.ndim(given[0] if isinstance(given, tuple) else 0) == 1:
            found = [table.aligned(own, argument) for table, own in zip(tables, given, strict=True)]
        elif count > 1 and np.ndim(given):
            raise RetiltError(
                f"{argument}=: give a column's name, or (reference's, data's) arrays."
            )
        else:
            found = [table.aligned(given, argument) for table in tables]
        name, tables = found[0][1], [table for table, _ in found]
        known = self.study.schema.get(name) if np.ndim(given if count == 1 else 0) == 0 else None
        coded = text or bool(
            known and known.levels and isinstance(tables[0].column(name), Category)
        )
        read = agree(name, tables, [name] * coded)
        columns = [read.read(table) for table in tables]
        return name, [
            Number(c) if read.levels is None else Category(c, read.levels) for c in columns
        ]

    def _groups(self, by: Any, count: int) -> tuple[list[str], dict[tuple[str, ...], list[Array]]]:
        several = (
            isinstance(by, list)
            and all(self.study.reference.table.find(b) for b in by[:1])
            and len(by) != len(self.study.reference)
        )
        keys = [np.zeros(len(side), np.int64) for side in self.study.sides[:count]]
        names, labels = [], []
        for given in as_names(by) if several or by is None else [by]:
            name, columns = self._columns(given, "by", count, text=True)
            names.append(name)
            labels.append((MISSING, *columns[0].levels))
            keys = [key * len(labels[-1]) + column.values for key, column in zip(keys, columns)]
        rows = [grouped(key) for key in keys]
        found = {}
        for key in rows[0]:
            codes = np.unravel_index(key, [len(own) for own in labels]) if names else ()
            group = tuple(own[code] for own, code in zip(labels, codes))
            found[group] = [own.get(key, np.empty(0, int)) for own in rows]
        return names, dict(sorted(found.items(), key=lambda item: [*map(_natural, item[0])]))

    def _table(
        self,
        values: Any,
        by: Any,
        count: int,
        means: Callable[[list[Array], list[Array]], list[_Mean]],
    ) -> "Estimate | pd.DataFrame":
        name, columns = self._columns(values, "values", count, text=False)
        names, groups = self._groups(by, count)
        levels = columns[0].levels if isinstance(columns[0], Category) else None
        if len(groups) * len(levels or "1") > MOST_TABLE_ROWS:
            raise RetiltError(f"That table would have over {MOST_TABLE_ROWS:,} rows. Merge levels.")
        present = [c.values != 0 if levels else ~np.isnan(c.values) for c in columns]
        note = self.note
        if lost := sum(int((~marks).sum()) for marks in present):
            note = f"{note} {lost:,} rows where {name!r} is missing are left out.".strip()
        lines, index = [], []
        for group, rows in groups.items():
            rows = [own[marks[own]] for own, marks in zip(rows, present)]
            for code, level in enumerate(levels or [""], 1):
                own = [(c.values == code) * 1.0 if levels else c.values for c in columns]
                estimate = replace(self._estimate(means(own, rows)), note=note)
                if not names and not levels:
                    if np.isnan(estimate.value):
                        raise RetiltError(f"{name!r} has no values in the rows that carry weight.")
                    return estimate
                size = effective_size(self.weighting.weights[rows[0]])
                lines.append((*estimate, *estimate.interval(), len(rows[0]), size))
                index.append((*group, level) if levels else group)
        labels = pd.MultiIndex.from_tuples(index, names=names + [name] * bool(levels))
        table = pd.DataFrame(
            lines,
            columns=["value", "se", "low", "high", "rows", "ess"],
            index=labels if labels.nlevels > 1 else labels.get_level_values(0),
        )
        table.attrs["note"] = note
        return table

    def _estimate(self, means: Sequence[_Mean]) -> Estimate:
        weights: list[Any] = self.weights
        value = float(sum(mean.under(weights[mean.side]) for mean in means))
        if not np.isfinite(value):
            return Estimate(np.nan, np.nan)
        replicates = self.weighting.replicates
        if replicates is not None:
            drawn: list[Any] = [replicates.reference, replicates.data]
            tried = np.sum([mean.under(drawn[mean.side]) for mean in means], axis=0)
            tried = tried[np.isfinite(tried)]  # a small group may not have been drawn
            spread = float(tried.std(ddof=1)) if len(tried) > 1 else np.nan
            return Estimate(value, spread, self._freedom(len(tried) - 1))
        # Each row's influence, per unit of its weight.
        effects = [np.zeros(len(side)) for side in self.study.sides]
        for mean in means:
            own = weights[mean.side]
            centred = mean.sign * mean.values[mean.rows] - mean.under(own)
            effects[mean.side][mean.rows] += centred / own[mean.rows].sum()
        pulls, leftover = self._linearise(effects)
        squares = np.concatenate([s.deviations(p) for s, p in self._together(pulls)]) ** 2
        # Satterthwaite: where a few units carry the variance, it is itself uncertain.
        size = effective_size(squares) * 3 if squares.any() else np.inf
        freedom = self._freedom(min(size, min(len(mean.rows) for mean in means) - 1))
        alone = any(len(mean.rows) < 2 for mean in means)
        return Estimate(
            value, np.nan if alone else float(np.sqrt(squares.sum() + leftover**2)), freedom
        )

    def _together(self, pulls: list[Array]) -> list[tuple[Side, Array]]:
        """Where both samples draw on the same clusters, a cluster's pulls add before squaring."""
        sides = self.study.sides
        if len(sides) == 2 and all(s.clusters and not s.strata for s in sides):
            joint = self._joint
            if len(joint.units[1]) < sum(len(side.units[1]) for side in sides):
                return [(joint, np.concatenate(pulls))]
        return list(zip(sides, pulls))

    @lazy
    def _joint(self) -> Side:
        codes = self.study.joint_clusters()
        assert codes is not None
        clusters = Category(codes, ("",) * (codes.max() + 1))
        return Side(self.study.reference.table, {}, np.ones(len(codes)), clusters)

    def _freedom(self, most: float) -> float:
        return float(min(most, self.study.reference.freedom))

    def _linearise(self, effects: list[Array]) -> tuple[list[Array], float]:
        """Each row's pull on the estimate, and the part of the error that is known, not random.

        What the balanced features explain of a mean is fixed by the target, so only the residual
        varies with the reference; the explained part varies with the data, if that is a sample.
        """
        weights, aim, start = (
            self.weighting.weights,
            self.weighting.aim,
            self.study.reference.weights,
        )
        pulls = [own * effect for own, effect in zip(self.weights, effects)]
        leftover = 0.0
        for regression in self._regressions:
            rows, data_rows = regression.balanced.rows, regression.balanced.data_rows
            own, effect = weights[rows], effects[0][rows]
            if not effect.any():
                continue
            coefficients = regression.coefficients(effect)
            explained = regression.design.dot(coefficients)
            # A group's total is its starting weights' sum, which is random too.
            pulls[0][rows] = own * (effect - explained) * self._inflation + shares(start[rows]) * (
                own @ effect
            )
            if regression.data_design is not None and aim is not None:
                carried, mass = regression.data_design.dot(coefficients), shares(aim[data_rows])
                pulls[1][data_rows] += own.sum() * mass * (carried - mass @ carried)
                if regression.balanced.active is None:
                    leftover += own @ explained - own.sum() * (mass @ carried)
        return pulls, leftover

    @lazy
    def _inflation(self) -> float:
        """Residuals understate the noise by the share of the rows that fitting used up."""
        if self.weighting.aim is None:
            return 1.0  # as in R's survey package
        used = sum(r.design.width - len(r.design.codes) * 2 for r in self._regressions)
        return float(np.sqrt(1 / (1 - min(0.5, used / len(self.study.reference)))))

    @lazy
    def _regressions(self) -> list[_Regression]:
        weighting, study = self.weighting, self.study
        balanced = weighting.balanced
        if weighting.call == "fit":
            balanced = [Balanced(marginal_features(study), slice(None), slice(None))]
        regressions = []
        for part in balanced:
            designs = [
                Blocks.of(part.features, [take(side.values, rows)], [len(side.weights[rows])])
                for side, rows in zip(study.sides, (part.rows, part.data_rows))
            ]
            # To known targets, R regresses under the starting weights. To a sample, the weighting
            # is strong, and only the final weights give the right derivative.
            starting = study.data is None or weighting.method.linear
            mass = np.abs(study.reference.weights if starting else weighting.weights)[part.rows]
            mass = mass * (weighting.weights[part.rows] != 0)
            regressions.append(
                _Regression(part, designs[0], designs[1] if designs[1:] else None, mass)
            )
        return regressions


def _natural(level: str) -> tuple[float, str]:
    """Sorts 9 before 10."""
    try:
        return np.nan_to_num(float(level), nan=np.inf), level
    except ValueError:
        return np.inf, level
