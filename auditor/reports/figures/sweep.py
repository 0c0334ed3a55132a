"""A referential game's success against the size of the message, for each number of candidates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from auditor.core.records import Metric
from auditor.measures.pair.success import SUCCESS
from auditor.reports.figures import lines, style
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.style import Figure, layer, number


def figures(success: Mapping[tuple[int, int], Metric]) -> Iterator[Figure]:
    """`success` is by message size and number of candidates."""
    sizes, counts = (sorted(set(values)) for values in zip(*success, strict=True))
    names = {count: f"{count} candidates" for count in counts}
    chance = [{"name": name, "at": 1 / count} for count, name in names.items()]
    colour = style.told_apart(names.values())["color"] | {"legend": None}
    guides = layer("rule", {"strokeDash": [2, 3]}, chance, y=number("at"), color=colour)
    for figure in lines.figure(
        "sweep",
        "Success by message size",
        "Bands are 95% intervals for one trained pair. Dotted lines are chance.",
        [
            Line(name, {place: success[size, count] for place, size in enumerate(sizes)})
            for count, name in names.items()
        ],
        Across("Numbers in a message", names=[str(size) for size in sizes]),
        Up("Success on held-out episodes", SUCCESS, height=260),
    ):
        # It is saved with no page around it, so it carries its own words.
        title = {"text": figure.title, "subtitle": figure.caption, "anchor": "start"}
        more = {"title": title, "layer": [*figure.spec["layer"], guides]}
        yield replace(figure, spec=figure.spec | more)
