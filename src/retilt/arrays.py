"""The array type, and weighted statistics that every layer needs."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def effective_size(weights: Array) -> float:
    """Kish's effective sample size, (sum w)^2 / sum w^2."""
    largest = np.abs(weights).max(initial=0.0)
    if largest == 0:
        return 0.0
    scaled = weights / largest
    return float(scaled.sum() ** 2 / (scaled @ scaled))


def generator(*seeds: int) -> np.random.Generator:
    """A stream of retilt's own. Plain `default_rng(seed)` may be the very one that simulated the
    user's rows, and a subsample drawn with it would depend on their values."""
    return np.random.default_rng([0x7E7117, *seeds])


def spread_rows(rows: int, most: int) -> Array:
    """At most `most` row numbers, ascending, that represent sorted and periodic tables alike."""
    if rows <= most:
        return np.arange(rows)
    jitter = generator().random(most)
    starts = np.arange(most + 1) * rows // most
    return starts[:-1] + (jitter * np.diff(starts)).astype(np.int64)


def log_mean_exp(scores: Array, weights: Array) -> float:
    """Log of the weighted mean of exp(scores); NaN where signed weights make that negative."""
    used = weights != 0
    top = scores[used].max()
    mean = weights[used] @ np.exp(scores[used] - top) / weights.sum()
    return float(top + np.log(mean)) if mean > 0 else float("nan")


def is_missing(values: Array) -> Array:
    """Missing is NaN among numbers, and code 0 among a category's codes."""
    return np.isnan(values) if values.dtype.kind == "f" else values == 0


def grouped(codes: Array) -> dict[int, Array]:
    """The rows of each code that occurs."""
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, 1 + np.flatnonzero(np.diff(codes[order])))
    return {int(codes[rows[0]]): rows for rows in parts if len(rows)}


def shares(weights: Array) -> Array:
    return weights / weights.sum()


def added(parts: Iterable[Array]) -> Array:
    """In order, so that rounding does not depend on the threads that made the parts."""
    return reduce(np.add, parts)
