"""`fit`, `match`, `check` and `apply`: from arguments to a result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retilt import losses
from retilt.arrays import Array, generator
from retilt.energies.base import Energy, Fitted, Sum
from retilt.energies.blend import as_energy, default_energy
from retilt.energies.rows import Grid
from retilt.errors import RetiltError, listed, require_number, warn
from retilt.fitting.fitter import Fitter, group_ratio
from retilt.fitting.replicates import Again, Refit, bootstrap
from retilt.matching import targets as given_targets
from retilt.matching.calibration import make_link
from retilt.matching.matcher import Goal, Matcher
from retilt.methods import Method
from retilt.observables import Observable, as_observables
from retilt.result import Result
from retilt.runtime import Progress, each, running
from retilt.study import Study, cover, read_study
from retilt.study.reading import coded_columns, read_side
from retilt.tables.table import Table, as_names, as_table
from retilt.tilt import Link, Seen, Tilt
from retilt.weighting import Replicates, Weighting

MOST_REPLICATES = 10_000


def fit(
    reference: Any,
    *,
    to: Any,
    energy: Energy | Sequence[Energy] | None = None,
    method: str = "nce",
    exact: Any = None,
    on: Any = None,
    within: Any = None,
    weights: Any = None,
    to_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    categorical: Any = None,
    total: float | str | None = None,
    loss: str | losses.Loss = "log",
    cap: float | None = None,
    replicates: int = 0,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = None,
) -> Result:
    """Learn the whole difference between `reference` and the sample `to`, and weight it away.

    `on` defaults to the shared columns that no other argument names; `exact` lists averages to
    hit exactly as well. docs/reference.md describes every argument.
    """
    chosen = default_energy() if energy is None else as_energy(energy)
    cell = Method(method, losses.loss(loss))
    link = make_link(cell.linear, None, cap)
    _check_options(total, replicates, has_data=True)
    if isinstance(to, Mapping) and not all(np.ndim(value) for value in to.values()):
        raise RetiltError("fit() needs a sample in to=. To hit given averages, use match().")
    if chosen.flexible:
        import scipy.linalg  # noqa: F401  # its BLAS must be loaded before it can be held to one thread
    tables = [as_table(reference, "the reference"), as_table(to, "the data")]
    exactly = _spelled(as_observables(exact), tables[0])
    named = _spelled(chosen.named(), tables[0])
    if any(isinstance(item, Observable) for item in as_names(on)):
        raise RetiltError(
            "fit(on=) takes column names. Give observables to Linear(...), or exact=."
        )
    if on is None and not chosen.flexible:
        on = _columns(named)
    with running(threads, progress):
        study = read_study(
            tables,
            None if on is None else as_names(on),
            also=_columns([*exactly, *named]),
            within=within,
            categorical=categorical,
            weights=(weights, to_weights),
            clusters=clusters,
            strata=strata,
            seed=seed,
            threads=threads,
        )
        fitter = Fitter(study, chosen, cell, link, exactly)
        found, finish = fitter.solved
        weighting = Weighting(
            "fit",
            study,
            found,
            _tilt(study, fitter.link, finish, fitter.learned, fitter.grid, fitter.shift),
            fitter.method,
            fitter.aim,
            fitter.spectrum,
            fitter.coverage,
            scores=fitter.log_ratios if chosen.flexible else None,
            thorough=energy is None,
        )
        if replicates and not fitter.hopeless:
            weighting = _replicated(weighting, fitter.study, replicates, Refit(fitter, chosen))
        return Result(_scaled(weighting, total))


def match(
    reference: Any,
    *,
    to: Any,
    on: Any = None,
    bounds: tuple[float | None, float | None] | None = None,
    tolerance: float = 0.0,
    within: Any = None,
    weights: Any = None,
    to_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    categorical: Any = None,
    total: float | str | None = None,
    loss: str | losses.Loss = "log",
    cap: float | None = None,
    replicates: int = 0,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = None,
) -> Result:
    """The weights closest to the starting ones that hit given averages exactly.

    `to` is a dict of means and shares, a table of variable, level and target, or a sample whose
    averages of `on` are the targets. docs/reference.md describes every argument.
    """
    cell = Method("maxent", losses.loss(loss))
    link = make_link(cell.linear, bounds, cap)
    require_number("tolerance", tolerance, 0)
    tables = [as_table(reference, "the reference")]
    groups = [tables[0].require(name) for name in as_names(within)]
    goal = _goal(to, on, tables, groups)
    _check_options(total, replicates, has_data=len(tables) > 1)
    if len(tables) == 1 and to_weights is not None:
        raise RetiltError("to_weights= needs a sample in to=, not targets.")
    observables = (
        [t.observable for own in goal.values() for t in own] if isinstance(goal, Mapping) else goal
    )
    numeric = _columns([item for item in observables if item.kind != "levels"])
    coded = [name for name in [*_columns(observables), *groups] if name not in numeric]
    with running(threads, progress):
        study = read_study(
            tables,
            _columns(observables),
            within=groups,
            categorical=[*as_names(categorical), *coded],
            weights=(weights, to_weights),
            clusters=clusters,
            strata=strata,
            seed=seed,
            threads=threads,
        )
        matcher = Matcher(study, goal, link, tolerance)
        found, finish = matcher.solved
        weighting = Weighting(
            "match", study, found, _tilt(study, link, finish), cell, balanced=matcher.balanced
        )
        data = study.data
        if data is not None:
            for note in coded_columns(study, _columns(observables)):
                study.notes.append(note)
                warn(note)
            grouped = bool(groups) and groups[0] in data.values
            spectrum = group_ratio(study) if grouped else 1.0
            weighting = replace(
                weighting, aim=data.weights * spectrum, spectrum=spectrum, coverage=cover(study)
            )

        def again(factors: Array, data_factors: Array | None) -> tuple[Array, float, Fitted]:
            drawn = None if data is None else data.weights * data_factors
            own, part = matcher.again(study.reference.weights * factors, drawn)
            return own, 0.0, part

        if replicates:
            weighting = _replicated(
                weighting, study.reweighted(data=weighting.aim), replicates, again
            )
        return Result(_scaled(weighting, matcher.population if total is None else total))


def check(
    reference: Any,
    *,
    to: Any,
    weighted: Any,
    on: Any = None,
    weights: Any = None,
    to_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    categorical: Any = None,
    seed: int = 0,
    threads: int | None = None,
) -> Result:
    """Judge weights made elsewhere: `weighted` are the final ones, `weights` the starting ones."""
    tables = [as_table(reference, "the reference"), as_table(to, "the data")]
    if weighted is None:
        raise RetiltError(
            "weighted=None: give the weights to judge, as a column's name or an array."
        )
    with running(threads):
        study = read_study(
            tables,
            None if on is None else as_names(on),
            categorical=categorical,
            weights=(weights, to_weights),
            clusters=clusters,
            strata=strata,
            reserved=[weighted],
            seed=seed,
            threads=threads,
        )
        assert study.data is not None
        final = tables[0].weights(weighted, "weighted")
        return Result(
            Weighting("check", study, final, aim=study.data.weights, coverage=cover(study))
        )


def apply(
    tilt: Tilt,
    rows: Any,
    weights: Any,
    clusters: Any,
    strata: Any,
    total: float | str | None,
    threads: int | None,
) -> Result:
    """The work of `Tilt.apply`."""
    _check_options(total, 0, has_data=False)
    table = as_table(rows, "the rows to weight")
    with running(threads):
        side = read_side([table], 0, tilt.read(table), weights, clusters, strata)
        study = Study(tilt.schema, side, threads=threads, notes=tilt.novelties(table, side.values))
        for note in study.notes:
            warn(note)
        found = tilt.link.weights(side.weights, tilt.score(side.values))
        if not found.sum() > 0:
            raise RetiltError(
                "The new weights sum to zero or less: the model rules these rows out."
            )
        weighting = Weighting(
            "apply", study, found, tilt, mean_ratio=float(found.sum() / side.weights.sum())
        )
        if tilt.replicates:
            # New rows are a sample too, so each replicate also resamples them.
            scores = tilt.replicate_scores(side.values)
            drawn = [side.resample(generator(0, 4, k)) for k in range(len(scores))]
            lines = [
                tilt.link.weights(side.weights, s) * factors for s, factors in zip(scores, drawn)
            ]
            weighting = replace(weighting, replicates=Replicates(np.array(lines)))
        return Result(_scaled(weighting, total))


def _goal(to: Any, on: Any, tables: list[Table], groups: list[str]) -> Goal:
    """Read `to` as targets; or as a sample, which joins `tables`."""
    if isinstance(to, Mapping) and on is None:
        if not {"variable", "target"} <= set(to) or not np.ndim(to["target"]):
            return {(): given_targets.from_mapping(to, tables[0])}
    elif isinstance(to, Mapping) and any(
        isinstance(v, Mapping) or not np.ndim(v) for v in to.values()
    ):
        raise RetiltError("on= is for matching a sample. Targets name their own columns: drop on=.")
    other = as_table(to, "the data" if on is not None else "the targets")
    if on is None and given_targets.is_targets_table(other):
        return given_targets.from_table(other, tables[0], groups)
    if on is None:
        raise RetiltError(
            "To match a sample, name the columns in on= (--on), and leave the outcome out: "
            "matching it would erase the effect. A table of targets has the columns "
            f"{listed(given_targets.HEADINGS)}; this one has {listed(other.names)}."
        )
    tables.append(other)
    return _spelled(as_observables(on), tables[0])


def _spelled(observables: Sequence[Observable], table: Table) -> list[Observable]:
    """With each column's name as the table spells it."""
    return [replace(item, columns=tuple(map(table.require, item.columns))) for item in observables]


def _columns(observables: Sequence[Observable]) -> list[str]:
    return list(dict.fromkeys(name for item in observables for name in item.columns))


def _check_options(total: float | str | None, replicates: int, *, has_data: bool) -> None:
    if total == "data" and not has_data:
        raise RetiltError("total='data' needs a sample in to=. Give the total as a number.")
    if total not in (None, "data"):
        require_number("total", total, 1e-300, 1e300)
    if replicates != 0:
        require_number("replicates", replicates, 2, MOST_REPLICATES, whole=True)


def _tilt(
    study: Study,
    link: Link,
    finish: Fitted,
    fitted: Fitted | None = None,
    grid: Grid | None = None,
    shift: float = 0.0,
) -> Tilt:
    reference = study.reference

    def seen(name: str) -> Seen:
        return Seen.of([s.values[name] for s in study.sides if name in s.values], reference.weights)

    width = None if reference.table.named else len(reference.table.names)
    columns = dict(zip(study.schema, each(seen, study.schema, len(reference))))
    return Tilt(
        study.schema, columns, grid, fitted or Sum(), finish, link, shift, array_width=width
    )


def _replicated(weighting: Weighting, study: Study, count: int, again: Again) -> Weighting:
    assert weighting.tilt is not None
    replicates, parts = bootstrap(study, count, again)
    # Every replicate has the total of the weights themselves.
    lines = (
        replicates.reference * (weighting.weights.sum() / replicates.reference.sum(axis=1))[:, None]
    )
    tilt = replace(weighting.tilt, replicates=parts)
    return replace(weighting, tilt=tilt, replicates=replace(replicates, reference=lines))


def _scaled(weighting: Weighting, total: float | str | None) -> Weighting:
    if total is None:
        return weighting
    data, replicates = weighting.study.data, weighting.replicates
    factor = (
        float(data.weights.sum() if data is not None and total == "data" else total)
        / weighting.weights.sum()
    )
    if replicates is not None:
        replicates = replace(replicates, reference=replicates.reference * factor)
    return replace(weighting, weights=weighting.weights * factor, replicates=replicates)
