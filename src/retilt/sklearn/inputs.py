"""scikit-learn's conventions for input, over retilt's tables."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from retilt.tables.table import Table, as_table


def read_features(estimator: Any, X: Any, *, reset: bool) -> Table:
    """A frame may hold text, and goes by name; an array holds numbers, and goes by position."""
    if hasattr(X, "columns"):
        table = as_table(X, "X")
        if reset:
            validate_data(estimator, table.frame, skip_check_array=True)
        if reset or hasattr(estimator, "feature_names_in_"):
            return table
    array = validate_data(
        estimator, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
    )
    table = as_table(array, "X")
    if reset:
        return table
    return Table(table.frame.set_axis(estimator.columns_, axis=1), "X")
