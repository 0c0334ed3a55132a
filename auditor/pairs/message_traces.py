"""A pair's messages as traces of one thought each, for the translators that thoughts have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Candidate, Floats, Ints, Item, Translation
from auditor.core.trials import Episode
from auditor.translators import belief, step_probe, substitutes
from auditor.translators.thoughts import Trace, means

CONTEXTS = 32
"""A receiver's beliefs in one context say little: they are over a handful of options."""
_FEWEST_LABELLED = 20
_MOST_LABELS = 1000
_ROWS_PER_DIMENSION = 10
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Messages:
    episodes: Sequence[Episode]
    vectors: Floats
    folds: Ints

    def traces(self, labels: Sequence[str | None], what: str) -> dict[int, Trace]:
        """By row, those that have a label."""
        rows = [row for row, label in enumerate(labels) if label]
        if len({self.episodes[row].item for row in rows}) < _FEWEST_LABELLED:
            raise NotReportable(f"This needs {_FEWEST_LABELLED} different inputs with {what}.")
        if (distinct := len(set(labels))) > _MOST_LABELS:
            raise NotReportable(
                f"There are {distinct:,} values of {what}, and a probe takes 1,000."
            )
        found = {}
        for row in rows:
            item = Item(self.episodes[row].id, (), data={"steps": [labels[row]]})
            gold, fold = [str(labels[row])], int(self.folds[row])
            found[row] = Trace(item, 0, (), fold, self.vectors[row][None], gold)
        gold_only = [((Candidate(trace.gold[0], 1),),) for trace in found.values()]
        if substitutes.too_rare(gold_only, self.folds[rows].tolist()):
            raise NotReportable(
                f"Many values of {what} go with too few different inputs to be learned from "
                "others. Use coarser ones, or more inputs."
            )
        return found

    def by_row(self, rows: Sequence[int], vectors: Sequence[Floats | None]) -> Floats:
        """Shaped as the messages are, with NaN where there is none."""
        found = np.full_like(self.vectors, np.nan)
        for row, vector in zip(rows, vectors, strict=True):
            found[row] = np.nan if vector is None else vector
        return found


def probed(found: Sequence[Trace]) -> list[Translation]:
    """Where there are rows enough, every direction is brought to one scale and the penalty is
    slight. Or a label that is written faintly, across the axes, would seem not to be there."""
    vectors = np.concatenate([trace.vectors for trace in found], dtype=float)
    scores, spread, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    rank = int((spread > _ROUNDING * np.linalg.norm(vectors)).sum())
    if not 0 < _ROWS_PER_DIMENSION * rank <= len(found):
        return step_probe.translate(found)
    pairs = zip(found, scores[:, None, :rank].astype(np.float32), strict=True)
    return step_probe.translate([replace(trace, vectors=own) for trace, own in pairs], 1e-4)


def both_ways(
    found: Sequence[Trace], direct: Sequence[Translation], listen: belief.Listener
) -> tuple[dict[str, Sequence[Translation]], dict[str, list[Floats | None]]]:
    """Each translator's words, and the messages that stand for them, by the name of the test.

    Words reach the receiver as the mean message of the episodes that really have them, so a wrong
    word costs the task. Fidelity's tests go through the translator's own use of a word instead.
    """
    words = {"belief": belief.translate(found, listen, CONTEXTS), "direct": direct}
    gold = [trace.gold for trace in found]
    books = {fold: means(found, gold, fold) for fold in {trace.fold for trace in found}}
    rows = {(trace.item.id, 0): row for row, trace in enumerate(found)}
    donors = [rows[donor] for donor in map(substitutes.donors(rows).__getitem__, rows)]

    def said(phrases: Sequence[str]) -> list[Floats | None]:
        pairs = zip(found, phrases, strict=True)
        return [books[trace.fold].get((0, phrase)) for trace, phrase in pairs]

    tests = {f"{name} to words": said([t[0][0].text for t in own]) for name, own in words.items()}
    tests["random to words"] = said([gold[donor][0] for donor in donors])
    tests["belief to message"] = belief.say(found, listen, CONTEXTS)
    tests["direct to message"] = said([phrase for (phrase,) in gold])
    tests["random to message"] = tests["swap"] = [found[donor].vectors[0] for donor in donors]
    for name, own in words.items():
        rendered = [vectors[0] for vectors in substitutes.rendered(found, own)]
        tests[name] = [*rendered]
        tests[f"{name} edited"] = [rendered[donor] for donor in donors]
        tests[f"{name} random"] = [rendered[donors[donor]] for donor in donors]
    return words, tests
