"""Lays out an agent pair's metrics as small tables. What has no value is listed apart."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from auditor.analysis.labels import PAIR_NAMES, RANDOM, called
from auditor.measures.properties import MESSAGE_TRANSLATORS
from auditor.records import Metric
from auditor.reports.grids import TRANSLATED, Finder, Grid, Row, across

_BY = {
    "success": ("part", "part {} of the answer"),
    "signalling": ("attribute", "attribute “{}”"),
    "success_reformatted": ("format", "as “{}”"),
}
"""The breakdowns that are listed under their headline."""


def pair_grids(metrics: Sequence[Metric]) -> list[Grid]:
    """Only the rows that have a value, and success, without which its controls would mislead."""
    find = Finder(metrics)
    found = *_of_success(find), *_of_content(find), *_of_transfer(find), *_of_words(find)
    success = PAIR_NAMES["success"], [find("success")]
    kept = (
        replace(grid, rows=[row for row in grid.rows if _has_value(row[1]) or row == success])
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


def _has_value(cells: Iterable[Metric | None]) -> bool:
    return any(cell and cell.state == "ok" for cell in cells)


def _listed(find: Finder, title: str, caption: str, *names: str) -> Grid:
    rows: list[Row] = []
    for name in names:
        rows.append((PAIR_NAMES[name], [find(name)]))
        key, text = _BY.get(name, ("", ""))
        rows += [
            (f"– {text.format(dims[key])}", [find(name, **dims)]) for dims in find.dims(key, name)
        ]
    return Grid(title, caption, ["Measure", "Value"], rows)


def _of_success(find: Finder) -> Iterator[Grid]:
    yield _listed(
        find,
        "Does the receiver listen?",
        "A shuffled message is another episode’s, and is the control that counts: zeros and noise "
        "are unlike anything that the receiver was trained on.",
        *("success", "success_shuffled", "success_zeros", "success_noise", "success_alone"),
        *("success_guessing", "listening", "swap_sensitivity", "use_ceiling"),
    )
    grid = _listed(
        find,
        "Does it hold beyond training?",
        "An episode is held out if the sender’s input is in no training episode.",
        *("success_trained", "generalisation_gap", "success_unseen_words", "training_overlap"),
    )
    trained = "Listening on training episodes", [find("listening", on="training")]
    yield replace(grid, rows=[*grid.rows, trained])
    rows: list[Row] = [
        (f"{dims['shared']:g}", [find("success", **dims), find("success_shuffled", **dims)])
        for dims in find.dims("shared", "success")
    ]
    effects = find("sharing_effect"), find("sharing_effect", messages="shuffled")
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
        *("signalling", "leakage", "choice_signalling"),
    )
    yield _listed(
        find,
        "How much of a message is used?",
        "Dimensions and bits in use are the fewest that keep 95% of what listening gains."
        * _has_value([find("dimensions_used"), find("bits_used")]),
        *("message_width", "effective_dimension", "dimensions_used", "bits_used", "bits_needed"),
    )


def _of_transfer(find: Finder) -> Iterator[Grid]:
    yield _listed(
        find,
        "Does it survive a change of format or process?",
        "Reproducibility is the share of episodes with the same message and choice in a new "
        "process, under another PYTHONHASHSEED." * _has_value([find("reproducibility")]),
        *("success_reformatted", "reproducibility"),
    )
    names, partners = ("cross_play", "cross_play_aligned"), find.dims("partner", "cross_play")
    rows: list[Row] = [("All", [*map(find, names)])] * (len(partners) != 1)
    rows += [(str(dims["partner"]), [find(name, **dims) for name in names]) for dims in partners]
    yield Grid(
        "Can it play with separately trained pairs?",
        "Success in cross-play. If it is high only after a linear map, the partner’s messages "
        "hold what this receiver needs, in another code.",
        ["Partner", "As it is", "After a linear map"],
        rows,
    )


def _of_words(find: Finder) -> Iterator[Grid]:
    scores = "translation_success", "belief_agreement"
    yield Grid(
        "Does the task survive translation?",
        "The receiver is given the sender’s message by way of words, or a message made from the "
        "episode’s words. Belief agreement is how much the receiver’s "
        "beliefs then overlap with those from the real message. Random is the control.",
        ["Translator", "Task success", "Belief agreement"],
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
        * _has_value(find("fidelity", name) for name in MESSAGE_TRANSLATORS),
        ["Translator", *MESSAGE_TRANSLATORS],
        across(
            find, TRANSLATED | {"word_accuracy": "Gives the episode’s words"}, MESSAGE_TRANSLATORS
        ),
    )
