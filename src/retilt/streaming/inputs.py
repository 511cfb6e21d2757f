"""One call's samples, whatever they came as: held whole, or drawn from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from retilt.errors import InfeasibleError, RetiltError, require_number
from retilt.observables import Observable
from retilt.streaming.census import Census, Key, Plan
from retilt.streaming.cluster import is_dask_frame
from retilt.streaming.drawing import Draw
from retilt.streaming.listing import is_path, is_small, list_places
from retilt.streaming.memory import Memory, row_bytes, spare_bytes
from retilt.streaming.sources import Source
from retilt.study import Side, Study, choose_columns, read_study
from retilt.study.reading import read_side
from retilt.tables.files import read_file
from retilt.tables.formats.base import File
from retilt.tables.table import Table, TextTable, as_names
from retilt.tables.tensors import as_rows
from retilt.tilt import Tilt

CLUSTER_ROWS = 2_000_000  # the most that come back from workers, unless memory= allows more
JUDGED_ROWS = 500_000  # of the rows that a finished model is applied to
OTHERS_DRAWN = 20  # shared columns that are not in use, and are diagnosed all the same


class Inputs:
    """`tables` are the samples; of one that is read in pieces, its head, and later its draw."""

    def __init__(self, memory: Memory, *, tensors: bool = False) -> None:
        self.memory, self.tensors = memory, tensors
        if memory is not None:
            spare_bytes(memory)
        self.given: list[Table | File | Source] = []
        self.tables: list[Table] = []
        self.draws: list[Draw] = []

    def open(self, given: Any, role: str) -> Table | File | Source:
        if isinstance(given, File | Source):
            return given
        if is_dask_frame(given):
            return Source.of_frame(given, role)
        if not is_path(given):
            return as_rows(given, role, tensors=self.tensors)
        places = list_places(given)
        if is_small(given, places, spare_bytes(self.memory) / 2):
            return read_file(places[0])
        return Source.of_files(places, role)

    def add(self, given: Any, role: str) -> Table:
        self.given.append(opened := self.open(given, role))
        self.tables.append(head(opened))
        return self.tables[-1]

    def whole(self) -> list[Table]:
        """The samples, for work that cannot be done in pieces."""
        for given in self.given:
            if isinstance(given, Source):
                raise RetiltError(
                    f"Sequences are read whole, but {given.role} would be read in pieces. Give "
                    "one file or one frame, and allow enough memory=."
                )
        return self.tables

    def small(self, given: Any, role: str) -> Table:
        """A table that is no sample."""
        opened = self.open(given, role)
        if isinstance(opened, Source):
            raise RetiltError(
                "To match a sample, name the columns in on= (--on). Targets are one small table."
            )
        return head(opened)

    @property
    def partial(self) -> bool:
        """Were any rows left undrawn?"""
        return not all(draw.complete for draw in self.draws)

    def study(
        self, on: Sequence[Any] | None, observables: Sequence[Observable] = (), **options: Any
    ) -> Study:
        """`read_study`, on a subsample where a sample is read in pieces."""
        if not any(isinstance(given, Source) for given in self.given):
            return read_study(self.tables, on, **options)
        reference, weights = self.tables[0], options["weights"]
        design = [options["clusters"], options["strata"], *options.get("reserved", ())]
        shared = choose_columns(self.tables, [*weights, *design])[0] if self.tables[1:] else []
        within = as_names(options.get("within"))
        named = [*(shared if on is None else on), *options.get("also", ()), *within]
        used = list(dict.fromkeys(map(reference.require, named)))
        others = [name for name in shared if name not in used][:OTHERS_DRAWN]
        coded = as_names(options["categorical"])
        self.draw(used, [*others, *design], weights, observables, within, coded, options["seed"])
        options["reserved"] = [*options.get("reserved", ()), *weights]
        options["weights"] = [
            *(
                draw.standing(given, argument, draw.census.tally.total)
                for draw, given, argument in zip(self.draws, weights, ("weights", "to_weights"))
            ),
            None,
        ][:2]
        study = read_study(self.tables, on, **options)
        unread = dict.fromkeys(set(study.others) - set(others), "not in on")
        return replace(study, others=others, left_out=study.left_out | unread)

    def side(self, tilt: Tilt, weights: Any, clusters: Any, strata: Any) -> Side:
        """The only sample, as a fitted tilt reads it."""
        if isinstance(self.given[0], Source):
            used = list(map(self.tables[0].require, tilt.columns))
            coded = [name for name, field in tilt.schema.items() if field.levels is not None]
            self.draw(used, [clusters, strata], [weights], coded=coded, most_rows=JUDGED_ROWS)
            weights = self.draws[0].standing(weights, "weights", self.draws[0].census.tally.total)
        return read_side(self.tables, 0, tilt.read(self.tables[0]), weights, clusters, strata)

    def draw(
        self,
        used: Sequence[str],
        extra: Sequence[Any],
        weights: Sequence[Any],
        observables: Sequence[Observable] = (),
        within: Sequence[Any] = (),
        coded: Sequence[Any] = (),
        seed: int = 0,
        most_rows: float = np.inf,
    ) -> None:
        """Count each side, share the memory among them, and draw."""
        require_number("seed", seed, 0, whole=True)
        sources = list(map(as_source, self.given))
        counted = []
        for source, given in zip(sources, weights):
            weight = (
                source.head.require(given) if given is not None and not np.ndim(given) else None
            )
            groups, columns = source.known(within), source.known(used)
            keys = _keys(source, columns, observables, groups)
            plan = Plan(
                source.known([*columns, weight]),
                keys,
                frozenset(source.known(coded)),
                groups,
                weight,
            )
            counted.append(Census.take(source.stream(plan.columns), plan))
        named = [name for name in extra if name is not None and not np.ndim(name)]
        columns_of = [s.known([*plan.columns, *named]) for s, (plan, _) in zip(sources, counted)]
        size = max(_row_size(s.head, names) for s, names in zip(sources, columns_of))
        room = min(most_rows, spare_bytes(self.memory) / size)
        if self.memory is None and any(source.remote for source in sources):
            room = min(room, CLUSTER_ROWS)
        rows = [census.tally.rows for _, census in counted]
        for side, (source, (plan, census)) in enumerate(zip(sources, counted)):
            most = max(room / len(rows), room - (sum(rows) - rows[side]))
            self.draws.append(
                Draw.take(source, plan, census, columns_of[side], most, (seed, 8, side))
            )
        self.tables[:] = [draw.table for draw in self.draws]

    @contextmanager
    def on_subsample(self, replicates: int) -> Iterator[None]:
        """Around a solve, which may see only some of the rows."""
        if replicates and self.partial:
            raise RetiltError("replicates= needs all rows in memory. Allow more memory=.")
        try:
            yield
        except InfeasibleError as error:
            if self.partial:
                error.args = (
                    f"{error} This was found on a subsample, which holds every level and each "
                    "column's extremes; all rows may allow slightly tighter limits.",
                )
            raise


def head(given: Table | File | Source) -> Table:
    if isinstance(given, Table):
        return given
    return given.table if isinstance(given, File) else given.head


def as_source(given: Table | File | Source) -> Source:
    return given if isinstance(given, Source) else Source.of_table(head(given))


def _keys(
    source: Source, columns: Sequence[str], observables: Sequence[Observable], groups: Sequence[str]
) -> list[Key]:
    """Each column, and each observable's cells, inside each group."""
    keys: list[Key] = [((name, ()),) for name in columns]
    for item in observables:
        binned = item.kind == "bins" and item.places is not None
        edges = tuple(np.unique(item.places or ()).tolist()) * binned
        keys.append(tuple((name, edges) for name in source.known(item.columns)))
    inside = tuple((name, ()) for name in groups)
    return list(dict.fromkeys((*inside, *key) for key in keys))


def _row_size(table: Table, names: Sequence[str]) -> int:
    texts = sum(
        isinstance(table, TextTable) or table.series(name).dtype.kind not in "fiubM"
        for name in names
    )
    return row_bytes(len(names), texts)
