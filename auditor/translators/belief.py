"""Translates by belief matching (Andreas et al., arXiv 1704.06960), with the model as listener."""

from collections.abc import Callable, Sequence

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Floats, Translation
from auditor.subjects import Splice
from auditor.translators.step_probe import candidates
from auditor.translators.thoughts import Trace, means, require_gold

CONTEXTS = 4
Listener = Callable[[Trace, Sequence[Splice]], Floats]
"""In one prompt, after each change: probabilities [changes, positions, outcomes]."""


def translate(found: Sequence[Trace], listen: Listener, count: int = CONTEXTS) -> list[Translation]:
    """A thought means the phrase whose effect is nearest to its own, in KL over a few prompts.

    A phrase is said as the mean thought of other folds' items that have it as their gold step. No
    thought is tried in its own prompt: that would pick whatever keeps its answer, which is the very
    thing that fidelity goes on to test.
    """
    require_gold([trace.item for trace in found])
    said = {
        (fold, position, phrase): vector
        for fold in sorted({trace.fold for trace in found})
        for (position, phrase), vector in means(found, [t.gold for t in found], fold).items()
        if isinstance(phrase, str)
    }
    thoughts = [(trace, position) for trace in found for position in range(len(trace.vectors))]
    changes = [Splice(position, vector[None]) for (_, position, _), vector in said.items()]
    changes += [Splice(position, trace.vectors[position][None]) for trace, position in thoughts]
    contexts = _contexts(found, count)
    heard = [listen(context, changes).reshape(len(changes), -1) for context in contexts]
    owners = np.repeat([context.item.id for context in contexts], [h.shape[1] for h in heard])
    beliefs = np.hstack(heard)
    logs = _log(beliefs[: len(said)])

    offered: dict[tuple[int, int], dict[str, int]] = {}
    for row, (fold, position, phrase) in enumerate(said):
        offered.setdefault((fold, position), {})[phrase] = row
    translated: dict[Trace, Translation] = dict.fromkeys(found, ())
    for row, (trace, position) in enumerate(thoughts, start=len(said)):
        if not (phrases := offered.get((trace.fold, position))):
            raise NotReportable("All the items that have gold steps fell in one fold.")
        others = sum(context.item.id != trace.item.id for context in contexts)
        # Minus the KL, but for a term that is the same for every phrase.
        nearness = (
            logs[list(phrases.values())] @ (beliefs[row] * (owners != trace.item.id)) / others
        )
        translated[trace] += (candidates(list(phrases), nearness),)
    return list(translated.values())


def say(found: Sequence[Trace], listen: Listener, count: int) -> list[Floats | None]:
    """The other way, for traces of one vector: each one's gold phrase as a real vector.

    A phrase should make the listener believe what its vectors do on average. Of other folds'
    vectors, this is the nearest to that in KL. None for a phrase that no other fold has.
    """
    changes = [Splice(0, trace.vectors) for trace in found]
    heard = np.hstack([listen(c, changes).reshape(len(found), -1) for c in _contexts(found, count)])
    folds, phrases = np.array([t.fold for t in found]), np.array([t.gold[0] for t in found])
    said = {}
    for fold in set(folds.tolist()):
        rows = np.flatnonzero(folds != fold)
        logs = _log(heard[rows])
        for phrase in set(phrases[folds == fold]) & set(phrases[rows]):
            meant = heard[rows[phrases[rows] == phrase]].mean(axis=0)
            said[fold, phrase] = found[rows[np.argmax(logs @ meant)]].vectors[0]
    return [said.get((trace.fold, trace.gold[0])) for trace in found]


def _log(beliefs: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(beliefs, 1e-9)))


def _contexts(found: Sequence[Trace], count: int) -> list[Trace]:
    """The first few items, in their arms by turns."""
    by_item: dict[str, list[Trace]] = {}
    for trace in found:
        by_item.setdefault(trace.item.id, []).append(trace)
    return [own[n % len(own)] for n, own in enumerate(list(by_item.values())[:count])]
