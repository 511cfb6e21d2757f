"""The report's charts, as Vega-Lite. They hold bins, never rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from retilt.arrays import Array, is_missing, shares, spread_rows
from retilt.explain.curves import INK, records
from retilt.tables.columns import MISSING
from retilt.tables.schema import Field

Spec = dict[str, Any]

BINS, LEVELS = 30, 14
WIDTH = 270
COLOURS = {"data": "#1b1b1b", "reference": "#d98324", "weighted": INK}
_COLOUR = {
    "field": "sample",
    "type": "nominal",
    "legend": None,
    "scale": {"domain": list(COLOURS), "range": list(COLOURS.values())},
}


def _number(field: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **more}


def _edges(values: Array) -> tuple[Array, bool]:
    """Bins over the bulk, on a log scale if the column is positive and very skewed."""
    low, middle, high = np.quantile(values, [0.002, 0.5, 0.998])
    if low > 0 and high - middle > 8 * (middle - low):
        return np.geomspace(low, high, BINS + 1), True
    if high == low:
        low, high = values.min(), values.max()
    if (values == values.round()).all() and high - low < 1000:  # whole steps, or bins would comb
        step = np.ceil((high - low + 1) / BINS)
        return np.arange(np.floor(low) - 0.5, high + step, step), False
    return np.linspace(low, high, BINS + 1), False


def _histogram(codes: Array, weights: Array, size: int) -> tuple[Array, Array]:
    mass = shares(weights)
    return np.bincount(codes, mass, size + 1)[:size], np.sqrt(
        np.bincount(codes, mass**2, size + 1)[:size]
    )


def column_chart(field: Field, samples: dict[str, tuple[Array, Array]]) -> Spec | None:
    """Each sample's (values, weights) as a histogram; below, its ratio to the first sample's."""
    some = np.concatenate(
        [values[spread_rows(len(values), 10_000)] for values, _ in samples.values()]
    )
    x: Spec
    if field.levels is None and len(np.unique(some)) > LEVELS:
        edges, logged = _edges(some[~np.isnan(some)])
        unit = 1000 if field.dated else 1
        places = pd.DataFrame({"x": edges[:-1] * unit, "x2": edges[1:] * unit})
        coded = {
            n: np.where(
                (v >= edges[0]) & (v < edges[-1]),
                np.searchsorted(edges, v, "right") - 1,
                len(places),
            )
            for n, (v, _) in samples.items()
        }
        scale = {"nice": False} | ({"type": "log"} if logged else {"zero": False})
        x = _number("x", scale=scale, axis={"tickCount": 5, "labelOverlap": True})
        if field.dated:
            x = {"field": "x", "type": "temporal", "title": None}
    else:
        distinct, counts = np.unique(some, return_counts=True)
        kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:LEVELS]])
        names = [
            field.level(max(0, v))
            if field.levels is not None
            else MISSING
            if v != v
            else field.show(v)
            for v in kept
        ]
        places = pd.DataFrame({"x": names})
        coded = {}
        for name, (values, _) in samples.items():
            place = np.searchsorted(kept, values).clip(max=len(kept) - 1)
            found = (kept[place] == values) | (is_missing(values) & is_missing(kept)[place])
            coded[name] = np.where(found, place, len(kept))
        x = {
            "field": "x",
            "type": "ordinal",
            "title": None,
            "sort": None,
            "axis": {"labelLimit": 70, "labelAngle": -35 if len(kept) > 5 else 0},
        }
    found = {
        name: _histogram(coded[name], weights, len(places))
        for name, (_, weights) in samples.items()
    }
    base = next(iter(found.values()))[0]
    base = np.where(base > 0, base, np.nan)
    frame = pd.concat(
        places.assign(
            sample=name,
            share=share,
            ratio=share / base,
            low=(share - error) / base,
            high=(share + error) / base,
        )
        for name, (share, error) in found.items()
    )
    return _panels(frame, x, next(iter(samples)))


def _panels(frame: pd.DataFrame, x: Spec, base: str) -> Spec:
    binned = "x2" in frame
    frame = frame.assign(low=frame.low.clip(0, 2), high=frame.high.clip(0, 2))
    if binned:  # each bin's two ends, which a line joins into steps
        frame = pd.concat([frame.assign(k=0), frame.assign(x=frame.x2, k=1)]).drop(columns="x2")
        frame = frame.assign(k=2 * frame.index + frame.k).sort_values("k", kind="stable")
    order = {"order": {"field": "k"}} if binned else {}
    offset = {} if binned else {"xOffset": {"field": "sample", "sort": list(COLOURS)}}
    line = {"type": "line", "strokeWidth": 1.5, "clip": True}
    axis = {"minExtent": 34, "tickCount": 4}
    upper = {
        "mark": line if binned else {"type": "bar"},
        "encoding": {
            "x": x | {"axis": {"labels": False, "ticks": False, "tickCount": 5}},
            "y": _number("share", "share", axis=axis | {"format": "~%"}),
            "color": _COLOUR, **order, **offset,
        },
    }  # fmt: skip
    y = {"scale": {"domain": [0, 2]}, "axis": axis | {"values": [0, 0.5, 1, 1.5, 2]}}
    span = {"y": _number("low", f"over {base}", **y), "y2": {"field": "high"}}
    band = {"type": "area", "opacity": 0.18} if binned else {"type": "rule", "strokeWidth": 1.5}
    point = line if binned else {"type": "point", "filled": True, "clip": True, "opacity": 1}
    lower = [
        {
            "mark": band,
            "transform": [{"filter": "datum.sample != 'reference'"}],
            "encoding": {"x": x, **span, "color": _COLOUR, **offset},
        },
        {
            "mark": point,
            "encoding": {
                "x": x,
                "y": _number("ratio", f"over {base}", **y),
                "color": _COLOUR,
                **order,
                **offset,
            },
        },
    ]
    return {
        "data": records(frame),
        "spacing": 6,
        "vconcat": [
            upper | {"width": WIDTH, "height": 120},
            {"width": WIDTH, "height": 75, "layer": lower},
        ],
    }


def balance_chart(lines: Sequence[dict[str, Any]]) -> Spec:
    """Standardised differences before and after, on a band of what chance alone would give."""
    frame = (
        pd.DataFrame(lines, columns=["name", "smd_before", "smd_after", "smd_noise"])
        .set_index("name")
        .astype(float)
        .reset_index()
    )
    y = {
        "field": "name",
        "type": "nominal",
        "title": None,
        "sort": None,
        "axis": {"labelLimit": 180},
    }
    title = "standardised difference from the target"
    layers: list[Spec] = [
        {
            "mark": {"type": "bar", "color": "#e4e4e4"},
            "encoding": {
                "y": y,
                "x": _number("low", title, axis={"tickCount": 6}),
                "x2": {"field": "smd_noise"},
            },
        }
    ] * bool(frame.smd_noise.notna().any())
    for key, sample in (("smd_before", "reference"), ("smd_after", "weighted")):
        mark = {"type": "point", "filled": True, "size": 60, "opacity": 1, "color": COLOURS[sample]}
        layers.append({"mark": mark, "encoding": {"y": y, "x": _number(key, title)}})
    return {
        "data": records(frame.assign(low=-frame.smd_noise)),
        "width": 360,
        "height": {"step": 18},
        "layer": layers,
    }


def weights_chart(weights: Array) -> Spec:
    sizes = np.abs(weights[weights != 0]) / np.abs(weights[weights != 0]).mean()
    logs = np.log10(sizes.clip(1e-4))
    counts, edges = np.histogram(logs, BINS, (logs.min() - 0.02, logs.max() + 0.02))
    frame = pd.DataFrame({"x": 10 ** edges[:-1], "x2": 10 ** edges[1:], "rows": counts})
    x = _number(
        "x",
        "weight over the mean weight",
        scale={"type": "log", "nice": False},
        axis={"tickCount": 6},
    )
    y = _number(
        "rows",
        "rows",
        scale={"type": "symlog"},
        axis={"values": [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7]},
    )
    encoding = {"x": x, "x2": {"field": "x2"}, "y": y, "y2": {"datum": 0}}
    return {
        "data": records(frame),
        "width": 300,
        "height": 180,
        "mark": {"type": "rect", "color": INK},
        "encoding": encoding,
    }
