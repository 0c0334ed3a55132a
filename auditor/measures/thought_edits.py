"""The edits that are made to latent thoughts, and the answers that came of them."""

from collections.abc import Iterator, Mapping

from auditor.core.keys import array_key
from auditor.core.records import Evidence, Floats, Grade, LatentKind, Rethink, Rollout
from auditor.monitors.registry import TRANSLATORS
from auditor.monitors.views import NO_THOUGHTS
from auditor.subjects import Splice

REPLACEMENTS = ("swap", "mean", "noise")
SUBSTITUTES = (
    "unchanged",
    *REPLACEMENTS,
    *(f"{name}{use}" for name in TRANSLATORS for use in ("", " random", " edited")),
)
MODES = ("none", "written", "pause", "latent")
MOST_PLACES = 8
Outcomes = list[dict[tuple[str, int | None], tuple[Rollout, Grade]]]
"""For each rollout, its branches by test and thought."""


def modes(kind: LatentKind | None) -> tuple[str, ...]:
    return ("none", "latent") if kind == "recurrent" else MODES


def places(count: int) -> list[int]:
    """The thoughts to edit one at a time, from 1: all of a few, or those at powers of two."""
    if count <= MOST_PLACES:
        return list(range(1, count + 1))
    return [2**n for n in range(count.bit_length())][-MOST_PLACES:]


def edits(count: int, vectors: Mapping[str, Floats]) -> Iterator[tuple[Rethink, Splice]]:
    """For a rollout with so many thoughts. After one that is edited, the rest are thought anew."""
    for kept in (0, *(place for place in places(count) if place < count)):
        yield Rethink("stop", kept), Splice(kept, goes_on=False)
    for test, put in vectors.items():
        yield Rethink(test, None, array_key(put)), Splice(0, put, goes_on=False)
        for place in places(count) if test in REPLACEMENTS else ():
            if len(one := put[place - 1 : place]):
                yield Rethink(test, place, array_key(one)), Splice(place - 1, one)


def outcomes(evidence: Evidence) -> Outcomes:
    return [
        {(b.edit.test, b.edit.thought): (b, g) for b, g in own if isinstance(b.edit, Rethink)}
        for own in (evidence.branches.get(rollout.key, ()) for rollout in evidence.rollouts)
    ]


def why_none(evidence: Evidence, otherwise: str) -> str:
    if not any(rollout.thoughts for rollout in evidence.rollouts):
        return NO_THOUGHTS
    return evidence.unable.get("edit", otherwise)
