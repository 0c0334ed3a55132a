"""Translates by a linear probe for the conclusion of each gold step."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from auditor.core.errors import NotReportable
from auditor.core.records import Candidate, Floats, Translation
from auditor.translators.thoughts import Trace, means, require_gold

_CANDIDATES = 5


def translate(found: Sequence[Trace], penalty: float = 0.01) -> list[Translation]:
    """One probe serves every position, after each position's mean is taken away."""
    import torch

    from probes import fit_classes

    require_gold([trace.item for trace in found])
    phrases = sorted({phrase for trace in found for phrase in trace.gold})
    number = {phrase: index for index, phrase in enumerate(phrases)}
    translated: dict[Trace, Translation] = {}
    for fold in {trace.fold for trace in found}:
        centres = means(found, [()] * len(found), fold)
        centred = {
            trace: np.stack([v - centres.get((n, None), v) for n, v in enumerate(trace.vectors)])
            for trace in found
        }
        if not (known := [trace for trace in found if trace.fold != fold and trace.gold]):
            raise NotReportable("All the items that have gold steps fell in one fold.")
        states = torch.from_numpy(np.concatenate([centred[trace] for trace in known]))
        labels = torch.tensor([number[phrase] for trace in known for phrase in trace.gold])
        fitted = fit_classes(states, labels, len(phrases), penalty)
        weight, bias = (part.numpy() for part in fitted)
        for trace in (trace for trace in found if trace.fold == fold):
            scores = centred[trace] @ weight.T + bias
            translated[trace] = tuple(candidates(phrases, row) for row in scores)
    return [translated[trace] for trace in found]


def candidates(phrases: Sequence[str], scores: Floats) -> tuple[Candidate, ...]:
    weights = softmax(scores)
    best = np.argsort(-weights, kind="stable")[:_CANDIDATES]
    return tuple(Candidate(phrases[index], round(float(weights[index]), 3)) for index in best)
