"""Lines with bands. What has no value goes in a strip of its own, outside the scale."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from auditor.core.errors import printable
from auditor.core.metrics import MetricSpec
from auditor.reports.figures import style
from auditor.reports.figures.style import FAINT, GREY, INK, Figure, Measured, Spec, layer, number

_ALONE = " A point with no neighbour has a bar in place of a band."
_HOLLOW = " Hollow points in the grey strip are not reportable, and have no value."
_MARKERS = 25
_FITS = {"refitted": [1, 0], "frozen at the baseline": [6, 4]}
_LANE = 14


@dataclass(frozen=True)
class Line:
    name: str
    points: Mapping[float, Measured]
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
    spans: Mapping[float, tuple[int, int]] = field(default_factory=dict)
    """If points pool several positions: by each point's place, the first and the last."""

    def said(self, x: float) -> str:
        if x in self.spans:
            return " to ".join(format(end, self.form) for end in dict.fromkeys(self.spans[x]))
        return self.names[int(x)] if self.names else format(x, self.form)


@dataclass(frozen=True)
class Up:
    """The vertical axis."""

    title: str
    metric: MetricSpec
    guide: float | None = None
    height: int = 200


def figure(
    key: str, title: str, caption: str, lines: Sequence[Line], across: Across, up: Up
) -> Iterator[Figure]:
    """Nothing, if no point has a value."""
    known = {point.value is not None for line in lines for point in line.points.values()}
    if True in known:
        spec = _plot(lines, across, up)
        caption += _ALONE if any("alone" in row for row in spec["data"]["values"]) else ""
        yield Figure(key, title, caption + _HOLLOW if False in known else caption, spec)


def _plot(lines: Sequence[Line], across: Across, up: Up) -> Spec:
    xs = sorted({x for line in lines for x in line.points} | {*across.gaps, *across.also})
    places, x = {at: across.said(at) for at in sorted(across.spans) or xs}, _x(xs, across)
    by_line = [_rows(line, places, up.metric.name, index) for index, line in enumerate(lines)]
    gaps = [{"x": at, "at": across.said(at), "why": why} for at, why in across.gaps.items()]
    strip, height = _strip(by_line, gaps, x, up.height)
    rows = [row for own in by_line for row in own]
    _set_apart([row for row in rows if "alone" in row])

    known = [row for row in rows if row["value"] is not None]
    is_share = up.metric.unit == "share"
    low, high = min(row["low"] for row in known), max(row["high"] for row in known)
    scale = {
        "domain": [min(0, low), max(int(is_share), high) or 1],
        "range": [up.height, 0],
    }
    axis = {"title": up.title, "titleY": up.height / 2}
    y = number("value", scale=scale | {"nice": not is_share}, axis=axis)
    apart = style.told_apart(
        (printable(line.name) for line in lines), (n.name for n in lines if n.is_control)
    )
    unlisted = {channel: encoding | {"legend": None} for channel, encoding in apart.items()}
    each = {"x": x, "color": unlisted["color"], "detail": {"field": "line"}}
    span = {"y": y | {"field": "low"}, "y2": {"field": "high"}, **each}
    legend = {"symbolStrokeColor": INK, "symbolSize": 400} if any(n.frozen for n in lines) else None
    dashes = {"domain": list(_FITS), "range": list(_FITS.values())}
    dash = {"field": "fit", "type": "nominal", "scale": dashes, "legend": legend}
    tip = style.tooltip(series="Series", at=across.title, said=up.title)
    tipped = {"x": x, "tooltip": tip if any(line.name for line in lines) else tip[1:]}
    breaks = {"invalid": "break-paths-filter-domains"}
    faint = {"condition": {"test": "datum.fit != 'refitted'", "value": 0.07}, "value": 0.16}
    aside = {"xOffset": {"expr": "datum.aside || 0"}}
    dot = {"filled": True, "opacity": 1, "size": 60, **aside}
    # Where two points coincide, a circle on a square shows both.
    circles_last = number("line", sort="descending")
    hollow = {"fill": "white", "strokeWidth": 1.3, "opacity": 1, "size": 50}
    layers = [
        *strip,
        layer("area", breaks, None, **span, opacity=faint),
        *([] if up.guide is None else [style.guide("y", up.guide)]),
        *_events(across.baseline, across.alerts, x, up.height, xs[-1] - xs[0]),
        layer("rule", {"strokeWidth": 2, **aside}, "datum.alone", **span),
        layer("line", breaks | {"strokeWidth": 1.8}, None, y=y, strokeDash=dash, **each),
        layer("point", dot, "datum.mark", x=x, y=y, order=circles_last, **apart),
        layer("point", hollow, "datum.lane", y=number("lane", scale=None), **tipped, **unlisted),
        layer("circle", {"opacity": 0, "size": 200, **aside}, "datum.value != null", y=y, **tipped),
    ]
    return style.chart(layers, rows, height)


def _rows(line: Line, places: Mapping[float, str], metric: str, index: int) -> list[Spec]:
    """One for every position, so that the line breaks wherever it has no value."""
    name, fit = printable(line.name), list(_FITS)[line.frozen]
    shared: Spec = {"name": name, "series": f"{name}, frozen" if line.frozen else name}
    shared |= {"fit": fit, "line": index}
    empty = {"value": None, "low": None, "high": None}
    rows = [
        {
            "x": x,
            "at": at,
            **shared,
            **(style.row(p, metric) if (p := line.points.get(x)) else empty),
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


def _set_apart(alone: Sequence[Spec]) -> None:
    """So that no point's bar hides another's."""
    for _, group in groupby(sorted(alone, key=itemgetter("x")), key=itemgetter("x")):
        rows = list(group)
        for place, row in enumerate(rows):
            row["aside"] = 8 * place - 4 * (len(rows) - 1)


def _x(xs: Sequence[float], across: Across) -> Spec:
    form = across.form.replace("g", "~g")  # Unlike Python's, d3's keeps trailing zeros.
    axis: Spec = {"title": across.title, "format": form, "grid": False, "labelFlush": False}
    axis |= (
        {"values": xs, "tickCount": len(xs)} if len(xs) <= 9 or across.names else {"tickMinStep": 1}
    )
    axis |= {"labelOverlap": "greedy"}
    if across.names:
        axis["labelExpr"] = f"{list(across.names)}[datum.value]"
    room = (xs[-1] - xs[0]) * 0.03 or 1
    scale = {"domain": [xs[0] - room, xs[-1] + room], "nice": False, "zero": False}
    return number("x", scale=scale, axis=axis)


def _strip(
    lines: Sequence[Sequence[Spec]], gaps: Sequence[Spec], x: Spec, below: int
) -> tuple[list[Spec], int]:
    """The ground, heading and crosses below the chart, and the whole plot's height.

    Gives a `lane`, in pixels, to the rows that are to be drawn hollow.
    """
    blanks = [found for rows in lines if (found := _spaced_blanks(rows))]
    words = [w for w, own in (("hollow: not reportable", blanks), ("×: not audited", gaps)) if own]
    if not words:
        return [], below
    for lane, rows in enumerate(blanks, 1):
        for row in rows:
            row["lane"] = below + 22 + _LANE * lane
    floor = below + 22 + _LANE * (len(blanks) + bool(gaps))
    ground = {"y": below + 10, "y2": floor + 10, "x": 0, "x2": "width", "color": FAINT}
    heading = {"text": f"No value ({', '.join(words)})", "x": 4, "y": below + 20}
    cross = {"text": "×", "y": floor, "fontSize": 17, "baseline": "middle"}
    return [
        layer("rect", ground, [{}]),
        layer("text", heading | {"align": "left", "fontSize": 12, "color": GREY}, [{}]),
        layer("text", cross, gaps, x=x, tooltip=style.tooltip(at="Step", why="Not audited")),
    ], floor + 10


def _spaced_blanks(rows: Sequence[Spec]) -> list[Spec]:
    """A long stretch is thinned, as overlapping points would no longer look hollow."""
    room, kept, in_stretch = (rows[-1]["x"] - rows[0]["x"]) / 45, list[Spec](), False
    for row in rows:
        is_blank = row["value"] is None and "said" in row
        if is_blank and not (in_stretch and row["x"] - kept[-1]["x"] < room):
            kept.append(row)
        in_stretch = is_blank
    return kept


def _events(
    baseline: float | None, raised: Mapping[float, str], x: Spec, height: int, span: float
) -> list[Spec]:
    """Above the chart. The baseline's label goes a row higher where an alert's is near."""
    alerts, last = list[Spec](), -float("inf")
    for at, title in sorted(raised.items()):
        has_room = at - last > span / 7
        last = at if has_room else last
        alerts.append({"x": at, "text": "alert" if has_room else "", "why": printable(title)})
    named, layers = {"baseline": "bottom", "fontSize": 12}, []
    if baseline is not None:
        top = -28 if any(abs(at - baseline) < span / 5 for at in raised) else -12
        base = [{"x": baseline}]
        layers += [
            layer("rule", {"y": top + 2, "y2": height, "color": GREY}, base, x=x),
            layer("text", named | {"text": "baseline", "y": top, "color": GREY}, base, x=x),
        ]
    if alerts:
        flag = {"shape": "triangle-down", "filled": True, "color": INK, "opacity": 1, "y": -8}
        bold = named | {"y": -14, "fontWeight": "bold"}
        layers += [
            layer("rule", {"y": -6, "y2": height, "color": INK}, alerts, x=x),
            layer("point", flag | {"size": 90}, alerts, x=x, tooltip=style.tooltip(why="Alert")),
            layer("text", bold, alerts, x=x, text={"field": "text"}),
        ]
    return layers
