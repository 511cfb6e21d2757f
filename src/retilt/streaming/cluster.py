"""The same passes on Dask. Rows stay on the workers, which redo a lost worker's share."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.streaming.parts import FramePart, Piece
from retilt.streaming.passes import Stream, alone
from retilt.study.reading import OUTPUT_COLUMN
from retilt.tables.table import as_table

if TYPE_CHECKING:
    from retilt.streaming.sources import Source

R = TypeVar("R")


@dataclass(frozen=True)
class Cluster(Stream):
    """Each of `parts` is a delayed value that `read` turns into pieces."""

    parts: Sequence[Any]
    read: Callable[[Any], Iterable[Any]] = iter

    def _tasks(self, work: Callable[[Any], Any], stage: str) -> list[Any]:
        import dask

        self.begin(stage)
        shared = dask.delayed(partial(_run, work, self.read), pure=False, traverse=False)
        return [dask.delayed(_call, pure=False)(shared, part) for part in self.parts]

    def map(self, work: Callable[[Any], R], stage: str) -> Iterator[R]:
        import dask

        with _quietly():
            done = dask.compute(*self._tasks(work, stage))
        return (result for results in done for result in results)

    @contextmanager
    def keeping(self, work: Callable[[Any], Any], stage: str) -> Iterator[Stream]:
        import dask

        tasks = self._tasks(work, stage)
        with _quietly():  # only a cluster's workers can spill to disk
            kept = dask.persist(*tasks) if has_client() else tasks
        yield replace(self, parts=kept, read=iter)


def _run(work: Callable[[Any], R], read: Callable[[Any], Iterable[Any]], part: Any) -> list[R]:
    return [alone(work, piece) for piece in read(part)]


def _call(function: Callable[[Any], R], argument: Any) -> R:
    return function(argument)


@contextmanager
def _quietly() -> Iterator[None]:
    """The model travels in the graph: scattered data would not outlive its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def is_dask_frame(given: object) -> bool:
    return hasattr(given, "__dask_graph__") and hasattr(given, "columns")


def has_client() -> bool:
    try:
        return "distributed" in sys.modules and bool(sys.modules["distributed"].default_client())
    except ValueError:
        return False


def connect(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=10)
    except ImportError:
        raise RetiltError("A cluster needs Dask: pip install 'retilt[dask]'") from None
    except (OSError, ValueError) as error:
        raise RetiltError(f"Cannot reach a Dask scheduler at {address}: {error}.") from error


def frame_parts(frame: Any, role: str, columns: Sequence[str]) -> list[Any]:
    import dask

    partitions = _selected(frame, columns).to_delayed()
    return [dask.delayed(_frame_part)(k, rows, role) for k, rows in enumerate(partitions)]


def _selected(frame: Any, columns: Sequence[str]) -> Any:
    return frame[[name for name in frame.columns if str(name) in columns]]


def _frame_part(index: int, rows: pd.DataFrame, role: str) -> FramePart:
    return FramePart(index, as_table(rows, f"partition {index} of {role}"))


def weights_series(
    source: "Source", columns: Sequence[str], weigh: Callable[[Piece], Array]
) -> Any:
    """A Dask Series with the frame's partitions and index."""
    frame, role, name = source.frame, source.role, OUTPUT_COLUMN

    def one(rows: pd.DataFrame, partition_info: Any = None) -> pd.Series:
        part = _frame_part(partition_info["number"], rows, role)
        weights = [pd.Series(alone(weigh, piece)) for piece in part.read(columns)]
        joined = pd.concat([pd.Series(dtype=float), *weights])
        return joined.set_axis(rows.index).rename(name)

    meta = pd.Series(dtype=float, name=name, index=frame._meta.index)
    return _selected(frame, columns).map_partitions(one, meta=meta)
