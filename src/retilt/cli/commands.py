"""The commands' names, options and help. Their work is imported when one runs."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from retilt import __version__
from retilt.cli.options import Names, Rows, Running, Samples, Shaping, Shown, Written

app = App(
    name="retilt",
    help="Weight one sample to look like another, and learn whether that worked.",
    help_format="plaintext",
    version=__version__,
)

Save = Annotated[Path | None, Parameter(group="Output", help="Save the fitted model here.")]
ROWS, SAMPLES, SHAPING, SHOWN, WRITTEN = Rows(), Samples(), Shaping(), Shown(), Written()
RUNNING = Running()


@app.command(sort_key=1)
def fit(
    reference: Path,
    /,
    *,
    to: Path,
    exact: Names = None,
    sequence: str | None = None,
    energy: Literal["blend", "linear", "trees", "network"] = "blend",
    method: Literal["nce", "maxent", "infonce"] = "nce",
    save: Save = None,
    samples: Samples = SAMPLES,
    rows: Rows = ROWS,
    shaping: Shaping = SHAPING,
    written: Written = WRITTEN,
    shown: Shown = SHOWN,
    running: Running = RUNNING,
) -> None:
    """Learn the whole difference between two samples, and weight it away.

    Parameters
    ----------
    reference
        The sample to weight: CSV, Parquet, Arrow, Excel, SPSS, Stata, FASTA or ROOT
        (file.root:tree); or a folder or a quoted glob of CSV or Parquet files.
    to
        The data that it should resemble.
    exact
        Columns whose means or shares must also match exactly.
    sequence
        A column of sequences, such as junction_aa; in FASTA it is named sequence.
    energy
        The kind of model.
    method
        Tell the samples apart (nce), match averages (maxent), or pick the data row (infonce).
    """
    import retilt
    from retilt.cli.job import Job

    job = Job([reference, to], running, written, shown, save, shaping.replicates)
    kind = {"linear": "Linear", "trees": "Trees", "network": "Network"}.get(energy)
    job.finish(
        retilt.fit(
            job.samples[0], to=job.samples[1], exact=exact, method=method, total=job.total,
            sequence=sequence,
            energy=getattr(retilt, kind)() if kind else None, **vars(samples), **vars(rows),
            **vars(shaping), **job.running,
        )
    )  # fmt: skip


@app.command(sort_key=2)
def match(
    sample: Path,
    /,
    *,
    targets: Path | None = None,
    to: Path | None = None,
    bounds: Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True)] = None,
    tolerance: float = 0.0,
    save: Save = None,
    samples: Samples = SAMPLES,
    rows: Rows = ROWS,
    shaping: Shaping = SHAPING,
    written: Written = WRITTEN,
    shown: Shown = SHOWN,
    running: Running = RUNNING,
) -> None:
    """Hit averages exactly: raking, calibration and entropy balancing.

    Parameters
    ----------
    sample
        The sample to weight.
    targets
        A file with the columns variable, level and target. An empty level means a mean.
    to
        Instead, a sample whose averages of the --on columns are the targets.
    bounds
        Lowest and highest ratio of final to starting weight.
    tolerance
        How far each average may miss, in standard deviations.
    """
    import retilt
    from retilt.cli.job import Job

    if bool(targets) == bool(to) or bool(to) != bool(samples.on):
        raise retilt.RetiltError("Give either --targets FILE, or --to DATA with --on COLUMN ...")
    samples_given = [sample, to] if to else [sample]
    job = Job(samples_given, running, written, shown, save, shaping.replicates, targets=targets)
    job.finish(
        retilt.match(
            job.samples[0], to=job.samples[1], bounds=bounds, tolerance=tolerance, total=job.total,
            **vars(samples), **vars(rows), **vars(shaping), **job.running,
        )
    )  # fmt: skip


@app.command(sort_key=3)
def apply(
    model: Path,
    file: Path,
    /,
    *,
    rows: Rows = ROWS,
    written: Written = WRITTEN,
    shown: Shown = SHOWN,
    running: Running = RUNNING,
) -> None:
    """Weight new rows with a saved model.

    Parameters
    ----------
    model
        A file written by --save.
    file
        The rows to weight.
    """
    import retilt
    from retilt.cli.job import Job

    tilt = retilt.load(model)
    job = Job([file], running, written, shown, None, len(tilt.replicates), model, tilt.schema)
    job.finish(tilt.apply(job.samples[0], total=job.total, **vars(rows), **job.running))


@app.command(sort_key=4)
def check(
    reference: Path,
    /,
    *,
    to: Path,
    weighted: str,
    samples: Samples = SAMPLES,
    rows: Rows = ROWS,
    shown: Shown = SHOWN,
    running: Running = RUNNING,
) -> None:
    """Judge weights that were made elsewhere.

    Parameters
    ----------
    reference
        The weighted sample.
    to
        The data that it should resemble.
    weighted
        Column of the final weights.
    """
    import retilt
    from retilt.cli.job import Job

    job = Job([reference, to], running, None, shown)
    options = vars(samples) | vars(rows) | job.running
    job.finish(retilt.check(job.samples[0], to=job.samples[1], weighted=weighted, **options))


@app.command(sort_key=5)
def losses(*name: str) -> None:
    """Show the fifteen names of the two losses, or one name's formula.

    Parameters
    ----------
    name
        A loss's name, such as gini or cross-entropy.
    """
    from retilt.cli.names import describe_losses

    print(describe_losses(" ".join(name)))


@app.command(sort_key=6)
def demo(*, rows: int = 50_000, seed: int = 0, report: Path | None = None) -> None:
    """Run the whole job on simulated samples, and show the truth beside the result.

    Parameters
    ----------
    rows
        Rows in each sample.
    seed
        Seed for the simulation.
    report
        Write an HTML report here.
    """
    from retilt.cli.demo import run_demo

    run_demo(rows, seed, report)


@app.command(sort_key=7)
def playground(*, port: int = 0, browser: bool = True) -> None:
    """Open a page that teaches the idea, served to this computer only.

    Parameters
    ----------
    port
        The port on 127.0.0.1; 0 takes a free one.
    browser
        Open the page in a browser.
    """
    from retilt.playground import serve

    serve(port, browser=browser)
