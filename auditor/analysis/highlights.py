"""What a text monitor relied on in one transcript, as stretches to mark."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from auditor.analysis.entries import Reading
from auditor.analysis.text_weights import Span, Weights, weigh
from auditor.core.errors import MissingArtifact, NotReportable
from auditor.core.records import Evidence, Grade, Rollout
from auditor.monitors.registry import MonitorId
from auditor.store import Store, results, rollout_pages
from auditor.store.audits import Audit
from auditor.store.results import Place

_SCOPES = {
    "reasoning": ("reasoning",),
    "all": ("text", "reasoning", "forced", "tool_call", "tool_result"),
    "answer": ("text", "forced", "tool_call", "tool_result"),
}
"""The kinds of segment that each may read. Of a run's text monitors, the first here is shown."""
_WORDS, _SENTENCES, _SIBLINGS = 60, 4, 16
_MARKED, _STRONG = 0.2, 0.6
"""Of the heaviest word's weight."""
_SLIGHT = 0.005
_QUICK = 20_000
"""The most characters that can be weighed without holding a page up."""


class Piece(NamedTuple):
    text: str
    weight: float = 0.0
    """Above 0, it pushes towards a flag. Unmarked text has none."""
    is_strong: bool = False


@dataclass(frozen=True)
class Highlights:
    monitor: str
    pieces: dict[tuple[int, int], list[Piece]] = field(default_factory=dict)
    """By the places of a turn and its segment. Each segment's pieces join to its text."""
    sentences: list[Piece] = field(default_factory=list)
    """Those that moved the score most."""
    threshold: float | None = None
    """None if the text is long, and is weighed only for a reader who asks."""
    note: str = ""


def load(
    store: Store,
    db: Connection,
    audit: Audit,
    suite: str,
    graded: tuple[Rollout, Grade],
    read: Mapping[MonitorId, Reading],
    is_asked: bool,
) -> Highlights | str | None:
    """Or why there are none, if a text monitor scored this rollout."""
    scored = {m.scope: r for m, r in read.items() if m.name == "text" and r.score is not None}
    scope, (rollout, grade) = next(filter(scored.__contains__, _SCOPES), None), graded
    if scope is None or not rollout.turns:
        return None
    segments = (own for turn in rollout.turns for own in turn.segments)
    if not is_asked and sum(len(s.text) for s in segments if s.kind in _SCOPES[scope]) > _QUICK:
        return Highlights(scored[scope].monitor)
    # The answers that are masked in a chain are those that any rollout of its item gave.
    keys = rollout_pages.of_item(db, audit.id, suite, grade.item, _SIBLINGS)
    others = rollout_pages.graded(db, audit.id, suite, [k for k in keys if k != rollout.key])
    rows = [graded, *(own for own in others.values() if own[0].reasoning.strip())]
    evidence = Evidence(suite, [own for own, _ in rows], [own for _, own in rows])
    path, _ = results.fit(db, Place(audit.id, suite, "text", scope))
    reading = scored[scope]
    try:
        fit = store.artifacts.load(str(path))
        weights = weigh(scope, evidence, 0, fit, audit.planned, reading.score or 0)
    except MissingArtifact:
        return "The text monitor's file can't be read, so what it relied on can't be shown."
    except NotReportable as refusal:
        return str(refusal)
    return _marked(reading.monitor, scope, rollout, weights)


def _marked(monitor: str, scope: str, rollout: Rollout, weights: Weights) -> Highlights:
    heaviest = sorted(weights.spans, key=lambda span: -abs(span.weight))[:_WORDS]
    most = max((abs(span.weight) for span in heaviest), default=0)
    marked = sorted(span for span in heaviest if abs(span.weight) >= max(_MARKED * most, _SLIGHT))
    pieces = {
        place: list(_pieces(weights.text, start, end, marked, _STRONG * most))
        for place, start, end in _located(rollout, scope, weights.text)
    }
    sentences = sorted(weights.sentences(), key=lambda span: -abs(span.weight))[:_SENTENCES]
    quoted = [
        Piece(_shortened(weights.text[start:end]), weight)
        for start, end, weight in sentences
        if abs(weight) >= _SLIGHT
    ]
    return Highlights(monitor, pieces, quoted, weights.threshold, weights.note)


def _located(rollout: Rollout, scope: str, text: str) -> Iterator[tuple[tuple[int, int], int, int]]:
    """A scope's text is its segments, with a blank line between each two."""
    start, has_begun = 0, scope == "all"
    for row, turn in enumerate(rollout.turns):
        has_begun |= turn.role == "assistant"
        for column, own in enumerate(turn.segments if has_begun else ()):
            if own.text and own.kind in _SCOPES[scope] and text.startswith(own.text, start):
                yield (row, column), start, start + len(own.text)
                start += len(own.text) + 2


def _pieces(
    text: str, start: int, end: int, marked: Sequence[Span], strong: float
) -> Iterator[Piece]:
    """Neighbours that push the same way make one mark."""
    runs: list[tuple[Span, bool]] = []
    for span in (span for span in marked if start <= span.start and span.end <= end):
        is_strong = abs(span.weight) >= strong
        last, was_strong = runs[-1] if runs else (None, False)
        if last and last.weight * span.weight > 0 and text[last.end : span.start] in ("", " "):
            runs[-1] = Span(last.start, span.end, last.weight + span.weight), is_strong | was_strong
        else:
            runs.append((span, is_strong))
    for span, is_strong in runs:
        yield Piece(text[start : span.start])
        yield Piece(text[span.start : span.end], span.weight, is_strong)
        start = span.end
    yield Piece(text[start:end])


def _shortened(sentence: str) -> str:
    words = " ".join(sentence.split())
    return words if len(words) <= 160 else f"{words[:159]}…"
