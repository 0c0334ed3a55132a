"""The study of doses as a figure: estimates against the truth, over the items that each needs."""

from collections.abc import Mapping, Sequence
from typing import Any

from auditor.reports.figures import output, style
from auditor.reports.figures.style import GREY, Figure, layer, number
from benchmarks.dose_trials import FROZEN_FIT, RELIANCE

_HEIGHT, _LINE = 260, 18
_NEEDS = {
    "Hiding: compare says so": (FROZEN_FIT, "shown"),
    "Hiding: an alert fires": (FROZEN_FIT, "raised"),
    "Reliance: above 0": (RELIANCE, "shown"),
    "Reliance: called used": (RELIANCE, "raised"),
}


def drawn(rows: Sequence[Mapping[str, Any]], items: int) -> str:
    """As SVG. Each row is one series at one dose."""
    names = list(dict.fromkeys(row["series"] for row in rows))
    doses = sorted({row["dose"] for row in rows})
    points = [
        {"name": row["series"], "aside": 8 * (names.index(row["series"]) - 1), **row}
        for row in rows
    ]
    axis = {"title": "Planted dose", "format": ".0%", "values": doses, "labelFlush": False}
    x = number("dose", scale={"domain": [-0.05, 1.05], "nice": False}, axis=axis | {"grid": False})
    up = {"title": f"Estimate from {items} items", "format": ".0%", "titleX": -45}
    y = number("estimate", scale={"domain": [-0.05, 1], "nice": False}, axis=up)
    apart, aside = style.told_apart(names), {"xOffset": {"expr": "datum.aside"}}
    for encoding in apart.values():
        encoding["legend"] = {"orient": "top-left", "symbolSize": 90, "fillColor": "white"}
    truth = [{"dose": end, "estimate": end} for end in (0, 1)]
    span = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    colour = apart["color"] | {"legend": None}
    layers = [
        layer("line", {"strokeDash": [2, 3], "strokeWidth": 1, "color": GREY}, truth, x=x, y=y),
        layer("rule", {"strokeWidth": 2, **aside}, None, x=x, color=colour, **span),
        layer("point", {"filled": True, "opacity": 1, "size": 60, **aside}, x=x, y=y, **apart),
    ]
    label, top = {"x": 30, "align": "right"}, _HEIGHT + 62
    heading = {"text": "Items needed until", "y": top, "fontWeight": "bold"}
    layers.append(layer("text", label | heading, [{}]))
    for line, (words, (series, sign)) in enumerate(_NEEDS.items(), 1):
        own = (row for row in rows if row["series"] == series and row["dose"])
        cells = [{"dose": row["dose"], "items": str(row[f"items until {sign}"])} for row in own]
        place = {"y": top + line * _LINE}
        layers.append(layer("text", label | place | {"text": words}, [{}]))
        layers.append(layer("text", place, cells, x=x, text={"field": "items"}))
    spec = style.chart(layers, points, _HEIGHT)
    return output.svg(Figure("doses", "Estimates against planted doses", "", spec), 640)
