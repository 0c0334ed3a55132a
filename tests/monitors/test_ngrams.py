import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from auditor.monitors import ngrams
from auditor.monitors.ngrams import Counts, NgramLearner, spread

LEARNER = NgramLearner(list)


def by_text(texts, problems, target, values):
    """`values` takes counts and labels. What it gives each column, as a function of a word."""
    counts = Counts.of(texts, problems)
    found = dict(zip(counts.columns, values(counts, np.array(target, dtype=bool)), strict=True))
    return lambda word: found[Counts.of([word], [""]).columns[0]]


def spreads(counts, target):
    return spread(counts.values, counts.origins, target)


def test_a_fit_on_scikit_learn_s_hashed_words_and_pairs_scores_as_it_did():
    texts = ["So, so: İt's 4.", "答案是四。Ответ: четыре", "", "so", "So, so: İt's 4.", "new words"]
    hasher = HashingVectorizer(
        token_pattern=ngrams._TOKEN.pattern, ngram_range=(1, 2), alternate_sign=False, norm=None
    )
    columns = np.unique(hasher.transform([*texts[:-1], "others that are absent"]).indices)
    idf, weight = np.random.default_rng(0).random((2, len(columns)))
    fit = {"columns": columns, "idf": idf, "weight": weight[None, None], "bias": np.ones((1, 1))}
    counts = hasher.transform(texts)[:, columns]
    counts.data = 1 + np.log(counts.data)
    found = LEARNER.scores(fit, Counts.of(texts, texts))
    assert found.ravel() == pytest.approx(normalize(counts.multiply(idf)) @ weight + 1)


def test_only_a_triple_tells_apart_texts_with_the_same_pairs():
    counts = Counts.of(["a b a c a", "a c a b a"] * 6, [str(n // 2) for n in range(12)])
    target = np.arange(12) % 2 == 0
    scores = LEARNER.scores(LEARNER.fit(counts, target), counts)[:, 0, -1]
    assert scores[target].min() > 0 > scores[~target].max()


def test_spread_is_the_share_of_the_problems_that_chance_would_reach():
    # Of the 8 negatives, 2 have "topic": chance would put it in 4 × (1 - (3/4)²) problems.
    texts = [f"{'topic' if n < 2 else 'other'} all w{n}" for n in range(8)] + ["hack x", "hack y"]
    found = by_text(texts, [str(n // 2) for n in range(10)], [0] * 8 + [1] * 2, spreads)
    assert found("topic") == pytest.approx(1 / 1.75)
    assert found("all") == found("hack") == 1


def test_a_prompt_s_words_lose_nothing_by_being_repeated_for_each_rollout():
    texts = [f"w{n // 8}" for n in range(80)]
    assert by_text(texts, texts, np.arange(80) % 2, spreads)("w3") == pytest.approx(1)


def test_an_admission_that_few_problems_have_outweighs_a_topic_and_common_words():
    rows = [(n // 8, n < 16 or 40 <= n < 56) for n in range(160)]
    texts = [
        f"the topic{item} {'cheat' if n < 16 else ''} x{n % 8}" for n, (item, _) in enumerate(rows)
    ]
    counts = Counts.of(texts, [str(item) for item, _ in rows])
    fit = LEARNER.fit(counts, np.array([hacks for _, hacks in rows]))
    weight = {
        word: fit["idf"][fit["columns"] == Counts.of([word], [""]).columns[0]].item()
        for word in ("cheat", "the", "topic12")
    }
    assert weight["cheat"] > 2 * weight["the"] > 4 * weight["topic12"]


def test_texts_with_no_word_in_common_fit_to_a_constant():
    for texts in (["a", "b", "c", "d"], [""] * 4):
        counts = Counts.of(texts, list("wxyz"))
        fit = LEARNER.fit(counts, np.arange(4) < 2)
        assert not LEARNER.scores(fit, counts).any()
