"""What `fit`, `match`, `check` and `apply` return."""

import html
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from retilt.arrays import Array
from retilt.diagnostics import Diagnostics
from retilt.diagnostics.findings import NOTABLE_UNCOVERED
from retilt.errors import OverlapError, RetiltError
from retilt.estimates import Estimate, Estimator
from retilt.report.summary import summarise, summary_text
from retilt.runtime import Progress, lazy, running
from retilt.storage import FilePath
from retilt.streaming.output import Output
from retilt.study.reading import OUTPUT_COLUMN
from retilt.tilt import Tilt
from retilt.weighting import Weighting

if TYPE_CHECKING:
    from retilt.explain import Explanation


class Result:
    """Weights, the function behind them, and what is needed to judge and use them."""

    def __init__(self, weighting: Weighting, output: Output | None = None) -> None:
        self._weighting = weighting
        self._output = output or Output(weighting.study.reference.table, [], weighting)
        self.diagnostics = Diagnostics(weighting)

    @lazy
    def weights(self) -> Array:
        """One per reference row, in its order. Raises OverlapError if none can do the job."""
        self._require_usable()
        with running(self._weighting.study.threads):
            return self._output.weights()

    def _require_usable(self) -> None:
        if self.diagnostics.problem:
            raise OverlapError(self.diagnostics.problem)

    def write(
        self, path: FilePath, column: str = OUTPUT_COLUMN, *, progress: Progress = None
    ) -> None:
        """The rows of a reference that was given as a path, with their weights and replicates."""
        self._require_usable()
        with running(self._weighting.study.threads, progress):
            self._output.write(Path(path), column)

    @lazy
    def tilt(self) -> Tilt:
        """The fitted function alone."""
        if self._weighting.tilt is None:
            raise RetiltError(
                "check() judges weights made elsewhere, so it has no tilt. Use fit()."
            )
        return replace(self._weighting.tilt, problem=self.diagnostics.problem)

    @property
    def replicate_weights(self) -> Array:
        """One line a row and one column a bootstrap replicate."""
        if self._weighting.replicates is None:
            raise RetiltError("There are no replicates. Pass replicates=200 to fit or match.")
        self._require_usable()
        return self._weighting.replicates.reference.T.copy()

    @property
    def failed_replicates(self) -> int:
        return len(self._weighting.replicates.failed) if self._weighting.replicates else 0

    def mean(self, values: Any, *, by: Any = None) -> "Estimate | pd.DataFrame":
        """The weighted mean of a column or an array. A category, or `by`, gives a table."""
        with running(self._weighting.study.threads):
            return self._estimator.mean(values, by)

    def difference(
        self, values: Any, *, by: Any = None, between: Any = None
    ) -> "Estimate | pd.DataFrame":
        """The data's mean less the weighted reference's, or one group's less another's.

        `between` is a column of two levels (the later less the earlier), or (column, one, other).
        """
        with running(self._weighting.study.threads):
            return self._estimator.difference(values, by, between)

    def estimate(self, statistic: Callable[[Array], float]) -> Estimate:
        """Any function of the weights, with its error from the replicates."""
        return self._estimator.statistic(statistic)

    @lazy
    def _estimator(self) -> Estimator:
        self._require_usable()
        uncovered = self.diagnostics.uncovered
        rest = f"{uncovered:.1%} of the data is uncovered; this describes the rest."
        some = f"From a random subsample of {len(self._weighting.weights):,} rows."
        notes = [rest] * (uncovered > NOTABLE_UNCOVERED) + [some] * bool(self._weighting.tally)
        return Estimator(self._weighting, " ".join(notes))

    def explain(self) -> "Explanation":
        """Which columns and pairs make the difference, and each one's curve."""
        return self._explanation

    @lazy
    def _explanation(self) -> "Explanation":
        from retilt.explain import Explanation

        with running(self._weighting.study.threads):
            return Explanation(self._weighting)

    def report(self, path: FilePath) -> None:
        """Write one HTML page that opens offline."""
        from retilt.report.page import write_report

        write_report(path, self.diagnostics, self.explain() if self._weighting.tilt else None)

    def summary(self) -> dict[str, Any]:
        """The main figures, as plain values that JSON can hold."""
        return summarise(self.diagnostics)

    def __str__(self) -> str:
        return summary_text(self.summary())

    def __repr__(self) -> str:
        found = self.diagnostics
        return f"Result(rows={found.rows:,}, ess={found.ess:,.0f}, verdict={found.verdict!r})"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
