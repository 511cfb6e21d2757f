"""Covariate shift: weight training rows to look like the rows that a model will meet."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from retilt.api import fit
from retilt.arrays import Array, shares
from retilt.energies.base import Energy
from retilt.sklearn.inputs import read_features


class Reweighter(BaseEstimator):
    """`retilt.fit` as an estimator: `weights_` are for the rows it was fitted on.

    `to` is the sample to resemble, given here or to `fit`. With none, there is no shift.
    """

    def __init__(
        self,
        to: Any = None,
        *,
        energy: Energy | None = None,
        method: str = "nce",
        loss: str = "log",
        cap: float | None = None,
        seed: int = 0,
    ) -> None:
        self.to = to
        self.energy = energy
        self.method = method
        self.loss = loss
        self.cap = cap
        self.seed = seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None, *, to: Any = None, weights: Any = None) -> Self:
        table = read_features(self, X, reset=True)
        self.columns_ = table.names
        target = self.to if to is None else to
        data = table if target is None else read_features(self, target, reset=False)
        settings = self.get_params(deep=False) | {"to": data}
        result = fit(
            table, weights=weights, to_weights=weights if target is None else None, **settings
        )
        self.weights_, self.tilt_, self.verdict_ = (
            result.weights,
            result.tilt,
            result.diagnostics.verdict,
        )
        self.reasons_ = result.diagnostics.reasons
        return self

    def predict_weights(self, X: Any) -> Array:
        """The ratio for any rows."""
        check_is_fitted(self)
        return self.tilt_.ratio(read_features(self, X, reset=False))


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), method))


class CovariateShift(MetaEstimatorMixin, BaseEstimator):
    """Trains `estimator` on rows weighted to look like `to`, which has the columns of X.

    An estimator that takes no `sample_weight` is trained on a weighted resample.
    """

    def __init__(
        self, estimator: Any, to: Any = None, *, reweighter: Reweighter | None = None
    ) -> None:
        self.estimator = estimator
        self.to = to
        self.reweighter = reweighter

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        for name in ("estimator_type", "target_tags", "classifier_tags", "regressor_tags"):
            setattr(tags, name, getattr(inner, name))
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        return tags

    def fit(self, X: Any, y: Any, *, to: Any = None, weights: Any = None) -> Self:
        self.reweighter_ = clone(self.reweighter or Reweighter())
        self.reweighter_.fit(X, to=self.to if to is None else to, weights=weights)
        found, estimator = self.reweighter_.weights_, clone(self.estimator)
        last, prefix = estimator, ""
        while isinstance(last, Pipeline):
            prefix, last = f"{prefix}{last.steps[-1][0]}__", last.steps[-1][1]
        if has_fit_parameter(last, "sample_weight"):
            estimator.fit(X, y, **{f"{prefix}sample_weight": found})
        else:
            # Systematic resampling: each row appears within one of its due number of times.
            rows = np.searchsorted(
                np.cumsum(shares(found)), (np.arange(len(found)) + 0.5) / len(found)
            )
            estimator.fit(_safe_indexing(X, rows), _safe_indexing(y, rows))
        self.estimator_ = estimator
        return self

    @property
    def classes_(self) -> Array:
        return self.estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.reweighter_.n_features_in_

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, method)(*arguments, **options)

    def predict(self, X: Any) -> Array:
        return self._ask("predict", X)

    @_inner_has("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        return self._ask("predict_proba", X)

    @_inner_has("decision_function")
    def decision_function(self, X: Any) -> Array:
        return self._ask("decision_function", X)

    @_inner_has("score")
    def score(self, X: Any, y: Any, **options: Any) -> float:
        return self._ask("score", X, y, **options)
