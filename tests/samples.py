"""Simulated samples that several tests share."""

import numpy as np
import pandas as pd


def mixed(rows, shift, seed):
    """Numbers, a count, text and missing values; `shift` moves x and the shares of kind."""
    rng = np.random.default_rng(seed)
    odds = np.exp(shift * np.array([0, 0.5, 1, -1]))
    return pd.DataFrame(
        {
            "x": rng.normal(shift, 1, rows),
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(0, 1, rows)),
            "count": rng.poisson(3, rows),
            "kind": rng.choice(list("abcd"), rows, p=odds / odds.sum()),
        }
    )


def pair(rows=3000, shift=0.5):
    return mixed(rows, 0, 1), mixed(rows, shift, 2)


def poll(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "region": rng.choice(["N", "S", "W"], rows, p=[0.5, 0.3, 0.2]),
            "sex": rng.choice(["f", "m"], rows, p=[0.6, 0.4]),
            "age": rng.integers(18, 90, rows),
            "base": rng.uniform(0.5, 2, rows),
        }
    )


TARGETS = {"region": {"N": 0.4, "S": 0.35, "W": 0.25}, "sex": {"f": 0.5, "m": 0.5}, "age": 50.0}


def share(values, weights, level):
    return float(np.average(np.asarray(values == level), weights=weights))


def said(result):
    return " ".join([*result.diagnostics.reasons, *result.diagnostics.notes])
