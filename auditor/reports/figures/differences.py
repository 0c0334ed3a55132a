"""The differences between two audits."""

from auditor.analysis.comparison import Comparison, Difference, is_control
from auditor.core.errors import printable
from auditor.core.records import Metric
from auditor.measures.registry import spec_of
from auditor.reports.figures import ranges
from auditor.reports.figures.ranges import Range
from auditor.reports.figures.style import Figure

_ROWS = 24
"""As many as fit on a page."""


def of_comparison(comparison: Comparison) -> list[Figure]:
    """By suite. Lengths and times are left out, as they don't share the scores' scale."""
    shares = [d for d in comparison.differences if spec_of(d.series.metric).unit == "share"]
    by_suite: dict[str, list[Difference]] = {entry.series.suite: [] for entry in shares}
    for entry in sorted(shares, key=_place):
        by_suite[entry.series.suite].append(entry)
    pages = [
        (f"Changes on {printable(suite)}{', continued' if start else ''}", own[start:][:_ROWS])
        for suite, own in by_suite.items()
        for start in range(0, len(own), _ROWS)
    ]
    ends = [-0.1, 0.1, *(end for entry in shares for end in (entry.low, entry.high))]
    before, after = (
        f"{printable(side.run)} at step {side.step:,}"
        for side in (comparison.before, comparison.after)
    )
    caption = (
        f"Each point is {after} minus {before}, paired by item unless its name says otherwise. "
        "Bars are 95% intervals, with no correction for how many there are. One that crosses the "
        "dotted line doesn't show a change. Grey diamonds are controls."
    )
    return [
        Figure(
            f"differences-{number}",
            title,
            caption,
            ranges.plot([*map(_range, own)], "Difference", (min(ends), max(ends)), 0),
        )
        for number, (title, own) in enumerate(pages, 1)
    ]


def _place(entry: Difference) -> tuple[bool, bool]:
    """Monitors first and controls last. A pair's translators stay after its success."""
    return is_control(entry.series), entry.series.scope in (None, "message")


def _range(entry: Difference) -> Range:
    name = entry.name if entry.paired else f"(unpaired) {entry.name}"
    change = Metric("", "paired_change", value=entry.difference, low=entry.low, high=entry.high)
    return Range(name, change, is_control(entry.series))
