"""A sample that is read in pieces: files, a Dask frame, or a table beside one of those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import methodcaller
from typing import Any

from retilt.errors import RetiltError
from retilt.streaming import cluster
from retilt.streaming.listing import list_parts
from retilt.streaming.parts import FilePart, FramePart, Piece
from retilt.streaming.passes import Local, Stream
from retilt.tables.places import Place
from retilt.tables.table import Table, as_table


@dataclass(frozen=True)
class Source:
    """`head` has every column, and few rows or none. `remote` parts are read by Dask's workers."""

    role: str
    head: Table
    parts: Sequence[FilePart | FramePart] = ()
    frame: Any = None
    remote: bool = False
    passes: "count[int]" = field(default_factory=lambda: count(1))

    @classmethod
    def of_files(cls, places: Sequence[Place], role: str, *, remote: bool = False) -> "Source":
        parts = list_parts(places)
        names = list(dict.fromkeys([*parts[0].names, *parts[0].constants]))
        first = next((piece for part in parts for piece in part.read(names)), None)
        if first is None:
            raise RetiltError(f"There are no rows in {role}.")
        first.table.role = role
        return cls(role, first.table, parts, remote=remote)

    @classmethod
    def of_frame(cls, frame: Any, role: str) -> "Source":
        return cls(role, as_table(frame._meta, role), frame=frame, remote=True)

    @classmethod
    def of_table(cls, table: Table) -> "Source":
        return cls(table.role, table, [FramePart(0, table)])

    @property
    def places(self) -> list[Place]:
        return list(dict.fromkeys(part.place for part in self.parts if isinstance(part, FilePart)))

    def known(self, columns: Sequence[object]) -> list[str]:
        """Those of the columns that it has, as it spells them."""
        found = (self.head.find(name) for name in columns if name is not None)
        return list(dict.fromkeys(name for name in found if name is not None))

    def stream(self, columns: Sequence[object], *, here: bool = False) -> Stream:
        names = self.known(columns)
        if not self.remote or (here and self.frame is None):
            return Local(self.role, self.passes, partial(self._pieces, names))
        parts = (
            self.parts if self.frame is None else cluster.frame_parts(self.frame, self.role, names)
        )
        return cluster.Cluster(self.role, self.passes, parts, methodcaller("read", names))

    def _pieces(self, names: Sequence[str]) -> Iterator[Piece]:
        for part in self.parts:
            yield from part.read(names)
