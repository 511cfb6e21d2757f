"""`retilt demo`: an online panel, weighted to its population, where the truth is known."""

from pathlib import Path

import numpy as np
import pandas as pd

from retilt.api import fit
from retilt.arrays import Array, shares
from retilt.errors import require_number
from retilt.estimates import Estimate


def population(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    age = rng.integers(18, 86, rows)
    region = rng.choice(["city", "coast", "hills", "plains"], rows, p=[0.4, 0.25, 0.1, 0.25])
    income = np.exp(rng.normal(10.2 + 0.3 * (region == "city") - ((age - 50) / 45) ** 2, 0.55))
    hours = rng.gamma(2.0, 2.6 - age / 45)
    return pd.DataFrame({"age": age, "region": region, "income": income, "hours_online": hours})


def joining(people: pd.DataFrame) -> Array:
    """Each person's chance of being in the panel. The true ratio is its inverse."""
    logit = 0.6 * np.log(people.hours_online + 0.5) - 0.02 * (people.age - 45)
    logit += 0.5 * (people.region == "city") * np.log(people.income / 30_000)
    return np.asarray(1 / (1 + np.exp(0.8 - logit)))


def spending(people: pd.DataFrame) -> Array:
    return np.asarray(0.004 * people.income + 35 * people.hours_online - 1.5 * people.age + 150)


def run_demo(rows: int, seed: int, report: Path | None) -> None:
    require_number("--rows", rows, 200, 5_000_000, whole=True)
    require_number("--seed", seed, 0, whole=True)
    rng = np.random.default_rng(seed)
    census, people = population(rows, rng), population(4 * rows, rng)
    panel = people[rng.random(len(people)) < joining(people)].head(rows)
    panel = panel.assign(spending=spending(panel) + rng.normal(0, 60, len(panel)))
    print("An online panel leans young and connected. Only the panel was asked about spending;")
    print("a census has the other columns. This is retilt.fit(panel, to=census):\n")
    result = fit(panel, to=census)
    print(result, result.explain(), sep="\n\n")
    truth, estimate = shares(1 / joining(panel)), result.mean("spending")
    assert isinstance(estimate, Estimate)
    errors = [
        1000 * truth @ np.log(truth / shares(w)) for w in (np.ones(len(panel)), result.weights)
    ]
    print(f"\n{'Against the truth':<32}{'unweighted':>12}{'weighted':>16}{'truth':>10}")
    weighted = f"{estimate.value:.1f} ± {estimate.se:.1f}"
    print(
        f"{'mean spending':<32}{panel.spending.mean():12.1f}{weighted:>16}"
        f"{spending(people).mean():10.1f}"
    )
    print(f"{'error of the weights, millinats':<32}{errors[0]:12.1f}{errors[1]:16.1f}{0:10}")
    if report:
        result.report(report)
        print(f"\nWrote the report to {report}")
