"""What every weighting command does around its call: check paths, read, write, and summarise."""

import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retilt.cli.options import Shown, Written
from retilt.errors import OverlapError, RetiltError
from retilt.storage import replacing
from retilt.tables.files import check_output, read_files, write_file
from retilt.tables.places import locate

if TYPE_CHECKING:
    from retilt.result import Result
    from retilt.tables.schema import Schema

LONG_WORK_CELLS = 5_000_000


class Job:
    """Refuses a bad output before any work is done."""

    def __init__(
        self,
        inputs: Sequence[Path],
        written: Written | None,
        shown: Shown,
        save: Path | None = None,
        replicates: int = 0,
        model: Path | None = None,
        schema: "Schema | None" = None,
    ) -> None:
        self.written, self.shown, self.save = written, shown, save
        places = [locate(path) for path in inputs]
        self.output = locate(written.output, places[0]) if written and written.output else None
        outputs = [self.output.path if self.output else None, save, shown.report]
        _check_paths([*(place.path for place in places), model], outputs)
        self.files = read_files(places, schema)
        self.tables = [file.table for file in self.files]
        if written and self.output:
            names = [written.column, *self._replicate_names(replicates)]
            check_output(self.files[0], names, self.output)
            if taken := next(filter(None, map(self.tables[0].find, names)), None):
                raise RetiltError(
                    f"{inputs[0]} already has a column {taken!r}. Choose another name, as in "
                    f"--column {written.column}2."
                )

    @property
    def total(self) -> float | str | None:
        given = self.written.total if self.written else None
        try:
            return given if given in (None, "data") else float(given or "")
        except ValueError:
            raise RetiltError(f"--total {given}: give a number, or 'data'.") from None

    def progress(self, asked: bool | None) -> dict[str, Any]:
        long = sum(len(table) * len(table.names) for table in self.tables) > LONG_WORK_CELLS
        return {"progress": True if asked is None and long else asked}

    def _replicate_names(self, count: int) -> list[str]:
        assert self.written is not None
        return [f"{self.written.column}_rep{index + 1}" for index in range(count)]

    def finish(self, result: "Result") -> None:
        from retilt.report.summary import summary_text

        figures, problem = result.summary(), result.diagnostics.problem
        done = []
        # No file takes its name until all are written.
        with ExitStack() as stack:
            if self.shown.report:
                result.report(stack.enter_context(replacing(self.shown.report)))
                done.append(f"Wrote the report to {self.shown.report}")
            if self.save and not problem:
                result.tilt.save(stack.enter_context(replacing(self.save)))
                done.append(f"Wrote the model to {self.save}")
            if self.written and self.output and not problem:
                added = {self.written.column: result.weights}
                if count := figures.get("replicates"):
                    added |= dict(zip(self._replicate_names(count), result.replicate_weights.T))
                    figures["declare"] = _declarations(self.written.column, count)
                scratch = stack.enter_context(replacing(self.output.path))
                write_file(self.files[0], added, self.output, scratch)
                done.append(
                    f"Wrote the weights to {self.output}, as the column {self.written.column}"
                )
                done += [
                    f"  In {tool}: {line}" for tool, line in figures.get("declare", {}).items()
                ]
            elif self.written and not problem:
                done.append("Add -o FILE to write the weights.")
        if self.shown.json:
            print(json.dumps(figures, indent=2, allow_nan=False))
        else:
            print(summary_text(figures), *[""] * bool(done), *done, sep="\n")
        if problem:
            sys.stdout.flush()
            raise OverlapError(f"No usable weights. {problem}")


def _check_paths(read: Sequence[Path | None], written: Sequence[Path | None]) -> None:
    inputs, outputs = [*filter(None, read)], [*filter(None, written)]
    for output in outputs:
        if output.is_dir() or not output.resolve().parent.is_dir():
            cause = "it is a folder" if output.is_dir() else "its folder does not exist"
            raise RetiltError(f"Cannot write {output}: {cause}.")
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise RetiltError(
                f"{output} is an input, and is never overwritten. Choose another name."
            )
    for first, second in combinations(outputs, 2):
        if first.resolve() == second.resolve():
            raise RetiltError(f"{first} is named for two outputs. Give each its own name.")


def _declarations(column: str, count: int) -> dict[str, str]:
    """Lines to paste; a name that is not a plain word could be read as code, and is left blank."""
    name = column if column.isascii() and column.isidentifier() else "COLUMN"
    return {
        "R": f'svrepdesign(data = d, weights = ~{name}, repweights = "{name}_rep[0-9]+", '
        'type = "bootstrap", combined.weights = TRUE)',
        "Stata": f"svyset [pweight = {name}], bsrweight({name}_rep1-{name}_rep{count}) "
        "vce(bootstrap)",
    }
