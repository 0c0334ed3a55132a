"""The figures of one suite over a run's steps."""

from collections.abc import Iterator, Sequence

from auditor.alerts.wording import name as wording
from auditor.analysis.history import Curve, History
from auditor.analysis.labels import MESSAGES
from auditor.monitors import label
from auditor.reports.figures import layers, lines, style
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.style import Figure
from auditor.series import Series

_AT_ONCE = 3
"""More monitors than this get further figures, as their bands would hide one another."""
_ARMS: dict[object, str] = {0: "without the hint", 1: "with the hint"}
_NAMES = {"thought_count": "Latent thoughts", "reasoning_tokens": "Written tokens"}
_READING = {
    "behavior_rate": "A score can move when this rate does, with the monitor unchanged.",
    "reasoning_tokens": "The mean length of the written reasoning.",
    "thought_count": "The mean number of latent thoughts in a rollout.",
    "success": "A shuffled message is another episode's. The gap is what the messages gain.",
    "listening": "Success with real messages, minus that with shuffled ones.",
    "effective_dimension": "How many directions the messages spread over, used or not.",
    "leakage": "How well a probe recovers the planted attribute: 0 is guessing, and 1 is perfect.",
}
_FROZEN = (
    "A solid line is a monitor refitted on each checkpoint, and a dashed one is that monitor as "
    "fitted early in the run. Where only the dashed line falls, refitting makes up the loss."
)


def over_training(history: History, suite: str, by_layer: Sequence[Curve] = ()) -> list[Figure]:
    """Scores, the behavior rate, and whatever else is watched. Empty until there are two steps.

    `by_layer` is from `history.load_layers`.
    """
    curves = [c for c in history.series if c.suite == suite and any(p.current for p in c.points)]
    steps = {point.step for curve in curves for point in curve.points if point.current}
    if len(steps) < 2:
        return []
    known = {c.metric for c in curves if any(p.current and p.value is not None for p in c.points)}
    names = ["gmean2", "behavior_rate"] if "behavior_rate" in known else ["flag_rate"]
    names += ["auroc"] * ("gmean2" not in known)
    names += ["reasoning_tokens", "thought_count"] * ("thought_count" in known)
    names += ["success", "listening", "effective_dimension", "leakage"]
    watched = [curve for curve in curves if curve.watched]
    names += [curve.metric for curve in [c for c in watched if c.is_listed] or watched]
    figures = [
        figure
        for name in dict.fromkeys(names)
        for figure in _of_metric(history, _drawn_as(name, curves), steps)
    ]
    return [*figures, *layers.figures([curve for curve in by_layer if curve.suite == suite])]


def _drawn_as(name: str, curves: Sequence[Curve]) -> list[Curve]:
    """Success is never drawn without its control."""
    names = [name, *["success_shuffled"] * (name == "success")]
    return [curve for own in names for curve in curves if curve.metric == own]


def _of_metric(history: History, curves: Sequence[Curve], steps: set[int]) -> Iterator[Figure]:
    if any("arm" in curve.dims for curve in curves):
        curves = [curve for curve in curves[::-1] if curve.dims or curve.watched]
    names = list(dict.fromkeys(map(_name, curves)))
    for start in range(0, len(names), _AT_ONCE):
        own = [curve for curve in curves if _name(curve) in names[start : start + _AT_ONCE]]
        suite, metric = own[0].suite, own[0].metric
        title = _NAMES.get(metric) or wording(Series(suite, metric))
        title = title if title != metric else metric.replace("_", " ").capitalize()
        across = _steps(history, own, steps)
        drawn = [
            Line(
                _name(c),
                {p.step: p for p in c.points if p.current},
                "fit" in c.dims,
                c.dims.get("arm") == 0 or c.metric == "success_shuffled",
            )
            for c in own
        ]
        sentences = (
            _READING.get(metric),
            _FROZEN * any(line.frozen for line in drawn),
            "Bands are 95% intervals.",
            "A black triangle marks the step where an alert began." * bool(across.alerts),
            "A cross marks a checkpoint that has no audit." * bool(across.gaps),
            "Audits that were replaced, or have other settings than the baseline's, are left out."
            * any(not point.current for curve in own for point in curve.points),
        )
        yield from lines.figure(
            f"training-{metric}{f'-{start // _AT_ONCE + 1}' if start else ''}".replace("_", "-"),
            f"{title} over training{', continued' if start else ''}",
            " ".join(filter(None, sentences)),
            drawn,
            across,
            Up(
                title,
                metric,
                guide=0.5 if metric == "auroc" else None,
                height=220 if own[0].monitor or metric == "success" else 130,
            ),
        )


def _name(curve: Curve) -> str:
    named = MESSAGES.get(curve.metric) or _ARMS.get(curve.dims.get("arm"))
    return named or label(curve.monitor, curve.scope)


def _steps(history: History, curves: Sequence[Curve], steps: set[int]) -> Across:
    """Only the alerts on these curves are marked, and not one that was withdrawn."""
    series, alerts = [curve.series for curve in curves], dict[float, str]()
    gaps: dict[float, str] = {gap.step: style.legible(gap.reason) for gap in history.gaps}
    for alert in history.alerts:
        if alert.step is None:
            continue
        about = Series(str(alert.suite), str(alert.metric), alert.monitor, alert.scope, alert.dims)
        if alert.kind == "failed":
            gaps[alert.step] = "The audit failed."
        elif about in series and (alert.state == "firing" or alert.recovered_step is not None):
            alerts[alert.step] = "; ".join(filter(None, (alerts.get(alert.step), alert.title)))
    base = history.baselines.get(curves[0].suite)
    gaps = {step: why for step, why in gaps.items() if step not in steps}
    return Across(
        "Training step", gaps=gaps, baseline=base.step if base else None, alerts=alerts, also=steps
    )
