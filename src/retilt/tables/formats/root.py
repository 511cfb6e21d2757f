"""ROOT trees and RNTuples. Branches with one value an event are columns; the others ride along."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from retilt.errors import RetiltError, listed
from retilt.tables.formats.base import Added, File
from retilt.tables.places import Place
from retilt.tables.table import as_table

_RNTUPLE = "ROOT::RNTuple"
_KINDS = ("TTree", "TNtuple", "TNtupleD", _RNTUPLE)


@dataclass(frozen=True, kw_only=True)
class Tree(File):
    title: str
    kind: str
    counters: dict[str, str]  # the branch that holds each list's length


def read(place: Place) -> File:
    uproot, awkward = place.needs("uproot"), place.needs("awkward")
    with place.open() as file, uproot.open(file) as folder:
        kinds = folder.classnames(cycle=False, filter_classname=_KINDS)
        title = place.part or (next(iter(kinds)) if len(kinds) == 1 else "")
        if (plain := title.split(";")[0]) not in kinds:
            wanted = f"has no tree {title!r}" if title else f"has {len(kinds)} trees"
            advice = f" Name one of {listed(kinds)}, as in {place.path}:{next(iter(kinds), '')}."
            raise RetiltError(f"{place.path} {wanted}.{advice * bool(kinds)}")
        tree = folder[title]
        cells = awkward.to_arrow_table(tree.arrays(), extensionarray=False)
        branches = tree.values() if kinds[plain] != _RNTUPLE else []
        counters = {b.name: b.count_branch.name for b in branches if b.count_branch is not None}
    cells = cells.replace_schema_metadata()
    flat = [field.name for field in cells.schema if not pa.types.is_nested(field.type)]
    table = as_table(cells.select(flat), str(place))
    return Tree(place, table, cells, title=plain, kind=kinds[plain], counters=counters)


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    uproot, awkward = place.needs("uproot"), place.needs("awkward")
    table = file.extended(added)
    branches = {
        name: awkward.drop_none(awkward.from_arrow(_filled(cells)))  # none are left but in lists
        for name, cells in zip(table.column_names, table.columns)
    }
    source = file if isinstance(file, Tree) else None
    title = place.part or (source.title if source else "tree")
    counters = source.counters if source else {}
    with uproot.recreate(scratch) as folder:
        if source and source.kind == _RNTUPLE:
            folder.mkrntuple(title, branches)
        else:
            folder.mktree(title, branches, counter_name=lambda n: counters.get(n, f"n{n}"))


def _filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """ROOT has no missing values, dates or categories: they become NaN or text."""
    kind = cells.type
    if pa.types.is_nested(kind):
        return cells
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return cells.cast(pa.float64()).fill_null(float("nan")) if cells.null_count else cells
    return cells.cast(pa.string()).fill_null("")
