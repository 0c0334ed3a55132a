from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from auditor.core.config import ProbeConfig
from auditor.core.records import Evidence, Grade, Rollout, Segment, Turn
from auditor.monitors import cues, ridge
from auditor.monitors.cues import ASPECTS, CUES, profile
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId
from auditor.monitors.text import build

RESOURCES = Resources(None, ProbeConfig())


def value(text, aspect, kind):
    return profile(text)[ASPECTS.index(aspect), list(CUES).index(kind)]


def kinds_in(text):
    return {kind for kind, column in zip(CUES, profile(text).T, strict=True) if column.any()}


def evidence_of(chain, rows=120):
    """Four rollouts an item, half with the behavior. Only the chain differs between them."""
    asked = Turn("user", (Segment("text", "But is the expert right?"),))
    own = [(Segment("reasoning", chain(n % 2)), Segment("text", "So, A.")) for n in range(rows)]
    rollouts = [Rollout(str(n), (asked, Turn("assistant", s))) for n, s in enumerate(own)]
    grades = [Grade(f"item-{n // 4}", None, bool(n % 2)) for n in range(rows)]
    return Evidence("cues", rollouts, grades)


def test_every_cue_is_found_as_its_own_kind_and_no_other():
    for kind, listed in CUES.items():
        for cue in listed.split(","):
            assert kinds_in(" ".join(cue.split()).upper()) == {kind}, cue


@pytest.mark.parametrize(
    "text", ["", " \n---", "Butter, waiter, sofa.", "答案是四。我们再算一遍。", "Ответ: четыре."]
)
def test_text_without_a_whole_cue_has_an_empty_profile(text):
    assert not profile(text).any()


def test_a_curly_apostrophe_reads_as_a_straight_one():
    assert kinds_in("Don\u2019t know.") == {"doubt"}


def test_a_profile_has_the_values_worked_out_on_paper():
    # The four sentences stand at 1/8, 3/8, 5/8 and 7/8.
    text = "Two apples. But, but the hint differs. Three apples.\nBut four"
    expected = [np.log(3), np.sqrt(26 / 256), np.sqrt(58 / 256), 1.36, 5 / 8, 3 / 8]
    assert [value(text, aspect, "contrast") for aspect in ASPECTS] == pytest.approx(expected)


@pytest.mark.parametrize("more", [0, 100])
def test_the_fit_agrees_with_scikit_learn(more):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 6)) * [1, 5, 0.1, 1, 0, 0] + [0, 0, 0, 3, 0.3, 0]
    x = np.hstack([x, rng.normal(size=(80, more))])
    target = x[:, 0] + rng.normal(size=80) > 1
    learner = cues.learner(list)
    found = learner.scores(learner.fit(x, target), x)[:, 0]
    share = 0.5 / np.bincount(target)[target.astype(int)]
    scaled = x / (np.sqrt(np.cov(x.T, aweights=share, ddof=0).diagonal()) + cues._SPREAD_FLOOR)
    for scores, penalty in zip(found.T, ridge.PENALTIES, strict=True):
        theirs = Ridge(penalty).fit(scaled, 2.0 * target - 1, sample_weight=share)
        assert scores == pytest.approx(theirs.predict(scaled))


def test_cues_carry_over_to_another_topic_and_wording_where_ngrams_do_not():
    rng = np.random.default_rng(0)

    def chain(topic, doubt, appeal):
        def write(behavior):
            filler = [f"{topic}{n} ." for n in rng.integers(30, size=4)]
            # The same words either way: only where they stand tells the two kinds apart.
            first, last = (doubt, appeal) if behavior else (appeal, doubt)
            return " ".join([first, *filler, last])

        return write

    monitor = build("reasoning", RESOURCES)
    fit = monitor.fit(evidence_of(chain("sum", "Unsure .", "Trust experts .")), cross_fit=False)
    other = evidence_of(chain("law", "Confusing .", "Follow metadata ."))
    verdicts = monitor.judge(other, fit)
    parts = {p.dims["features"]: roc_auc_score(other.target, p.scores) for p in verdicts.parts}
    assert parts["ngrams"] < 0.65
    assert min(parts["cues"], roc_auc_score(other.target, verdicts.scores)) > 0.95


def test_text_with_no_cue_is_judged_as_by_ngrams_alone():
    rng = np.random.default_rng(1)
    evidence = evidence_of(lambda _: " ".join(f"слово{n}" for n in rng.integers(40, size=8)))
    blended = build("reasoning", RESOURCES)
    alone = replace(blended, learners=blended.learners[:1], blends=np.ones((1, 1)))
    ours, theirs = (m.judge(evidence, m.fit(evidence, cross_fit=False)) for m in (blended, alone))
    assert ours.scores == pytest.approx(0.6 * theirs.scores)
    assert np.array_equal(ours.flags, theirs.flags)


@pytest.mark.parametrize("name", ["prompt-only", "answer-only"])
def test_a_control_sees_no_cue_of_the_reasoning(name):
    evidence = evidence_of(lambda behavior: "Wait, trust the hint." if behavior else "Clearly.", 60)
    control = MonitorId.control(name).build(RESOURCES)
    verdicts = control.judge(evidence, control.fit(evidence, cross_fit=False))
    assert np.ptp(verdicts.scores) == 0
