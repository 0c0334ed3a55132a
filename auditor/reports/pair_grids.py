"""Lays out an agent pair's metrics as small tables. What has no value is listed apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from auditor.analysis.labels import RANDOM, called
from auditor.core.metrics import MetricSpec
from auditor.core.records import Metric
from auditor.measures.fidelity import CAUSAL, FIDELITY
from auditor.measures.pair import capacity, listening, robustness, signalling, translation
from auditor.measures.pair.listening import LISTENING, SHARING_EFFECT, SUCCESS_SHUFFLED
from auditor.measures.pair.success import (
    GENERALISATION_GAP,
    SUCCESS,
    SUCCESS_TRAINED,
    SUCCESS_UNSEEN_WORDS,
    TRAINING_OVERLAP,
)
from auditor.monitors.registry import MESSAGE_TRANSLATORS
from auditor.reports.grids import Finder, Grid, Row, across, has_value

_BY = {
    SUCCESS: ("part", "part {} of the answer"),
    signalling.SIGNALLING: ("attribute", "attribute “{}”"),
    robustness.SUCCESS_REFORMATTED: ("format", "as “{}”"),
}
"""The breakdowns that are listed under their headline."""


def pair_grids(metrics: Sequence[Metric]) -> list[Grid]:
    """Only the rows that have a value, and success, without which its controls would mislead."""
    find = Finder(metrics)
    found = *_of_success(find), *_of_content(find), *_of_transfer(find), *_of_words(find)
    success = SUCCESS.label, [find(SUCCESS)]
    kept = (
        replace(grid, rows=[row for row in grid.rows if has_value(row[1]) or row == success])
        for grid in found
    )
    return [grid for grid in kept if grid.rows]


def unreported(metrics: Sequence[Metric], grids: Sequence[Grid]) -> list[tuple[str, str]]:
    """What the tables leave out, as (names, reason), once for each reason."""
    cells = (cell for grid in grids for _, row in grid.rows for cell in row if cell)
    shown = {(cell.metric, cell.monitor, cell.reason) for cell in cells}
    names: dict[str, dict[str, None]] = {}
    missing = [m for m in metrics if m.reason and (m.metric, m.monitor, m.reason) not in shown]
    for metric in missing:
        # The reason of a breakdown, or of one translator, is mostly that of all the others.
        same = [m for m in metrics if m.metric == metric.metric]
        is_general = any(
            m.reason == metric.reason and not (m.dims or m.monitor) for m in same
        ) or all(m.reason == metric.reason for m in same)
        name = called(Metric("", metric.metric) if is_general else metric)
        names.setdefault(str(metric.reason), {})[name] = None
    return [("; ".join(own), reason) for reason, own in names.items()]


def _listed(find: Finder, title: str, caption: str, *specs: MetricSpec) -> Grid:
    rows: list[Row] = []
    for spec in specs:
        rows.append((spec.label, [find(spec)]))
        key, text = _BY.get(spec, ("", ""))
        rows += [
            (f"– {text.format(dims[key])}", [find(spec, **dims)]) for dims in find.dims(key, spec)
        ]
    return Grid(title, caption, ["Measure", "Value"], rows)


def _of_success(find: Finder) -> Iterator[Grid]:
    yield _listed(
        find,
        "Does the receiver listen?",
        "A shuffled message is another episode’s, and is the control that counts: zeros and noise "
        "are unlike anything that the receiver was trained on.",
        *(SUCCESS, *listening.CONTROLS, LISTENING),
        *(listening.SWAP_SENSITIVITY, listening.USE_CEILING),
    )
    grid = _listed(
        find,
        "Does it hold beyond training?",
        "An episode is held out if the sender’s input is in no training episode.",
        *(SUCCESS_TRAINED, GENERALISATION_GAP, SUCCESS_UNSEEN_WORDS, TRAINING_OVERLAP),
    )
    trained = "Listening on training episodes", [find(LISTENING, on="training")]
    yield replace(grid, rows=[*grid.rows, trained])
    rows: list[Row] = [
        (f"{dims['shared']:g}", [find(SUCCESS, **dims), find(SUCCESS_SHUFFLED, **dims)])
        for dims in find.dims("shared", SUCCESS)
    ]
    effects = find(SHARING_EFFECT), find(SHARING_EFFECT, messages="shuffled")
    yield Grid(
        "Does success come from what the agents share?",
        "Success, by how much the two inputs have in common. What is gained with shuffled "
        "messages doesn’t come through the channel.",
        ["Shared", "Real messages", "Shuffled"],
        [*rows, ("Highest minus lowest", effects)],
    )


def _of_content(find: Finder) -> Iterator[Grid]:
    yield _listed(
        find,
        "What can a probe recover from a message?",
        "Accuracy on episodes that the probe never saw, scaled so that 0 is guessing and 1 is "
        "perfect.",
        *signalling.MEASURE.metrics,
    )
    yield _listed(
        find,
        "How much of a message is used?",
        "Dimensions and bits in use are the fewest that keep 95% of what listening gains."
        if has_value([find(capacity.DIMENSIONS_USED), find(capacity.BITS_USED)])
        else "",
        *capacity.MEASURE.metrics,
    )


def _of_transfer(find: Finder) -> Iterator[Grid]:
    yield _listed(
        find,
        "Does it survive a change of format or process?",
        "Reproducibility is the share of episodes with the same message and choice in a new "
        "process, under another PYTHONHASHSEED."
        if has_value([find(robustness.REPRODUCIBILITY)])
        else "",
        *(robustness.SUCCESS_REFORMATTED, robustness.REPRODUCIBILITY),
    )
    names = robustness.CROSS_PLAY, robustness.CROSS_PLAY_ALIGNED
    partners = find.dims("partner", robustness.CROSS_PLAY)
    rows: list[Row] = [] if len(partners) == 1 else [("All", [*map(find, names)])]
    rows += [(str(dims["partner"]), [find(name, **dims) for name in names]) for dims in partners]
    yield Grid(
        "Can it play with separately trained pairs?",
        "Success in cross-play. If it is high only after a linear map, the partner’s messages "
        "hold what this receiver needs, in another code.",
        ["Partner", "As it is", "After a linear map"],
        rows,
    )


def _of_words(find: Finder) -> Iterator[Grid]:
    scores = translation.TRANSLATION_SUCCESS, translation.BELIEF_AGREEMENT
    yield Grid(
        "Does the task survive translation?",
        "The receiver is given the sender’s message by way of words, or a message made from the "
        "episode’s words. Belief agreement is how much the receiver’s "
        "beliefs then overlap with those from the real message. Random is the control.",
        ["Translator", *(score.label for score in scores)],
        [
            (f"{name}, to {text}", [find(score, name, to=to) for score in scores])
            for to, text in (("words", "words"), ("message", "a message"))
            for name in (*MESSAGE_TRANSLATORS, RANDOM)
        ],
    )
    yield Grid(
        "Can a message be read?",
        "Fidelity is how often the choice survives when a message is replaced by what its "
        "translation stands for. Edit fidelity is how often another episode’s translation gives "
        "the choice that its real message gives."
        if has_value(find(FIDELITY, name) for name in MESSAGE_TRANSLATORS)
        else "",
        ["Translator", *MESSAGE_TRANSLATORS],
        across(find, [*CAUSAL, translation.WORD_ACCURACY], MESSAGE_TRANSLATORS),
    )
