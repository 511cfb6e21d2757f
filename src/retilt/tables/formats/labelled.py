"""SPSS and Stata, whose columns hold codes that may have labels."""

from collections.abc import Callable, Collection
from itertools import compress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from retilt.tables import text
from retilt.tables.columns import MISSING, Category, label, loose
from retilt.tables.formats.base import Added, File
from retilt.tables.places import Place
from retilt.tables.table import Table


def read(place: Place) -> File:
    """As codes, with those declared missing left empty. `worded` applies the labels."""
    frame, meta = _load(place)
    labels = {
        name: {label(code): word.strip() for code, word in own.items() if word.strip()}
        for name, own in meta.variable_value_labels.items()
    }
    return _as_file(frame, place, labels)


def _load(place: Place, **options: Any) -> tuple[pd.DataFrame, Any]:
    pyreadstat = place.needs("pyreadstat")
    reader = pyreadstat.read_sav if place.format == "spss" else pyreadstat.read_dta
    return reader(place.path, **options)


def _as_file(frame: pd.DataFrame, place: Place, labels: dict[str, dict[str, str]]) -> File:
    cells = pa.Table.from_pandas(frame, preserve_index=False)
    return File(place, Table(frame, str(place)), cells, labels=labels)


def worded(file: File, elsewhere: Callable[[str], Collection[str]]) -> File:
    """With labels in place of codes, in each column where the other side speaks in labels.

    `elsewhere` gives the other side's levels of a column. Where they settle nothing, a column
    whose every value has a label is a category, and one that has others too is a scale.
    """
    frame = file.table.frame.copy(deep=False)
    for name, labels in file.labels.items():
        codes, theirs = Category.of(frame[name]), elsewhere(name)
        words = [labels.get(code, code) for code in codes.levels]
        is_word = text.strays(pa.array(theirs, pa.string()))
        spoken = {loose(level) for level in compress(theirs, is_word)} - {MISSING}
        if spoken & set(map(loose, labels.values())):
            wanted = True
        else:
            wanted = set(codes.levels) <= set(labels) and bool(spoken or not theirs)
        if wanted:
            frame[name] = pd.Categorical(pd.Series([None, *words]).to_numpy()[codes.values])
    return _as_file(frame, file.place, {})


def write(file: File, added: Added, place: Place, scratch: Path) -> None:
    pyreadstat, kept = place.needs("pyreadstat"), {}
    if file.place.format == place.format:
        frame, meta = _load(file.place, user_missing=True, disable_datetime_conversion=True)
        frame, kept = frame.assign(**added), _dictionary(meta, place.format)
    else:
        frame = file.extended(added).to_pandas(ignore_metadata=True)
    if place.format == "spss":
        pyreadstat.write_sav(frame, scratch, compress=place.suffix == ".zsav", **kept)
    else:
        pyreadstat.write_dta(frame, scratch, **kept)


def _dictionary(meta: Any, format: str) -> dict[str, Any]:
    """All that a file says about its columns, as the writer's arguments."""
    shared = {
        "file_label": meta.file_label or "",
        "column_labels": meta.column_names_to_labels,
        "variable_value_labels": meta.variable_value_labels,
        "variable_format": meta.original_variable_types,
    }
    if format == "stata":
        return shared | {"missing_user_values": meta.missing_user_values}
    return shared | {
        "note": meta.notes or None,
        "missing_ranges": meta.missing_ranges,
        "variable_measure": meta.variable_measure,
        "variable_display_width": meta.variable_display_width,
    }
