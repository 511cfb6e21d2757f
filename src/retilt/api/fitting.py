"""`fit`: learn the whole difference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retilt import losses
from retilt.api.steps import as_spelled, check_options, columns_of, replicated, result_of, tilt_of
from retilt.diagnostics import Diagnostics
from retilt.energies.base import Energy
from retilt.energies.blend import as_energy, default_energy, for_sequences
from retilt.errors import RetiltError, warn
from retilt.fitting.fitter import Fitter
from retilt.fitting.replicates import Refit
from retilt.matching.calibration import make_link
from retilt.methods import Method
from retilt.observables import Observable, as_observables
from retilt.result import Result
from retilt.runtime import Progress, running
from retilt.streaming import extension
from retilt.streaming.inputs import Inputs
from retilt.streaming.memory import Memory
from retilt.tables.sequences import GENES, spelled
from retilt.tables.table import Table, as_names
from retilt.tables.tensors import require_alike
from retilt.weighting import Weighting


def fit(
    reference: Any,
    *,
    to: Any,
    energy: Energy | Sequence[Energy] | None = None,
    method: str = "nce",
    exact: Any = None,
    sequence: str | None = None,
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
    if sequence is not None:
        chosen = for_sequences(None if energy is None else chosen)
    cell = Method(method, losses.loss(loss))
    link = make_link(cell.linear, None, cap)
    check_options(total, replicates, has_data=True)
    if isinstance(to, Mapping) and not all(np.ndim(value) for value in to.values()):
        raise RetiltError("fit() needs a sample in to=. To hit given averages, use match().")
    if chosen.flexible:
        import scipy.linalg  # noqa: F401  # its BLAS must be loaded before it can be held to one thread
    inputs = Inputs(memory, tensors=chosen.reads_tensors)
    tables = [inputs.add(reference, "the reference"), inputs.add(to, "the data")]
    require_alike(tables)
    if sequence is not None:
        tables, on = _as_sequences(inputs, sequence, on)
    exactly = as_spelled(as_observables(exact), tables[0])
    named = as_spelled(chosen.named(), tables[0])
    if any(isinstance(item, Observable) for item in as_names(on)):
        raise RetiltError(
            "fit(on=) takes column names. Give observables to Linear(...), or exact=."
        )
    if on is None and not chosen.flexible:
        on = columns_of(named)
    with running(threads, progress):
        study = inputs.study(
            None if on is None else as_names(on),
            [*exactly, *named],
            also=columns_of([*exactly, *named]),
            within=within,
            categorical=categorical,
            weights=(weights, to_weights),
            clusters=clusters,
            strata=strata,
            reserved=[sequence],
            seed=seed,
            threads=threads,
        )
        for remark in (remark for table in tables for remark in table.remarks):
            study.notes.append(remark)
            warn(remark)
        with inputs.on_subsample(replicates):
            fitter = Fitter(study, chosen, cell, link, exactly)
        found, finish = fitter.solved
        weighting = Weighting(
            "fit",
            study,
            found,
            tilt_of(study, fitter.link, finish, fitter.learned, fitter.grid, fitter.shift),
            fitter.method,
            fitter.aim,
            fitter.spectrum,
            fitter.coverage,
            scores=fitter.log_ratios if chosen.flexible else None,
            thorough=energy is None,
        )
        if replicates and not fitter.hopeless:
            weighting = replicated(weighting, fitter.study, replicates, Refit(fitter, chosen))
        if inputs.partial and not Diagnostics(weighting).problem:
            return result_of(
                inputs, total, *extension.extend_fit(weighting, fitter, chosen, inputs.draws)
            )
        return result_of(inputs, total, weighting)


def _as_sequences(inputs: Inputs, sequence: str, on: Any) -> tuple[list[Table], list[Any]]:
    """The tables with their sequences' columns, and all columns to fit on."""
    inputs.tables[:] = tables = spelled(inputs.whole(), sequence)
    spelling = tables[0].spelling
    if on is None:
        on = [name for name in GENES if all(table.find(name) for table in tables)]
    others = [name for name in as_names(on) if tables[0].find(name) != spelling.column]
    return inputs.tables, [spelling.length, *spelling.places, *others]
