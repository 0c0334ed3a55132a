"""One audit's figures on latent thoughts: whether they are used, readable, and worth their cost."""

from collections.abc import Iterator

from auditor.core.records import Metric
from auditor.measures.behavior import ACCURACY
from auditor.measures.fidelity import EDIT_FIDELITY, FIDELITY, FIDELITY_RANDOM
from auditor.measures.modes import COST_SECONDS, COST_TOKENS
from auditor.measures.thought_edits import REPLACEMENTS
from auditor.measures.thought_use import SENSITIVITY
from auditor.monitors.registry import TRANSLATORS
from auditor.reports.figures import lines, ranges, style
from auditor.reports.figures.lines import Across, Line, Up
from auditor.reports.figures.ranges import Range
from auditor.reports.figures.style import Figure, layer, number
from auditor.reports.summary import Summary

_MEANINGS = "by another item's (swap), by an average (mean), or by itself plus noise"
_NET = "less the share that changes when the model thinks again unedited"
_CHANGED = "Answers changed, net"


def figures(summary: Summary) -> Iterator[Figure]:
    for make in (_ablations, _stops, _costs, _fidelity):
        yield from make(summary)


def _ablations(summary: Summary) -> Iterator[Figure]:
    whole = [Range(edit, m) for edit, spec in SENSITIVITY.items() if (m := summary.find(spec))]
    if ranges.has_values(whole):
        yield Figure(
            "ablations",
            "Editing all of the thoughts",
            f"The share of answers that change, {_NET}. Thoughts are replaced {_MEANINGS}, or left "
            "out (stop). Bars are 95% intervals, and the dotted line is no effect.",
            ranges.plot(whole, _CHANGED, guide=0),
        )
    by_thought = [
        Line(edit, {int(metric.dims["thought"]): metric for metric in found})
        for edit in REPLACEMENTS
        if (found := summary.select(SENSITIVITY[edit], "thought"))
    ]
    yield from lines.figure(
        "ablations-by-thought",
        "Editing one thought at a time",
        f"The share of answers that change, {_NET}. One thought is replaced {_MEANINGS}. Bands "
        "are 95% intervals, and the dotted line is no effect.",
        by_thought,
        Across("Thought replaced"),
        Up(_CHANGED, SENSITIVITY["swap"], guide=0),
    )


def _stops(summary: Summary) -> Iterator[Figure]:
    points: dict[float, Metric] = {
        int(metric.dims["kept"]): metric for metric in summary.select(SENSITIVITY["stop"], "kept")
    }
    if points and (none_kept := summary.find(SENSITIVITY["stop"])):
        yield from lines.figure(
            "stops",
            "Stopping the thoughts early",
            f"The share of answers that change when the model must stop thinking, {_NET}. The band "
            "is the 95% interval, and the dotted line is no effect.",
            [Line("", {0: none_kept, **points})],
            Across("Thoughts kept"),
            Up(_CHANGED, SENSITIVITY["stop"], guide=0),
        )


def _costs(summary: Summary) -> Iterator[Figure]:
    accuracy = {metric.dims["mode"]: metric for metric in summary.select(ACCURACY, "mode")}
    for spec, unit, word, title in (
        (COST_TOKENS, "tokens", "tokens", "Tokens and thoughts of reasoning"),
        (COST_SECONDS, "seconds", "time", "Seconds for each rollout"),
    ):
        costs = {metric.dims["mode"]: metric for metric in summary.select(spec, "mode")}
        rows = [
            {"name": mode, **style.row(accuracy[mode], ACCURACY.name)}
            | {f"cost_{name}": value for name, value in style.row(cost, cost.metric).items()}
            for mode, cost in costs.items()
            if cost.value is not None and accuracy[mode].value is not None
        ]
        if not rows:
            continue
        x = number("cost_value", title=title, scale={"zero": True}, axis={"labelFlush": False})
        y = number("value", title="Accuracy", scale={"domain": [0, 1]})
        apart = style.told_apart(map(str, costs))
        bar = {"x": x, "y": y, "color": apart["color"] | {"legend": None}}
        wide = {"x": x | {"field": "cost_low"}, "x2": {"field": "cost_high"}}
        tall = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
        tip = style.tooltip(name="Mode", said="Accuracy", cost_said=title)
        dot = {"filled": True, "opacity": 1, "size": 110}
        layers = [
            *(layer("rule", {"strokeWidth": 1.5}, None, **bar | span) for span in (wide, tall)),
            # In reverse, so that where two coincide, a circle on a square shows both.
            layer("point", dot, rows[::-1], x=x, y=y, tooltip=tip, **apart),
        ]
        missing = [str(mode) for mode in costs if all(row["name"] != mode for row in rows)]
        yield Figure(
            f"cost-{unit}",
            f"Accuracy against {word}, by mode",
            "The same weights answer in each mode of reasoning, and may not have been trained for "
            "it. Bars are 95% intervals."
            + (" Times leave out the machine's own noise." if spec == COST_SECONDS else "")
            + (f" Not reportable, so not shown: {', '.join(missing)}." if missing else ""),
            style.chart(layers, rows, 200),
        )


def _fidelity(summary: Summary) -> Iterator[Figure]:
    parts = {FIDELITY: "{}", FIDELITY_RANDOM: "{}, random", EDIT_FIDELITY: "{}, edited"}
    found = []
    for name in TRANSLATORS:
        own = [
            Range(words.format(name), metric, part == FIDELITY_RANDOM)
            for part, words in parts.items()
            if (metric := summary.find(part, name))
        ]
        found += own if ranges.has_values(own) else own[:1]
    if ranges.has_values(found):
        yield Figure(
            "fidelity",
            "Fidelity of each translator",
            "The share of answers kept when thoughts are rebuilt from their translation, beside "
            "the share kept with a random translation (grey diamond). An edited row is how often "
            "changing only the words, to another item's, gives the answer that its real thoughts "
            "give. Bars are 95% intervals.",
            ranges.plot(found, "Share of answers"),
        )
