"""From simulations, or a simulator and a budget, to a posterior."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from retilt.arrays import Array, generator
from retilt.errors import RetiltError, require_number
from retilt.inference.columns import Columns
from retilt.inference.coverage import MOST_CHECKED
from retilt.inference.outputs import Region, Scale, without_ties
from retilt.inference.posterior import Posterior, require_pairs
from retilt.inference.prior import Prior
from retilt.inference.ratio import Ratio, held_rows
from retilt.runtime import Progress, running

FEWEST_SIMULATIONS = 200
MOST_SIMULATIONS = 2_000_000
MOST_OUTPUTS = 500


def fit(
    parameters: Any = None,
    simulations: Any = None,
    *,
    prior: Any,
    simulator: Callable[..., Any] | None = None,
    budget: int | None = None,
    vectorized: bool = True,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = None,
) -> Posterior:
    """Learn the posterior of the parameters, for any observation.

    Give `parameters` drawn from the `prior` and their `simulations`, one row a run; or a
    `simulator` and a `budget` of runs (see `simulate`). `prior` is a list of SciPy distributions,
    or a dict of them by name. A run with NaN or infinity in its output has failed, which counts
    against its parameters.
    """
    require_number("seed", seed, 0, whole=True)
    if callable(parameters) and simulator is None:
        parameters, simulator = None, parameters
    given = [value is not None for value in (parameters, simulations, simulator, budget)]
    if given not in ([True, True, False, False], [False, False, True, True]):
        raise RetiltError("Give either parameters and simulations, or simulator= and budget=.")
    if simulator is not None and budget is not None:
        require_number("budget", budget, FEWEST_SIMULATIONS, MOST_SIMULATIONS, whole=True)
        parameters, simulations = simulate(
            simulator, prior=prior, budget=budget, vectorized=vectorized, seed=seed
        )
    prior = Prior(prior)
    names, values = _read_parameters(parameters, prior)
    outputs, x = Columns.of(simulations, "simulations", "x")
    require_pairs(values, x)
    succeeded = _successes(x, outputs)
    prior.require_source(values, names.names)
    rng = generator(seed, 20)
    rows = rng.permutation(np.flatnonzero(succeeded))
    with running(threads, progress):
        scores, scale = prior.scores(values), Scale.of(x[rows])
        z, x = scores[rows], scale(x[rows])
        ratio = Ratio.fit(prior.edges(), z, x, without_ties(x, rng), scores[~succeeded], seed)
        region = Region.of(x)
    held = [part[: min(held_rows(len(z)), MOST_CHECKED)].copy() for part in (z, x)]
    failed = len(values) - len(z)
    return Posterior(
        prior, names, outputs, scale, region, ratio, held, len(values), failed, threads
    )


def simulate(
    simulator: Callable[..., Any],
    *,
    prior: Any,
    budget: int,
    vectorized: bool = True,
    seed: int = 0,
) -> tuple[Any, Any]:
    """Draw `budget` rows of parameters from the prior, and return them with their simulations.

    The simulator gets them all at once, as an array (a frame if the prior is a dict), or one row
    at a time if not `vectorized`. If it has an argument `rng`, that gets a seeded NumPy generator.
    """
    require_number("budget", budget, 1, MOST_SIMULATIONS, whole=True)
    require_number("seed", seed, 0, whole=True)
    if not callable(simulator):
        raise RetiltError(f"simulator={simulator!r}: give a function of the parameters.")
    prior, rng, extras = Prior(prior), generator(seed, 19), {}
    with suppress(ValueError):  # a compiled function may have no signature
        extras = {"rng": rng} if "rng" in inspect.signature(simulator).parameters else {}
    names = Columns(prior.names or [], prior.names is not None, [len(prior)])
    values = prior.values(rng.normal(size=(budget, len(prior))))
    # The simulator gets a copy, as it may write to its argument.
    if not vectorized:
        rows = names.wrap(values).to_dict("records") if names.named else values.copy()
        return names.wrap(values), _stacked([simulator(row, **extras) for row in rows])
    simulations = simulator(names.wrap(values.copy()), **extras)
    if len(x := Columns.of(simulations, "The simulator's output", "x")[1]) != budget:
        raise RetiltError(
            f"The simulator returned {len(x):,} rows for {budget:,} rows of parameters. Return "
            "one row for each, or pass vectorized=False if it takes one row at a time."
        )
    return names.wrap(values), simulations


def _stacked(runs: list[Any]) -> Any:
    """A run that failed may give a bare NaN or None in place of a whole row."""
    failed = [run is None or (isinstance(run, float) and np.isnan(run)) for run in runs]
    if all(failed):
        return np.full(len(runs), np.nan)
    columns, values = Columns.of([r for r, bad in zip(runs, failed) if not bad], "The output", "x")
    stacked = np.full((len(runs), values.shape[1]), np.nan)
    stacked[~np.array(failed)] = values
    return columns.wrap(stacked.reshape(len(runs), *columns.shape))


def _read_parameters(given: Any, prior: Prior) -> tuple[Columns, Array]:
    columns, values = Columns.of(given, "parameters", "θ")
    if len(columns.names) != len(prior):
        raise RetiltError(
            f"parameters has {len(columns.names):,} column(s), but prior= has {len(prior)} "
            "distribution(s). Give one row a simulation, and one distribution a column."
        )
    if prior.names:
        columns = replace(columns, names=prior.names, named=True)
        values = columns.read(given, "parameters")
    return columns, columns.require_finite(values, "parameters")


def _successes(x: Array, outputs: Columns) -> Array:
    if len(x) > MOST_SIMULATIONS or not 1 <= x.shape[1] <= MOST_OUTPUTS:
        raise RetiltError(
            f"simulations has {len(x):,} rows of {x.shape[1]:,} numbers. Give at most "
            f"{MOST_SIMULATIONS:,} rows of 1 to {MOST_OUTPUTS}: reduce a longer output to summary "
            "statistics."
        )
    finite = np.isfinite(x)
    succeeded = np.asarray(finite.all(axis=1))
    if succeeded.sum() < FEWEST_SIMULATIONS:
        failures = ""
        if not succeeded.all():
            worst = outputs.names[finite.sum(axis=0).argmin()]
            failures = f" ({(~succeeded).sum():,} more have NaN or infinity, most in {worst!r})"
        raise RetiltError(
            f"simulations has {succeeded.sum():,} usable rows{failures}. Give at least "
            f"{FEWEST_SIMULATIONS}; thousands are better."
        )
    if not np.ptp(x[succeeded], axis=0).any():
        raise RetiltError("simulations: every row is the same. Return outputs that vary with θ.")
    return succeeded
