"""The fitted posterior: one fit answers for any observation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from retilt import storage
from retilt.arrays import Array, generator
from retilt.errors import OverlapError, RetiltError, require_number, warn
from retilt.inference import mixture
from retilt.inference.columns import Columns
from retilt.inference.corner import corner_chart
from retilt.inference.coverage import LEVELS, MOST_CHECKED, coverage_table
from retilt.inference.outputs import Region, Scale
from retilt.inference.prior import Prior, log_normal
from retilt.inference.ratio import Ratio
from retilt.inference.sampling import Swarm
from retilt.runtime import running

MOST_OBSERVATIONS = 1_000
MOST_DRAWS = 1_000_000
MOST_NUMBERS = 1 << 22  # in the pairs that are scored at once
REMOTE, FAR = 1.25, 2.0


@dataclass(frozen=True)
class _Given:
    """The posterior for some observations, and its reference: the first few's own, mixed."""

    ratio: Ratio
    x: Array

    @property
    def guides(self) -> Array:
        return self.x[:8]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.ratio.draw(self.guides[rng.integers(len(self.guides), size=count)], rng)

    def log_density(self, z: Array) -> Array:
        logs = _paired(self.ratio.log_reference, z, self.guides)
        return mixture.softmax(logs)[1] - np.log(len(logs))

    def log_ratio(self, z: Array) -> Array:
        """Independent observations' ratios multiply."""
        step = max(1, MOST_NUMBERS // (64 * len(self.x)))
        parts = (z[first : first + step] for first in range(0, len(z), step))
        return np.concatenate([_paired(self.ratio.log_ratio, p, self.x).sum(0) for p in parts])

    def anneal(self, rng: np.random.Generator) -> Swarm:
        count = int(np.clip(16_000 // len(self.x), 1_000, 4_000))
        count = max(count, 200 * len(self.ratio.reference))
        return Swarm.anneal(self, lambda z: log_normal(z) + self.log_ratio(z), count, rng)


def _paired(score: Any, z: Array, x: Array) -> Array:
    """One line for each row of `x`, one column for each row of `z`."""
    return score(np.tile(z, (len(x), 1)), np.repeat(x, len(z), axis=0)).reshape(len(x), -1)


@dataclass(frozen=True, repr=False)
class Posterior:
    """P(θ | x) = prior(θ) ratio(θ, x) / Z(x).

    An `observation` is one row like the simulations', or several rows: independent observations
    that share one θ.
    """

    prior: Prior
    parameters: Columns
    outputs: Columns
    scale: Scale
    region: Region
    ratio: Ratio
    held: list[Array]  # scores and rescaled outputs of simulations that no network trained on
    simulations: int
    failed: int
    threads: int | None = None
    _last: dict[bytes, float] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return (
            f"Posterior(parameters={self.parameters.names}, outputs={len(self.outputs.names)}, "
            f"simulations={self.simulations}, failed={self.failed})"
        )

    def sample(self, observation: Any, n: int = 1_000, *, seed: int = 0) -> Any:
        """`n` unweighted draws: a frame if the parameters have names, or else an array."""
        require_number("n", n, 1, MOST_DRAWS, whole=True)
        require_number("seed", seed, 0, whole=True)
        with running(self.threads):
            rng = generator(seed, 24)
            z = self._given(observation).anneal(rng).draw(n, rng)
        return self.parameters.wrap(self.prior.values(z))

    def logpdf(self, parameters: Any, observation: Any) -> Array:
        """The log density of each row of `parameters`; -inf outside the prior.

        It is normalised by a Monte Carlo estimate, the same in every call.
        """
        values = self.parameters.read_finite(parameters, "parameters")
        with running(self.threads):
            given = self._given(observation)
            if not len(values):
                return np.zeros(0)
            if (log_z := self._last.get(key := given.x.tobytes())) is None:
                log_z = given.anneal(generator(0, 25)).log_z
                self._last.clear()
                self._last[key] = log_z
            log_ratio = given.log_ratio(self.prior.scores(values))
        return self.prior.log_density(values) + log_ratio - log_z

    def plot(self, observation: Any, *, truth: Any = None, n: int = 10_000, seed: int = 0) -> Any:
        """A corner plot, as an Altair chart. `truth` marks one row of parameters."""
        if truth is not None and len(truth := self.parameters.read_finite(truth, "truth")) != 1:
            raise RetiltError(f"truth= has {len(truth):,} rows. Give one value for each parameter.")
        draws = np.asarray(self.sample(observation, n, seed=seed))
        return corner_chart(draws, self.parameters.names, None if truth is None else truth[0])

    def coverage(
        self,
        parameters: Any = None,
        simulations: Any = None,
        *,
        levels: Sequence[float] = LEVELS,
        seed: int = 0,
    ) -> pd.DataFrame:
        """How often credible regions hold the true parameters, with one row a level.

        It uses the simulations that the fit held out, or fresh ones from the prior.
        """
        require_number("seed", seed, 0, whole=True)
        z, x = self.held
        rng = generator(seed, 26)
        if parameters is not None or simulations is not None:
            values = self.parameters.read_finite(parameters, "parameters")
            x = self.outputs.read(simulations, "simulations")
            require_pairs(values, x)
            rows = rng.permutation(np.flatnonzero(np.isfinite(x).all(axis=1)))[:MOST_CHECKED]
            if not len(rows):
                raise RetiltError("simulations has no row without NaN. Give some that succeeded.")
            z, x = self.prior.scores(values[rows]), self.scale(x[rows])
        with running(self.threads):
            return coverage_table(self.ratio, self.prior, z, x, self.parameters.names, levels, rng)

    def _given(self, observation: Any) -> _Given:
        values = self.outputs.read_finite(observation, "observation")
        if not 1 <= len(values) <= MOST_OBSERVATIONS:
            raise RetiltError(
                f"observation has {len(values):,} rows. Give from 1 to {MOST_OBSERVATIONS:,}; for "
                "more, simulate whole data sets and fit to their summary statistics."
            )
        x = self.scale(values)
        remoteness = self.region.remoteness(x)
        if remoteness[row := int(remoteness.argmax())] > REMOTE:
            which = "The observation" if len(x) == 1 else f"Observation {row} (counting from 0)"
            beyond = np.maximum(self.region.low - x[row], x[row] - self.region.high)
            column, why = int(beyond.argmax()), "no simulation has such a combination of values"
            if beyond[column] > 0:
                side = "above" if x[row, column] > self.region.high[column] else "below"
                name = self.outputs.names[column]
                why = f"its {name!r} is {values[row, column]:.6g}, {side} every simulation's"
            remedy = "Check its units and the simulator, or widen the prior and fit again."
            if remoteness[row] > FAR:
                raise OverlapError(f"{which} is far outside everything simulated: {why}. {remedy}")
            warn(f"{which} is just outside what was simulated: {why}. {remedy}")
        return _Given(self.ratio, x)

    def save(self, path: storage.FilePath) -> None:
        state = {
            "prior": self.prior.state(),
            "ratio": self.ratio.state(),
            **{key: vars(getattr(self, key)) for key in _PLAIN},
            **{key: getattr(self, key) for key in ("held", "simulations", "failed")},
            "probes": self.prior.probes(),
        }
        storage.write_model(path, {"posterior": state})


_PLAIN: dict[str, Any] = {
    "parameters": Columns,
    "outputs": Columns,
    "scale": Scale,
    "region": Region,
}


def load(path: storage.FilePath, *, prior: Any = None, threads: int | None = None) -> Posterior:
    """Open a saved posterior. No code in the file can run, so a custom prior is given again."""
    with storage.reading_model(path) as saved:
        if "posterior" not in saved:
            raise RetiltError(f"{path} holds no posterior. Open it with retilt.load.")
        state = saved["posterior"]
        if prior is None and state["prior"] is None:
            raise RetiltError(f"A file cannot name the prior of {path}. Give it again as prior=.")
        state["prior"] = Prior.from_state(state["prior"]) if prior is None else Prior(prior)
        probes, own = state.pop("probes"), state["prior"].probes()
        if probes.shape != own.shape or not np.allclose(probes, own, atol=0):
            raise RetiltError(f"prior= is not the prior that {path} was fitted with. Give that.")
        state |= {key: kind(**state[key]) for key, kind in _PLAIN.items()}
        return Posterior(**state | {"ratio": Ratio.from_state(state["ratio"])}, threads=threads)


def require_pairs(parameters: Array, simulations: Array) -> None:
    if len(parameters) != len(simulations):
        raise RetiltError(
            f"parameters has {len(parameters):,} rows, but simulations {len(simulations):,}. Give "
            "one row of each for every simulation, in the same order."
        )
