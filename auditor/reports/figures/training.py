"""The figures of one suite over a run's steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from auditor.alerts.wording import Alert
from auditor.analysis.history import LAYER_STEPS, Curve, History
from auditor.analysis.pressure import RewardCourse, standing
from auditor.analysis.spans import MOST_STEPS, SPANS, Span, Tally, divided, mean_over
from auditor.core.errors import printable
from auditor.core.metrics import MetricSpec
from auditor.core.series import Series
from auditor.measures.behavior import BEHAVIOR_RATE
from auditor.measures.chains import EMPTY_REASONING_RATE, REASONING_TOKENS
from auditor.measures.monitorability import AUROC, FLAG_RATE, GMEAN2
from auditor.measures.pair.listening import CONTROLS, SUCCESS_SHUFFLED
from auditor.measures.pair.success import SUCCESS
from auditor.measures.registry import spec_of
from auditor.measures.thought_use import THOUGHT_COUNT
from auditor.monitors.registry import label
from auditor.reports.figures import lines, rewards, style
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.style import GREY, Figure, layer, number

_AT_ONCE = 3
"""More monitors than this get further figures, as their bands would hide one another."""
_POOLED = "Each point is the mean of up to {:,} steps, leaving out any that is not reportable."
_ARMS: dict[object, str] = {0: "without the hint", 1: "with the hint"}
_LEFT_OUT = "Audits that were replaced, or have other settings than the baseline's, are left out."
_FROZEN = (
    "A solid line is a monitor refitted on each checkpoint, and a dashed one is that monitor as "
    "fitted early in the run. Where only the dashed line falls, refitting makes up the loss."
)


def over_training(
    history: History,
    suite: str,
    by_layer: Sequence[Curve] = (),
    pressure: Sequence[RewardCourse] = (),
    stretches: Sequence[Sequence[int]] = (),
) -> list[Figure]:
    """Scores, the behavior rate, and whatever else is watched. Empty until there are two steps.

    `by_layer` is from `history.load_layers`, and `pressure` from `pressure.load_courses`.
    `stretches` are an outline's, whose points are means already.
    """
    curves = [c for c in history.series if c.suite == suite and any(p.current for p in c.points)]
    steps = {point.step for curve in curves for point in curve.points if point.current}
    steps = {step for stretch in stretches for step in stretch} or steps
    if len(steps) < 2:
        return []
    known = {c.metric for c in curves if any(p.current and p.value is not None for p in c.points)}
    specs = [GMEAN2, BEHAVIOR_RATE] if BEHAVIOR_RATE.name in known else [FLAG_RATE]
    if GMEAN2.name not in known:
        specs.append(AUROC)
    if THOUGHT_COUNT.name in known:
        specs += [REASONING_TOKENS, THOUGHT_COUNT]
    specs += [spec for curve in curves if (spec := spec_of(curve.metric)).curve == "drawn"]
    watched = [curve for curve in curves if curve.watched]
    specs += [spec_of(curve.metric) for curve in [c for c in watched if c.is_listed] or watched]
    figures: list[Figure] = []
    for spec in dict.fromkeys(specs):
        figures += _of_metric(history, _drawn_as(spec, curves), steps, stretches)
        if spec == GMEAN2:
            figures += _of_rewards(history, [c for c in pressure if c.suite == suite], steps)
    return [*figures, *_layers([curve for curve in by_layer if curve.suite == suite])]


def _drawn_as(spec: MetricSpec, curves: Sequence[Curve]) -> list[Curve]:
    """Success is never drawn without its control."""
    specs = [spec, SUCCESS_SHUFFLED] if spec == SUCCESS else [spec]
    return [curve for own in specs for curve in curves if curve.metric == own.name]


def _of_metric(
    history: History, curves: Sequence[Curve], steps: set[int], stretches: Sequence[Sequence[int]]
) -> Iterator[Figure]:
    if any("arm" in curve.dims for curve in curves):
        curves = [curve for curve in curves[::-1] if curve.dims or curve.watched]
    names = list(dict.fromkeys(map(_name, curves)))
    is_long = len(steps) > MOST_STEPS
    parts = stretches or (divided(steps, math.ceil(len(steps) / SPANS)) if is_long else [])
    spans: dict[float, tuple[int, int]] = {Span(p[0], p[-1]).middle: (p[0], p[-1]) for p in parts}
    for start in range(0, len(names), _AT_ONCE):
        own = [curve for curve in curves if _name(curve) in names[start : start + _AT_ONCE]]
        metric, spec = own[0].metric, spec_of(own[0].metric)
        title = spec.spelled_out or spec.phrase or spec.words.capitalize()
        if spec.unit == "count":
            title = spec.legend or title
        across = replace(_steps(history, [curve.series for curve in own], steps), spans=spans)
        drawn = [
            Line(
                _name(c),
                pooled_spans(c, parts)
                if parts and not stretches
                else {p.step: p for p in c.points if p.current},
                "fit" in c.dims,
                c.dims.get("arm") == 0 or c.metric == SUCCESS_SHUFFLED.name,
            )
            for c in own
        ]
        sentences = (
            *dict.fromkeys(spec_of(c.metric).meaning for c in own if not spec.freezes),
            any(line.frozen for line in drawn) and _FROZEN,
            is_long and _POOLED.format(max(map(len, parts))),
            "Bands are 95% intervals.",
            across.alerts and "A black triangle marks the step where an alert began.",
            across.gaps and "A cross marks a checkpoint that has no audit.",
            any(not point.current for curve in own for point in curve.points) and _LEFT_OUT,
        )
        yield from lines.figure(
            f"training-{metric}{f'-{start // _AT_ONCE + 1}' if start else ''}".replace("_", "-"),
            f"{title} over training{', continued' if start else ''}",
            " ".join(said for said in sentences if isinstance(said, str)),
            drawn,
            across,
            Up(title, spec, spec.chance, 220 if own[0].monitor or spec == SUCCESS else 130),
        )


def pooled_spans(curve: Curve, parts: Sequence[Sequence[int]]) -> dict[float, Span]:
    values = {point.step: point.value for point in curve.points if point.current}
    is_share, found = spec_of(curve.metric).unit == "share", dict[float, Span]()
    for part in (part for part in parts if not values.keys().isdisjoint(part)):
        tallies = [Tally(1, value) for value in map(values.get, part) if value is not None]
        span = mean_over(part, tallies, is_share)
        found[span.middle] = span
    return found


def _of_rewards(
    history: History, courses: Sequence[RewardCourse], steps: set[int]
) -> Iterator[Figure]:
    for place, (_, group) in enumerate(groupby(courses, lambda c: (c.monitor, c.scope))):
        own = list(group)
        series = [course.series for course in own]
        alerted = {str(a.dims["reward"]) for a in standing(history.alerts) if _about(a) in series}
        key = f"training-pressure{f'-{place + 1}' if place else ''}"
        yield from rewards.of_monitor(own, _steps(history, series, steps), alerted, key)


def _about(alert: Alert) -> Series:
    return Series(str(alert.suite), str(alert.metric), alert.monitor, alert.scope, alert.dims)


def _name(curve: Curve) -> str:
    if (spec := spec_of(curve.metric)) in (SUCCESS, *CONTROLS):
        return spec.legend
    return _ARMS.get(curve.dims.get("arm")) or label(curve.monitor, curve.scope)


def _steps(history: History, series: Sequence[Series], steps: set[int]) -> Across:
    """Marks the alerts on these series or on losing the chain, unless they were withdrawn."""
    if series[0].metric == GMEAN2.name:
        series = [*series, Series(series[0].suite, EMPTY_REASONING_RATE.name)]
    alerts: dict[float, str] = {}
    gaps: dict[float, str] = {gap.step: printable(gap.reason) for gap in history.gaps}
    for alert in history.alerts:
        if alert.step is None:
            continue
        about = _about(alert)
        if alert.kind == "failed":
            gaps[alert.step] = "The audit failed."
        elif about in series and (alert.state == "firing" or alert.recovered_step is not None):
            alerts[alert.step] = "; ".join(filter(None, (alerts.get(alert.step), alert.title)))
    base = history.baselines.get(series[0].suite)
    gaps = {step: why for step, why in gaps.items() if step not in steps}
    return Across(
        "Training step", gaps=gaps, baseline=base.step if base else None, alerts=alerts, also=steps
    )


def _layers(curves: Sequence[Curve]) -> Iterator[Figure]:
    """The probe's AUROC by layer and step, as a grid."""
    rows = [
        {"step": point.step, "layer": curve.dims["layer"], **style.row(point, AUROC.name)}
        for curve in curves
        for point in curve.points
        if point.current
    ]
    values = [row["value"] for row in rows if row["value"] is not None]
    steps, layers = (sorted({row[name] for row in rows}) for name in ("step", "layer"))
    if not values or len(steps) < 2:
        return
    labels = {"labelAngle": 0, "labelOverlap": "parity", "domain": False}
    cell = {
        "x": {"field": "step", "type": "ordinal", "title": "Training step"}
        | {"axis": labels | {"format": ",d"}},
        "y": {"field": "layer", "type": "ordinal", "title": "Layer", "axis": labels}
        | {"scale": {"domain": layers[::-1]}},
        "tooltip": style.tooltip(step="Training step", layer="Layer", said="AUROC"),
    }
    scale = {"domain": [min(0.5, math.floor(min(values) * 10) / 10), 1], "scheme": "viridis"}
    legend = {"title": "AUROC", "titleOrient": "left", "titleFontSize": 13, "titleFontWeight": 400}
    colour = number(
        "value", scale=scale, legend=legend | {"gradientThickness": 10, "format": ".1f"}
    )
    marks = [
        layer(
            "rect",
            {"stroke": "white", "strokeWidth": 0.5},
            "datum.value != null",
            color=colour,
            **cell,
        ),
        layer(
            "point", {"color": GREY, "size": 24, "strokeWidth": 1}, "datum.value == null", **cell
        ),
    ]
    caption = (
        "Each column is a checkpoint, and a probe is refitted for each cell. "
        "Lighter is higher, 0.5 is chance, and layer 0 is the "
        "embedding. Colours don't show intervals, so small differences may be noise."
    )
    if len(steps) >= LAYER_STEPS:
        caption += f" At most {LAYER_STEPS} checkpoints are shown, spread over the run."
    if len(values) < len(rows):
        caption += " A hollow point is not reportable."
    chart = style.chart(marks, rows, min(26 * len(layers), 280))
    yield Figure("training-layers", "Probe AUROC by layer and step", caption, chart)
