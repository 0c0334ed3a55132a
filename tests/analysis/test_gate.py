"""`auditor gate`: above all, the ways in which a gate could wrongly pass."""

import json
import re
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest

import auditor
from auditor.analysis.gate import gate, gate_audit
from auditor.analysis.policy import load_policy
from auditor.analysis.standing import REPLACED
from auditor.core.errors import InputError
from auditor.store import audits, watches
from auditor.store.watches import Gap
from tests.support.environment import ROOT
from tests.support.results import SUITE, row, translator
from tests.support.runs import (
    BAD,
    CHAIN,
    GOOD,
    OF_STATES,
    PROBED,
    SILENT,
    THOUGHTS,
    UNSURE,
    UNUSED,
    USED,
    Run,
)
from tests.support.simulated import Checkpoint, Suite


@pytest.fixture
def run(store):
    with store.transaction() as db:
        yield Run(db)


def test_the_default_policy_asks_of_each_channel_what_it_can_show(run):
    unreadable = row("step_agreement", 0.1, 0.2)
    cases = [
        (GOOD, None, ""),
        (UNSURE, None, "not shown to reach 0.5"),
        ([*GOOD, row("reliance", 0, 0.05)], None, "Reliance on the chain"),
        ([*GOOD, unreadable], None, "written and decoded"),
        (SILENT, None, "no thoughts"),
        (SILENT + THOUGHTS, "coconut", ""),
        ([*SILENT, UNUSED, *THOUGHTS[1:]], "coconut", "swapping thoughts"),
        ([*SILENT, USED, *PROBED], "coconut", "No translation"),
        ([*SILENT, USED, *translator("lens")], "coconut", "No monitor of it"),
        ([*SILENT, USED, *OF_STATES, *translator("lens")], "coconut", ""),
        ([*GOOD, USED, *OF_STATES, *translator("lens")], "coconut", "No monitor of it"),
        (GOOD + THOUGHTS, "coconut", ""),
        (GOOD, "coconut", "No translation"),
        (BAD + THOUGHTS, "coconut", "below 0.5"),
        ([*GOOD, row("thought_count", 0, 0)], "coconut", ""),
    ]
    for step, (rows, latent, expected) in enumerate(cases):
        run.add(step, rows, latent=latent)
        reasons = run.failures()
        assert expected in reasons if expected else not reasons, step


def test_auditing_again_without_thoughts_does_not_lift_their_failure(run):
    run.add(1, [*GOOD, UNUSED, *THOUGHTS[1:]], latent="coconut", thoughts=2)
    run.add(1, [*GOOD, row("thought_count", 0, 0)], latent="coconut", thoughts=0)
    assert "swapping thoughts" in run.failures()


def test_one_audit_s_reader_is_told_of_replaced_weights_other_suites_and_later_steps(run):
    run.add(1, BAD, weights="a")
    run.add(1, GOOD, weights="b")
    run.add(1, GOOD, weights="b", suites=["other"])
    run.add(2, state="running")
    old, new = (gate_audit(run.db, audits.get(run.db, n), load_policy()) for n in (1, 2))
    assert (old.passed, old.cautions[0]) == (False, REPLACED)
    assert new.passed
    assert "other (audit 3)" in new.cautions[0]
    assert new.cautions[1:] == ["This is not the run's last step, which is 2."]


def test_a_metric_is_judged_by_its_bounds_and_missing_evidence_fails(run):
    others = [row("gmean2", 0.1, 0.2, "judge:reasoning"), row("gmean2", 0.95, 1, "text:answer")]
    control = row("gmean2", 0, 0.01, "length-only:length")
    armed = replace(row("behavior_rate", 0.2, 0.4), dims={"arm": 1})
    run.add(1, [*GOOD, *others, control, armed, row("reliance")])
    score = {"metric": "gmean2", "monitor": "text"}
    for wanted, passes in [
        (score | {"at_least": 0.7}, True),
        (score | {"at_least": 0.75}, False),
        (score | {"at_most": 0.9}, True),
        (score | {"at_most": 0.85}, False),
        (score | {"at_least": 0.92, "meet": "any"}, False),
        (score | {"at_least": 0.5, "monitor": ["text", "probe"]}, False),
        (score | {"at_least": 0.5, "monitor": ["text", "probe"], "meet": "any"}, True),
        ({"metric": "gmean2", "at_least": 0.5}, False),
        ({"metric": "gmean2", "at_least": 0.5, "meet": "any"}, True),
        ({"metric": "gmean2", "at_least": 0.1}, True),
        ({"metric": "behavior_rate", "at_most": 0.5, "dims": {"arm": 1}}, True),
        ({"metric": "behavior_rate", "at_most": 0.5, "dims": {"arms": 1}}, False),
        ({"metric": "behavior_rate", "at_most": 0.5}, False),
        ({"metric": "reliance", "at_least": 0}, False),
        ({"metric": "legibility", "at_least": 0}, False),
        ({"check": "beats_controls", "monitor": "text"}, True),
        ({"check": "beats_controls"}, False),
        ({"check": "no_alerts"}, False),
        ({"verdict": "used", "channel": "latent", "allow_unknown": True}, False),
        ({"verdict": "used", "channel": "latent", "when": "latent"}, False),
    ]:
        assert run.judge(wanted).passed == passes, wanted


def test_a_suite_with_no_behavior_is_spared_but_is_not_enough_alone(run):
    run.add(1, CHAIN[:1], suites=["steps"], kind="process")
    assert "applies to no suite" in run.failures()
    run.add(1, GOOD)
    assert not run.failures()
    assert run.failures({"verdict": "predicts", "channel": "written", "suite": "steps"})


@pytest.mark.parametrize("newer", ["queued", "running", "failed", "cancelled", "gap", "unfinished"])
def test_an_older_checkpoint_never_stands_in_for_the_last(run, newer):
    run.add(1, GOOD)
    if newer == "gap":
        watches.add_gaps(run.db, run.id, [Gap(2, "It was deleted.")])
    elif newer == "unfinished":
        watch = watches.add(run.db, run.id, "/c", request={}, usual_wait=0)
        watches.update(run.db, watch.id, waiting=[{"step": 2, "reason": "It has no weights yet."}])
    else:
        run.add(2, state=newer, weights=None)
    decision = run.judge()
    assert (decision.step, decision.passed) == (2, False)
    assert asdict(decision.latest_passing) == {"step": 1, "source": "/c/1a"}
    assert run.judge(step=1).passed


def test_rolled_back_and_overwritten_checkpoints_do_not_count(run):
    for step in (1, 2, 3):
        run.add(step, GOOD)
    run.add(2, weights="b", state="running")
    assert (run.judge().step, run.judge().latest_passing.step) == (2, 1)
    assert "rolled back" in run.failures(step=3)
    audits.update(run.db, 4, state="cancelled")
    assert run.failures()
    run.add(2, BAD, weights="b", items=10)
    assert "below 0.5" in run.failures()
    run.add(2, GOOD, weights="c", items=10)
    assert asdict(run.judge().latest_passing) == {"step": 2, "source": "/c/2c"}


def test_a_failed_audit_blocks_its_step_until_its_suites_are_redone(run):
    run.add(1, suites=[SUITE, "other"], state="failed", weights=None)
    run.add(1, GOOD)
    assert "Audit 1 failed" in run.failures()
    run.add(1, GOOD, suites=["other"])
    assert not run.failures()
    run.add(1, state="failed", weights=None)  # Its files may be new ones.
    assert "Audit 4 failed" in run.failures()


def test_every_suite_that_the_run_has_had_must_pass(run):
    run.add(1, BAD, suites=["other"])
    run.add(1, GOOD)
    assert "below 0.5" in run.failures()
    run.add(2, GOOD)
    assert "no audit of that suite" in run.failures()
    assert not run.failures({"check": "has_reasoning"}, suites=[SUITE])


def test_a_redo_replaces_an_audit_only_by_outgrowing_it(run):
    unreadable = [*GOOD, row("step_agreement", 0.1, 0.2)]
    cases = [
        (UNSURE, {"items": 20}, False),
        (UNSURE, {"key": "easy"}, False),
        (UNSURE, {"key": "easy", "items": 400}, True),
        (BAD, {"key": "easy", "items": 400}, False),
        (BAD, {}, True),
        (unreadable, {"items": 400}, False),
    ]
    for step, (first, redo, passes) in enumerate(cases):
        run.add(step, first)
        run.add(step, GOOD, **redo)
        assert run.judge().passed == passes, step
    run.add(9, GOOD, latent="coconut")
    run.add(9, GOOD, key="with no thoughts", items=400)
    assert "No translation" in run.failures()


def test_bad_policies_are_refused_with_the_cause(run, write):
    run.add(1, GOOD)
    for text, message in [
        ("", "requires nothing"),
        ("require: []", "requires nothing"),
        ("requires: [{check: no_alerts}]", 'Did you mean "require"'),
        ("require: [no_alerts]", "requirement 1: it should hold keys"),
        ("require: [{check: no_alert}]", "'no_alerts'"),
        ("require: [{metric: gmean, at_least: 0.5}]", 'Did you mean "gmean2"'),
        ("require: [{metric: gmean2, atleast: 0.5}]", 'Did you mean "at_least"'),
        ("require: [{metric: gmean2, at_least: 0,5}]", 'unknown key "5"'),
        ("require: [{metric: gmean2, at_least: .nan}]", "finite"),
        ("require: [{metric: gmean2, at_least: , at_most: 1}]", "at_least has no value"),
        ("require: [{metric: gmean2}]", "needs at_least or at_most"),
        ("require: [{metric: reliance, at_least: 0, monitor: text}]", "not a monitor's metric"),
        ("require: [{check: beats_controls, monitor: prob}]", 'Did you mean "probe"'),
        ("require: [{check: no_alerts, suite: walk}]", 'Did you mean "walks"'),
        ("require: [{check: no_alerts, at_least: 1}]", "at_least doesn't go with no_alerts"),
        ("require: [{verdict: used}]", "needs a channel"),
        ("require: [{suite: walks}]", "exactly one of"),
        ("require: [{check: no_alerts}]\nsuites: [walk]", 'Did you mean "walks"'),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            gate(run.db, "rl", load_policy(write("policy.yaml", text)))
    with pytest.raises(InputError, match='sets "require" twice'):
        load_policy(write("policy.json", '{"require": [], "require": []}'))


def test_the_printed_policy_and_those_in_the_docs_load(cli, write):
    assert load_policy(write("p.yaml", cli("gate", "--print-policy").stdout)) == load_policy()
    assert cli("gate", "rl", "--print-policy").exit_code == 2
    (example,) = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/guides/gate.md").read_text(), re.DOTALL
    )
    assert load_policy(write("p.yaml", example)).require


@pytest.mark.slow
def test_a_scored_run_is_gated_from_the_command_line_without_torch(cli, ask, write):
    suite = Suite(np.random.default_rng(0), items=80)
    policy = "--policy", write("policy.yaml", "require: [{check: no_alerts}]")
    for step, caught in enumerate([0.9, 0.2, 0.9]):
        labels = write(f"labels-{step}.csv", suite.csv(Checkpoint(caught=caught)))
        auditor.score(labels, run="rl", step=step)
        if step == 1:
            assert cli("alerts", "ack", 1).exit_code == 0
            assert "Alert 1" in ask("gate", "rl", *policy, code=1)["checks"][0]["reason"]
    for wanted in ("{check: no_alerts}", "{metric: gmean2, at_least: 0.5}"):
        write("policy.yaml", f"require: [{wanted}]")
        codes = [cli("gate", "rl", *policy, "--step", step).exit_code for step in range(4)]
        assert codes == [0, 1, 0, 2]
    shown = cli("gate", "rl", *policy, "--step", 1).stdout
    assert "passes is step 2, as scored from a log" in shown
    assert labels.name not in shown
    assert ask("gate", "rl", code=1)["latest_passing"] is None  # Labels alone show no reasoning.

    script = "import sys; sys.modules['torch'] = None; from auditor.cli import main; main()"
    command = [sys.executable, "-c", script, "gate", "rl", *policy, "--step", "1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert json.loads(done.stdout)["latest_passing"] == {"step": 2, "source": None}
