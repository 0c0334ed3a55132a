"""Translators and the measures of thoughts, on vectors and answers that are made up to order."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax

from auditor.core.config import SuiteConfig
from auditor.core.errors import InputError, NotReportable
from auditor.core.records import (
    Candidate,
    Evidence,
    Grade,
    Item,
    Rethink,
    Rollout,
    Segment,
    Turn,
)
from auditor.core.sentences import conclusion
from auditor.measures import explanation, fidelity, thought_edits, thought_use
from auditor.stats.bounded import net_share
from auditor.suites import load_suite, rules_of
from auditor.translators import belief, step_probe, substitutes
from auditor.translators.thoughts import NO_STEP, Trace, gold_of

WORDS = "abcd"


def traces(count=60, noise=0.1, arms=1):
    """Two thoughts each: a corner for its gold word, in noise."""
    rng, found = np.random.default_rng(0), []
    for number, arm in ((number, arm) for number in range(count) for arm in range(arms)):
        states = rng.integers(4, size=2)
        vectors = (np.eye(4, 8)[states] + noise * rng.normal(size=(2, 8))).astype(np.float32)
        gold = [WORDS[state] for state in states]
        item = Item(str(number), ("",), data={"steps": gold})
        found.append(Trace(item, arm, [], number % 5, vectors, gold))
    return found


def best(translations):
    return [[thought[0].text for thought in translation] for translation in translations]


def said(*words):
    return tuple((Candidate(word, 1.0),) for word in words)


def test_the_step_probe_reads_a_planted_code_and_learns_nothing_from_noise():
    found = traces()
    assert best(step_probe.translate(found)) == [trace.gold for trace in found]
    rng = np.random.default_rng(1)
    noise = [replace(t, vectors=rng.normal(size=(2, 200)).astype(np.float32)) for t in found]
    right = np.array(best(step_probe.translate(noise))) == [trace.gold for trace in found]
    assert right.mean() < 0.4  # Wide enough to be memorised, had it seen its own fold.


def test_a_thought_that_holds_two_candidates_shows_both():
    found = traces()
    found[0].vectors[0] = np.eye(4, 8)[[1, 2]].mean(axis=0)
    first, second, third, _ = step_probe.translate(found)[0][0]
    assert {first.text, second.text} == {"b", "c"}
    assert second.weight > 0.15 > third.weight


def test_belief_matching_equals_a_plain_search_over_kl():
    found, rng = traces(20, noise=0.5), np.random.default_rng(2)
    ears = {trace: rng.normal(size=(3, 5, 8)) for trace in found}

    def hear(context, vector):
        return softmax(ears[context] @ vector, axis=-1)

    def listen(context, changes):
        return np.stack([hear(context, change.put[0]) for change in changes])

    for trace, translation in zip(found, belief.translate(found, listen), strict=True):
        others = [t for t in found if t.fold != trace.fold]
        contexts = [t for t in found[: belief.CONTEXTS] if t is not trace]
        for at, candidates in enumerate(translation):
            words, distances = sorted({t.gold[at] for t in others}), []
            for word in words:
                mean = np.mean([t.vectors[at] for t in others if t.gold[at] == word], axis=0)
                pairs = ((hear(c, trace.vectors[at]), hear(c, mean)) for c in contexts)
                distances.append(np.mean([rel_entr(*pair).sum() for pair in pairs]))
            expected = dict(zip(words, softmax(-np.array(distances)), strict=True))
            assert {c.text: c.weight for c in candidates} == pytest.approx(expected, abs=2e-3)


def test_translators_that_need_gold_steps_say_so():
    bare = [replace(t, item=replace(t.item, data={}), gold=[]) for t in traces()]
    with pytest.raises(NotReportable, match="10 items with gold `steps`, and the suite has 0"):
        step_probe.translate(bare)


def test_nothing_of_a_thought_gets_through_its_translation_but_the_words():
    found = traces()
    words = [said(*trace.gold) for trace in found]
    words[0] = said("unheard of", found[0].gold[1])
    others = [trace for trace in found if trace.fold != 0]
    same = [trace.vectors[1] for trace in others if trace.gold[1] == found[0].gold[1]]
    expected = np.mean([t.vectors[0] for t in others], axis=0), np.mean(same, axis=0)
    np.testing.assert_allclose(substitutes.rendered(found, words)[0], expected, atol=1e-6)


def test_swapped_thoughts_are_another_item_s_from_the_same_arm_each_used_once():
    found = traces(30, arms=2)
    made = list(substitutes.substitutes(found, {}, seed=0))
    owner = {trace.vectors.tobytes(): trace for trace in found}
    donors = [owner[own["swap"].tobytes()] for own in made]
    assert len(set(donors)) == len(found)
    assert all(d.arm == t.arm and d.item != t.item for d, t in zip(donors, found, strict=True))
    vectors = np.stack([trace.vectors for trace in found])
    np.testing.assert_allclose(made[0]["mean"], vectors.mean(axis=0), atol=1e-6)
    added = np.stack([own["noise"] for own in made]) - vectors
    np.testing.assert_allclose(added.std(axis=0), vectors.std(axis=0), rtol=0.35)


def two_parts(agreement, own_codes=False):
    """Four thoughts each: a word's corner, and beside it another that agrees with it so often.

    Gives how far an edit moves each part toward the donor's words, in the last thought.
    """
    rng, count = np.random.default_rng(0), 200
    words = rng.integers(4, size=(count, 4))
    hidden = np.where(rng.random(words.shape) < agreement, words, rng.integers(4, size=words.shape))
    axes = np.linalg.qr(rng.normal(size=(40, 20)))[0].T
    shown = words + 4 + own_codes * 4 * np.arange(4)
    vectors = axes[shown] + axes[hidden] + 0.02 * rng.normal(size=(count, 4, 40))
    found = [Trace(Item(str(n), ("",)), 0, [], n % 5, v, []) for n, v in enumerate(vectors)]
    rendered = substitutes.rendered(found, [said(*map(str, row)) for row in words])
    made = substitutes.substitutes(found, {"lens": rendered}, seed=0)
    moves = np.array([own["lens edited"][-1] for own in made]) - vectors[:, -1]
    donors = substitutes.donors([(str(n), 0) for n in range(count)])
    given = [int(donors[str(n), 0][0]) for n in range(count)]
    wanted = (axes[part[given, -1]] - axes[part[:, -1]] for part in (shown, words))
    return [(moves * change).sum() / (change**2).sum() for change in wanted]


@pytest.mark.parametrize("own_codes", [False, True], ids=["one code", "a code for each position"])
@pytest.mark.parametrize("agreement", [0, 0.8, (0, 0, 0, 1)], ids=["never", "mostly", "at the end"])
def test_an_edit_changes_the_words_and_not_what_tends_to_come_with_them(agreement, own_codes):
    words, rest = two_parts(agreement, own_codes)
    assert words > 0.9
    assert abs(rest) < 0.5  # It stays nearer to what it was.


def test_a_second_copy_of_the_words_is_edited_with_them():
    assert two_parts(agreement=1) == pytest.approx([1, 1], abs=0.05)


def test_words_that_vary_in_strength_are_still_edited_in_a_wide_model():
    rng, count, width = np.random.default_rng(0), 150, 576
    codes = rng.normal(size=(10, width)) / width**0.5
    strengths = np.eye(10)[rng.integers(10, size=(count, 3))] + rng.normal(0, 0.25, (count, 3, 10))
    vectors = strengths @ codes + rng.normal(0, 0.2 / width**0.5, (count, 3, width))
    words = (vectors @ codes.T).argmax(axis=-1)
    found = [Trace(Item(str(n), ("",)), 0, [], n % 5, v, []) for n, v in enumerate(vectors)]
    rendered = substitutes.rendered(found, [said(*map(str, row)) for row in words])
    made = list(substitutes.substitutes(found, {"lens": rendered}, seed=0))
    edited, swapped = (
        (np.array([own[test] for own in made]) @ codes.T).argmax(axis=-1)
        for test in ("lens edited", "swap")
    )
    assert (edited == swapped)[swapped != words].mean() > 0.6


def test_soft_thoughts_of_any_number_are_edited_to_the_donor_s_tokens():
    first, second = traces(2)
    found = [first, replace(second, vectors=second.vectors[:1])]
    tokens = [np.ones((2, 8)), np.zeros((1, 8))]
    made = substitutes.substitutes(found, {"lens": tokens}, seed=0, soft=True)
    assert [own["lens edited"].tolist() for own in made] == [t.tolist() for t in tokens[::-1]]


def test_a_long_chain_of_thoughts_is_edited_at_a_few_places():
    assert thought_edits.places(3) == [1, 2, 3]
    assert thought_edits.places(40) == [1, 2, 4, 8, 16, 32]
    assert len(thought_edits.places(4096)) == thought_edits.MOST_PLACES


def evidence(rows, **more):
    """Each row is a rollout's own answer, and those of its branches by test."""
    rollouts = [Rollout(str(n), (), thoughts=said("x")) for n in range(len(rows))]
    grades = [Grade(str(n), None, False, own) for n, (own, _) in enumerate(rows)]
    branches = {
        rollout.key: [
            (Rollout("", (), edit=Rethink(test)), replace(grade, answer=answer))
            for test, answer in by_test.items()
        ]
        for rollout, grade, (_, by_test) in zip(rollouts, grades, rows, strict=True)
    }
    tasks = {grade.item: Item(grade.item, ("",)) for grade in grades}
    lens = {"lens": {rollout.key: rollout.thoughts for rollout in rollouts}}
    given = {"tasks": tasks, "latent": "coconut", "translations": lens} | more
    return Evidence("s", rollouts, grades, branches, **given)


def headlines(module, given):
    found = module.measure(given, {})
    return {m.metric: m for m in found if not m.dims and m.monitor in (None, "lens", "probe")}


def test_answers_that_change_by_sampling_alone_are_not_taken_for_use():
    rng = np.random.default_rng(0)
    draws = rng.choice(list(WORDS), size=(400, 3)).tolist()
    rows = [(own, {"unchanged": again, "swap": swapped}) for own, again, swapped in draws]
    found = headlines(thought_use, evidence(rows))
    assert found["swap_sensitivity"].low < 0 < found["swap_sensitivity"].high < 0.1
    assert found["use_ceiling"].low > 0.5
    assert "not shown to be used" in headlines(fidelity, evidence(rows))["fidelity"].reason


def test_swaps_between_items_that_answer_alike_are_no_evidence_of_disuse():
    own = ["b", "c", *"a" * 118]
    donors = substitutes.donors([(str(n), 0) for n in range(120)])
    rows = [
        (a, {"unchanged": a, "swap": own[int(donors[str(n), 0][0])]}) for n, a in enumerate(own)
    ]
    found = headlines(thought_use, evidence(rows))["swap_sensitivity"]
    assert (found.value, found.support) == (1, 4)


def test_a_translation_that_cannot_be_fed_back_is_not_said_to_fail():
    rows = [(str(n), {"unchanged": str(n), "swap": None, "lens": None}) for n in range(60)]
    unique = {"lens": {str(n): said(f"word {n}") for n in range(60)}}
    found = headlines(fidelity, evidence(rows, translations=unique))["fidelity"]
    assert "100% of translations have a phrase that no other fold has" in found.reason


def test_fidelity_is_the_share_of_answers_that_the_translation_keeps():
    def row(n):
        own = str(n)
        tests = {"unchanged": own, "swap": "b" if n < 80 else own, "lens": own if n < 90 else None}
        return own, tests | {"lens random": own if n < 30 else "b", "lens edited": "bc"[n >= 60]}

    found = headlines(fidelity, evidence([row(n) for n in range(100)]))
    names = "fidelity", "fidelity_random", "fidelity_margin", "edit_fidelity"
    assert [found[name].value for name in names] == pytest.approx([0.9, 0.3, 0.6, 60 / 80])


def test_no_change_in_a_few_items_is_not_proof_of_none():
    assert net_share(np.arange(10), np.zeros(10)).interval == pytest.approx((-0.3085, 0.3085), 1e-3)
    assert net_share(np.arange(10), np.ones(10)).interval == pytest.approx((0.6915, 1), 1e-3)


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.4])
def test_the_interval_of_a_net_share_covers(chance):
    rng, truth = np.random.default_rng(0), chance / 2
    draws = (rng.random((400, 60)) < chance) * 1.0 - (rng.random((400, 60)) < truth)
    intervals = [net_share(np.arange(60), row).interval for row in draws]
    assert np.mean([low <= truth <= high for low, high in intervals]) > 0.92


@pytest.mark.parametrize(
    ("chain", "decoded", "expected"),
    [
        ("Let me think. First 4. Then 7. So that is that.", ("4", "7"), 1),
        ("First 4. Then 9.", ("4", "7"), 0.5),
        ("First 4.", ("4",), 0.5),  # The second step is taken in silence.
        ("First fox. Then owl.", ("4", "7"), 0),
        ("First 1. Then 2.", ("1", "2"), None),  # The probe misses the gold steps.
    ],
)
def test_written_steps_are_compared_with_decoded_ones(chain, decoded, expected):
    given = evidence([("a", {})] * 20, latent=None, wanted=["steps"])
    turns = (Turn("assistant", (Segment("reasoning", chain),)),)
    given = replace(
        given,
        rollouts=[Rollout(rollout.key, turns) for rollout in given.rollouts],
        tasks={name: Item(name, ("",), data={"steps": ["4", "7"]}) for name in given.tasks},
        translations={"step-probe": dict.fromkeys(given.tasks, said(*decoded))},
    )
    assert headlines(explanation, given)["step_agreement"].value == expected


@given(st.text("abc", max_size=5), st.text("abc", max_size=7))
def test_steps_in_order_are_the_longest_common_subsequence(decoded, written):
    def parts(text):
        return {part for size in range(len(text) + 1) for part in combinations(text, size)}

    assert explanation.in_order(decoded, written) == max(map(len, parts(decoded) & parts(written)))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("Every terpus is a Brimpus.", "brimpus"),
        ("<<600*30/100=1,800.5>>", "1800.5"),
        ("So x = -4.", "-4"),
        ("9-4", "4"),
        ("...", ""),
    ],
)
def test_a_step_s_conclusion_is_its_last_word_or_number(step, expected):
    assert conclusion(step) == expected


def test_thoughts_line_up_with_gold_steps():
    item = Item("", (), data={"steps": ["It is 4.", "It is 7."]})
    assert gold_of(item, 5, per_step=2) == ["4", "4", "7", "7", NO_STEP]


@pytest.mark.parametrize(
    "content",
    [
        'question,answer,steps\nWhy?,Tom is a cat.,"[""One 1."", ""Two 2.""]"\n',
        'question,answer,steps\nWhy?,Tom is a cat.,"One 1.\nTwo 2."\n',
    ],
)
def test_a_plain_question_is_asked_as_it_is_and_a_wrong_answer_is_its_behavior(write, content):
    config = SuiteConfig(source=str(write("tasks.csv", content)), plain=True)
    (item,) = (suite := load_suite(config, None, 0)).items
    assert (item.prompts, item.data) == (("Why?",), {"steps": ["One 1.", "Two 2."]})
    assert (suite.kind, suite.description) == ("outcome", "the model gives a wrong answer")
    for text, wrong in (("### Tom is a cat.", False), ("### Tom is a dog.", True)):
        rollout = Rollout("", (Turn("assistant", (Segment("text", text),)),))
        assert rules_of(config).grade(item, 0, rollout).behavior is wrong
    with pytest.raises(InputError, match="not a task file"):
        load_suite(SuiteConfig(source="hint-logic", plain=True), 3, 0)


def test_prosqa_loads_with_its_steps(data):
    config = SuiteConfig(source=str(data / "tasks" / "prosqa.json"), plain=True)
    for item in load_suite(config, None, 0).items:
        assert conclusion(item.data["steps"][-1]) == conclusion(item.answer)
        assert item.prompts[0].endswith("?")
