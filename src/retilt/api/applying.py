"""`Tilt.apply`: weight new rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from retilt.api.steps import check_options, result_of
from retilt.arrays import generator
from retilt.errors import RetiltError, warn
from retilt.result import Result
from retilt.runtime import Progress, running
from retilt.streaming import extension
from retilt.streaming.inputs import Inputs
from retilt.streaming.memory import Memory
from retilt.study import Study
from retilt.tables.tensors import of_tensors
from retilt.tilt import Tilt
from retilt.weighting import Replicates, Weighting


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
    check_options(total, 0, has_data=False)
    inputs = Inputs(memory, tensors=of_tensors(tilt.schema))
    inputs.add(rows, "the rows to weight")
    if tilt.spelling:
        inputs.tables[0] = tilt.spelling.view(inputs.whole()[0])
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
            return result_of(
                inputs, total, *extension.extend_apply(weighting, tilt, inputs.draws[0])
            )
        if tilt.replicates:
            # New rows are a sample too, so each replicate also resamples them.
            scores = tilt.replicate_scores(side.values)
            drawn = [side.resample(generator(0, 4, k)) for k in range(len(scores))]
            lines = [
                tilt.link.weights(side.weights, s) * factors for s, factors in zip(scores, drawn)
            ]
            weighting = replace(weighting, replicates=Replicates(np.array(lines)))
        return result_of(inputs, total, weighting)
