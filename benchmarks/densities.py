"""`density` and `mutual_information` against the truth and against their rivals.

    python benchmarks/densities.py density [--rows N] [--seeds N] [--cases ...] [--peers ...]
    python benchmarks/densities.py information [--rows N] [--seeds N] [--cases ...]

A density's error is its KL divergence from the truth in millinats, on fresh rows.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist
from shapes import PAIRS, SHAPES

import retilt

TEST_ROWS = 200_000
KERNEL_TEST_ROWS = 20_000  # each costs a pass over the training rows


def gaussian_mixture(rows: np.ndarray):
    """scikit-learn's, run nearer to convergence than its default, with the count of least BIC."""
    from sklearn.mixture import GaussianMixture

    found: list[tuple[float, GaussianMixture]] = []
    for count in (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 64):
        model = GaussianMixture(count, tol=1e-4, max_iter=200, random_state=0).fit(rows)
        found.append((model.bic(rows), model))
        if np.argmin([bic for bic, _ in found]) < len(found) - 3:
            break
    return min(found, key=lambda pair: pair[0])[1].score_samples


def kernel_estimate(rows: np.ndarray):
    """Gaussian kernels shaped like the covariance, at the width best for left-out rows."""
    root = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(rows.T))))
    centres, size = rows @ root.T, rows.shape[1]

    def logpdf(points, widths, own=False):
        lines = []
        for first in range(0, len(points), 20):
            squares = cdist(points[first : first + 20], centres, "sqeuclidean")
            if own:
                squares[np.arange(len(squares)), first + np.arange(len(squares))] = np.inf
            nearest = squares.min(axis=1)
            excess = (squares - nearest[:, None]).astype(np.float32)
            rates = [float(0.5 / width**2) for width in widths]
            sums = [np.exp(np.maximum(-rate * excess, -60)).sum(axis=1) for rate in rates]
            lines.append(np.log(sums) - np.outer(rates, nearest))
        volume = size * np.log(np.sqrt(2 * np.pi) * widths)[:, None] - np.log(np.diag(root)).sum()
        return np.hstack(lines) - volume - np.log(len(centres))

    widths = np.geomspace(0.015, 1.0, 22)
    best = widths[[logpdf(centres[:4000], widths, own=True).mean(axis=1).argmax()]]
    return lambda points: logpdf(points[:KERNEL_TEST_ROWS] @ root.T, best)[0]


def integral(density: retilt.Density, rows: np.ndarray, points: int = 1500) -> float:
    """By the midpoint rule, on a grid that is fine at the centre and reaches far into the tails."""
    middles, widths = [], []
    for column in rows.T:
        low, centre, high = np.quantile(column, [0.25, 0.5, 0.75])
        edges = centre + (high - low) * np.sinh(
            np.linspace(-5, 5, points * 200 ** (2 - rows.shape[1]))
        )
        middles.append((edges[1:] + edges[:-1]) / 2)
        widths.append(np.diff(edges))
    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(*middles)])
    volumes = np.prod(np.meshgrid(*widths), axis=0).ravel()
    return float(np.exp(special.logsumexp(density.logpdf(grid), b=volumes)))


def measure_density(name: str, rows: int, seed: int, peers: list[str]) -> dict[str, float]:
    shape, rng = SHAPES[name], np.random.default_rng(seed)
    data, test = shape.draw(rows, rng), shape.draw(TEST_ROWS, rng)
    truth = shape.logpdf(test)

    def error(logpdf) -> float:
        scores = logpdf(test)
        return 1000 * float(np.mean(truth[: len(scores)] - scores))

    found = {peer: error(RIVALS[peer](data)) for peer in peers if peer in RIVALS}
    if "retilt" in peers:
        start = time.perf_counter()
        density = retilt.density(data)
        found |= {"seconds": time.perf_counter() - start, "retilt": error(density.logpdf)}
        found["its reference"] = error(density.reference.logpdf)
        found["integral"] = integral(density, data) if data.shape[1] <= 2 else np.nan
    return found


def measure_information(name: str, rows: int, seed: int, peers: list[str]) -> dict[str, float]:
    from sklearn.feature_selection import mutual_info_regression

    x, y = PAIRS[name].draw(rows, np.random.default_rng(seed))
    start = time.perf_counter()
    value, se = retilt.mutual_information(x, y)
    found = {"truth": PAIRS[name].information, "retilt": value, "se": se}
    found["seconds"] = time.perf_counter() - start
    if x.size == y.size == rows:  # it takes one column a side
        whole = x.dtype.kind == "i"
        found["scikit-learn"] = mutual_info_regression(
            x.reshape(-1, 1), y.ravel(), discrete_features=whole, random_state=0
        )[0]
    return found


RIVALS = {"kde": kernel_estimate, "mixture": gaussian_mixture}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["density", "information"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--cases", nargs="+", choices=[*SHAPES, *PAIRS], metavar="CASE")
    parser.add_argument("--peers", nargs="+", default=["retilt", *RIVALS])
    options = parser.parse_args()
    measure, cases, rows = {
        "density": (measure_density, SHAPES, 20_000),
        "information": (measure_information, PAIRS, 100_000),
    }[options.what]
    if "retilt" in options.peers:  # load the kernels before any clock starts
        retilt.density(SHAPES["banana"].draw(500, np.random.default_rng(0)))
    lines = {}
    for name in options.cases or cases:
        runs = [measure(name, options.rows or rows, s, options.peers) for s in range(options.seeds)]
        lines[name] = pd.DataFrame(runs).mean()
        print(name, lines[name].round(4).to_dict(), flush=True)
    table = pd.DataFrame(lines).T
    if "retilt" in table and (rivals := [name for name in RIVALS if name in table]):
        table["retilt / best rival"] = table.retilt / table[rivals].min(axis=1)
        table.loc["geometric mean"] = np.exp(np.log(table.clip(1e-9)).mean())
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
