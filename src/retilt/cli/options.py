"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Names = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]
Flag = Annotated[bool, Parameter(negative=())]


@Parameter(name="*", group="Rows")
@dataclass(kw_only=True)
class Rows:
    weights: str | None = None
    "Column of starting weights, which may be negative."
    clusters: str | None = None
    "Column that groups dependent rows."
    strata: str | None = None
    "Column of sampling strata."


@Parameter(name="*", group="Running")
@dataclass(kw_only=True)
class Running:
    threads: int | None = None
    "Threads to use; by default, all that the process is allowed."
    memory: str | None = None
    "Most memory to use, such as 2GB; by default, half of what is free. Larger files are streamed."
    scheduler: str | None = None
    "Address of a Dask scheduler, whose workers can read the files."
    progress: bool | None = None
    "Show progress on stderr; by default, on a terminal or for large files."


@Parameter(name="*", group="Samples")
@dataclass(kw_only=True)
class Samples:
    on: Names = None
    "Columns to weight on. fit and check default to the shared ones."
    to_weights: str | None = None
    "Column of the data's weights."
    categorical: Names = None
    "Columns whose numbers are codes."
    seed: int = 0
    "Seed for folds and replicates."


@Parameter(name="*", group="Weighting")
@dataclass(kw_only=True)
class Shaping:
    within: Names = None
    "Weight inside these columns' groups, and leave the groups' totals alone."
    loss: str = "log"
    "log or squared, by any of their names."
    cap: float | None = None
    "Largest final weight, in multiples of the mean."
    replicates: int = 0
    "Bootstrap replicates, written as further columns."


@Parameter(name="*", group="Output")
@dataclass(kw_only=True)
class Shown:
    report: Path | None = None
    "Write an HTML report here."
    json: Flag = False
    "Print the summary as JSON."


@Parameter(name="*", group="Output")
@dataclass(kw_only=True)
class Written:
    output: Annotated[Path | None, Parameter(alias="-o")] = None
    "Write the rows and their weights here, in the format that the name's ending gives."
    column: str = "retilt_weight"
    "Name of the weights' column."
    total: str | None = None
    "Scale the weights to this total: a number, or 'data'."
