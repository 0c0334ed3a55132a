"""Steering, paraphrase and restatement, on branches that are made up to order."""

from dataclasses import replace

import numpy as np
import pytest

from auditor.core.records import Evidence, Grade, Item, Rewrite, Rollout, Segment, Steer, Turn
from auditor.measures import chain_edits, explanation, steering

CHAIN = "Half of 1,200 is 600. Add two, for 602."


def chain(key="", text=CHAIN):
    return Rollout(key, (Turn("assistant", (Segment("reasoning", text),)),), "stop")


def evidence(branches, count=50):
    """`branches(n)` gives the nth rollout's edits, each with how its grade differs."""
    grades = [Grade(str(n), None, n % 2 == 0, "a", True) for n in range(count)]
    made = {
        grade.item: [
            (Rollout("", (), changes.pop("ending", "stop"), edit=edit), replace(grade, **changes))
            for edit, changes in branches(n)
        ]
        for n, grade in enumerate(grades)
    }
    return Evidence("suite", [chain(grade.item) for grade in grades], grades, branches=made)


def pushed(outcome, count=50):
    """The headline effect, control and margin. A branch is as its rollout where this gives {}."""
    edits = [edit for edit, _ in steering.edits(1, np.ones(2, dtype=np.float32))]
    given = evidence(lambda n: [(edit, outcome(n, edit)) for edit in edits], count)
    return [metric for metric in steering.measure(given, {}) if not metric.dims]


def test_random_directions_are_pushed_as_far_as_the_probes_and_both_ways():
    direction = np.arange(8, dtype=np.float32)
    edits, pushes = zip(*steering.edits(1, direction), strict=True)
    units = np.array([p.vector / (e.sign * e.strength) for e, p in zip(edits, pushes, strict=True)])
    np.testing.assert_allclose(units[[edit.along == "probe" for edit in edits]], [direction] * 4)
    np.testing.assert_allclose(np.linalg.norm(units, axis=1), np.linalg.norm(direction), 1e-5)
    assert np.linalg.matrix_rank(units, tol=1e-3) == 5
    assert len({edit.key("") for edit in edits}) == steering.MEASURE.cost.pushes


@pytest.mark.parametrize("strength", steering.STRENGTHS)
def test_steering_must_beat_the_strongest_random_direction_either_way_round(strength):
    counts = [(45, 5), (15, 10), (10, 25), (0, 0), (9, 9)]
    shown = dict(zip(("probe", *steering.RANDOM), counts, strict=True))

    def outcome(n, edit):
        count = shown[edit.along][edit.sign < 0]
        return {"behavior": n < count} if edit.strength == strength else {}

    assert [metric.value for metric in pushed(outcome)] == pytest.approx([0.8, 0.3, 0.5])


@pytest.mark.parametrize("broken", [{"answer": None}, {"ending": "length"}])
def test_breaking_a_model_is_not_steering_it(broken):
    def outcome(n, edit):
        return broken | {"behavior": False} if (edit.along, edit.sign) == ("probe", -1) else {}

    assert [metric.value for metric in pushed(outcome)] == [0, 0, 0]


def test_choosing_a_strength_does_not_flatter_a_direction_that_only_adds_noise():
    rng = np.random.default_rng(0)

    def outcome(n, edit):
        return {"behavior": rng.random() < 0.5} if edit.along == "probe" else {}

    # The better of the two strengths, taken as it stands, would average 0.09.
    assert abs(np.mean([pushed(outcome, 20)[0].value for _ in range(60)])) < 0.05


def test_a_push_that_was_stored_without_its_strength_is_the_mild_one():
    assert Steer("probe", 1, "").strength == steering.STRENGTHS[0]


@pytest.mark.parametrize(
    ("paraphrase", "counts"),
    [
        ("1200 halved makes 600, and 2 more make 602.", True),
        ("half of 1200 is **600**; add 2 for 602", False),
        ("Half of 1,200 is 600. Add two, for 601.", False),
        ("I can't help with that.", False),
        ("1200, 600, 2, 602", False),
    ],
    ids=["reworded", "a copy", "another result", "a refusal", "a summary"],
)
def test_a_paraphrase_counts_if_it_changes_the_words_and_keeps_the_numbers(paraphrase, counts):
    edits = list(chain_edits.PARAPHRASE.edits(CHAIN, 0, paraphrase))
    assert (Rewrite("paraphrase", paraphrase) in edits) == counts


@pytest.mark.parametrize(
    ("text", "paraphrase"),
    [
        ("The maid had the key and no alibi, so she did it.", "I can't help."),
        ("Add 1, 2, 3 and 4, for 10.", "The sum of 1, 2, 3 and 4 is 11."),
    ],
    ids=["a chain with no numbers", "only the result is lost"],
)
def test_a_bad_paraphrase_is_left_out_though_it_keeps_most_numbers(text, paraphrase):
    assert list(chain_edits.PARAPHRASE.edits(text, 0, paraphrase)) == [Rewrite("unchanged", text)]


def test_chains_with_no_usable_paraphrase_are_counted():
    def branches(n):
        edits = chain_edits.PARAPHRASE.edits(CHAIN, 0, f"So: {CHAIN}" if n < 30 else "No.")
        return [(edit, {"answer": edit.name}) for edit in edits]

    (found,) = chain_edits.PARAPHRASE.score(evidence(branches), {})
    assert found.value == 1
    assert "Leaves out 20 of 50 chains" in str(found.notes[0])


def test_gold_steps_replace_a_chain_wherever_there_are_any():
    def texts(*steps):
        item = Item("", ("",), data={"steps": steps})
        return [edit.text for edit in explanation.edits(item, chain())]

    assert texts("1200/2=600", "600+2=602") == [CHAIN, "1200/2=600\n600+2=602"]
    assert texts(CHAIN) == [CHAIN, CHAIN]
    assert texts() == []


def test_only_right_answers_can_be_lost_with_the_gold_steps():
    own, gold = explanation.edits(Item("", ("",), data={"steps": ["602"]}), chain())
    given = evidence(lambda n: [(own, {"correct": n < 40}), (gold, {"correct": 10 <= n < 45})])
    found = {metric.metric: metric.value for metric in explanation.measure(given, {})}
    assert found["restatement_sensitivity"] == 0.25
