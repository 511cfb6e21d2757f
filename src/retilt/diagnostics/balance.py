"""Column by column: how far the reference is from the data, before and after, and by chance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from retilt.arrays import Array, shares
from retilt.errors import RetiltError
from retilt.runtime import each
from retilt.study import Side, Study
from retilt.tables.columns import MISSING
from retilt.tables.schema import MAX_LEVELS, Field, agree

LEVELS_SHOWN = 30
TYPICAL_KS = 1.36  # over the square root of the effective size: the 95% point under no difference
FIELDS = (
    *("column", "level", "used", "data_mean", "mean_before", "mean_after"),
    *("smd_before", "smd_after", "smd_noise", "variance_ratio_before", "variance_ratio_after"),
    *("ks_before", "ks_after", "ks_noise", "z_before", "z_after", "ks_z_before", "ks_z_after"),
)

Line = dict[str, object]


@dataclass(frozen=True)
class Compared:
    """One column in the data and the reference."""

    field: Field
    data: Array
    reference: Array
    used: bool


def compared_columns(study: Study) -> list[Compared]:
    """The columns in use, then the other shared ones that can be read."""
    assert study.data is not None
    data, reference = study.data, study.reference
    columns = [
        Compared(field, data.values[name], reference.values[name], True)
        for name, field in study.schema.items()
        if name in data.values
    ]
    for name in study.others:
        try:
            field = agree(name, [reference.table, data.table])
            if len(field.levels or ()) < min(MAX_LEVELS, 20 + len(reference) / 2):
                columns.append(
                    Compared(field, field.read(data.table), field.read(reference.table), False)
                )
        except RetiltError as error:
            study.notes.append(f"Column {name!r} is not in use, and could not be compared. {error}")
    return columns


def balance_table(
    columns: Sequence[Compared], data: Side, before: Side, weights: Array
) -> pd.DataFrame:
    sides = [
        replace(s, weights=shares(w))
        for s, w in ((data, data.weights), (before, before.weights), (before, weights))
    ]

    def lines(column: Compared) -> list[Line]:
        values = [column.data, column.reference, column.reference]
        labelled = {"column": column.field.name, "used": column.used}
        if column.field.levels is not None:
            return [labelled | line for line in _levels(column.field, values, sides)]
        gaps = [np.isnan(part) for part in values]
        found = [_number(values, sides, gaps)] if not any(gap.all() for gap in gaps) else []
        if any(gap.any() for gap in gaps):
            found.append(_share(MISSING, gaps, sides))
        return [labelled | line for line in found]

    found = each(lines, columns, len(data) + len(before))
    return pd.DataFrame([line for own in found for line in own], columns=list(FIELDS))


def _compare(means: Array, variances: Array, errors: Array) -> Line:
    """Each argument is (data, before, after); `errors` are the means' variances."""
    spread = np.sqrt((variances[0] + variances[1]) / 2)
    # Rounding must not count as a difference, least of all in a constant column.
    gaps = np.where(np.abs(means - means[0]) > 1e-12 * np.abs(means[0]), means - means[0], 0.0)
    noise = np.sqrt(errors[0] + errors)
    with np.errstate(divide="ignore", invalid="ignore"):
        smd, z = (np.where(gaps == 0, 0.0, gaps / unit) for unit in (spread, noise))
        ratio, typical = variances / variances[0], 1.96 * noise[2] / spread
    return {
        "data_mean": means[0], "mean_before": means[1], "mean_after": means[2],
        "smd_before": smd[1], "smd_after": smd[2], "smd_noise": typical,
        "variance_ratio_before": ratio[1], "variance_ratio_after": ratio[2],
        "z_before": z[1], "z_after": z[2],
    }  # fmt: skip


def _number(values: Sequence[Array], sides: Sequence[Side], gaps: Sequence[Array]) -> Line:
    moments, masses, sizes = [], [], []
    for own, side, gap in zip(values, sides, gaps):
        mass = side.weights
        if gap.any():
            own, mass = np.where(gap, 0, own), np.where(gap, 0, mass)
            mass /= mass.sum() or 1.0
        mean = mass @ own
        centred = own - mean
        pulls = mass * centred
        plain, error = pulls @ pulls, side.variance(pulls)
        moments.append((mean, max(0.0, pulls @ centred), error))
        masses.append(mass)
        sizes.append(mass @ mass * (max(1.0, error / plain) if plain else 1.0))
    pooled = np.concatenate(values[:2])
    order = np.argsort(pooled)
    ranked = pooled[order]
    ends = np.r_[ranked[1:] != ranked[:-1], True]
    distances = [
        np.abs(np.cumsum(np.r_[masses[0], -mass][order])[ends]).max() for mass in masses[1:]
    ]
    noise = np.sqrt(sizes[0] + np.array(sizes[1:])) + 1e-300
    return {"level": ""} | _compare(*np.array(moments).T) | {
        "ks_before": distances[0], "ks_after": distances[1], "ks_noise": TYPICAL_KS * noise[1],
        "ks_z_before": distances[0] / noise[0], "ks_z_after": distances[1] / noise[1],
    }  # fmt: skip


def _levels(field: Field, values: Sequence[Array], sides: Sequence[Side]) -> list[Line]:
    size = len(field.levels or ()) + 1
    mass = np.array([np.bincount(v, side.weights, size) for v, side in zip(values, sides)])
    present = np.flatnonzero(np.abs(mass).sum(axis=0))
    shown = np.sort(
        present[np.argsort(-np.abs(mass).max(axis=0)[present], kind="stable")[:LEVELS_SHOWN]]
    )
    if all(side.clusters is None for side in sides):
        squares = np.array(
            [np.bincount(v, side.weights**2, size) for v, side in zip(values, sides)]
        )
        rest = squares.sum(axis=1)[:, None] - squares
        errors = squares * (1 - mass) ** 2 + rest * mass**2
        lines = [
            _shares_line(field.level(k), mass[:, k], errors[:, k], (squares + rest)[:, k])
            for k in shown
        ]
    else:
        lines = [_share(field.level(code), [v == code for v in values], sides) for code in shown]
    if len(shown) < len(present):
        others = ~np.isin(np.arange(size), shown)
        lines.append(_share("(other levels)", [others[v] for v in values], sides))
    return lines


def _share(level: str, marks: Sequence[Array], sides: Sequence[Side]) -> Line:
    mass = np.array([side.weights @ own for own, side in zip(marks, sides)])
    errors = [side.variance(side.weights * (own - p)) for own, side, p in zip(marks, sides, mass)]
    return _shares_line(
        level, mass, np.array(errors), np.array([s.weights @ s.weights for s in sides])
    )


def _shares_line(level: str, mass: Array, errors: Array, squares: Array) -> Line:
    variances = (mass * (1 - mass)).clip(0)
    # A rare level may be absent by chance, and then its own rows show no spread at all.
    absent = variances < 1e-12
    errors = np.where(absent, squares * variances.max(), errors)
    line = _compare(mass, variances, errors)
    distances = np.abs(mass - mass[0])
    noise = 1.96 * np.sqrt(errors[0] + errors[2])
    return (
        {"level": level}
        | line
        | {"ks_before": distances[1], "ks_after": distances[2], "ks_noise": noise}
    )
