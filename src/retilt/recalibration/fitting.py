"""`recalibration.fit`: a scaling first, then an energy on the features for what that leaves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retilt import losses
from retilt.arrays import Array
from retilt.energies.base import Energy, Fit, Job, Sum
from retilt.energies.blend import as_energy, default_energy
from retilt.energies.rows import Binned, Grid, Rows, Sample
from retilt.energies.scaling import CLASS, LOGIT
from retilt.errors import RetiltError, listed, require_number, warn
from retilt.folds import Folds
from retilt.methods import Objective
from retilt.recalibration.candidates import Candidates
from retilt.recalibration.model import Recalibrator
from retilt.recalibration.outcome import Recalibration
from retilt.recalibration.reading import Observed
from retilt.recalibration.scaling import SCALINGS, fit_scaling
from retilt.runtime import Progress, announce, running
from retilt.study import Study, read_study
from retilt.tables.schema import Field, Schema, Values
from retilt.tables.table import Table, as_names, as_table
from retilt.tilt import Seen, Tilt

MOST_CELLS = 100_000_000  # examples times classes times columns, for an energy


def fit(
    probabilities: Any,
    *,
    to: Any,
    features: Any = None,
    classes: Any = None,
    scaling: str = "auto",
    energy: Energy | Sequence[Energy] | None = None,
    on: Any = None,
    categorical: Any = None,
    weights: Any = None,
    clusters: Any = None,
    loss: str | losses.Loss = "log",
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = None,
) -> Recalibration:
    """Tilt a classifier's `probabilities` to the labels `to`, on rows that it did not train on.

    `scaling` is "temperature", "platt", "none", or "auto": a mean of those and of a rising curve.
    With `features`, the `energy` also learns where the model is wrong.
    """
    rule = losses.loss(loss)
    require_number("seed", seed, 0, whole=True)
    if scaling not in list(SCALINGS):
        raise RetiltError(f"scaling={scaling!r}: give one of {listed(SCALINGS)}.")
    table = None if features is None else as_table(features, "the features")
    observed = Observed.read(probabilities, to, classes, weights, table)
    if len(np.unique(observed.labels[observed.weights > 0])) < 2:
        raise RetiltError("to= has one class only. Recalibrate on rows of two classes or more.")
    chosen = None if energy is None else as_energy(energy)
    if table is not None:
        import scipy.linalg  # noqa: F401  # its BLAS must be loaded before it can be held to one thread

        chosen = chosen or default_energy()
    elif any(given is not None for given in (on, categorical, clusters)):
        raise RetiltError("on=, categorical= and clusters= describe features=. Pass those too.")
    with running(threads, progress):
        study = None
        if table is not None:
            study = _read_features(table, observed, on, categorical, clusters, [to, weights])
        schema = (dict(study.schema) if study else {}) | {LOGIT: Field(LOGIT)}
        if len(observed.classes) > 2:
            schema[CLASS] = Field(CLASS, tuple(observed.classes))
        if chosen:
            _require_fitting(chosen, schema, observed)
        announce("Scaling the probabilities")
        floor, forms = observed.predictions.floor, SCALINGS[scaling]
        scaled = fit_scaling(observed, floor, forms, rule)
        if not scaled.slopes.sum() > 1e-3:
            warn(
                "The probabilities do not rise with the labels, so the scaling ignores them. Check "
                f"that their columns are the classes {listed(observed.classes)}, in that order."
            )
        rows = Candidates.of(observed.chances, floor)
        own = study.reference.values if study else {}
        values, grid, learned = rows.values(own), None, Fit.nothing(len(rows.offset))
        if chosen:
            sample = _sample(schema, values, rows.each, study and study.joint_clusters(), seed)
            objective = rows.objective(observed.labels, observed.weights, rule)
            offset = rows.offset + scaled.score(Rows(values, None))
            learned, grid = _learn(chosen, sample, objective, offset), sample.binned.grid
        mass = observed.weights.repeat(rows.each)
        seen = {name: Seen.of([column], mass) for name, column in values.items()}
        width = None if table is None or table.named else len(table.names)
        tilt = Tilt(schema, seen, grid, Sum([(1.0, learned.fitted)]), scaled, array_width=width)
    further = learned.held_out.reshape(-1, rows.each)
    return Recalibration(Recalibrator(tilt), observed, own, further, forms, rule, threads)


def _read_features(
    table: Table, observed: Observed, on: Any, categorical: Any, clusters: Any, reserved: list[Any]
) -> Study:
    names = None if on is None else as_names(on)
    study = read_study(
        [table, table], names, categorical=categorical, clusters=clusters, reserved=reserved
    )
    for doubt in study.doubts:
        warn(doubt)
    count = len(np.unique(observed.labels))
    for name, column in study.reference.values.items():
        if name in (LOGIT, CLASS):
            raise RetiltError(f"{table.where(name)} has a name that retilt needs. Rename it.")
        distinct, codes = np.unique(column, return_inverse=True)
        pairs = len(np.unique(codes * len(observed.classes) + observed.labels))
        if on is None and len(distinct) == pairs == count and len(column) >= 20:
            raise RetiltError(
                f"{table.where(name)} is the label itself, so the correction would only copy it. "
                f"Drop it, pass to={name!r}, or choose the features with on=."
            )
    return replace(study, data=None)


def _require_fitting(energy: Energy, schema: Schema, observed: Observed) -> None:
    each = len(observed.classes) if CLASS in schema else 1
    if len(observed.labels) * each * len(schema) > MOST_CELLS:
        raise RetiltError(
            f"{len(observed.labels):,} rows times {each:,} classes times {len(schema):,} columns "
            f"is over the limit of {MOST_CELLS:,}. Use fewer rows, or fewer features with on=."
        )
    for observable in energy.named():
        if lacking := [name for name in observable.columns if name not in schema]:
            raise RetiltError(f"energy= names {listed(lacking)}; the columns are {listed(schema)}.")
        if each > 1 and not {LOGIT, CLASS} & set(observable.columns):
            raise RetiltError(
                f"An observable of {listed(observable.columns)} alone is the same for every class, "
                f"so it can change nothing. Use product({observable.columns[0]!r}, {CLASS!r})."
            )


def _sample(schema: Schema, values: Values, each: int, clusters: Any, seed: int) -> Sample:
    """The examples are shuffled into folds; each one's classes stay side by side."""
    firsts = {name: column[::each] for name, column in values.items()}
    examples = Sample(schema, [firsts], seed, clusters).shuffle()
    if each == 1:
        return examples
    order = (examples.folds.order[:, None] * each + np.arange(each)).ravel()
    grid = Grid.fit(schema, [values])
    binned = Binned(grid, grid.cells([values]).take(order, axis=1))
    units = None if examples.clusters is None else examples.clusters.repeat(each)
    return Sample(schema, [values], seed, units, (binned, Folds(order, examples.folds.ends * each)))


def _learn(energy: Energy, sample: Sample, objective: Objective, offset: Array) -> Fit:
    found = energy.fit(Job(sample, objective[sample.folds.order], sample.arrange(offset)))
    return Fit(found.fitted, sample.restore(found.held_out))
