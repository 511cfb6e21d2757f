"""`fit` from start to end: what is set aside, the energy, Z, and the exact last step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from retilt.arrays import Array, log_mean_exp, shares
from retilt.energies.base import Energy, Fitted, Sum
from retilt.energies.blend import default_energy
from retilt.errors import RetiltError, listed
from retilt.features import cross
from retilt.fitting.learning import learn
from retilt.matching.matcher import Matcher
from retilt.methods import Method
from retilt.observables import Observable, levels
from retilt.runtime import announce
from retilt.study import Study, cover
from retilt.tilt import Link

MOST_UNCOVERED = 0.5


class Fitter:
    """Fits at once. `scores` are both sides' held-out scores, less `shift`, which makes Z 1."""

    def __init__(
        self, study: Study, energy: Energy, method: Method, link: Link, exact: Sequence[Observable]
    ) -> None:
        assert study.data is not None
        if method.linear and not energy.linear:
            raise RetiltError(
                "method='maxent' under the squared loss needs a Linear energy. Use "
                "energy=Linear(), or method='nce' or loss='log' with this energy."
            )
        self.method, self.link, self.coverage = method, link, cover(study)
        self.aim = study.data.weights
        self.hopeless = self.coverage.share > MOST_UNCOVERED
        aside = self.aim * ~self.coverage.marks(abrupt=True)
        if not self.hopeless and aside.sum() > 0:
            self.aim = aside
        self.spectrum = spectrum_ratio(study.reweighted(data=self.aim)) if study.within else 1.0
        self.aim = self.aim * self.spectrum
        self.study = study.reweighted(data=self.aim)
        if self.hopeless:  # only the diagnostics are left to serve, and other costs may diverge
            self.method, self.link, energy = Method(), Link(), default_energy()
        learned = learn(self.study, energy, self.method)
        self.learned, self.grid = learned.fitted, learned.grid
        start = study.reference.weights
        self.shift = self.normaliser(learned.scores[: len(start)], start)
        self.scores = np.split(learned.scores - self.shift, [len(start)])
        grouped = any(study.schema[name].levels is not None for name in study.within)
        self.matcher = None
        if (exact or grouped or link.cap is not None) and not self.hopeless:
            announce("Meeting the exact targets")
            # Exact targets are the whole data's, whatever the fit had to set aside.
            whole = self.study if study.within else study
            self.matcher = Matcher(whole, exact, link, offset=self.scores[0])

    def normaliser(self, scores: Array, start: Array) -> float:
        if self.method.linear:
            return float(shares(start) @ scores)
        log_z = log_mean_exp(scores, start)
        if np.isnan(log_z):
            raise RetiltError(
                "The reference's negative weights outweigh its positive ones where the data lies, "
                "so no ratio can be normalised. Use a larger reference."
            )
        return log_z

    @property
    def log_ratios(self) -> tuple[Array, Array]:
        own = [np.log((1 + s).clip(1e-3)) if self.method.linear else s for s in self.scores]
        return own[0], own[1]

    @property
    def solved(self) -> tuple[Array, Fitted]:
        """The weights, and the step that finished them."""
        if self.matcher is None:
            return self.link.weights(self.study.reference.weights, self.scores[0]), Sum()
        return self.matcher.solved


def spectrum_ratio(study: Study) -> Array:
    """For each data row, P0(z) / P(z) of the `within` columns z.

    With it the data has the reference's spectrum of z, so all that is left to learn is
    P(x | z) / P0(x | z).
    """
    assert study.data is not None
    if lacking := [name for name in study.within if name not in study.data.values]:
        raise RetiltError(f"within= names {listed(lacking)}, which {study.data.table.role} lacks.")
    schema = {name: study.schema[name] for name in study.within}
    if all(field.levels is not None for field in schema.values()):
        return group_ratio(study)
    scores = learn(replace(study, schema=schema), default_energy(), Method()).scores
    ratios = np.exp(-scores[len(study.reference) :].clip(-30, 30))
    return ratios / (shares(study.data.weights) @ ratios)


def group_ratio(study: Study) -> Array:
    """The same where z is categorical, by counting."""
    assert study.data is not None
    cells = cross(levels(*study.within), study.schema, [side.values for side in study.sides])
    codes = [cells.codes(side.values) for side in study.sides]
    own, other = (np.bincount(c, shares(s.weights), cells.size) for c, s in zip(codes, study.sides))
    if (lacking := np.flatnonzero((own != 0) & (other <= 0))).size:
        raise RetiltError(
            f"In the group {cells.title}={cells.names[lacking[0]]}: the data has no rows to match. "
            "Merge groups, or drop this one."
        )
    return (own / np.where(other > 0, other, np.inf))[codes[1]]
