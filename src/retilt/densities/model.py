"""What `density` returns."""

from typing import Any

import numpy as np

from retilt.arrays import generator
from retilt.densities.layout import Layout, shaped
from retilt.densities.tilted import Source, Tilted
from retilt.energies.mixture.variables import Variable
from retilt.errors import require_number, warn
from retilt.runtime import running
from retilt.tables.schema import take
from retilt.tilt import Tilt

MOST_DRAWN_CELLS = 200_000_000
SCORED_AT_ONCE = 131_072


class Distribution:
    """Evaluates and draws rows of the data's own kind, under SciPy's names too."""

    def __init__(self, source: Source, layout: Layout, variables: list[Variable]) -> None:
        self._source, self._layout, self._variables = source, layout, variables

    @property
    def columns(self) -> list[str]:
        return list(self._layout.examples)

    @property
    def discrete(self) -> list[str]:
        """The columns whose every value has a probability, not a density."""
        names = {variable.name for variable in self._variables if not variable.continuous}
        return [name for name in self.columns if name in names]

    def logpdf(self, rows: Any) -> Any:
        """One number a row; a number, for a number."""
        table = self._layout.table(rows, "the rows to score")
        values = self._layout.read(table)
        for variable in self._variables:
            if (unseen := variable.states(values[variable.name]) == variable.size).any():
                first = table.series(variable.name).iloc[[unseen.argmax()]].tolist()[0]
                warn(
                    f"In column {variable.name!r}, {unseen.sum():,} row(s) have a value that the "
                    f"data never had, first {first!r}. It counts as rarer than any that it had."
                )
        with running():
            parts = [
                self._source.logpdf(take(values, slice(first, first + SCORED_AT_ONCE)))
                for first in range(0, len(table), SCORED_AT_ONCE)
            ]
        scores = np.concatenate([np.zeros(0), *parts])
        return float(scores[0]) if np.isscalar(rows) else scores

    def pdf(self, rows: Any) -> Any:
        return np.exp(self.logpdf(rows))

    def sample(self, n: int, *, seed: Any = None) -> Any:
        """Independent draws: an array if the data was one, else a pandas frame.

        Give `seed`, a whole number or a NumPy generator, for the same draws each time.
        """
        require_number("n", n, 0, MOST_DRAWN_CELLS // len(self.columns), whole=True)
        if seed is None or isinstance(seed, np.random.Generator | np.random.RandomState):
            rng = np.random.default_rng(seed)  # type: ignore[arg-type]
        else:
            require_number("seed", seed, 0, whole=True)
            rng = generator(seed, 21)
        with running():
            frame = self._layout.frame(self._source.draw(n, rng))
        return shaped(frame, self._layout.dimensions)

    def rvs(self, size: int = 1, random_state: Any = None) -> Any:
        return self.sample(size, seed=random_state)

    def __repr__(self) -> str:
        return f"Distribution(columns={self.columns})"


class Density(Distribution):
    """P(x) = exp(-E(x)) P0(x) / Z: `logpdf` is `reference.logpdf` + `tilt.log_ratio`.

    `log_z` comes from `draws` fresh draws, of which `ess` effectively count. They are the
    reference's, or, if the fit was `bridged`, those of the mixture that stands between it and
    the data. `kl` is the tilt's gain in log likelihood a row, on held-out rows.
    """

    def __init__(
        self,
        tilted: Tilted,
        layout: Layout,
        variables: list[Variable],
        reference: Any,
        tilt: Tilt,
        kl: float,
    ) -> None:
        super().__init__(tilted, layout, variables)
        self.reference, self.tilt, self.kl = reference, tilt, kl
        self.log_z, self.ess, self.draws = tilted.log_z, tilted.ess, tilted.draws
        self.bridged = tilted.support is not None

    def __repr__(self) -> str:
        return (
            f"Density(columns={self.columns}, log_z={self.log_z.value:.4f} ± {self.log_z.se:.4f}, "
            f"ess={self.ess:,.0f} of {self.draws:,}, kl={self.kl:.3g}, bridged={self.bridged})"
        )
