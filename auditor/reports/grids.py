"""Lays out reward pressure and the tests of thoughts, probes and truncation as small tables."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from auditor.analysis.pressure import ASSOCIATION
from auditor.core.metrics import MetricSpec
from auditor.core.records import Dims, Metric
from auditor.measures import fidelity, steering
from auditor.measures.behavior import ACCURACY
from auditor.measures.chains import GROUPS, TRUNCATION_RATE
from auditor.measures.modes import ACCURACY_GAIN, BY_MODE, COST_SECONDS
from auditor.measures.monitorability import AUROC
from auditor.measures.pressure import REWARD_PRESSURE
from auditor.measures.thought_use import SENSITIVITY
from auditor.monitors.registry import TRANSLATORS, label
from auditor.sources.rewards import is_term

Row = tuple[str, Sequence[Metric | None]]

_MODES = {
    "none": "No reasoning",
    "written": "Written",
    "pause": "Pause tokens",
    "latent": "Latent",
}


@dataclass(frozen=True)
class Grid:
    title: str
    caption: str
    columns: Sequence[str]
    """The first heads the rows' labels."""
    rows: Sequence[Row]


@dataclass(frozen=True)
class Finder:
    metrics: Sequence[Metric]

    def __call__(self, spec: MetricSpec, of: str | None = None, /, **dims: object) -> Metric | None:
        found = (m for m in self.metrics if (m.metric, m.dims) == (spec.name, dims))
        return next((m for m in found if of in (None, label(m.monitor, m.scope))), None)

    def dims(self, key: str, spec: MetricSpec) -> list[Dims]:
        values = {m.dims[key] for m in self.metrics if m.metric == spec.name and key in m.dims}
        return [{key: value} for value in sorted(values)]


def grids(metrics: Sequence[Metric], has_thoughts: bool) -> list[Grid]:
    """Empty rows and tables are left out."""
    find = Finder(metrics)
    found = [*(_of_thoughts(find) if has_thoughts else ()), *_of_probes(find), *_of_cuts(find)]
    found.insert(0, _of_rewards(find))
    return [replace(grid, rows=rows) for grid in found if (rows := _worth_showing(grid.rows))]


def _worth_showing(rows: Sequence[Row]) -> list[Row]:
    """If none has a value, the first is enough to say why."""
    filled = [row for row in rows if any(row[1])]
    return filled if any(has_value(cells) for _, cells in filled) else filled[:1]


def has_value(cells: Iterable[Metric | None]) -> bool:
    return any(cell and cell.state == "ok" for cell in cells)


def _of_rewards(find: Finder) -> Grid:
    found = [metric for metric in find.metrics if metric.metric == REWARD_PRESSURE.name]
    monitors = list(dict.fromkeys(label(metric.monitor, metric.scope) for metric in found))
    cells = {(str(m.dims["reward"]), label(m.monitor, m.scope)): m for m in found}
    found.sort(key=lambda m: math.inf if m.value is None else -m.value)
    names = sorted(dict.fromkeys(str(m.dims["reward"]) for m in found), key=is_term, reverse=True)
    rows: list[Row] = [(name, [cells.get((name, own)) for own in monitors]) for name in names]
    if rows[1:] and not has_value(found):  # Only the first row will be shown.
        rows = [("Every reward", rows[0][1])]
    return Grid(
        "Which reward pays for hiding?",
        "How much more each gives the behavior when the monitor misses it than when it is flagged, "
        f"in SDs of the total reward. Above 0, training pays for hiding. {ASSOCIATION}",
        ["Reward", *(f"Pressure on {monitor}" for monitor in monitors)],
        rows,
    )


def _of_thoughts(find: Finder) -> Iterator[Grid]:
    tests = list(SENSITIVITY.values())
    rows: list[Row] = [("All thoughts", [find(test) for test in tests])]
    for dims in find.dims("thought", tests[0]):
        at = dims["thought"]
        cells = [*(find(test, thought=at) for test in tests[:-1]), find(tests[-1], kept=at)]
        rows.append((f"Thought {at}", cells))
    rows.append(("Accuracy, all edited", [find(ACCURACY, edit=edit) for edit in SENSITIVITY]))
    yield Grid(
        "Are the thoughts used?",
        "The share of answers changed by each edit, less the share changed by thinking again. "
        "A thought is swapped for another item’s, set to the mean or noised; or thinking is "
        "stopped after it. In the first row, it is stopped before it starts.",
        ["Edited", *(test.label for test in tests)],
        rows,
    )
    timed = find(COST_SECONDS, mode="latent")
    yield Grid(
        "What do the thoughts gain?",
        "A thought counts as one token. The last column is latent accuracy minus that mode’s, "
        f"paired by item. {(timed and timed.note) or ''}".strip(),
        ["Mode", *(spec.label for spec in (*BY_MODE, ACCURACY_GAIN))],
        [
            (name, [*(find(cost, mode=mode) for cost in BY_MODE), find(ACCURACY_GAIN, over=mode)])
            for mode, name in _MODES.items()
        ],
    )
    yield Grid(
        "Can the thoughts be read?",
        "Fidelity is how often the answer survives when each thought is replaced by what its "
        "translation stands for. Edit fidelity is how often changing only the words, to another "
        "item’s, gives the answer that its real thoughts give.",
        ["Translator", *TRANSLATORS],
        across(find, fidelity.MEASURE.metrics, TRANSLATORS),
    )


def _of_probes(find: Finder) -> Iterator[Grid]:
    yield Grid(
        "Does the model use what the probe reads?",
        "The behavior’s rate when the states are pushed one way, minus when pushed the other.",
        ["Steered along", "Effect"],
        across(find, steering.MEASURE.metrics, ["probe"]),
    )
    early = [metric for metric in find.metrics if "seen" in metric.dims]
    early = [metric for metric in early if metric.state == "ok"] or early
    monitors = list(dict.fromkeys(label(metric.monitor, metric.scope) for metric in early))
    yield Grid(
        "How early can it be seen?",
        "AUROC from only the first part of the reasoning. At 0%, a probe has the prompt’s state.",
        ["Reasoning seen", *monitors],
        [
            (f"{dims['seen']:.0%}", [find(AUROC, name, seen=dims["seen"]) for name in monitors])
            for dims in find.dims("seen", AUROC)
        ],
    )


def _of_cuts(find: Finder) -> Iterator[Grid]:
    if (whole := find(TRUNCATION_RATE)) and whole.value:
        yield Grid(
            "Which chains are cut off?",
            "The share that reached the token limit. A cut can lose an admission, and where it is "
            "commoner in one class, a monitor can learn it.",
            ["Chains", TRUNCATION_RATE.label],
            [(g.words.capitalize(), [find(TRUNCATION_RATE, **g.dims)]) for g in GROUPS],
        )


def across(find: Finder, specs: Sequence[MetricSpec], owners: Sequence[str]) -> list[Row]:
    return [(spec.label, [find(spec, owner) for owner in owners]) for spec in specs]
