"""Threads and progress for one call, and passes over partitions of rows."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from retilt.errors import require_number

T = TypeVar("T")
R = TypeVar("R")
Progress = bool | Callable[[str], object] | None

PARTITION_ROWS = 65_536
MOST_IN_FLIGHT = 4  # one thread reads, so more would only take memory
SMALL_ROWS = 16_384  # below this, handing work to a thread costs more than it saves


@dataclass(frozen=True)
class _Run:
    pool: ThreadPoolExecutor | None
    show: Callable[[str], object] | None
    threads: int


# Workers start from an empty context, so a pass inside a worker runs in that worker.
_run: ContextVar[_Run | None] = ContextVar("run", default=None)


def allowed_threads() -> int:
    """The cores that this process may use, which may be far fewer than the node has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(ceil(int(quota) / int(period)))
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    return max(1, min(limits))


@cache
def _blas(scipy_loaded: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, so look again once it is loaded."""
    return ThreadpoolController()


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its own threads fight ours, and change the rounding."""
    with _blas("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


@contextmanager
def running(threads: int | None = None, progress: Progress = False) -> Iterator[None]:
    """Provide the thread pool and the progress line. Inside another run, use that one's."""
    if threads is not None:
        require_number("threads", threads, 1, whole=True)
    with ExitStack() as stack:
        stack.enter_context(single_blas())
        if _run.get() is None:
            count = threads or allowed_threads()
            pool = ThreadPoolExecutor(count) if count > 1 else None
            if pool:
                stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(_run.reset, _run.set(_Run(pool, _display(progress, stack), count)))
        yield


def _display(progress: Progress, stack: ExitStack) -> Callable[[str], object] | None:
    if callable(progress):
        return progress
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    if on_terminal and progress is not False:
        from rich.console import Console

        return stack.enter_context(Console(stderr=True).status("Starting")).update
    return (lambda stage: print(stage, file=sys.stderr)) if progress else None


def announce(stage: str) -> None:
    run = _run.get()
    if run and run.show:
        run.show(stage)


def each(work: Callable[[T], R], items: Iterable[T], rows: int = SMALL_ROWS + 1) -> list[R]:
    """`work` on every item, in order; on the pool if it covers enough `rows` to pay."""
    run, items = _run.get(), list(items)
    if run is None or run.pool is None or len(items) < 2 or rows <= SMALL_ROWS:
        return [work(item) for item in items]
    return list(run.pool.map(work, items))


def flowing(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`each` for items that must not all be in memory at once."""
    run = _run.get()
    if run is None or run.pool is None:
        yield from map(work, items)
        return
    waiting: deque[Future[R]] = deque()
    for item in items:
        waiting.append(run.pool.submit(work, item))
        if len(waiting) > min(run.threads, MOST_IN_FLIGHT):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def partitions(rows: int, size: int = PARTITION_ROWS) -> list[slice]:
    """Equal slices that depend on `rows` alone, so sums agree on any number of threads."""
    count = 1 if rows <= SMALL_ROWS else 4 * ceil(rows / (4 * size))
    return [slice(*ends) for ends in pairwise(rows * k // count for k in range(count + 1))]


def over_partitions(work: Callable[[slice], R], rows: int, size: int = PARTITION_ROWS) -> list[R]:
    return each(work, partitions(rows, size), rows)


class lazy(Generic[R]):
    """`functools.cached_property` without Python 3.11's lock, which all instances share."""

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> R:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value
