"""Model files of each released format, and what they must still give.

Run this once for a new format, as `python tests/recorded_models.py`. It never replaces a file.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from samples import TARGETS, mixed, pair, poll
from scipy import stats

import retilt
from retilt import inference, recalibration, selection, storage
from retilt.observables import bins, bumps, levels, product

FOLDER = Path(__file__).parent / "models"
EVERY_OBSERVABLE = retilt.Linear(
    [product("x", "kind"), bumps("size", 3), bins("x", 4), levels("kind", "count")], penalty=0.05
)


def answers(path, rows):
    """What the model in `path` says of `rows`, as columns."""
    if "posterior" in path.stem:
        return inference.load(path).logpdf(rows, [0.3, 1.0])
    if "recalibration" in path.stem:
        return recalibration.load(path).predict(rows.chance, rows)
    tilt = retilt.load(path)
    if "replicates" in path.stem:
        result = tilt.apply(rows)
        return np.column_stack([result.weights, result.replicate_weights])
    return tilt.log_ratio(rows)


def models():
    """Each model's name, the model, and rows to score."""
    import torch

    rng = np.random.default_rng(0)
    reference, data = pair()
    for name, options in {
        "default-replicates": {"replicates": 2, "exact": ["x"], "cap": 5},
        "observables": {"energy": EVERY_OBSERVABLE},
        "network": {"energy": retilt.Network(), "within": "count"},
        "trees": {"energy": retilt.Trees(), "loss": "squared"},
        "torch": {"energy": retilt.Torch(torch.nn.LazyLinear(1), steps=200)},
    }.items():
        yield name, retilt.fit(reference, to=data, **options).tilt, mixed(40, 0, 3)

    sample = poll().assign(half=np.arange(1000) % 2)
    matched = retilt.match(sample, to=TARGETS, within="half", bounds=(0.5, 2), replicates=2)
    yield "match-replicates", matched.tilt, sample

    angle = rng.uniform(0, 2 * np.pi, 3000)
    ring = pd.DataFrame({"a": np.cos(angle), "b": np.sin(angle)}) + rng.normal(0, 0.1, (3000, 2))
    yield "density", retilt.density(ring).tilt, ring

    words = pd.Series(["".join(rng.choice(list("ACGT"), n)) for n in rng.integers(5, 8, 30_000)])
    words = pd.DataFrame({"junction_aa": words, "v_call": rng.choice(["V1", "V2"], len(words))})
    letters = words.junction_aa.str
    odds = np.exp(1.0 * (letters[0] == letters[2]) + 0.5 * (letters.count("G") % 2))
    chosen = words.sample(10_000, weights=odds, replace=True, random_state=0)
    yield "sequences", selection.fit(words[:10_000], to=chosen).tilt, words

    cases = reference.assign(chance=rng.uniform(0.1, 0.9, len(reference)))
    labels = rng.random(len(cases)) < cases.chance ** np.where(cases.kind == "a", 3, 0.7)
    yield "recalibration", recalibration.fit(cases.chance, to=labels, features=reference), cases

    prior = {"a": stats.norm(0, 1), "b": stats.uniform(-2, 4)}
    posterior = inference.fit(lambda t, rng: rng.normal(t**2, 0.5), prior=prior, budget=1000)
    yield "posterior", posterior, ring


if __name__ == "__main__":
    for name, model, rows in models():
        path = FOLDER / f"{storage.FORMAT_VERSION}-{name}.retilt"
        if not path.exists():
            model.save(path)
            rows = rows.head(40)
            known = pd.DataFrame(answers(path, rows)).add_prefix("answer ")
            rows.join(known).to_csv(path.with_suffix(".csv"), index=False)
