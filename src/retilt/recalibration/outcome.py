"""What `recalibration.fit` returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from retilt import losses
from retilt.arrays import Array, generator
from retilt.energies.rows import Rows
from retilt.errors import RetiltError
from retilt.folds import FOLDS
from retilt.recalibration.assessment import reliability_chart, split_losses
from retilt.recalibration.candidates import Candidates
from retilt.recalibration.explanation import Miscalibration
from retilt.recalibration.model import Recalibrator
from retilt.recalibration.reading import Observed
from retilt.recalibration.scaling import Form, fit_scaling
from retilt.runtime import lazy, running
from retilt.storage import FilePath
from retilt.tables.schema import Values


@dataclass(frozen=True, repr=False, eq=False)
class Recalibration:
    """The correction, `model`, and what it does to the rows that it was fitted on."""

    model: Recalibrator
    _before: Observed
    _features: Values
    _further: Array  # the energy's held-out scores, one line an example
    _forms: tuple[Form, ...]
    _loss: losses.Loss
    _threads: int | None

    def predict(self, probabilities: Any, features: Any = None) -> Array:
        """Corrected probabilities for new rows, in the shape of those given."""
        with running(self._threads):
            return self.model.predict(probabilities, features)

    def save(self, path: FilePath) -> None:
        """Save `model`, for `recalibration.load`."""
        self.model.save(path)

    @property
    def temperature(self) -> float:
        """What the model's logits are divided by."""
        first, *others = self.model.scaling.slopes
        if any(form.curves > 1 for form in self._forms) or any(others):
            raise RetiltError("This scaling is a curve. Use scaling='temperature' or 'platt'.")
        return float(1 / first) if first else np.inf

    @property
    def probabilities(self) -> Array:
        """The fit's own rows, each corrected by models that did not train on it."""
        return self._before.predictions.answer(self._after.chances, self._before.classes).copy()

    @lazy
    def _after(self) -> Observed:
        before, floor = self._before, self.model.scaling.floor
        # Rows that count are dealt in turn, so that no fold takes them all.
        order = generator(0, 8).permutation(len(before.labels))
        folds = np.empty(len(order), int)
        folds[order[np.argsort(before.weights[order] == 0, kind="stable")]] = np.arange(len(order))
        chances = np.empty(before.chances.shape)
        with running(self._threads):
            for fold in range(min(FOLDS, len(order))):
                held = folds % FOLDS == fold
                scaling = fit_scaling(before.take(~held), floor, self._forms, self._loss)
                rows = Candidates.of(before.chances[held], floor)
                scores = scaling.score(Rows(rows.values({}), None))
                chances[held] = rows.chances(scores + self._further[held].ravel())
        return replace(before, chances=chances)

    @lazy
    def losses(self) -> pd.DataFrame:
        """Each loss, before and (held out) after: `total` = `calibration` + `refinement`."""
        with running(self._threads):
            tables = {"before": split_losses(self._before), "after": split_losses(self._after)}
        lines = pd.concat(tables, names=["when"]).swaplevel()
        return lines.sort_index(ascending=[True, False])

    def reliability(self) -> Any:
        """An Altair chart of observed against predicted, before and (held out) after."""
        return reliability_chart({"before": self._before, "after": self._after})

    def explain(self) -> Miscalibration:
        """Where the model is wrong: the subgroups, and the correction's terms and curves."""
        return self._explanation

    @lazy
    def _explanation(self) -> Miscalibration:
        with running(self._threads):
            return Miscalibration(self.model, self._before, self._after, self._features)

    def __repr__(self) -> str:
        rows, classes = self._before.chances.shape
        return f"Recalibration(rows={rows:,}, classes={classes}, features={self.model.features})"

    def __str__(self) -> str:
        return f"{self!r}\n{self.losses.to_string(float_format='{:.4f}'.format)}"
