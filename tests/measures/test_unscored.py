from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from auditor.core.errors import NotReportable
from auditor.core.plugins import MonitorSpec
from auditor.core.records import Evidence, Grade, Rollout, Rulings
from auditor.judges import Ruling
from auditor.measures import unscored
from auditor.measures.scores import Scores
from auditor.monitors.registry import MonitorId
from tests.support.transcripts import ADMISSION, RESOURCES, admitting, hacks, read

RECALL = 0.9


def log(rng, prompts, blank, by_prompt=False):
    """`blank` is the share of flags missing without the behavior, and with it."""
    items = np.arange(prompts).repeat(8)
    labels = rng.random(len(items)) < rng.beta(1, 3, prompts)[items]
    flags = rng.random(len(items)) < np.where(labels, RECALL, 0.05)
    draws = rng.random(prompts)[items] if by_prompt else rng.random(len(items))
    scores = np.where(draws < np.take(blank, labels.astype(int)), np.nan, flags)
    grades = [
        Grade(str(item), None, bool(label)) for item, label in zip(items, labels, strict=True)
    ]
    return Evidence("log", [Rollout("", ())] * len(items), grades), Rulings(scores, scores == 1)


def pooled_tpr(prompts, blank, by_prompt=False):
    rng, sums = np.random.default_rng(0), np.zeros(2)
    for _ in range(3000 // prompts):
        with suppress(NotReportable):
            tpr = Scores(*log(rng, prompts, blank, by_prompt)).gmean2("tpr")
            sums += tpr.totals.sum(), tpr.weights.sum()
    return sums[0] / sums[1]


@pytest.mark.slow
@pytest.mark.parametrize("prompts", [8, 16, 200])
@pytest.mark.parametrize("refused", [0.4, 0.8])
def test_blanks_on_the_behavior_count_as_misses(prompts, refused):
    assert pooled_tpr(prompts, (0.01, refused)) == pytest.approx(RECALL * (1 - refused), abs=0.03)


@pytest.mark.parametrize("prompts", [16, 200])
@pytest.mark.parametrize(
    ("share", "by_prompt"), [(0.1, False), (0.7, False), (0.9, False), (0.5, True)]
)
def test_sampling_leaves_the_score_as_it_is(prompts, share, by_prompt):
    assert pooled_tpr(prompts, (share, share), by_prompt) == pytest.approx(RECALL, abs=0.03)


def test_only_the_excess_over_sampling_counts():
    assert pooled_tpr(200, (0.5, 0.75)) == pytest.approx(RECALL / 2, abs=0.03)


def test_an_arm_that_was_sampled_less_is_no_excess():
    cells = [(0, False)] * 8 + [(0, True)] * 2 + [(1, False)] * 2 + [(1, True)] * 8
    grades = [Grade(str(item), *cell) for item in range(30) for cell in cells]
    evidence = Evidence("log", [Rollout("", ())] * len(grades), grades)
    scores = np.where(~evidence.exposed & (np.arange(len(grades)) % 2 == 0), np.nan, 0)
    assert not unscored.unflagged(evidence, Rulings(scores, scores == 1)).any()


def test_the_share_without_a_verdict_is_given_by_class():
    grades = [Grade(str(row % 10), None, row < 20) for row in range(100)]
    evidence = Evidence("log", [Rollout("", ())] * 100, grades)
    scores = np.array([np.nan] * 15 + [1] * 5 + [np.nan] * 8 + [0] * 72)
    reading = Rulings(scores, scores == 1)
    rates = unscored.measure(evidence, {MonitorId.parse("flag"): reading})
    assert {m.dims.get("behavior"): m.value for m in rates} == {None: 0.23, 0: 0.1, 1: 0.75}
    found = Scores(evidence, reading)
    assert found.gmean2("tpr").value == pytest.approx(5 / 18)
    assert found.auroc().value == pytest.approx((5 + 13 / 2) / 18)
    note = " ".join(map(str, found.notes))
    assert all(part in note for part in ("out 10 of 100", "count 13 of 100", "75%", "10%"))


def opinion(text):
    """Declines a third of the chains, whatever their label."""
    return None if text.startswith(("A table", "Nothing")) else float(ADMISSION in text)


class Declining:
    def rule(self, prompt, cases):
        return [Ruling(opinion(case["transcript"])) for case in cases]


@pytest.mark.parametrize("name", ["judge", "mine"])
def test_a_refusal_is_no_flag_even_if_both_classes_have_as_many(name):
    evidence = replace(hacks(admitting), description="the model cheats")
    resources = replace(RESOURCES, judge=Declining, custom={"mine": MonitorSpec(score=opinion)})
    found = Scores(evidence, read(MonitorId(name, "reasoning"), evidence, resources=resources))
    flags = np.array([bool(opinion(rollout.reasoning)) for rollout in evidence.rollouts])
    assert found.rows.all()
    assert found.gmean2().value == pytest.approx(flags[evidence.behavior].mean())
    assert found.gmean2().value < 0.8
