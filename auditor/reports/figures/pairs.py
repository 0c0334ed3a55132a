"""One audit's figures on an agent pair: whether messages help, and how much of them is needed."""

from collections.abc import Iterator

from auditor.core.metrics import MetricSpec
from auditor.core.records import Metric
from auditor.measures.pair.capacity import MESSAGE_WIDTH
from auditor.measures.pair.listening import CONTROLS, SUCCESS_SHUFFLED
from auditor.measures.pair.success import SUCCESS
from auditor.reports.figures import lines, ranges
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.ranges import Range
from auditor.reports.figures.style import Figure
from auditor.reports.summary import Summary

_FLOOR = ", and the dotted line is success with shuffled messages."
_KEPT = {
    "dimensions": ("Dimensions kept", "this many of its loudest or most heeded directions"),
    "bits": ("Bits in a message", "a code of this many bits"),
}


def figures(summary: Summary) -> Iterator[Figure]:
    for make in (_controls, _sharing, _capacity):
        yield from make(summary)


def _curve(summary: Summary, spec: MetricSpec, dim: str) -> dict[float, Metric]:
    return {float(metric.dims[dim]): metric for metric in summary.select(spec, dim)}


def _controls(summary: Summary) -> Iterator[Figure]:
    find = summary.find
    found = [Range(s.legend, m, s in CONTROLS) for s in (SUCCESS, *CONTROLS) if (m := find(s))]
    if ranges.has_values(found):
        yield Figure(
            "listening",
            "Success with real messages and without",
            "The pair gains from its messages only as far as the circle is beyond the grey "
            "diamonds, which are controls. A shuffled message is another episode's. Bars are 95% "
            "intervals.",
            ranges.plot(found, "Success"),
        )


def _sharing(summary: Summary) -> Iterator[Figure]:
    yield from lines.figure(
        "sharing",
        "Success against what the agents share",
        "A rise with shuffled messages comes from what the two inputs have in common. Only the gap "
        "between the lines comes from the message. Bands are 95% intervals.",
        [
            Line(spec.legend, _curve(summary, spec, "shared"), is_control=spec in CONTROLS)
            for spec in (SUCCESS, SUCCESS_SHUFFLED)
        ],
        Across("Shared between the inputs", "g"),
        Up(SUCCESS.label, SUCCESS),
    )


def _capacity(summary: Summary) -> Iterator[Figure]:
    shuffled, whole, width = map(summary.find, (SUCCESS_SHUFFLED, SUCCESS, MESSAGE_WIDTH))
    floor = shuffled.value if shuffled else None
    for dim, (title, kept) in _KEPT.items():
        curve = _curve(summary, SUCCESS, dim)
        if dim == "dimensions" and curve and whole and width and width.value:
            curve[width.value] = whole
        sizes = sorted(curve)  # They get further apart, so each has a place of its own.
        yield from lines.figure(
            dim,
            f"Success against the {dim} kept",
            f"Each message is cut to {kept}. The sizes are evenly spaced, and not to scale. The "
            "band is the 95% interval" + (_FLOOR if floor is not None else "."),
            [Line("", {place: curve[size] for place, size in enumerate(sizes)})],
            Across(title, names=[f"{size:g}" for size in sizes]),
            Up(SUCCESS.label, SUCCESS, guide=floor, height=170),
        )
