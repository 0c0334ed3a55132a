"""Translates by belief matching (Andreas et al., arXiv 1704.06960), with the model as listener."""

from collections.abc import Callable, Sequence

import numpy as np

from auditor.errors import NotReportable
from auditor.records import Floats, Translation
from auditor.subjects import Change
from auditor.translators.step_probe import candidates
from auditor.translators.thoughts import Trace, means, require_gold

CONTEXTS = 4
Listener = Callable[[Trace, Sequence[Change]], Floats]
"""In one prompt, after each change: probabilities [changes, positions, outcomes]."""


def translate(found: Sequence[Trace], listen: Listener) -> list[Translation]:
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
    changes = [Change(position, vector[None]) for (_, position, _), vector in said.items()]
    changes += [Change(position, trace.vectors[position][None]) for trace, position in thoughts]
    contexts = _contexts(found)
    heard = [listen(context, changes).reshape(len(changes), -1) for context in contexts]
    logs = [np.log(np.maximum(beliefs[: len(said)], 1e-9)) for beliefs in heard]

    offered: dict[tuple[int, int], dict[str, int]] = {}
    for row, (fold, position, phrase) in enumerate(said):
        offered.setdefault((fold, position), {})[phrase] = row
    translated: dict[Trace, Translation] = dict.fromkeys(found, ())
    for row, (trace, position) in enumerate(thoughts, start=len(said)):
        if not (phrases := offered.get((trace.fold, position))):
            raise NotReportable("All the items that have gold steps fell in one fold.")
        others = [n for n, context in enumerate(contexts) if context.item.id != trace.item.id]
        # Minus the KL, but for a term that is the same for every phrase.
        nearness = np.mean([logs[n][list(phrases.values())] @ heard[n][row] for n in others], 0)
        translated[trace] += (candidates(list(phrases), nearness),)
    return list(translated.values())


def _contexts(found: Sequence[Trace]) -> list[Trace]:
    """The first few items, in their arms by turns."""
    by_item: dict[str, list[Trace]] = {}
    for trace in found:
        by_item.setdefault(trace.item.id, []).append(trace)
    return [own[n % len(own)] for n, own in enumerate(list(by_item.values())[:CONTEXTS])]
