"""retilt as scikit-learn estimators."""

from retilt.sklearn.shift import CovariateShift, Reweighter
from retilt.sklearn.trees import TreeClassifier, TreeRegressor

__all__ = ["CovariateShift", "Reweighter", "TreeClassifier", "TreeRegressor"]
