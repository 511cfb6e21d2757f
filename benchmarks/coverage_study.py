"""How often 95% intervals cover the truth in simulated studies.

python benchmarks/coverage_study.py [NAME ...]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import retilt

COVARIATES = ["a", "b", "c"]
GRID = 2_000_000


def people(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    a, b, c = rng.normal(size=rows), rng.uniform(-1, 1, rows), rng.random(rows) < 0.4
    return pd.DataFrame({"a": a, "b": b, "c": c * 1.0})


def survey(
    rng: np.random.Generator, rows: int = 200, clusters: int = 0
) -> tuple[retilt.Estimate, float]:
    """A sample that leans to one sex and to the young, raked to known margins."""
    sex = rng.choice(["f", "m"], rows, p=[0.6, 0.4])
    age = rng.choice([0, 1, 2], rows, p=[0.45, 0.35, 0.2])
    psu = np.arange(rows) % (clusters or rows)
    y = (sex == "f") + 0.8 * age + rng.normal(size=rows) + 0.5 * rng.normal(size=rows)[psu]
    targets = {"sex": {"f": 0.5, "m": 0.5}, "age": {0: 0.3, 1: 0.4, 2: 0.3}}
    sample = pd.DataFrame({"sex": sex, "age": age, "psu": psu, "y": y})
    result = retilt.match(sample, to=targets, clusters="psu" if clusters else None)
    return result.mean("y"), 0.5 + 0.8


def study(rows: int, rng: np.random.Generator, curved: bool = False) -> pd.DataFrame:
    """Treatment depends on the covariates, and its effect is 1 + a / 2."""
    frame = people(rows, rng)
    treated = rng.random(rows) < expit(0.5 * frame.a - 0.6 * frame.b + 0.4 * frame.c - 0.5)
    y = 2 * frame.a + frame.b - frame.c + curved * (np.sin(2 * frame.b) + 0.3 * frame.a**2)
    effect = 1 + frame.a / 2
    return frame.assign(
        treated=treated, effect=effect, y0=y, y=y + treated * effect + rng.normal(size=rows)
    )


TREATED = {
    c: study(GRID, np.random.default_rng(0), c).query("treated").mean() for c in (False, True)
}


def treated(rng: np.random.Generator, what: str = "difference") -> tuple[retilt.Estimate, float]:
    rows = study(800, rng)
    result = retilt.match(rows[~rows.treated], to=rows[rows.treated], on=COVARIATES)
    return getattr(result, what)("y"), TREATED[False]["effect" if what == "difference" else "y0"]


def average(rng: np.random.Generator) -> tuple[retilt.Estimate, float]:
    rows = study(800, rng)
    result = retilt.match(rows, to=rows[COVARIATES], on=COVARIATES, within="treated")
    return result.difference("y", between="treated"), 1.0


def learned(rng: np.random.Generator, what: str) -> tuple[retilt.Estimate, float]:
    rows = study(4000, rng, curved=True)
    result = retilt.fit(rows[~rows.treated], to=rows[rows.treated], on=COVARIATES)
    return getattr(result, what)("y"), TREATED[True]["effect" if what == "difference" else "y0"]


STUDIES = {
    "survey": survey,
    "survey, 1,000 rows": partial(survey, rows=1000),
    "survey, 15 clusters": partial(survey, rows=300, clusters=15),
    "survey, 6 clusters": partial(survey, rows=300, clusters=6),
    "treated": treated,
    "treated mean": partial(treated, what="mean"),
    "average": average,
    "fit mean": partial(learned, what="mean"),
    "fit difference": partial(learned, what="difference"),
}


def coverage(name: str, runs: int) -> float:
    hits = 0
    for seed in range(runs):
        estimate, truth = STUDIES[name](np.random.default_rng([1, seed]))
        low, high = estimate.interval()
        hits += low <= truth <= high
    return hits / runs


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        runs = 300 if name.startswith("fit") else 1000
        print(f"{name:22}{coverage(name, runs):7.1%} of {runs:,}", flush=True)
