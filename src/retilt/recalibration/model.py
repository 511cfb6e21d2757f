"""The fitted correction alone. It holds no training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retilt import tilt as tilts
from retilt.arrays import Array
from retilt.energies.scaling import CLASS, LOGIT, FittedScaling
from retilt.errors import RetiltError, listed, warn
from retilt.recalibration.candidates import Candidates
from retilt.recalibration.reading import Predictions, require_rows
from retilt.storage import FilePath
from retilt.tables.schema import Values, take
from retilt.tables.table import as_table

CHUNK_CANDIDATES = 500_000


@dataclass(frozen=True, repr=False)
class Recalibrator:
    """`tilt` scores an example's class, from the features, its predicted logit and the class."""

    tilt: tilts.Tilt

    def __repr__(self) -> str:
        return f"Recalibrator(classes={self.classes}, features={self.features})"

    @property
    def scaling(self) -> FittedScaling:
        assert isinstance(self.tilt.finish, FittedScaling)
        return self.tilt.finish

    @property
    def classes(self) -> list[str]:
        return list(self.scaling.classes)

    @property
    def features(self) -> list[str]:
        return [name for name in self.tilt.schema if name not in (LOGIT, CLASS)]

    def predict(self, probabilities: Any, features: Any = None) -> Array:
        """Corrected probabilities, in the shape of those given. None is exactly 0 or 1."""
        predictions = Predictions.read(probabilities)
        chances, values = predictions.ordered(self.classes), self._read(features, predictions)
        corrected, step = np.empty(chances.shape), 1 + CHUNK_CANDIDATES // len(self.classes)
        for start in range(0, len(chances), step):
            some = slice(start, start + step)
            rows = Candidates.of(chances[some], self.scaling.floor)
            corrected[some] = rows.chances(self.tilt.score(rows.values(take(values, some))))
        return predictions.answer(corrected, self.classes)

    def _read(self, features: Any, predictions: Predictions) -> Values:
        if not self.features:
            return {}
        if features is None:
            raise RetiltError(
                f"This correction was fitted on {listed(self.features)}. Pass features= as well."
            )
        table = as_table(features, "the features")
        require_rows(table, predictions)
        reader = replace(self.tilt, schema={name: self.tilt.schema[name] for name in self.features})
        values = reader.read(table)
        for message in reader.novelties(table, values):
            warn(message)
        return values

    def save(self, path: FilePath) -> None:
        self.tilt.save(path)


def load(path: FilePath, *, module: Any = None) -> Recalibrator:
    """Open a saved correction. No code in the file can run."""
    tilt = tilts.load(path, module=module)
    if not isinstance(tilt.finish, FittedScaling):
        raise RetiltError(f"{path} holds weights for rows, and no recalibration. Use retilt.load.")
    return Recalibrator(tilt)
