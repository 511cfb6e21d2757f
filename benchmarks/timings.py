"""Every public call and command, on small and large inputs, cold and warm.

    python benchmarks/timings.py [WORD ...]

Cold is the first call in a new process, with its imports; the kernels are compiled already.
"""

import subprocess
import sys
import tempfile
import time

SIZES = (2_000, 200_000)

SETUP = """
import sys, time, warnings, numpy as np, pandas as pd
warnings.simplefilter("ignore")
n, rng = int(sys.argv[1]) // 2, np.random.default_rng(5)
def draw(shift):
    rows = pd.DataFrame(rng.gamma(3, 1, (n, 6)), columns=list("abcdef"))
    rows = rows.assign(a=rows.a + shift * rng.normal(0, 1, n) ** 2 / 3, b=rows.b * rows.c ** shift)
    return rows.assign(k=rng.choice(list("pqrs"), n, p=np.array([3, 2 + shift, 2 - shift, 3]) / 10))
A, B = draw(0), draw(0.3)
both, p = pd.concat([A, B]), rng.random(2 * n)
y = rng.random(2 * n) < p**2
def words(odds):
    letters = rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), (n, 16), p=odds / odds.sum())
    return [w[:k] for w, k in zip(letters.view("U16")[:, 0].tolist(), rng.integers(10, 17, n))]
before, after = words(np.ones(20)), words(np.linspace(1, 1.5, 20))
def simulator(theta, rng):
    return rng.normal(theta**2 + theta[:, ::-1], 0.2)
import retilt
"""
MEASURE = """
for turn in range(2):
    {before}
    start = time.perf_counter()
    {call}
    print(time.perf_counter() - start)
"""
FIT = "r = retilt.fit(A, to=B)"
DENSITY = "r = retilt.density(both[['a', 'b']])"
POSTERIOR = (
    "from scipy.stats import norm; "
    "r = retilt.inference.fit(simulator, prior=[norm()] * 2, budget=n // 5 + 800)"
)
CALLS = {  # what is timed, and what comes before it
    "fit": (FIT + "; r.weights", ""),
    "fit, 20 replicates": ("retilt.fit(A, to=B, replicates=20).replicate_weights", ""),
    "match": ("retilt.match(A, to=B, on=list(B)).weights", ""),
    "check": ("retilt.check(A, to=B, weighted=np.ones(n)).diagnostics.verdict", ""),
    "result.summary": ("r.summary()", FIT),
    "result.mean": ("r.mean('a', by='k')", FIT),
    "result.difference": ("r.difference('a')", FIT),
    "result.explain": ("r.explain().table", FIT),
    "result.report": ("r.report('report.html')", FIT),
    "tilt.apply": ("r.tilt.apply(both).weights", FIT),
    "tilt.save, load": ("r.tilt.save('m'); retilt.load('m')", FIT),
    "TreeClassifier.fit": ("retilt.TreeClassifier(max_depth=8).fit(both, y)", ""),
    "density (2 columns)": (DENSITY, ""),
    "density.logpdf, sample": ("r.logpdf(r.sample(2 * n))", DENSITY),
    "mutual_information": ("retilt.mutual_information(both[['a', 'b']], both[['c', 'd']])", ""),
    "selection.fit": ("retilt.selection.fit(before, to=after).weights", ""),
    "inference.fit (1,000 and 20,800 runs)": (POSTERIOR, ""),
    "posterior.sample (10,000 draws)": ("r.sample([1, 0], 10_000)", POSTERIOR),
    "recalibration.fit": ("retilt.recalibration.fit(p, to=y)", ""),
    "recalibration.fit, features": ("retilt.recalibration.fit(p, to=y, features=both)", ""),
}
COMMANDS = [
    "fit a.csv --to b.csv -o out.csv --save m",
    "match a.csv --to b.csv --on a b k -o out.csv",
    "apply m a.csv -o out.csv",
    "check out.csv --to b.csv --weighted retilt_weight",
    "losses",
    "demo --rows {half}",
]


def python(folder: str, *words: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, words)], cwd=folder, text=True)


def main() -> None:
    def wanted(name: str) -> bool:
        return any(word in name for word in sys.argv[1:] or [""])

    print("| seconds | 2,000 rows, cold | warm | 200,000 rows, cold | warm |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (call, before) in CALLS.items():
            if wanted(name):
                code = SETUP + MEASURE.format(call=call, before=before)
                times = [t for rows in SIZES for t in python(folder, "-c", code, rows).split()]
                print(f"| {name} |", " | ".join(f"{float(t):.2f}" for t in times), "|", flush=True)
        lines = {command: [] for command in COMMANDS}
        for rows in SIZES if wanted("commands") else ():
            save = "A.to_csv('a.csv', index=False); B.to_csv('b.csv', index=False)"
            python(folder, "-c", SETUP + save, rows)
            for command, times in lines.items():
                start = time.perf_counter()
                python(folder, "-m", "retilt", *command.format(half=rows // 2).split())
                times.append(f"{time.perf_counter() - start:.2f}")
        for command, times in lines.items() if wanted("commands") else ():
            print(f"| `retilt {command.split()[0]}` |", " | | ".join(times), "| |")


if __name__ == "__main__":
    main()
