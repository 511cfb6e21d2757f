"""Each check that can lower the verdict, in words that say what to do next.

The thresholds are explained in docs/diagnostics.md.
"""

from collections.abc import Iterator
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from retilt.arrays import Array, shares, spread_rows
from retilt.errors import listed
from retilt.fitting.fitter import MOST_UNCOVERED
from retilt.study import Study
from retilt.study.reading import may_label_rows

if TYPE_CHECKING:
    from retilt.diagnostics.judgement import Diagnostics

LOW_ESS_SHARE, HOPELESS_ESS_SHARE = 0.1, 0.01
FEW_ROWS, HOPELESS_ROWS = 30, 100
HEAVY_TAIL = 0.7
NOTABLE_UNCOVERED = 0.005
MOST_ERRORS = 3.7
NOTABLE_KS = 0.02
SEPARABLE_AUC = 0.98
LEFTOVER_AUC = 0.52
NOTABLE_DRIFT = 0.05


def overlap_problem(found: "Diagnostics") -> str | None:
    """Why no weights can do the job. This is all that reading the weights has to wait for."""
    weighting = found.weighting
    if weighting.call == "apply":
        return weighting.tilt.problem if weighting.tilt else None
    if weighting.call == "match":
        return None  # the targets hold, or an error was raised
    remedy = (
        "Restrict the data to where the reference has rows, widen the reference, or leave such "
        "columns out with on= (--on)."
    )
    if found.uncovered > MOST_UNCOVERED:
        return f"The samples hardly overlap: {found.uncovered_where}. {remedy}"
    ess, share = found.ess, found.ess_share
    thin = share < HOPELESS_ESS_SHARE and (ess < HOPELESS_ROWS or found.auc_before > SEPARABLE_AUC)
    if thin or (ess < 5 and share < LOW_ESS_SHARE):
        table = found.balance
        worst = table.loc[table.smd_before.abs().sort_values(ascending=False).index].column.unique()
        where = found.uncovered_where or f"they differ most in {listed(worst[:3].tolist())}"
        return (
            f"The samples hardly overlap: the weight falls on about {ess:,.0f} of "
            f"{found.rows:,} rows, and {where}. {remedy}"
        )
    return None


def cautions(found: "Diagnostics") -> Iterator[str]:
    weighting, study = found.weighting, found.weighting.study
    yield from _concentration(found)
    if weighting.call == "apply":
        yield from _drift(found)
    if (
        negative := int(((weighting.weights < 0) & (study.reference.weights > 0)).sum())
    ) and weighting.call != "check":
        yield f"{negative:,} rows have a negative ratio. Use loss='log', or bounds=(0, None)."
    if study.data is not None:
        if found.uncovered > NOTABLE_UNCOVERED:
            yield (
                f"{found.uncovered:.1%} of the data lies where the reference has no rows: "
                f"{found.uncovered_where}. The weights describe the rest; only a wider reference "
                "can cover it."
            )
        yield from _spikes(study)
        yield from _imbalance(found)
        yield from _labels(found)
        if not weighting.thorough and weighting.call != "match":
            after = found.contrast_after
            if after.auc > LEFTOVER_AUC and after.sigmas > MOST_ERRORS:
                yield (
                    f"A fresh classifier still tells the weighted reference from the data (AUC "
                    f"{after.auc:.3f}). Use retilt.fit with its default energy."
                )
    yield from study.doubts


def _concentration(found: "Diagnostics") -> Iterator[str]:
    if found.ess_share < LOW_ESS_SHARE or (found.ess < FEW_ROWS and found.ess_share < 0.5):
        yield (
            f"Few rows carry the weight: the effective size is {found.ess:,.0f}, "
            f"{found.ess_share:.1%} of what it was. Errors will be large; use a reference that is "
            "closer to the target, or fewer columns."
        )
    elif found.pareto_k > HEAVY_TAIL and found.ess_share < 0.5:
        yield (
            f"The weights have a heavy tail (Pareto k = {found.pareto_k:.2f}), so errors may be "
            "understated. Use a wider reference, or cap= to trade that for some bias."
        )


def _drift(found: "Diagnostics") -> Iterator[str]:
    reference, change = found.weighting.study.reference, found.total_change
    ratios = found.weighting.weights / (found.weighting.weights.sum() or 1.0) * (1 + change)
    error = np.sqrt(reference.variance(ratios - shares(reference.weights) * (1 + change)))
    if abs(change) > max(NOTABLE_DRIFT, MOST_ERRORS * error):
        yield (
            f"These rows have drifted from the fit's reference: the total weight changes by "
            f"{change:+.1%}, where like rows would keep it. The weights will pull them back "
            "towards the old data, and so erase a real change. Fit again if that is not wanted."
        )
    if found.outside > NOTABLE_UNCOVERED:
        yield (
            f"{found.outside:.1%} of the rows lie outside the training range of "
            f"{listed(found.outside_columns)}, where the ratio is a guess. Fit on a wider sample."
        )


def _spikes(study: Study) -> Iterator[str]:
    """One value that holds much of the data, in a column that is otherwise spread out."""
    assert study.data is not None
    data = study.data
    for name in study.on:
        field = study.schema[name]
        if field.levels is not None:
            continue
        values, counts = np.unique(
            data.values[name][spread_rows(len(data), 2000)], return_counts=True
        )
        top = values[counts.argmax()]
        if counts.max() < max(20, 0.05 * counts.sum()) or len(values) < 20 or np.isnan(top):
            continue
        has, needs = (shares(side.weights) @ (side.values[name] == top) for side in study.sides)
        if needs > 5 * has and np.sort(counts)[-2] < counts.max() / 3:
            yield (
                f"Column {name!r} has a spike at exactly {field.show(top)}: {needs:.0%} of the "
                f"data but {has:.1%} of the reference, so few rows must carry it. Weights cannot "
                "move values; correct the values first, as quantile mapping does."
            )


def _imbalance(found: "Diagnostics") -> Iterator[str]:
    table = found.balance[found.balance.used]
    promised = found.weighting.call == "match"
    off = table.z_after.abs() > MOST_ERRORS
    if off.any():
        yield (
            f"After weighting, the mean of {listed(row_names(table[off]))} still differs from the "
            f"data's, by up to {table.z_after.abs().max():.1f} standard errors. "
            + (
                "Use a smaller tolerance=."
                if promised
                else "Name such columns in exact= to force their means."
            )
        )
    limit = ks_limit(0.001, len(table))
    bent = ~off & (table.ks_z_after > limit) & (table.ks_after > (0.1 if promised else NOTABLE_KS))
    if bent.any():
        yield (
            f"After weighting, the shape of {listed(row_names(table[bent]))} still differs from "
            f"the data's (KS distance up to {table.ks_after[bent].max():.3f}). "
            + (
                "Add power() or bins() observables."
                if promised
                else "Look at the report's ratio panels."
            )
        )


def _labels(found: "Diagnostics") -> Iterator[str]:
    study, table = found.weighting.study, found.balance
    for name in table.column[table.used & (table.z_before.abs() > MOST_ERRORS)].unique():
        if found.weighting.call == "fit" and may_label_rows(study.schema[name], study.sides):
            yield (
                f"Column {name!r} may be an ID or a timestamp, and it shapes the weights. If it "
                "only labels rows, leave it out with on= (--on)."
            )


def row_names(table: pd.DataFrame) -> list[str]:
    return [f"{c}={level}" if level else c for c, level in zip(table.column, table.level)]


def ks_limit(chance: float, tests: int) -> float:
    return float(np.sqrt(np.log(2 * max(1, tests) / chance) / 2))


def columns_differ(table: pd.DataFrame, chance: float) -> bool:
    """Bonferroni's test over every mean, share and KS distance before weighting."""
    table = table[table.used]
    tests = max(1, len(table) + int(table.ks_z_before.notna().sum()))
    limit = NormalDist().inv_cdf(1 - chance / tests / 2)
    return bool(
        (table.z_before.abs() > limit).any() or (table.ks_z_before > ks_limit(chance, tests)).any()
    )


def describe_region(study: Study, marks: Array) -> str:
    """The columns in which these data rows are most confined."""
    assert study.data is not None
    spans = []
    for name in study.on:
        field, values = study.schema[name], study.data.values[name]
        own = values[marks]
        if field.levels is not None:
            code = int(np.bincount(own).argmax())
            if (own == code).mean() > 0.9:
                spans.append(((values == code).mean(), f"{name!r} is {field.level(code)!r}"))
        elif len(own := own[~np.isnan(own)]):
            low, high = np.quantile(own, [0.02, 0.98])
            inside = ((values >= low) & (values <= high)).mean()
            span = field.show(low) + f" to {field.show(high)}" * bool(high > low)
            spans.append((inside, f"{name!r} is {span}"))
    narrow = [words for inside, words in sorted(spans)[:3] if inside < 0.85]
    return " and ".join(narrow) or f"{listed(study.on)} combine as they never do in the reference"
