"""A term's curve, as a frame and as a chart."""

import json
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array
from retilt.explain.surrogate import Part
from retilt.tables.schema import Field, Schema, Values

LEVELS_DRAWN = 20
INK = "#1f6fb2"


def part_frame(part: Part, schema: Schema, values: Values, mass: Array) -> pd.DataFrame:
    """A single number's bins are placed at their means; anything else goes by its label."""
    cells = part.cells
    places = np.unravel_index(cells.seen, cells.radices)
    keys = {
        name: np.array(labels, object)[codes]
        for name, labels, codes in zip(cells.columns, cells.labels, places)
    }
    name = cells.columns[0]
    if len(keys) == 1 and schema[name].levels is None:
        keys[name] = (
            np.bincount(cells.codes(values), mass * values[name], cells.size)[:-1] / part.mass[:-1]
        )
    index = pd.MultiIndex.from_arrays(list(keys.values()), names=list(keys))
    frame = pd.DataFrame({"log_ratio": part.effects[:-1], "share": part.mass[:-1]})
    return frame.set_axis(index if len(keys) > 1 else index.get_level_values(0))


def records(frame: pd.DataFrame) -> dict[str, Any]:
    """A frame as a chart's data; what is not finite becomes null."""
    return {"values": json.loads(frame.to_json(orient="records", double_precision=10))}


def part_chart(frame: pd.DataFrame, fields: list[Field]) -> dict[str, Any]:
    # Charts use fixed field names: a user's may hold dots or brackets, which Vega would parse.
    frame = frame.rename_axis(["a", "b"][: len(fields)]).reset_index()
    for key, field in zip("ab", fields):
        if field.levels is not None:
            top = frame.groupby(key).share.sum().nlargest(LEVELS_DRAWN).index
            frame = frame[frame[key].isin(top)]
    effect = {"field": "log_ratio", "type": "quantitative", "title": "log ratio"}
    labelled: list[dict[str, Any]] = [
        {
            "field": key,
            "type": "ordinal",
            "title": field.name,
            "sort": _in_order(frame[key], field),
            "axis": {"labelAngle": -35 * (key == "a"), "labelLimit": 90},
        }
        for key, field in zip("ab", fields)
    ]
    encoding: dict[str, Any]
    mark: dict[str, Any]
    if len(fields) == 2:
        scale = {"scheme": "redblue", "reverse": True, "domainMid": 0}
        mark, y = {"type": "rect"}, labelled[1] | {"sort": labelled[1]["sort"][::-1]}
        encoding = {"x": labelled[0], "y": y, "color": effect | {"scale": scale}}
    elif fields[0].levels is not None:
        mark, encoding = {"type": "bar", "color": INK}, {"x": labelled[0], "y": effect}
    else:
        frame, mark = (
            frame.dropna(),
            {"type": "line", "color": INK, "point": {"color": INK, "size": 14}},
        )
        x = {
            "field": "a",
            "type": "quantitative",
            "title": fields[0].name,
            "scale": {"zero": False},
        }
        if fields[0].dated:
            frame, x = frame.assign(a=frame.a * 1000), x | {"type": "temporal"}
        encoding = {"x": x, "y": effect}
    return {"width": 230, "height": 160, "data": records(frame), "mark": mark, "encoding": encoding}


def _in_order(labels: pd.Series, field: Field) -> list[Any]:
    """Bins by their upper ends, which their labels finish with."""
    distinct = labels.drop_duplicates()
    if field.levels is not None or field.dated or distinct.dtype.kind == "f":
        return sorted(distinct.tolist(), key=str)
    ends = pd.to_numeric(distinct.str.rstrip("]").str.split(", ").str[-1], errors="coerce")
    return list(distinct[ends.sort_values().index])
