"""`check`: judge weights made elsewhere."""

from typing import Any

from retilt.api.steps import result_of
from retilt.errors import RetiltError
from retilt.result import Result
from retilt.runtime import Progress, running
from retilt.streaming import extension
from retilt.streaming.inputs import Inputs
from retilt.streaming.memory import Memory
from retilt.study import cover
from retilt.tables.table import as_names
from retilt.weighting import Weighting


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
            return result_of(
                inputs, None, *extension.extend_check(weighting, weighted, inputs.draws)
            )
        return result_of(inputs, None, weighting)
