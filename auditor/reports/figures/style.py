"""What every figure shares: its record, its look, and how a number and a name are shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any

from auditor.analysis import bars
from auditor.analysis.history import Point
from auditor.analysis.spans import Span
from auditor.core.errors import printable
from auditor.core.records import Metric
from auditor.measures.registry import spec_of

Spec = dict[str, Any]
Measured = Metric | Point | Span

WIDTH = 540
"""Of a whole figure, in pixels. It reads at full size in a PDF's column, and shrunk on a phone."""
INK, GREY, FAINT = "#222222", "#6b6b6b", "#f1f1f1"
# From the Okabe–Ito palette, which stays distinct under the common kinds of colour blindness.
BLUE, RED = "#0072B2", "#D55E00"
_COLOURS = (BLUE, RED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", INK)
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down")
_USUAL = {"text": 0, "probe": 1, "judge": 2, "with the hint": 3}
_FONT = "Liberation Sans, Arial, Helvetica, DejaVu Sans, sans-serif"
_CONFIG = {
    "font": _FONT,
    "aria": False,
    "view": {"stroke": None},
    "text": {"fontSize": 13, "color": INK},
    "axis": {
        **{"labelFontSize": 13, "labelColor": INK, "labelSeparation": 8, "tickCount": 5},
        **{"titleFontSize": 13, "titleColor": INK, "titleFontWeight": 400, "titlePadding": 8},
        **{"gridColor": "#e6e6e6", "domainColor": "#999999", "tickColor": "#999999"},
    },
    "legend": {
        **{"orient": "bottom", "title": None, "columnPadding": 14},
        **{"labelFontSize": 13, "labelColor": INK, "labelLimit": 240, "symbolOpacity": 1},
        "layout": {"bottom": {"direction": "vertical", "margin": 3, "offset": 10}},
    },
}


@dataclass(frozen=True)
class Figure:
    key: str
    """Unique among a suite's figures, and safe in a file name or an id. It holds no user's text."""
    title: str
    caption: str
    spec: Spec = field(repr=False)


def chart(layers: Sequence[Spec], rows: Sequence[Spec], height: int) -> Spec:
    """Always one view, as only that can be fitted to another width."""
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "width": WIDTH,
        "height": height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "background": "white",
        "config": _CONFIG,
        "data": {"values": rows},
        "layer": layers,
        # Shared, a layer with no legend would take away the others'.
        "resolve": {"legend": dict.fromkeys(("color", "shape", "strokeDash"), "independent")},
    }


def layer(
    mark: str,
    look: Mapping[str, Any],
    only: str | Sequence[Spec] | None = None,
    **encoding: Any,
) -> Spec:
    """`only` is a test on the chart's rows, or else this layer's own rows."""
    made: Spec = {"mark": {"type": mark, **look}, "encoding": encoding}
    if isinstance(only, str):
        made["transform"] = [{"filter": only}]
    elif only is not None:
        made["data"] = {"values": only}
    return made


def number(name: str, **more: Any) -> Spec:
    return {"field": name, "type": "quantitative", **more}


def tooltip(**titles: str) -> list[Spec]:
    return [{"field": name, "type": "nominal", "title": title} for name, title in titles.items()]


def guide(axis: str, at: float) -> Spec:
    """A dotted line across the plot, such as chance."""
    return layer("rule", {"strokeDash": [2, 3], "color": INK}, [{"at": at}], **{axis: number("at")})


def row(reading: Measured, metric: str) -> Spec:
    """`said` is the tooltip, rounded as the tables round that metric."""
    value, low, high = reading.value, reading.low, reading.high
    if value is None:
        said = f"not reportable. {printable(reading.reason or '')}"
    else:
        plain = f"{value:.2f}", f"{low:.2f}", f"{high:.2f}"
        # The full rule is too slow for thousands of points, and differs only near a mark.
        spec = spec_of(metric)
        if spec.unit == "share" and plain[1] != plain[2] and _marks(spec.bars).isdisjoint(plain):
            said = "{} [{}, {}]".format(*plain)
        else:
            said = str(bars.of_values(metric, value, low, high))
    return {"value": value, "low": low, "high": high, "said": said}


@cache
def _marks(marks: tuple[float, ...]) -> frozenset[str]:
    return frozenset(f"{mark:.2f}" for mark in (-0.0, 0, 1, *marks))


def told_apart(names: Iterable[str], controls: Iterable[str] = ()) -> Spec:
    """Encodes `name` by colour and by shape. The common monitors look alike in every figure."""
    order, grey = list(dict.fromkeys(names)), set(controls)
    taken = {_USUAL[name] for name in order if name in _USUAL}
    free = (place for place in count() if place not in taken)
    places = [_USUAL[name] if name in _USUAL else next(free) for name in order]
    colours = [
        GREY if name in grey else _COLOURS[place % len(_COLOURS)]
        for name, place in zip(order, places, strict=True)
    ]
    shapes = [_SHAPES[place % len(_SHAPES)] for place in places]
    columns = max(1, 48 // (max(map(len, order)) + 5))
    legend = {"columns": columns, "symbolSize": 90} if any(order) else None
    named = {"field": "name", "type": "nominal", "legend": legend}
    return {
        "color": {**named, "scale": {"domain": order, "range": colours}},
        "shape": {**named, "scale": {"domain": order, "range": shapes}},
    }
