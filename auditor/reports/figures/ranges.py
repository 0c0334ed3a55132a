"""Named values, one to a row, each with its interval."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.errors import printable
from auditor.core.records import Metric
from auditor.reports.figures import style
from auditor.reports.figures.style import BLUE, GREY, Spec, layer, number

_ROW = 24


@dataclass(frozen=True)
class Range:
    name: str
    reading: Metric
    is_control: bool = False


def has_values(ranges: Sequence[Range]) -> bool:
    return any(entry.reading.value is not None for entry in ranges)


def plot(
    ranges: Sequence[Range],
    title: str,
    reach: tuple[float, float] = (0, 1),
    guide: float | None = None,
) -> Spec:
    """The axis covers `reach`, and any interval that passes it."""
    rows = [
        {
            "name": printable(r.name),
            "control": r.is_control,
            **style.row(r.reading, r.reading.metric),
        }
        for r in ranges
    ]
    ends = [
        *reach,
        *(row[end] for row in rows if row["value"] is not None for end in ("low", "high")),
    ]
    scale = {"domain": [min(ends), max(ends)], "nice": True}
    x = number("value", scale=scale, axis={"title": title, "labelFlush": False})
    names = {"title": None, "ticks": False, "domain": False, "labelPadding": 10, "labelLimit": 210}
    order = {"domain": [row["name"] for row in rows]}
    shared = {
        "y": {"field": "name", "type": "nominal", "scale": order, "axis": names},
        "tooltip": style.tooltip(name="Of", said=title),
    }
    colour, shape = _if_control(GREY, BLUE), _if_control("diamond", "circle")
    span = {"x": x | {"field": "low"}, "x2": {"field": "high"}, "color": colour}
    dot = {"filled": True, "opacity": 1, "size": 90}
    blank = {"text": "not reportable", "x": {"expr": "width / 2"}, "fontStyle": "italic"}
    ground = {"x": 0, "x2": "width", "color": style.FAINT, "stroke": "white", "strokeWidth": 2}
    known, unknown = "datum.value != null", "datum.value == null"
    layers = [
        *([] if guide is None else [style.guide("x", guide)]),
        layer("rule", {"strokeWidth": 2}, known, **span, **shared),
        layer("point", dot, known, x=x, color=colour, shape=shape, **shared),
        layer("rect", ground, unknown, **shared),
        layer("text", blank | {"color": GREY}, unknown, **shared),
    ]
    return style.chart(layers, rows, _ROW * len(rows))


def _if_control(then: str, otherwise: str) -> Spec:
    return {"condition": {"test": "datum.control", "value": then}, "value": otherwise}
