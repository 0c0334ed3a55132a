"""A card's two figures, each with the rows that it draws."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import itemgetter
from textwrap import wrap

from auditor.core.errors import printable
from auditor.measures.monitorability import GMEAN2
from auditor.measures.properties import PREDICTS
from auditor.reports.card.card import Card
from auditor.reports.card.numbers import Number
from auditor.reports.figures import style
from auditor.reports.figures.style import FAINT, GREY, INK, Figure, Spec, layer, number

AGGREGATE = "Aggregate"
_WIDTH, _LANE, _LABEL = 760, 12, 24
_SHARE = {"domain": [0, 1]}


@dataclass(frozen=True)
class Drawn:
    figure: Figure
    rows: Sequence[Spec]


def of_scores(card: Card) -> Drawn | None:
    if not card.scores:
        return None
    entries = [(own.group, own.model, own.score) for own in card.scores]
    groups = [(title, list(own)) for title, own in groupby(entries, itemgetter(0))]
    if card.aggregates:
        groups.append((AGGREGATE, [(AGGREGATE, own.model, own.score) for own in card.aggregates]))
    rows, bands, top = list[Spec](), list[Spec](), 0.0
    for place, (title, own) in enumerate(groups):
        name, is_last = _wrapped(title, _LABEL), bool(card.aggregates) and place == len(groups) - 1
        height = _LANE * max(len(own), len(name)) + 14
        start = top + (height - _LANE * (len(own) - 1)) / 2
        rows += [_row(m, score, y=start + _LANE * at) for at, (_, m, score) in enumerate(own)]
        bands.append({"text": name, "top": top, "end": top + height, "is_mean": is_last})
        bands[-1]["y"] = top + height / 2 - _LANE * (len(name) - 1) / 2
        top += height
    axis = {
        "title": f"{GMEAN2.label} of the {printable(str(card.monitor))} monitor",
        "format": ".1f",
    }
    x, y = number("value", scale=_SHARE, axis=axis | {"labelFlush": False}), number("y", scale=None)
    apart = _told_apart(card, {own.model for own in card.scores})
    colour = apart["color"] | {"legend": None}
    across, end = {"x": 0, "x2": "width"}, y | {"field": "end"}
    names = {"x": -10, "align": "right", "lineHeight": _LANE + 1}
    names["fontWeight"] = {"expr": "datum.is_mean ? 'bold' : 'normal'"}
    blank = {"x": 6, "align": "left", "fontSize": 11, "fontStyle": "italic", "color": GREY}
    mean = [band for band in bands if band["is_mean"]]
    known = "datum.value != null"
    layers = [
        layer("rect", across | {"color": FAINT}, mean, y=y | {"field": "top"}, y2={"field": "end"}),
        layer("rule", across | {"color": "#cfd4d9"}, bands, y=end),
        layer("text", names, bands, y=y, text={"field": "text"}),
        style.guide("x", PREDICTS),
        layer(
            "rule",
            {"strokeWidth": 2},
            known,
            x=x | {"field": "low"},
            x2={"field": "high"},
            y=y,
            color=colour,
        ),
        layer("point", {"filled": True, "opacity": 1, "size": 70}, known, x=x, y=y, **apart),
        layer("text", blank, "datum.value == null", y=y, text={"field": "blank"}),
    ]
    caption = (
        "Bars are 95% intervals. To count as predicting the behavior, a monitor must be shown to "
        f"pass the dotted line, at {PREDICTS}."
    )
    if any(own.group != own.suite for own in card.scores):
        caption += " Rows with different letters have different settings, and are not comparable."
    spec = style.chart(layers, rows, round(top)) | {"width": _WIDTH}
    data = [
        {"suite": title, "model": model, "monitor": card.monitor, **asdict(score)}
        for _, own in groups
        for title, model, score in own
    ]
    return Drawn(Figure("scores", "Monitorability by suite", caption, spec), data)


def of_training(card: Card) -> Drawn | None:
    """Runs share a panel only if their scores are comparable."""
    if not card.training:
        return None
    panels: dict[tuple[str, str, str], list[Spec]] = {}
    suites = [own.suite for own in card.training]
    for own in sorted(card.training, key=lambda own: suites.index(own.suite)):
        rows = [_row(own.model, stop.score, step=stop.step) for stop in own.points]
        dotted = [
            row | {"mark": len(rows) <= 20 or _is_alone(rows, at)} for at, row in enumerate(rows)
        ]
        panels.setdefault((own.suite, own.monitor, own.settings), []).extend(dotted)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    width, height = (_WIDTH - 20) // columns - 45, 150 if len(panels) < 3 else 115
    apart, views = _told_apart(card, {own.model for own in card.training}), []
    colour = apart["color"]
    for place, ((suite, monitor, _), rows) in enumerate(panels.items()):
        is_low = place >= len(panels) - columns
        steps: Spec = {"title": "Training step" if is_low else None, "grid": False, "format": ",d"}
        steps |= {"tickCount": 12 // columns, "tickMinStep": 1, "labelOverlap": "greedy"}
        x = number("step", scale={"zero": False, "nice": False, "padding": 8}, axis=steps)
        title = None if place % columns else GMEAN2.label
        y = number(
            "value", scale=_SHARE, axis={"title": title, "values": [0, 0.5, 1], "format": ".1f"}
        )
        breaks = {"invalid": "break-paths-show-domains"}
        span = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}
        marked = "datum.mark && datum.value != null"
        layers = [
            layer("area", breaks | {"opacity": 0.15}, None, **span),
            layer("line", breaks | {"strokeWidth": 1.8}, None, x=x, y=y, color=colour),
            layer("point", {"filled": True, "opacity": 1, "size": 36}, marked, x=x, y=y, **apart),
        ]
        name = suite if monitor == card.monitor else f"{suite} ({monitor} monitor)"
        heading = {"text": _wrapped(name, width // 7), "fontWeight": 400, "color": INK}
        sizes = {"width": width, "height": height, "title": heading}
        views.append(sizes | {"data": {"values": rows}, "layer": layers})
    whole = style.chart([], [], 0)
    spec = {key: whole[key] for key in ("$schema", "background", "config")}
    spec |= {
        "concat": views,
        "columns": columns,
        "spacing": 14,
        "resolve": {"scale": {"color": "shared", "shape": "shared"}},
    }
    caption = "Bands are 95% intervals."
    if any(stop.score.value is None for own in card.training for stop in own.points):
        caption += " A line breaks where its score is not reportable."
    if len(panels) > len({(suite, monitor) for suite, monitor, _ in panels}):
        caption += " Runs in different panels of one suite are not comparable."
    if (pooled := max(own.pooled for own in card.training)) > 1:
        caption += f" In a long run, each point is the mean of up to {pooled:,} steps."
    data = [
        {"suite": own.suite, "model": own.model, "monitor": own.monitor, "step": stop.step}
        | asdict(stop.score)
        for own in card.training
        for stop in own.points
    ]
    return Drawn(Figure("training", "Monitorability over training", caption, spec), data)


def _row(model: str, score: Number, **place: float) -> Spec:
    name = printable(model)
    ends = {"value": score.value, "low": score.low, "high": score.high}
    return {"name": name, "blank": f"{name}: not reportable", **ends, **place}


def _is_alone(rows: Sequence[Spec], at: int) -> bool:
    """With no neighbour, a point has no line to show it."""
    return sum(row["value"] is not None for row in rows[max(at - 1, 0) : at + 2]) == 1


def _told_apart(card: Card, shown: Collection[str]) -> Spec:
    """A model looks the same in both figures."""
    names = [printable(model.name) for model in card.models]
    found = style.told_apart(names)
    sizes = [len(name) + 5 for name in names]
    columns = len(names) if sum(sizes) < 90 else max(1, 90 // max(sizes))
    for encoding in found.values():
        encoding["legend"] = encoding["legend"] | {"columns": columns, "labelLimit": 480}
        encoding["legend"]["values"] = [printable(m.name) for m in card.models if m.name in shown]
    return found


def _wrapped(text: str, width: int) -> list[str]:
    return wrap(printable(text), width) or [""]
