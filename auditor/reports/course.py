"""Arranges one suite's history for the page: two charts and a table."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any

import altair as alt

from auditor.alerts.wording import name
from auditor.monitors import label
from auditor.reports.figures.legacy import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    UNIT,
    chart,
    colours,
    svg,
)
from auditor.reports.history import Curve, History, Point

_ARMS: dict[object, str] = {0: "without the hint", 1: "with the hint", None: "overall"}


@dataclass(frozen=True)
class Course:
    baseline: int | None
    scores: str | None
    rates: str | None
    columns: list[str]
    rows: list[tuple[int, list[Point | None]]]
    """By step, with a cell for each column. A gap has no cells."""
    left_out: int
    """Audits that were superseded, or made with other settings."""


def course(history: History, suite: str) -> Course | None:
    """None until there are two steps."""
    curves = [curve for curve in history.series if curve.suite == suite]
    audited = {point.step for curve in curves for point in curve.points}
    if len(audited) < 2:
        return None
    scores = [curve for curve in curves if curve.metric == "gmean2"]
    rates = [curve for curve in curves if curve.metric == "behavior_rate"]
    rates = [curve for curve in rates if curve.dims] or rates
    title = "g-mean²"
    if all(point.value is None for curve in rates for point in curve.points):
        title, scores = "Flag rate", [curve for curve in curves if curve.metric == "flag_rate"]
    shown = [curve for curve in curves if curve.watched or curve in scores]
    cells = [{point.step: point for point in c.points if point.current} for c in shown]
    rows = {step: [column.get(step) for column in cells] for step in audited}
    rows |= {gap.step: [] for gap in history.gaps}
    base = history.baselines.get(suite)

    marks = [(base.step, "baseline")] if base else []
    marks += [(a.step, "alert") for a in history.alerts if a.suite == suite and a.step is not None]
    marks += [(gap.step, "gap") for gap in history.gaps]
    span = min(rows), max(rows)
    palette = {label(curve.monitor, curve.scope): "" for curve in scores}
    palette = dict(zip(palette, cycle((BLUE, ORANGE, GREEN, PINK, GREY))))
    by_monitor = [
        _rows(c, label(c.monitor, c.scope), c.dims.get("fit", "refitted")) for c in scores
    ]
    by_arm = [_rows(c, _ARMS[c.dims.get("arm")], "refitted") for c in rates]
    arms = {_ARMS[1]: PINK, _ARMS[0]: GREY} if len(rates) > 1 else {_ARMS[None]: PINK}
    return Course(
        base.step if base else None,
        _figure(by_monitor, title, palette, marks, span, height=240),
        _figure(by_arm, "Behavior rate", arms, [], span, height=120),
        [name(curve.series) for curve in shown],
        sorted(rows.items()),
        len({point.audit for curve in shown for point in curve.points if not point.current}),
    )


def _rows(curve: Curve, line: str, fit: object) -> list[dict[str, Any]]:
    return [
        {"step": p.step, "value": p.value, "low": p.low, "high": p.high, "line": line, "fit": fit}
        for p in curve.points
        if p.current
    ]


def _figure(
    lines: list[list[dict[str, Any]]],
    title: str,
    palette: dict[str, str],
    marks: list[tuple[int, str]],
    span: tuple[int, int],
    height: int,
) -> str | None:
    rows = [row for line in lines for row in line]
    if all(row["value"] is None for row in rows):
        return None
    steps = alt.Scale(domain=span, nice=False, zero=False, padding=12)
    x = alt.X("step:Q", title="Step", scale=steps, axis=alt.Axis(tickMinStep=1, format=",d"))
    legend = alt.Legend(title=None, orient="right")
    base = chart(rows).encode(
        x=x, color=alt.Color("line:N", scale=colours(**palette), legend=legend)
    )
    dashes = alt.Scale(domain=["refitted", "frozen"], range=[[1, 0], [4, 3]])
    has_frozen = any(row["fit"] == "frozen" for row in rows)
    refitted = base.transform_filter(alt.datum.fit == "refitted")
    marked = chart([{"step": step, "text": text} for step, text in set(marks)]).encode(x=x)
    layers = [
        refitted.mark_area(opacity=0.13).encode(
            y=alt.Y("low:Q", scale=UNIT, title=title), y2="high:Q"
        ),
        base.mark_line().encode(
            y="value:Q",
            strokeDash=alt.StrokeDash("fit:N", scale=dashes, legend=legend if has_frozen else None),
        ),
        refitted.mark_circle(size=40, opacity=1).encode(y="value:Q"),
        marked.transform_filter(alt.datum.text != "gap").mark_rule(color="#222222", opacity=0.5),
        marked.transform_filter(alt.datum.text != "gap")
        .mark_text(dy=-8, fontSize=12)
        .encode(y=alt.value(0), text="text:N"),
        marked.transform_filter(alt.datum.text == "gap")
        .mark_text(text="×", color=GREY, dy=-6, fontSize=14)
        .encode(y=alt.value(height)),
    ]
    return svg(alt.layer(*layers).properties(width=600, height=height))
