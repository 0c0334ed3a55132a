"""Assigns rollouts to cross-validation folds."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from auditor.keys import content_seed
from auditor.records import Evidence, Ints, Rollout

FOLDS = 5
_FEWEST_PROBLEMS = 10


def folds_of(evidence: Evidence) -> Ints:
    # Split by item: rollouts of one item share wording, and a row split would reward memorising it.
    return np.array([content_seed("fold", name) % FOLDS for name in problems(evidence)])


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
