"""Assigns rollouts to cross-validation folds."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from auditor.core.keys import content_seed
from auditor.core.records import Evidence, Ints, Rollout

FOLDS = 5
_FEWEST_PROBLEMS = 10


def folds_of(evidence: Evidence) -> Ints:
    # Split by item: rollouts of one item share wording, and a row split would reward memorising it.
    return np.array([fold_of(name) for name in problems(evidence)])


def fold_of(item: str) -> int:
    return content_seed("fold", item) % FOLDS


def remember(evidence: Evidence, folds: Ints) -> dict[str, Ints]:
    """Each prompt's and id's fold. Those of another step's log may be grouped differently."""
    known = dict(zip(_marks("id", evidence.items.tolist()), folds, strict=True))
    if distinct_prompts(evidence.rollouts):
        pairs = zip(evidence.rollouts, _prompts(evidence), folds, strict=True)
        known |= {mark: fold for rollout, mark, fold in pairs if rollout.prompt}
    return {"marks": np.array(list(known)), "mark_folds": np.array(list(known.values()))}


def recall(evidence: Evidence, fit: Mapping[str, Ints]) -> Ints:
    """Folds that keep whatever a fit has seen away from the models that were trained on it."""
    known = dict(zip(fit.get("marks", ()), fit.get("mark_folds", ()), strict=True))
    rows = zip(
        _prompts(evidence), _marks("id", evidence.items.tolist()), folds_of(evidence), strict=True
    )
    return np.array([known.get(prompt, known.get(item, own)) for prompt, item, own in rows])


def _prompts(evidence: Evidence) -> list[int]:
    return _marks("prompt", [rollout.prompt for rollout in evidence.rollouts])


def _marks(kind: str, texts: Sequence[str]) -> list[int]:
    hashes = {text: content_seed(kind, text) % 2**63 for text in set(texts)}
    return [hashes[text] for text in texts]


def problems(evidence: Evidence) -> list[str]:
    """Each rollout's item or, where items share a prompt, the first of those.

    Logs often give each rollout its own id, which would make a split by id a split by row.
    """
    names, item = np.unique(evidence.items, return_inverse=True)
    nodes = {prompt: len(names) + n for n, prompt in enumerate(distinct_prompts(evidence.rollouts))}
    prompt = [nodes.get(r.prompt, own) for r, own in zip(evidence.rollouts, item, strict=True)]
    size = len(names) + len(nodes)
    links = coo_matrix((np.ones(len(item)), (item, prompt)), shape=(size, size))
    _, group = connected_components(links, directed=False)
    first = np.unique(group, return_index=True)[1]
    found = names[first[group[item]]] if len(first) >= _FEWEST_PROBLEMS else evidence.items
    return list(found.tolist())


def distinct_prompts(rollouts: Sequence[Rollout]) -> set[str]:
    """None, if there are so few that they are boilerplate rather than problems."""
    prompts = {rollout.prompt for rollout in rollouts} - {""}
    return prompts if len(prompts) >= _FEWEST_PROBLEMS else set()
