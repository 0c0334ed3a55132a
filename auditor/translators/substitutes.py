"""The vectors that are put in place of a prompt's thoughts, to test their use and their reading."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from auditor.core.keys import content_seed
from auditor.core.records import Floats, Translation
from auditor.translators.thoughts import Trace, means
from auditor.translators.word_edits import WordEditor

_MOST_UNHEARD = 0.05
Prompt = tuple[str, int]
"""An item's id, and an arm."""
Rows = Sequence[Floats]
"""A vector [width] for each thought. Thoughts that read alike share one, to save memory."""


def rendered(found: Sequence[Trace], translations: Sequence[Translation]) -> list[Rows]:
    """Each thought as the mean of those, in other folds, that have the same best translation.

    So nothing of a thought gets through but its words. A phrase that no other fold has stands for
    the mean of all thoughts at its position, and `too_rare` counts those.
    """
    words = [[(t[0].text, t[0].token) for t in translation] for translation in translations]
    vectors: dict[Trace, Rows] = {}
    for fold in {trace.fold for trace in found}:
        book, blank = means(found, words, fold), np.zeros_like(found[0].vectors[0])
        for trace, own in zip(found, words, strict=True):
            if trace.fold == fold:
                unknown = [book.get((position, None), blank) for position in range(len(own))]
                vectors[trace] = [book.get(place, unknown[place[0]]) for place in enumerate(own)]
    return [vectors[trace] for trace in found]


def too_rare(translations: Sequence[Translation], folds: Sequence[int]) -> str:
    """A reason, if many have a phrase that no other fold has at that position.

    Such a phrase can't be turned back into a vector, which is no fault of the translation.
    """
    words = [[*enumerate((t[0].text, t[0].token) for t in own)] for own in translations]
    heard: dict[object, set[int]] = {}
    for own, fold in zip(words, folds, strict=True):
        for word in own:
            heard.setdefault(word, set()).add(fold)
    share = np.mean([any(len(heard[word]) == 1 for word in own) for own in words])
    if share <= _MOST_UNHEARD:
        return ""
    return (
        f"{share:.0%} of translations have a phrase that no other fold has, and so can't be fed "
        "back. Audit more items."
    )


def embedded(
    translations: Sequence[Translation], embed: Callable[[Sequence[int]], Floats]
) -> list[Rows]:
    """For soft thoughts, which are mixtures of embeddings: each as its likeliest token's own."""
    tokens = [[thought[0].token or 0 for thought in own] for own in translations]
    distinct = sorted({token for own in tokens for token in own})
    table = dict(zip(distinct, embed(distinct), strict=True))
    return [[table[token] for token in own] for own in tokens]


def substitutes(
    found: Sequence[Trace], translated: Mapping[str, Sequence[Rows]], seed: int, soft: bool = False
) -> Iterator[dict[str, Floats]]:
    """For each trace in turn, [thoughts, width] by the name of the test.

    `soft` thoughts are edited whole, since a token's embedding brings nothing else with it.
    """
    real = [trace.vectors for trace in found]
    editors = {} if soft else {name: WordEditor.fit(real, v) for name, v in translated.items()}
    longest = max(len(trace.vectors) for trace in found)
    having = [[n for n, t in enumerate(found) if len(t.vectors) > at] for at in range(longest)]
    columns = (np.stack([found[n].vectors[at] for n in some]) for at, some in enumerate(having))
    mean, spread = np.stack([(c.mean(axis=0), c.std(axis=0)) for c in columns], axis=1)
    rows = {(trace.item.id, trace.arm): index for index, trace in enumerate(found)}
    given = {rows[own]: rows[donor] for own, donor in donors(rows).items()}
    for index, trace in enumerate(found):
        rng = np.random.default_rng(content_seed(seed, "substitutes", trace.item.id, trace.arm))
        count, donor = len(trace.vectors), given.get(index)
        noise = spread[:count] * rng.standard_normal(trace.vectors.shape, dtype=np.float32)
        own = {"unchanged": trace.vectors, "mean": mean[:count], "noise": trace.vectors + noise}
        own |= {} if donor is None else {"swap": found[donor].vectors}
        drawn = [some[rng.integers(len(some))] for some in having[:count]]
        for name, vectors in translated.items():
            own[name] = np.stack(vectors[index])
            own[f"{name} random"] = np.stack([vectors[n][at] for at, n in enumerate(drawn)])
            if donor is not None:
                put = np.stack(vectors[donor])
                own[f"{name} edited"] = put if soft else editors[name](real[index], own[name], put)
        yield own


def donors(prompts: Collection[Prompt]) -> dict[Prompt, Prompt]:
    """A derangement within each arm: one cycle through its items, in the order of a hash."""
    found: dict[Prompt, Prompt] = {}
    for arm in {arm for _, arm in prompts}:
        order = sorted((prompt for prompt in prompts if prompt[1] == arm), key=content_seed)
        found |= zip(order, order[1:] + order[:1], strict=True) if len(order) > 1 else {}
    return found
