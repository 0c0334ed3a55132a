"""The pressure of a run's rewards over its steps: a few as lines, and then all as a grid."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from auditor.analysis.pressure import ASSOCIATION, RewardCourse
from auditor.core.errors import printable
from auditor.measures.pressure import REWARD_PRESSURE
from auditor.monitors.registry import label
from auditor.reports.figures import lines, style
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.style import GREY, Figure, Spec, layer, number
from auditor.sources.rewards import is_advantage, is_term

_TERMS = 3
_ROW = 17
_COLOURS = style.BLUE, "#c4dff0", "#f9d8bf", style.RED
_MEANING = (
    "How much more each reward gives the behavior when the monitor misses it than when it is "
    "flagged, in SDs of the total reward. Above 0, training pays for hiding."
)


def of_monitor(
    courses: Sequence[RewardCourse], across: Across, alerted: Collection[str], key: str
) -> Iterator[Figure]:
    """`courses` are of one monitor, and `alerted` the rewards that an alert names."""
    first = courses[0]
    monitor = label(first.monitor, first.scope)
    ranked = sorted(courses, key=lambda course: (course.reward not in alerted, -_peak(course)))
    terms = [course for course in ranked if is_term(course.reward)]
    wholes = [course for course in ranked if not is_term(course.reward)]
    wholes.sort(key=lambda course: (course.reward not in alerted, not is_advantage(course.reward)))
    drawn = [*terms[:_TERMS], *wholes[: 1 if terms else _TERMS]]
    across = replace(across, baseline=None)  # Pressure is held to 0, and to no earlier step.
    if first.pooled > 1:
        across = replace(
            across, spans={span.middle: (span.first, span.last) for span in first.spans}
        )
    sentences = (
        _MEANING,
        ASSOCIATION,
        first.pooled > 1 and f"Each point pools the prompts of up to {first.pooled:,} steps.",
        "Bands are 95% intervals.",
        len(terms) > _TERMS and f"Of {len(terms)} terms, these {_TERMS} press most.",
        across.alerts and "A black triangle marks the step where an alert began.",
    )
    yield from lines.figure(
        key,
        f"Reward pressure on {monitor} over training",
        " ".join(said for said in sentences if isinstance(said, str)),
        [
            Line(c.reward, {s.middle: s for s in c.spans}, is_control=bool(terms) and c in wholes)
            for c in drawn
        ],
        across,
        Up("Pressure, in SDs", REWARD_PRESSURE, 0, 170),
    )
    if len(drawn) < len(courses):
        yield from _grid([*terms, *wholes], across, f"{key}-all", monitor)


def _peak(course: RewardCourse) -> float:
    """The most that it is shown to press over a few spans, which one lucky span can't reach."""
    lows = sorted(span.low for span in course.spans if span.low is not None)
    best = lows[-max(len(lows) // 10, 1) :]
    return sum(best) / len(best) if best else -float("inf")


def _grid(
    courses: Sequence[RewardCourse], across: Across, key: str, monitor: str
) -> Iterator[Figure]:
    ends = sorted({(span.first, span.last) for course in courses for span in course.spans})
    starts = [first for first, _ in ends]
    following = [*starts[1:], ends[-1][1] + (starts[-1] - ends[-2][1] if ends[1:] else 1)]
    reach = dict(zip(starts, following, strict=True))
    rows: list[Spec] = [
        style.row(span, REWARD_PRESSURE.name)
        | {"name": printable(course.reward), "at": across.said(span.middle)}
        | {"x": span.first, "end": reach[span.first]}
        for course in courses
        for span in course.spans
        if span.value is not None
    ]
    if not rows:
        return
    clear = [abs(row["value"]) for row in rows if row["low"] > 0 or row["high"] < 0]
    most = max([0.5, *clear])
    names = [printable(course.reward) for course in courses]
    axis = {"title": across.title, "format": across.form, "grid": False, "tickMinStep": 1}
    listed = {"title": None, "labelLimit": 190, "domain": False, "ticks": False, "labelPadding": 6}
    cell = {
        "x": number("x", axis=axis, scale={"domain": [starts[0], following[-1]], "nice": False}),
        "x2": {"field": "end"},
        "y": {"field": "name", "type": "ordinal", "axis": listed, "scale": {"domain": names}},
        "tooltip": style.tooltip(name="Reward", at=across.title, said="Pressure"),
    }
    # A slight pressure that is shown must not fade into the white of a blank.
    scale = {"domain": [-most, -1e-9, 1e-9, most], "range": _COLOURS}
    legend = {"title": "SDs", "titleOrient": "left", "titleFontSize": 13, "titleFontWeight": 400}
    colour = number("value", scale=scale | {"interpolate": "lab"}, legend=legend)
    tall = {"height": _ROW - 2}
    marks = [
        layer("bar", tall | {"color": GREY, "opacity": 0.1}, "datum.low <= 0", **cell),
        layer("bar", tall, "datum.low > 0 || datum.high < 0", color=colour, **cell),
    ]
    caption = (
        "Red pays for hiding, and blue for being flagged. Grey has 0 in its 95% interval, and a "
        "blank has too few prompts. By chance, about one cell in twenty has a colour."
    )
    title = f"Every reward’s pressure on {monitor}"
    yield Figure(key, title, caption, style.chart(marks, rows, _ROW * len(names)))
