"""Selection on T-cell receptors: retilt against scikit-learn's sparse logistic regression.

    python benchmarks/repertoires.py FOLDER

FOLDER holds reference.parquet and data.parquet. Each model trains on the first 80% of both.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import retilt

REACH = 25


def split(folder):
    """The training reference and data, then the held-out ones."""
    sides = [pd.read_parquet(folder / f"{name}.parquet") for name in ("reference", "data")]
    return [s[: len(s) * 4 // 5] for s in sides] + [s[len(s) * 4 // 5 :] for s in sides]


def gain(log_ratio, reference, data):
    return log_ratio(data).mean() - logsumexp(log_ratio(reference), b=1 / len(reference))


def logistic(reference, data):
    """On SONIA's features: length, genes, and the letters by position from both ends."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    def codes(rows):
        words = rows.junction_aa.str
        ends = [np.array(w.tolist(), f"S{REACH}") for w in (rows.junction_aa, words[::-1])]
        letters = np.hstack([end.view(np.uint8).reshape(-1, REACH) for end in ends])
        return (
            pd.DataFrame(letters)
            .add_prefix("p")
            .assign(
                length=words.len().to_numpy(), v=rows.v_call.to_numpy(), j=rows.j_call.to_numpy()
            )
        )

    encoder = OneHotEncoder(handle_unknown="ignore")
    design = encoder.fit_transform(codes(pd.concat([reference, data])))
    labels = np.repeat([0, 1], [len(reference), len(data)])
    model = LogisticRegression(max_iter=1000).fit(design, labels)
    return lambda rows: model.decision_function(encoder.transform(codes(rows)))


def tilt(energy):
    return lambda own, other: retilt.selection.fit(own, to=other, energy=energy).tilt.log_ratio


def main():
    reference, data, *held = split(Path(sys.argv[1]))
    models = {
        "scikit-learn": logistic,
        "retilt, linear": tilt(retilt.Linear()),
        "retilt": tilt(None),
    }
    for name, fit in models.items():
        fit(reference[:3000], data[:3000])  # load everything before the clock starts
        start = time.perf_counter()
        log_ratio = fit(reference, data)
        seconds = time.perf_counter() - start
        print(f"{name}: gain {gain(log_ratio, *held):.3f} nats, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
