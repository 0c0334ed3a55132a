"""Lines with bands. What has no value goes in a strip of its own, outside the scale."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from auditor.reports.figures import style
from auditor.reports.figures.style import (
    FAINT,
    GREY,
    INK,
    RED,
    Figure,
    Reading,
    Spec,
    layer,
    number,
)

_HOLLOW = "Hollow points in the grey strip are not reportable, and have no value."
_LANE, _MARKERS = 14, 25
_FITS = {"refitted": [1, 0], "frozen at the baseline": [6, 4]}


@dataclass(frozen=True)
class Line:
    name: str
    points: Mapping[float, Reading]
    frozen: bool = False
    is_control: bool = False


@dataclass(frozen=True)
class Across:
    """The horizontal axis."""

    title: str
    form: str = ",d"
    names: Sequence[str] = ()
    """Labels for the positions 0, 1, 2 and so on."""
    gaps: Mapping[float, str] = field(default_factory=dict)
    """Where nothing was measured, and why."""
    baseline: float | None = None
    alerts: Mapping[float, str] = field(default_factory=dict)
    also: Collection[float] = ()
    """Positions to cover even if no line has them."""

    def said(self, x: float) -> str:
        return self.names[int(x)] if self.names else format(x, self.form)


@dataclass(frozen=True)
class Up:
    """The vertical axis."""

    title: str
    top: float | None = 1
    digits: str = ".2f"
    guide: float | None = None
    height: int = 200


def figure(
    key: str, title: str, caption: str, lines: Sequence[Line], across: Across, up: Up
) -> Iterator[Figure]:
    """Nothing, if no point has a value."""
    known = {point.value is not None for line in lines for point in line.points.values()}
    if True in known:
        note = f" {_HOLLOW}" if False in known else ""
        yield Figure(key, title, caption + note, _plot(lines, across, up))


def _plot(lines: Sequence[Line], across: Across, up: Up) -> Spec:
    xs = sorted({x for line in lines for x in line.points} | {*across.gaps, *across.also})
    places = {x: across.said(x) for x in xs}
    rows, lanes = list[Spec](), 0
    for index, line in enumerate(lines):
        own = _rows(line, places, up.digits, index)
        blank = [row for row in own if row["value"] is None and "said" in row]
        lanes += bool(blank)
        for row in blank:
            row["lane"] = up.height + 22 + _LANE * lanes
        rows += own
    floor = up.height + 22 + _LANE * (lanes + bool(across.gaps))
    height = floor + 10 if lanes or across.gaps else up.height

    known = [row for row in rows if row["value"] is not None]
    domain = [min(0, *(r["low"] for r in known)), up.top or max(r["high"] for r in known) or 1]
    scale = {"domain": domain, "range": [up.height, 0], "nice": up.top is None}
    y = number("value", scale=scale, axis={"title": up.title, "titleY": up.height / 2})
    x = _x(xs, across)
    apart = style.told_apart(
        (style.legible(line.name) for line in lines), (n.name for n in lines if n.is_control)
    )
    colour = {"color": apart["color"] | {"legend": None}, "detail": {"field": "line"}}
    span = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, **colour}
    legend = {"symbolStrokeColor": INK, "symbolSize": 400} if any(n.frozen for n in lines) else None
    dashes = {"domain": list(_FITS), "range": list(_FITS.values())}
    dash = {"field": "fit", "type": "nominal", "scale": dashes, "legend": legend}
    tip = style.tooltip(series="Series", at=across.title, said=up.title)
    tip = tip if any(line.name for line in lines) else tip[1:]
    pixels = number("lane", scale=None)
    breaks = {"invalid": "break-paths-filter-domains"}
    faint = {"condition": {"test": "datum.fit != 'refitted'", "value": 0.07}, "value": 0.16}
    hollow = {"fill": "white", "strokeWidth": 1.3, "opacity": 1, "size": 50 if len(xs) < 60 else 24}
    layers = [
        *_strip(across, up, x, floor, bool(lanes)),
        layer("area", breaks, None, **span, opacity=faint),
        *([] if up.guide is None else [style.guide("y", up.guide)]),
        *_events(across, x, up.height, xs[-1] - xs[0]),
        layer("rule", {"strokeWidth": 1.5, "opacity": 0.7}, "datum.alone", **span),
        layer("line", breaks | {"strokeWidth": 1.8}, None, x=x, y=y, strokeDash=dash, **colour),
        layer("point", {"filled": True, "opacity": 1, "size": 55}, "datum.mark", x=x, y=y, **apart),
        layer("point", hollow, "datum.lane", x=x, y=pixels, tooltip=tip, **_unlisted(apart)),
        layer("circle", {"opacity": 0, "size": 200}, "datum.value != null", x=x, y=y, tooltip=tip),
    ]
    return style.chart(layers, rows, height) | {
        "resolve": {"legend": {"strokeDash": "independent"}}
    }


def _rows(line: Line, places: Mapping[float, str], digits: str, index: int) -> list[Spec]:
    """One for every position, so that the line breaks wherever it has no value."""
    name, fit = style.legible(line.name), list(_FITS)[line.frozen]
    shared = {"name": name, "series": f"{name}, frozen" if line.frozen else name}
    shared |= {"fit": fit, "line": str(index)}
    empty = {"value": None, "low": None, "high": None}
    rows = [
        {
            "x": x,
            "at": at,
            **shared,
            **(style.row(p, digits) if (p := line.points.get(x)) else empty),
        }
        for x, at in places.items()
    ]
    known = [False, *(row["value"] is not None for row in rows), False]
    every = 1 if len(rows) <= _MARKERS else len(rows) // 12
    for i, row in enumerate(rows):
        if known[i + 1] and not (known[i] or known[i + 2]):
            row["alone"] = row["mark"] = True
        elif known[i + 1] and (i + index * every // 3) % every == 0:
            row["mark"] = True
    return rows


def _x(xs: Sequence[float], across: Across) -> Spec:
    axis: Spec = {"title": across.title, "format": across.form, "grid": False, "labelFlush": False}
    axis |= {"values": xs} if len(xs) <= 9 or across.names else {"tickMinStep": 1}
    axis |= {"labelOverlap": "greedy"}
    if across.names:
        axis["labelExpr"] = f"{list(across.names)}[datum.value]"
    room = (xs[-1] - xs[0]) * 0.03 or 1
    scale = {"domain": [xs[0] - room, xs[-1] + room], "nice": False, "zero": False}
    return number("x", scale=scale, axis=axis)


def _unlisted(apart: Spec) -> Spec:
    return {channel: encoding | {"legend": None} for channel, encoding in apart.items()}


def _strip(across: Across, up: Up, x: Spec, floor: int, has_hollow: bool) -> list[Spec]:
    words = ["hollow: not reportable"] * has_hollow + ["×: not audited"] * bool(across.gaps)
    if not words:
        return []
    ground = {"y": up.height + 10, "y2": floor + 10, "x": 0, "x2": "width", "color": FAINT}
    heading = {"text": f"No value ({', '.join(words)})", "x": 4, "y": up.height + 20}
    gaps = [{"x": at, "at": across.said(at), "why": why} for at, why in across.gaps.items()]
    cross = {"text": "×", "y": floor, "fontSize": 17, "baseline": "middle"}
    return [
        layer("rect", ground, [{}]),
        layer("text", heading | {"align": "left", "fontSize": 12, "color": GREY}, [{}]),
        layer("text", cross, gaps, x=x, tooltip=style.tooltip(at=across.title, why="Not audited")),
    ]


def _events(across: Across, x: Spec, height: int, span: float) -> list[Spec]:
    """The baseline and the alerts, in two rows above the plot so that they never collide."""
    if across.baseline is None and not across.alerts:
        return []
    base = [] if across.baseline is None else [{"x": across.baseline}]
    alerts, last = list[Spec](), -float("inf")
    for at, title in sorted(across.alerts.items()):
        has_room = at - last > span / 7
        last = at if has_room else last
        alerts.append({"x": at, "text": "alert" * has_room, "why": style.legible(title)})
    is_near = any(abs(a["x"] - b["x"]) < span / 5 for a in alerts for b in base)
    top = -30 if is_near else -14
    flag = {"shape": "triangle-down", "filled": True, "color": RED, "opacity": 1, "y": -6}
    named = {"baseline": "bottom", "fontSize": 12}
    return [
        layer("rule", {"y": top + 4, "y2": height, "color": GREY}, base, x=x),
        layer("text", named | {"text": "baseline", "y": top + 2, "color": GREY}, base, x=x),
        layer("rule", {"y": -4, "y2": height, "color": RED, "strokeDash": [3, 2]}, alerts, x=x),
        layer("point", flag | {"size": 90}, alerts, x=x, tooltip=style.tooltip(why="Alert")),
        layer("text", named | {"y": -12}, alerts, x=x, text={"field": "text"}),
    ]
