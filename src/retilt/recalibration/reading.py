"""A classifier's probabilities and the labels that were observed: read and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError, listed
from retilt.tables.columns import UNKNOWN, find_levels, label
from retilt.tables.table import Table, as_table

ROUNDING = 0.02  # by which a row of printed probabilities may miss a sum of 1
FLOORS = (1e-30, 1e-3)


@dataclass(frozen=True)
class Predictions:
    """`chances` has one column a class. `source` is the user's own, to answer in its form."""

    chances: Array
    source: Table

    @classmethod
    def read(cls, given: Any) -> "Predictions":
        table = as_table(given, "the probabilities")
        if not len(table) or not table.names:
            raise RetiltError("There are no rows in the probabilities.")
        chances = np.column_stack([table.number(name).values for name in table.names])
        if (bad := ~((chances >= -1e-6) & (chances <= 1 + 1e-6))).any():
            raise RetiltError(
                f"The probabilities have {chances[bad][0]} in "
                f"{table.row(int(bad.any(axis=1).argmax()))}. Give numbers from 0 to 1; put logits "
                "through a sigmoid or a softmax first."
            )
        chances = chances.clip(0, 1)
        if chances.shape[1] == 1:
            chances = np.column_stack([1 - chances, chances])
        sums = chances.sum(axis=1)
        if (bad := np.abs(sums - 1) > ROUNDING + 1e-9).any():
            raise RetiltError(
                f"The probabilities in {table.row(int(bad.argmax()))} sum to {sums[bad][0]:.4g}, "
                "not 1. Give one column a class, or for two classes the later one's alone."
            )
        return cls(chances / sums[:, None], table)

    @property
    def floor(self) -> float:
        """What an exact zero stands for: half of the least that the model ever says."""
        return float(np.clip(self.chances[self.chances > 0].min() / 2, *FLOORS))

    def places(self, classes: Sequence[str]) -> list[int] | None:
        """Each class's column, if the columns are named after the classes."""
        found = find_levels(tuple(classes), tuple(map(label, self.source.names)))
        named = self.source.named and UNKNOWN not in found and len(set(found)) == len(found)
        return [code - 1 for code in found] if named else None

    def ordered(self, classes: Sequence[str]) -> Array:
        if self.chances.shape[1] != len(classes):
            raise RetiltError(
                f"The probabilities are for {self.chances.shape[1]} classes, but there are "
                f"{len(classes)}: {listed(classes)}. Give one line a row, and one column a class."
            )
        return self.chances[:, self.places(classes) or slice(None)]

    def answer(self, chances: Array, classes: Sequence[str]) -> Array:
        """Other chances, in the shape and the order that these came in."""
        if len(self.source.names) == 1:
            return chances[:, 1]
        return chances[:, np.argsort(self.places(classes) or range(len(classes)))]


@dataclass(frozen=True)
class Observed:
    """Predictions with what happened: `labels` are column numbers of `chances`."""

    predictions: Predictions
    classes: list[str]
    chances: Array
    labels: Array
    weights: Array

    @classmethod
    def read(
        cls, probabilities: Any, to: Any, classes: Any, weights: Any, features: Table | None = None
    ) -> "Observed":
        predictions = Predictions.read(probabilities)
        if features is not None:
            require_rows(features, predictions)
        rows = predictions.source if features is None else features
        if to is None or (np.ndim(to) == 0 and features is None):
            raise RetiltError(f"to={to!r}: give the observed labels, one a row.")
        table, name = rows.aligned(to, "to")
        found = table.category(name)
        if (blank := found.values == 0).any():
            raise RetiltError(
                f"to= has no label in {table.row(int(blank.argmax()))}. Leave such rows out."
            )
        names = _classes(classes, predictions, table.series(name), found.levels)
        codes = np.array(find_levels(found.levels, tuple(names)))
        if strange := [level for level, code in zip(found.levels, codes) if code == UNKNOWN]:
            raise RetiltError(f"to= has {listed(strange)}, but the classes are {listed(names)}.")
        mass = rows.weights(weights, "weights")
        if (mass < 0).any():
            raise RetiltError(
                f"weights= is negative in {rows.row(int(mass.argmin()))}. Give none below 0."
            )
        labels = codes[found.values - 1] - 1
        return cls(predictions, names, predictions.ordered(names), labels, mass / mass.max())

    def take(self, rows: Array) -> "Observed":
        return replace(
            self, chances=self.chances[rows], labels=self.labels[rows], weights=self.weights[rows]
        )


def require_rows(features: Table, predictions: Predictions) -> None:
    if len(features) != len(predictions.chances):
        raise RetiltError(
            f"features= has {len(features):,} rows, but the probabilities have "
            f"{len(predictions.chances):,}. Give the same rows, in the same order."
        )
    features.aligned(predictions.source.frame.iloc[:, 0], "probabilities")


def _classes(given: Any, predictions: Predictions, labels: Any, levels: Sequence[str]) -> list[str]:
    """As given; or the columns' names; or else the labels in order, as scikit-learn has them."""
    count = predictions.chances.shape[1]
    if given is not None:
        names = [label(item) for item in np.ravel(np.asarray(given, object))]
        if len(set(names)) != count or len(names) != count:
            raise RetiltError(f"classes={given!r}: give {count} different labels, one a column.")
        return names
    if len(predictions.source.names) > 1 and predictions.places(levels):
        return [label(name) for name in predictions.source.names]
    if len(levels) == count:
        distinct = pd.unique(np.asarray(labels, object)).tolist()
        one_kind = len({isinstance(item, str) for item in distinct}) == 1
        return list(dict.fromkeys(map(label, sorted(distinct, key=None if one_kind else str))))
    numbered = [str(k) for k in range(count)]
    if "0" in levels and set(levels) <= set(numbered):
        return numbered
    raise RetiltError(
        f"The probabilities are for {count} classes, but to= has {len(levels):,} "
        f"({listed(levels)}). Name each column's label in classes=, such as model.classes_."
    )
