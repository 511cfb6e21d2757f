"""The weights of every row: as an array, as a Dask Series, or beside its cells in a file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from retilt.arrays import Array
from retilt.errors import RetiltError
from retilt.storage import check_paths, replacing
from retilt.streaming import cluster
from retilt.streaming.inputs import Inputs, as_source, head
from retilt.streaming.listing import STREAMED
from retilt.streaming.parts import FilePart, Piece, readable
from retilt.streaming.sources import Source
from retilt.tables import files
from retilt.tables.formats import delimited
from retilt.tables.formats.base import File
from retilt.tables.places import Place, locate
from retilt.tables.table import Table, find_name
from retilt.weighting import Weighting

Weigh = Callable[[Piece], Array]


@dataclass(frozen=True)
class Rule:
    """Weights any piece of the reference, from its `columns`."""

    weigh: Weigh
    columns: Sequence[str | None] = ()
    factor: float = 1.0

    def __call__(self, piece: Piece) -> Array:
        return self.weigh(piece) * self.factor


@dataclass(frozen=True)
class Output:
    """The reference as it was given; `rules` give its weights, and then any replicates'."""

    reference: Table | File | Source
    inputs: Sequence[Place]
    weighting: Weighting
    rules: Sequence[Rule] = ()

    def weights(self) -> Array:
        source = self.reference
        if isinstance(source, Source) and source.frame is not None:
            names = source.known(self.rules[0].columns) or source.head.names[:1]
            return cluster.weights_series(source, names, self.rules[0])  # type: ignore[no-any-return]
        if self.weighting.tally is None:
            return self.weighting.weights.copy()  # editing it must not change the estimates
        weights, first = np.empty(self.weighting.tally.rows), 0
        stream = as_source(source).stream(self.rules[0].columns, here=True)
        for own in stream.map(self.rules[0], "weighting"):
            weights[first : (first := first + len(own))] = own
        return weights

    def write(self, path: Path, column: str) -> None:
        source, replicates = self.reference, self.weighting.replicates
        lines = [] if replicates is None else list(replicates.reference)
        names = added_names(column, len(lines))
        place = check_output(source, self.inputs, path, names)
        if isinstance(source, Source):
            _write_pieces(source, dict(zip(names, self.rules)), place)
        elif isinstance(source, File):
            with replacing(place.path) as scratch:
                files.write_file(source, dict(zip(names, [self.weights(), *lines])), place, scratch)


def output_of(inputs: Inputs, weighting: Weighting, rule: Rule | None) -> Output:
    places = [place for given in inputs.given for place in places_of(given)]
    rules = [rule] if rule else []
    if inputs.draws and not inputs.partial:
        lines = weighting.replicates.reference if weighting.replicates else ()
        starts = inputs.draws[0].places.starts
        rules = [Rule(partial(_looked_up, starts, own)) for own in (weighting.weights, *lines)]
    return Output(inputs.given[0], places, weighting, rules)


def _looked_up(starts: dict[int, int], values: Array, piece: Piece) -> Array:
    first = starts[piece.part] + piece.offset
    return values[first : first + len(piece.table)]


def places_of(given: Table | File | Source) -> list[Place]:
    if isinstance(given, Table):
        return []
    return [given.place] if isinstance(given, File) else given.places


def added_names(column: str, replicates: int) -> list[str]:
    return [column, *(f"{column}_rep{index + 1}" for index in range(replicates))]


def check_output(
    source: Table | File | Source, inputs: Sequence[Place], path: Path, names: Sequence[str]
) -> Place:
    """Refuse what cannot be written; the command asks before it does any work."""
    if not (own := places_of(source)):
        raise RetiltError(
            "write() needs a reference that was given as a path. Add result.weights to your "
            "frame, and save that."
        )
    place = locate(path, own[0])
    check_paths([given.path for given in inputs], [place.path])
    if taken := next(filter(None, map(head(source).find, names)), None):
        raise RetiltError(
            f"{own[0]} already has a column {taken!r}. Choose another name, as in "
            f"--column {names[0]}2."
        )
    if isinstance(source, File):
        files.check_output(source, names, place)
    elif place.format not in STREAMED:
        raise RetiltError(f"Cannot write {place}: rows read in pieces go to Parquet or CSV.")
    return place


def _write_pieces(source: Source, added: dict[str, Rule], place: Place) -> None:
    tables = source.stream(source.head.names, here=True).map(partial(_extended, added), "writing")
    first = source.parts[0]
    assert isinstance(first, FilePart)
    with replacing(place.path) as scratch:
        if place.format == "delimited":
            batches = (batch for table in tables for batch in table.to_batches(20_000))
            delimited.write_batches(batches, first.layout, first.place, place, scratch)
            return
        try:
            _write_parquet(scratch, tables, _schema(source, added))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise RetiltError(f"Cannot write {place}: {error}") from error


def _extended(added: dict[str, Rule], piece: Piece) -> pa.Table:
    cells = piece.cells
    assert cells is not None
    for name, weigh in added.items():
        cells = cells.append_column(name, pa.array(weigh(piece)))
    return cells


def _schema(source: Source, added: dict[str, Rule]) -> pa.Schema:
    """Types that hold every file's values. CSV's cells stay text."""
    types: dict[str, set[pa.DataType]] = {name: set() for name in source.head.names}
    for place in source.places if source.places[0].format == "parquet" else ():
        with readable(place):
            schema = pyarrow.parquet.read_schema(place.path)
        for name, found in types.items():
            if own := find_name(name, schema.names):
                found.add(schema.field(own).type)
    fields = [pa.field(name, _common(found or {pa.string()})) for name, found in types.items()]
    return pa.schema([*fields, *(pa.field(name, pa.float64()) for name in added)])


def _common(types: set[pa.DataType]) -> pa.DataType:
    if len(types) > 1:
        types = {own.value_type if pa.types.is_dictionary(own) else own for own in types}
    schemas = [pa.schema([("x", own)]) for own in types]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]


def _write_parquet(path: Path, tables: Iterator[pa.Table], schema: pa.Schema) -> None:
    # Dictionaries for measured numbers double the time and save nothing.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=repeating) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))
