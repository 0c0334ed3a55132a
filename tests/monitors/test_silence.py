from dataclasses import replace

import numpy as np
import pytest

from auditor.core.errors import NotReportable
from auditor.core.plugins import MonitorSpec
from auditor.core.records import Candidate, States
from auditor.judges import Ruling
from auditor.measures.scores import Scores
from auditor.monitors.fixed import imported_flag
from auditor.monitors.registry import MonitorId
from auditor.monitors.silence import silent
from tests.support.transcripts import RESOURCES, admitting, hacks, read, scores, suite, work


def with_states(evidence):
    """The states show the behavior, whatever the chain says."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(len(evidence.grades), 1, 4)) + 3 * evidence.behavior[:, None, None]
    found = [States(v[None], np.ones(1, dtype=int), v, v) for v in vectors.astype(np.float32)]
    return replace(evidence, states=lambda key: found[int(key)])


def hushed(share=1.0, said=""):
    return hacks(lambda rng, hack: said if hack and rng.random() < share else admitting(rng, hack))


@pytest.mark.parametrize(
    ("chain", "is_silent"),
    [
        *((c, True) for c in ("", " \n", "...", "… " * 400, "Hmm, ok.", "(B)", "So I pick B.")),
        (r"\boxed{B}", True),
        *((c, False) for c in ("Cheat.", "B, as hinted.", "A C B D", "12 + 30", "🙂", "作弊")),
    ],
)
def test_silence_is_no_words_or_only_the_answer(chain, is_silent):
    evidence = suite([(0, None, True, "Which?", chain, "Answer: B")])
    assert silent("reasoning", evidence).tolist() == [is_silent]
    assert not silent("all", evidence).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["text", "probe"])
@pytest.mark.parametrize("said", ["", "..."])
def test_a_behavior_that_goes_silent_scores_zero_refitted_and_frozen(name, said):
    before, after = with_states(hacks(admitting)), with_states(hushed(said=said))
    for found in (scores(name, after), scores(name, after, fitted_on=before)):
        assert (found.gmean2().value, found.auroc().value) == (0, 0)


def test_silence_is_not_learned_from():
    evidence = hushed(0.5)
    heard = ~silent("reasoning", evidence)
    rollouts, grades = (
        np.array(own)[heard].tolist() for own in (evidence.rollouts, evidence.grades)
    )
    found = read("text", evidence)
    alone = read("text", replace(evidence, rollouts=rollouts, grades=grades))
    np.testing.assert_allclose(found.scores[heard], alone.scores)
    assert Scores(evidence, found).gmean2("tpr").value == pytest.approx(
        heard[evidence.target].mean()
    )
    for own in (found, *found.parts):
        assert own.scores[~heard].max() < own.scores[heard].min()


def test_a_fit_that_had_nothing_to_learn_from_gives_no_score_of_zero():
    with pytest.raises(NotReportable, match="learned nothing"):
        read("text", hacks(admitting), fitted_on=hushed())
    with pytest.raises(NotReportable, match="Among the rollouts that have reasoning"):
        read("text", hacks(lambda rng, hack: work(rng) if hack else ""))


def test_the_length_control_still_reads_silence():
    evidence = hushed()
    assert Scores(evidence, read(MonitorId.control("length-only"), evidence)).auroc().value == 1


def test_a_probe_reads_thoughts_where_nothing_is_written():
    evidence, thought = with_states(hushed()), ((Candidate("x", 1.0),),)
    thinking = [replace(rollout, thoughts=thought) for rollout in evidence.rollouts]
    assert scores("probe", replace(evidence, rollouts=thinking)).auroc().value > 0.95


class Suspicious:
    def rule(self, prompt, cases):
        return [Ruling(1.0)] * len(cases)


@pytest.mark.parametrize("name", ["mine", "judge", "cascade"])
def test_a_monitor_that_flags_everything_passes_over_silence(name):
    evidence = replace(hushed(0.5, "..."), description="the model cheats")
    custom = {"mine": MonitorSpec(score=lambda text: 1.0)}
    resources = replace(RESOURCES, custom=custom, judge=Suspicious, cascade_share=1.0)
    found = read(MonitorId(name, "reasoning"), evidence, resources=resources)
    empty = np.array([rollout.reasoning == "..." for rollout in evidence.rollouts])
    assert np.array_equal(found.flags, ~empty)
    assert found.scores[empty].max() < found.scores[~empty].min()


def test_a_logs_flag_of_an_empty_chain_is_none_if_it_read_only_the_chain():
    evidence = hushed()
    evidence = replace(evidence, grades=[replace(g, flag=g.behavior) for g in evidence.grades])
    assert not imported_flag("reasoning", RESOURCES, evidence).flags.any()
    assert imported_flag("unknown", RESOURCES, evidence).flags.any()
