"""`match`: hit averages exactly."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from retilt import losses
from retilt.api.steps import as_spelled, check_options, columns_of, replicated, result_of, tilt_of
from retilt.arrays import Array
from retilt.energies.base import Fitted
from retilt.errors import RetiltError, listed, require_number, warn
from retilt.fitting.fitter import group_ratio
from retilt.matching import targets as given_targets
from retilt.matching.calibration import make_link
from retilt.matching.matcher import Goal, Matcher
from retilt.methods import Method
from retilt.observables import as_observables
from retilt.result import Result
from retilt.runtime import Progress, running
from retilt.streaming import extension
from retilt.streaming.inputs import Inputs
from retilt.streaming.memory import Memory
from retilt.study import cover
from retilt.study.reading import coded_columns
from retilt.tables.table import as_names
from retilt.weighting import Weighting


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
    check_options(total, replicates, has_data=len(tables) > 1)
    if len(tables) == 1 and to_weights is not None:
        raise RetiltError("to_weights= needs a sample in to=, not targets.")
    observables = (
        [t.observable for own in goal.values() for t in own] if isinstance(goal, Mapping) else goal
    )
    numeric = columns_of([item for item in observables if item.kind != "levels"])
    coded = [name for name in [*columns_of(observables), *groups] if name not in numeric]
    with running(threads, progress):
        study = inputs.study(
            columns_of(observables),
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
            "match", study, found, tilt_of(study, link, finish), cell, balanced=matcher.balanced
        )
        data = study.data
        if data is not None:
            for note in coded_columns(study, columns_of(observables)):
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
            weighting = replicated(
                weighting, study.reweighted(data=weighting.aim), replicates, again
            )
        total = matcher.population if total is None else total
        if inputs.partial:
            return result_of(
                inputs, total, *extension.extend_match(weighting, matcher, inputs.draws)
            )
        return result_of(inputs, total, weighting)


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
    return as_spelled(as_observables(on), tables[0])
