"""`fit`, `match`, `check` and `apply`: from arguments to a result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retilt import losses
from retilt.arrays import Array, generator
from retilt.diagnostics import Diagnostics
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
from retilt.streaming import extension
from retilt.streaming.inputs import Inputs
from retilt.streaming.memory import Memory
from retilt.streaming.output import Rule, output_of
from retilt.study import Study, cover
from retilt.study.reading import coded_columns
from retilt.tables.table import Table, as_names
from retilt.tables.tensors import of_tensors, require_alike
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
    memory: Memory = None,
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
    inputs = Inputs(memory, tensors=chosen.reads_tensors)
    tables = [inputs.add(reference, "the reference"), inputs.add(to, "the data")]
    require_alike(tables)
    exactly = _spelled(as_observables(exact), tables[0])
    named = _spelled(chosen.named(), tables[0])
    if any(isinstance(item, Observable) for item in as_names(on)):
        raise RetiltError(
            "fit(on=) takes column names. Give observables to Linear(...), or exact=."
        )
    if on is None and not chosen.flexible:
        on = _columns(named)
    with running(threads, progress):
        study = inputs.study(
            None if on is None else as_names(on),
            [*exactly, *named],
            also=_columns([*exactly, *named]),
            within=within,
            categorical=categorical,
            weights=(weights, to_weights),
            clusters=clusters,
            strata=strata,
            seed=seed,
            threads=threads,
        )
        with inputs.on_subsample(replicates):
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
        if inputs.partial and not Diagnostics(weighting).problem:
            return _result(
                inputs, total, *extension.extend_fit(weighting, fitter, chosen, inputs.draws)
            )
        return _result(inputs, total, weighting)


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
    memory: Memory = None,
    progress: Progress = None,
) -> Result:
    """The weights closest to the starting ones that hit given averages exactly.

    `to` is a dict of means and shares, a table of variable, level and target, or a sample whose
    averages of `on` are the targets. docs/reference.md describes every argument.
    """
    cell = Method("maxent", losses.loss(loss))
    link = make_link(cell.linear, bounds, cap)
    require_number("tolerance", tolerance, 0)
    inputs = Inputs(memory)
    inputs.add(reference, "the reference")
    tables = inputs.tables
    groups = [tables[0].require(name) for name in as_names(within)]
    goal = _goal(to, on, inputs, groups)
    _check_options(total, replicates, has_data=len(tables) > 1)
    if len(tables) == 1 and to_weights is not None:
        raise RetiltError("to_weights= needs a sample in to=, not targets.")
    observables = (
        [t.observable for own in goal.values() for t in own] if isinstance(goal, Mapping) else goal
    )
    numeric = _columns([item for item in observables if item.kind != "levels"])
    coded = [name for name in [*_columns(observables), *groups] if name not in numeric]
    with running(threads, progress):
        study = inputs.study(
            _columns(observables),
            observables,
            within=groups,
            categorical=[*as_names(categorical), *coded],
            weights=(weights, to_weights),
            clusters=clusters,
            strata=strata,
            seed=seed,
            threads=threads,
        )
        with inputs.on_subsample(replicates):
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
        total = matcher.population if total is None else total
        if inputs.partial:
            return _result(inputs, total, *extension.extend_match(weighting, matcher, inputs.draws))
        return _result(inputs, total, weighting)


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
    memory: Memory = None,
    progress: Progress = None,
) -> Result:
    """Judge weights made elsewhere: `weighted` are the final ones, `weights` the starting ones."""
    inputs = Inputs(memory)
    inputs.add(reference, "the reference")
    inputs.add(to, "the data")
    if weighted is None:
        raise RetiltError(
            "weighted=None: give the weights to judge, as a column's name or an array."
        )
    with running(threads, progress):
        study = inputs.study(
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
        final = study.reference.table.weights(weighted, "weighted")
        weighting = Weighting("check", study, final, aim=study.data.weights, coverage=cover(study))
        if inputs.partial:
            return _result(inputs, None, *extension.extend_check(weighting, weighted, inputs.draws))
        return _result(inputs, None, weighting)


def apply(
    tilt: Tilt,
    rows: Any,
    weights: Any,
    clusters: Any,
    strata: Any,
    total: float | str | None,
    threads: int | None,
    memory: Memory,
    progress: Progress,
) -> Result:
    """The work of `Tilt.apply`."""
    _check_options(total, 0, has_data=False)
    inputs = Inputs(memory, tensors=of_tensors(tilt.schema))
    inputs.add(rows, "the rows to weight")
    with running(threads, progress):
        side = inputs.side(tilt, weights, clusters, strata)
        table = side.table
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
        if inputs.partial:
            return _result(inputs, total, *extension.extend_apply(weighting, tilt, inputs.draws[0]))
        if tilt.replicates:
            # New rows are a sample too, so each replicate also resamples them.
            scores = tilt.replicate_scores(side.values)
            drawn = [side.resample(generator(0, 4, k)) for k in range(len(scores))]
            lines = [
                tilt.link.weights(side.weights, s) * factors for s, factors in zip(scores, drawn)
            ]
            weighting = replace(weighting, replicates=Replicates(np.array(lines)))
        return _result(inputs, total, weighting)


def _goal(to: Any, on: Any, inputs: Inputs, groups: list[str]) -> Goal:
    """Read `to` as targets; or as a sample, which joins `inputs`."""
    tables = inputs.tables
    if isinstance(to, Mapping) and on is None:
        if not {"variable", "target"} <= set(to) or not np.ndim(to["target"]):
            return {(): given_targets.from_mapping(to, tables[0])}
    elif isinstance(to, Mapping) and any(
        isinstance(v, Mapping) or not np.ndim(v) for v in to.values()
    ):
        raise RetiltError("on= is for matching a sample. Targets name their own columns: drop on=.")
    if on is None:
        other = inputs.small(to, "the targets")
        if given_targets.is_targets_table(other):
            return given_targets.from_table(other, tables[0], groups)
        raise RetiltError(
            "To match a sample, name the columns in on= (--on), and leave the outcome out: "
            "matching it would erase the effect. A table of targets has the columns "
            f"{listed(given_targets.HEADINGS)}; this one has {listed(other.names)}."
        )
    inputs.add(to, "the data")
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


def _result(
    inputs: Inputs, total: float | str | None, weighting: Weighting, rule: Rule | None = None
) -> Result:
    """Scaled to `total`. `rule` weights the rows that the study does not hold."""
    if total is not None:
        data, replicates, tally = weighting.study.data, weighting.replicates, weighting.tally
        wanted = float(data.weights.sum() if data is not None and total == "data" else total)
        factor = wanted / weighting.weights.sum()
        weighting = replace(
            weighting,
            weights=weighting.weights * factor,
            replicates=replicates and replace(replicates, reference=replicates.reference * factor),
            tally=tally and tally.scaled(factor),
        )
        rule = rule and replace(rule, factor=factor)
    return Result(weighting, output_of(inputs, weighting, rule))
