"""Numbers and dates as people spell them."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retilt.arrays import Array
from retilt.errors import RetiltError

MARK_ROWS = 2_000
NOT_A_NUMBER = ["", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", ".", "-", "?"]

_GAP = "[ '\u00a0\u202f\u2019]"
_POINT = rf"^[-+]?((\d+|[1-9]\d{{0,2}}((,|{_GAP})\d{{2,3}})*(,|{_GAP})\d{{3}})(\.\d*)?|\.\d+)"
_COMMA = rf"^[-+]?((\d+|[1-9]\d{{0,2}}((\.|{_GAP})\d{{3}})+)(,\d*)?|,\d+)"
_ACCOUNTED = r"^\((\d[^()-]*)\)$|^(\d[^()-]*)-$"  # negative, as in (12.5) and 12.5-
_ENDING = r"(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
_SPELLING = {".": _POINT + _ENDING, ",": _COMMA + _ENDING}

_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATE_LIKE = r"^(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9} \d{1,2}, \d{4})"


def fold(text: str) -> str:
    """What is left of a name once case and spacing are ignored."""
    return re.sub(r"[\s_]+", " ", normalize("NFKC", text)).strip().casefold()


def _bare(cells: pa.Array) -> pa.Array:
    """Lower case, without spaces around, currency and percent signs; null where missing."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.if_else(pc.is_in(cells, pa.array(NOT_A_NUMBER, cells.type)), None, cells)
    cells = pc.replace_substring_regex(cells, r"[$€£¥]\pZ?|\pZ?[$€£¥%]$", "")
    cells = pc.replace_substring(cells, "\u2212", "-")
    return pc.replace_substring_regex(cells, _ACCOUNTED, r"-\1\2")


def _spelled(bare: pa.Array, mark: str) -> Array:
    return np.asarray(pc.match_substring_regex(bare, _SPELLING[mark]).fill_null(True))


def _proven_marks(cells: pa.Array) -> set[str]:
    """The decimal marks without which some of these cells would not be numbers."""
    bare = _bare(cells)
    point, comma = _spelled(bare, "."), _spelled(bare, ",")
    if not (point | comma).all():
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The one that the columns' first rows prove; "?" if they prove both."""
    marks = set().union(*(_proven_marks(cells[:MARK_ROWS]) for cells in columns))
    return "?" if len(marks) > 1 else next(iter(marks), None)


def empty_rows(cells: pa.Table) -> Array:
    empty = np.ones(len(cells), bool)
    for column in cells.columns:
        if not empty.any():
            break
        if column.type == pa.string():
            empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        else:
            empty &= np.asarray(column.is_null())
    return empty


def plain_numbers(cells: pa.Array, where: str, mark: str | None) -> pa.Array | None:
    """The cells as numbers, if that loses nothing: no leading zero or plus, unit or 16th digit."""
    more = r"^\s*(\+|-?0\d|[-\d]\d{15,}\s*$)|[%$€£¥]"
    if pc.any(pc.match_substring_regex(cells, more)).as_py():
        return None
    try:
        values = numbers(cells, where, mark)
    except RetiltError:
        return None
    if values is None or np.isnan(values).all():
        return None
    typed = pa.array(values, from_pandas=True)
    whole = np.nanmax(np.abs(values)) < 1e15 and not (np.nan_to_num(values) % 1).any()
    return typed.cast(pa.int64()) if whole else typed


def strays(cells: pa.Array) -> Array:
    """Which cells are neither numbers nor missing."""
    bare = _bare(cells)
    return ~(_spelled(bare, ".") | _spelled(bare, ","))


def numbers(cells: pa.Array, where: str, mark: str | None = None) -> Array | None:
    """The cells as numbers, or None if some are not.

    `mark` is the file's decimal mark, or "?" if the file may well use either. It settles cells
    such as 1,234, when the column itself does not.
    """
    if mark in (".", None):
        try:
            return np.asarray(pc.cast(pc.if_else(pc.equal(cells, ""), None, cells), pa.float64()))
        except pa.ArrowInvalid:
            pass
    if strays(cells[:50]).any():
        return None
    bare = _bare(cells)
    readings = {m: _parse(bare, m) for m in ".," if _spelled(bare, m).all()}
    if len(readings) < 2:
        return next(iter(readings.values()), None)
    differ = (readings["."] != readings[","]) & ~np.isnan(readings["."])
    if mark in readings or not differ.any():
        return readings.get(mark or ".", readings["."])
    row = int(differ.argmax())
    if "," not in cells[row].as_py() and (mark is None or pc.all(_has_point(bare)).as_py()):
        return readings["."]
    raise RetiltError(
        f"{where} is ambiguous: {cells[row].as_py()!r} in row {row + 1} may be "
        f"{readings['.'][row]:g} or {readings[','][row]:g}. Write the numbers with a decimal "
        "point and no thousands separator."
    )


def _has_point(bare: pa.Array) -> pa.Array:
    return pc.match_substring(bare, ".")


def _parse(bare: pa.Array, mark: str) -> Array:
    digits = pc.replace_substring_regex(bare, _GAP + (r"|\." if mark == "," else "|,"), "")
    return np.asarray(pc.cast(pc.replace_substring(digits, ",", "."), pa.float64()))


def dates(cells: pa.Array, where: str) -> Array | None:
    """The cells as seconds since 1970, or None if some are not dates."""
    head = _bare(cells[:1000]).drop_null()
    if not pc.all(pc.match_substring_regex(head, _DATE_LIKE), min_count=0).as_py():
        return None
    text = pc.if_else(_bare(cells).is_null(), None, pc.utf8_trim_whitespace(cells)).to_pandas()
    readings = []
    for spelling in ("ISO8601", *(day + time for day in _DAYS for time in _TIMES)):
        try:
            pd.to_datetime(text.dropna()[:20], format=spelling, utc=True)
            readings.append(seconds(pd.to_datetime(text, format=spelling, utc=True)))
        except ValueError:
            continue
        differ = (readings[0] != readings[-1]) & ~np.isnan(readings[0])
        if differ.any():
            row = int(differ.argmax())
            raise RetiltError(
                f"{where} is ambiguous: in {text[row]!r} (row {row + 1}) the day may come first "
                "or second. Write dates as year-month-day."
            )
    return readings[0] if readings else None


def seconds(moments: pd.Series) -> Array:
    """Dates as seconds since 1970; dates without a zone count as UTC."""
    since = pd.to_datetime(moments, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(since.dt.total_seconds(), float)
