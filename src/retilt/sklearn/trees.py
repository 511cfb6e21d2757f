"""Single decision trees, on the same bins and grower as the energy `Trees`."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from retilt import losses
from retilt.arrays import Array
from retilt.energies.rows import Binned, Grid
from retilt.errors import RetiltError, listed, require_number
from retilt.runtime import each, running
from retilt.sklearn.inputs import read_features
from retilt.solvers.grower import Grower, Limits, routing
from retilt.tables.columns import UNKNOWN
from retilt.tables.schema import agree, take
from retilt.tables.table import as_names

MOST_CHANNELS = 256


class _Tree(BaseEstimator):
    """Numbers are cut into at most 255 bins; past 254 levels, the rarest share one."""

    def __init__(
        self,
        loss: str = "squared",
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int = 1,
        categorical: Any = None,
    ) -> None:
        self.loss = loss
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.categorical = categorical

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _prepare(self, X: Any, rows: int, sample_weight: Any) -> tuple[Grower, Array, Array]:
        """The grower, the weights, and which rows have any."""
        for name, least in (("max_depth", 1), ("max_leaf_nodes", 2), ("min_samples_leaf", 1)):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), least, whole=True)
        table = read_features(self, X, reset=True)
        if len(table) != rows:
            raise RetiltError(
                f"X and y have inconsistent numbers of samples: {len(table)} and {rows}."
            )
        weights = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, float)
        if (
            weights.shape != (rows,)
            or not (np.isfinite(weights) & (weights >= 0)).all()
            or not weights.any()
        ):
            raise RetiltError(
                "sample_weight needs a finite weight for each row: none negative, not all zero."
            )
        forced = [table.require(name) for name in as_names(self.categorical)]
        self.columns_ = table.names
        self.schema_ = {
            field.name: field
            for field in each(lambda n: agree(n, [table], forced), table.names, rows)
        }
        used = weights > 0
        values = {
            name: np.ascontiguousarray(field.read(table)) for name, field in self.schema_.items()
        }
        values = values if used.all() else take(values, used)
        self.grid_ = Grid.fit(self.schema_, [values])
        # A weight counts as that many rows, but the default lets any weight make a leaf.
        lightest = self.min_samples_leaf * (1 - 1e-9) if self.min_samples_leaf > 1 else 0.0
        limits = Limits(self.max_leaf_nodes, self.max_depth, lightest)
        return (
            Binned(self.grid_, self.grid_.cells([values])).grower(losses.loss(self.loss), limits),
            weights[used],
            used,
        )

    def apply(self, X: Any) -> Array:
        """Each row's leaf. A level that training never saw goes where missing values do."""
        check_is_fitted(self)
        table = read_features(self, X, reset=False)
        with running():
            values = {name: field.read(table) for name, field in self.schema_.items()}
            values = {
                n: v if v.dtype.kind == "f" else np.where(v == UNKNOWN, 0, v)
                for n, v in values.items()
            }
            bins = Binned(self.grid_, self.grid_.cells([values])).bins
        return routing.walk(bins, self.tree_.column, self.tree_.left, self.tree_.goes_left)

    def get_n_leaves(self) -> int:
        check_is_fitted(self)
        return int((self.tree_.left == 0).sum())

    def export_text(self, max_depth: int = 10) -> str:
        """The tree as indented rules."""
        check_is_fitted(self)
        return "\n".join(self._lines(0, 0, max_depth))

    def __str__(self) -> str:
        return self.export_text() if hasattr(self, "tree_") else repr(self)

    def _lines(self, node: int, depth: int, most: int) -> Iterator[str]:
        indent, left = "    " * depth, int(self.tree_.left[node])
        if not left or depth == most:
            yield f"{indent}{self._leaf(node)}" + " (splits further)" * bool(left)
            return
        yield f"{indent}if {self._condition(node)}:"
        yield from self._lines(left, depth + 1, most)
        yield f"{indent}else:"
        yield from self._lines(left + 1, depth + 1, most)

    def _condition(self, node: int) -> str:
        column = self.tree_.column[node]
        axis, field = self.grid_.axes[column], self.schema_[self.columns_[column]]
        left = self.tree_.goes_left[node][self.grid_.bins[column]] > 0
        if axis.edges is None:
            codes = np.flatnonzero(left & (axis.share > 0)).tolist()
            return f"{field.name} in {listed(map(field.level, codes), 12)}"
        count, missing = int(left[1:].sum()), bool(left[0] and axis.share[0])
        if count in (0, axis.size - 1):
            return f"{field.name} is {'not ' * bool(count)}missing"
        return f"{field.name} <= {field.show(axis.edges[count - 1])}" + " or missing" * missing

    def _leaf(self, node: int) -> str:
        raise NotImplementedError


class TreeClassifier(ClassifierMixin, _Tree):
    """Splits by the loss's gain: Gini under the squared loss, entropy under the log loss."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = column_or_1d(_required(y), warn=True)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y", ensure_min_samples=0)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) > MOST_CHANNELS:
            raise RetiltError(f"y has {len(classes):,} classes; the limit is {MOST_CHANNELS}.")
        with running():
            grower, weights, used = self._prepare(X, len(y), sample_weight)
            rows = np.arange(len(weights), dtype=np.uint32)
            self.tree_ = grower.classes(rows, codes[used].astype(np.uint8), weights, len(classes))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        leaves, counts = self.apply(X), self.tree_.totals.clip(0)
        return (counts / counts.sum(axis=1, keepdims=True))[leaves]

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).round(12).argmax(axis=1)
        return self.classes_[best]

    def _leaf(self, node: int) -> str:
        counts = self.tree_.totals[node]
        best, total = counts.argmax(), counts.sum()
        return f"{self.classes_[best]} ({counts[best] / total:.0%} of {total:,.6g})"


class TreeRegressor(MultiOutputMixin, RegressorMixin, _Tree):
    """Splits by the drop in squared error, summed over the targets."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if losses.loss(self.loss) is not losses.SQUARED:
            raise RetiltError(
                f"loss={self.loss!r} is the log loss, which needs classes. Use TreeClassifier."
            )
        y = check_array(
            _required(y), ensure_2d=False, dtype=np.float64, input_name="y", ensure_min_samples=0
        )
        with running():
            grower, weights, used = self._prepare(X, len(y), sample_weight)
            targets = y[used].reshape(len(weights), -1)
            # On a common scale, so that an offset or a unit cannot drown the gains in rounding.
            self.centre_ = np.average(targets, axis=0, weights=weights)
            self.scale_ = (
                float(np.average((targets - self.centre_) ** 2, axis=0, weights=weights).sum())
                ** 0.5
                or 1.0
            )
            rows = np.arange(len(weights), dtype=np.uint32)
            self.tree_ = grower.targets(rows, (targets - self.centre_) / self.scale_, weights)
        self.flat_ = y.ndim == 1
        return self

    def _means(self, nodes: Array) -> Array:
        totals = self.tree_.totals[nodes]
        means = self.centre_ + self.scale_ * totals[:, 1:] / totals[:, :1]
        return means[:, 0] if self.flat_ else means

    def predict(self, X: Any) -> Array:
        return self._means(self.apply(X))

    def _leaf(self, node: int) -> str:
        means = ", ".join(f"{mean:.4g}" for mean in self._means(np.array([node])).ravel())
        return f"{means} (of {self.tree_.totals[node, 0]:,.6g})"


def _required(y: Any) -> Any:
    if y is None:
        raise RetiltError("This estimator requires y to be passed, but the target y is None.")
    return y
