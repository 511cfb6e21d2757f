"""A pass runs one function on every piece of a sample, and gives the results in order."""

import pickle
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from retilt.errors import RetiltError
from retilt.runtime import announce, flowing, running

R = TypeVar("R")


@dataclass(frozen=True)
class Stream(ABC):
    role: str
    passes: "count[int]"

    def begin(self, stage: str) -> None:
        announce(f"Pass {next(self.passes)} over {self.role}: {stage}")

    @abstractmethod
    def map(self, work: Callable[[Any], R], stage: str) -> Iterator[R]: ...

    @abstractmethod
    def keeping(self, work: Callable[[Any], Any], stage: str) -> AbstractContextManager["Stream"]:
        """The results of a pass as a stream, which is cheaper to pass over again than this one."""


def alone(work: Callable[[Any], R], piece: Any) -> R:
    """Pieces run side by side, so each takes one thread."""
    with running(1):
        return work(piece)


@dataclass(frozen=True)
class Local(Stream):
    pieces: Callable[[], Iterator[Any]]

    def map(self, work: Callable[[Any], R], stage: str) -> Iterator[R]:
        self.begin(stage)
        return flowing(partial(alone, work), self.pieces())

    @contextmanager
    def keeping(self, work: Callable[[Any], Any], stage: str) -> Iterator[Stream]:
        # The file has no name, so it is gone however the process ends.
        with tempfile.TemporaryFile() as file:
            kept = 0
            try:
                for item in self.map(work, stage):
                    pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
                    file.flush()
                    kept += 1
            except OSError as error:
                file.raw.close()  # or closing would try to write the rest
                raise RetiltError(
                    f"Cannot keep a scratch copy in {tempfile.gettempdir()}: {error.strerror}. "
                    "Free some space, or set TMPDIR to a larger disk."
                ) from error

            def again() -> Iterator[Any]:
                file.seek(0)
                return (pickle.load(file) for _ in range(kept))

            yield replace(self, pieces=again)
