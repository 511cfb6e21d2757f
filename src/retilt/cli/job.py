"""What every weighting command does around its call: check paths, read, write, and summarise."""

import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retilt.cli.options import Running, Shown, Written
from retilt.errors import OverlapError, RetiltError
from retilt.storage import check_paths, replacing
from retilt.streaming.cluster import connect
from retilt.streaming.inputs import head
from retilt.streaming.listing import is_small, list_places
from retilt.streaming.memory import spare_bytes
from retilt.streaming.output import added_names, check_output
from retilt.streaming.sources import Source
from retilt.tables.files import read_files
from retilt.tables.formats.base import File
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
        running: Running,
        written: Written | None,
        shown: Shown,
        save: Path | None = None,
        replicates: int = 0,
        model: Path | None = None,
        schema: "Schema | None" = None,
        targets: Path | None = None,
    ) -> None:
        self.written, self.shown, self.save = written, shown, save
        listed = [list_places(path) for path in inputs]
        self.output = written.output if written else None
        read = [place.path for places in listed for place in places]
        check_paths([*read, model, targets], [self.output, save, shown.report])
        spare = spare_bytes(running.memory) / len(inputs)
        self.client = connect(running.scheduler) if running.scheduler else None
        small = [not self.client and is_small(*both, spare) for both in zip(inputs, listed)]
        whole = [places[0] for places, fits in zip(listed, small) if fits]
        files = iter(read_files([*whole, locate(targets)] if targets else whole, schema))
        self.samples: list[File | Source] = [
            next(files) if fits else Source.of_files(places, str(path), remote=bool(self.client))
            for path, places, fits in zip(inputs, listed, small)
        ]
        self.samples += files
        if written and self.output:
            check_output(self.samples[0], [], self.output, added_names(written.column, replicates))
        tables = list(map(head, self.samples))
        long = not all(small) or sum(len(t) * len(t.names) for t in tables) > LONG_WORK_CELLS
        self.progress = True if running.progress is None and long else running.progress
        self.running: dict[str, Any] = {
            "threads": running.threads, "memory": running.memory, "progress": self.progress,
        }  # fmt: skip

    @property
    def total(self) -> float | str | None:
        given = self.written.total if self.written else None
        try:
            return given if given in (None, "data") else float(given or "")
        except ValueError:
            raise RetiltError(f"--total {given}: give a number, or 'data'.") from None

    def finish(self, result: "Result") -> None:
        from retilt.report.summary import summary_text

        figures, problem = result.summary(), result.diagnostics.problem
        done = []
        # No file takes its name until the last, the weights, is written.
        with ExitStack() as stack:
            if self.client:
                stack.enter_context(self.client)
            if self.shown.report:
                result.report(stack.enter_context(replacing(self.shown.report)))
                done.append(f"Wrote the report to {self.shown.report}")
            if self.save and not problem:
                result.tilt.save(stack.enter_context(replacing(self.save)))
                done.append(f"Wrote the model to {self.save}")
            if self.written and self.output and not problem:
                if count := figures.get("replicates"):
                    figures["declare"] = _declarations(self.written.column, count)
                result.write(self.output, self.written.column, progress=self.progress)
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


def _declarations(column: str, count: int) -> dict[str, str]:
    """Lines to paste; a name that is not a plain word could be read as code, and is left blank."""
    name = column if column.isascii() and column.isidentifier() else "COLUMN"
    return {
        "R": f'svrepdesign(data = d, weights = ~{name}, repweights = "{name}_rep[0-9]+", '
        'type = "bootstrap", combined.weights = TRUE)',
        "Stata": f"svyset [pweight = {name}], bsrweight({name}_rep1-{name}_rep{count}) "
        "vce(bootstrap)",
    }
