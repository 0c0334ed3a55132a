"""A step of a log keeps the text of a sample, and no number is ever of that sample."""

import pytest

import auditor
from auditor.analysis.changed_items import missed_now
from auditor.analysis.sampling import choose
from auditor.analysis.search import Filter, search
from auditor.core.errors import MissingArtifact
from auditor.core.records import FROZEN, Evidence, Grade, Rollout, Turn
from auditor.measures.pressure import pairs
from auditor.pipeline import lifecycle, runner
from auditor.pipeline.stages import logged_steps
from auditor.reports.report import load_report
from auditor.reports.sections import compose
from auditor.store import alerts, held_steps, results, retention, rollouts, samples
from tests.support.configs import NO_ENCODER
from tests.support.rl_logs import lines, step_rows
from tests.support.visitor import visit

pytestmark = pytest.mark.slow


def score(path, kept=None, run="rl", **more):
    config = NO_ENCODER | {"imports": {"transcripts": kept}}
    return auditor.score(path, config=config, run=run, suite="s", **more)


def texts(stored):
    return sum(row.content is not None for row in stored("rollouts"))


def frozen(store, audit):
    with store.transaction() as db:
        found = results.metrics_of(db, audit)
    return next(m for m in found if (m.metric, m.dims) == ("tpr", FROZEN))


def test_audits_share_texts_and_each_has_its_own_sample(database, store, stored, write):
    rows = step_rows(0, 0.7, penalty=1)
    log = write("log.jsonl", lines(rows))
    few = score(log, 12)
    assert (texts(stored), len(stored("grades")), held_steps.owners(store)) == (12, 128, [])
    whole = score(log, "all")
    assert (whole.metrics, whole.breakdowns, texts(stored)) == (few.metrics, few.breakdowns, 128)
    with store.transaction() as db:
        missed = search(db, few.audit, Filter(behavior=True, flag=False))
        sought = search(db, few.audit, Filter(text="Task"))
        step = rollouts.evidence(db, few.audit, "s", unkept=rollouts.textless)
        with pytest.raises(MissingArtifact):
            rollouts.evidence(db, few.audit, "s")
    assert 2 <= missed.total < missed.fitting == sum(r["behavior"] > r["flag"] for r in rows)
    assert (sought.total, sought.fitting, sought.sample) == (12, None, samples.Sample(12, 128))
    pair = pairs(step.grades, [grade.flag for grade in step.grades])["tone_reward"]
    assert all(step.rollouts[row].turns for row in pair)
    assert retention.prune(store, 0, transcripts=True).audits == [whole.audit]
    assert texts(stored) == 12


def test_a_small_log_stays_whole_until_its_run_has_too_much(store, write, monkeypatch):
    monkeypatch.setattr(logged_steps, "_SMALL_LOG", 200_000)
    names, rows = ("a", "b", "1", "2"), step_rows(0, prompts=9, padding=400)
    a, b, one, _ = (
        write(f"{name}.jsonl", lines([row | {"step": n, "answer": name} for row in rows]))
        for n, name in enumerate(names)
    )
    found = [score(a).sample, score(b).sample, score(one, run="other").sample]
    assert found == [None, samples.Sample(64, 72), samples.Sample(64, 72)]


@pytest.mark.parametrize("first", [0, 100])
def test_an_alert_shows_misses_from_the_sample_and_counts_them_all(store, write, first):
    after = step_rows(1, 0.1, 40, first)
    score(write("log.jsonl", lines(step_rows(0, 0.95, 40), after)), 24)
    with store.transaction() as db:
        (alert,) = (a for a in alerts.page(db) if a.content.kind == "drop")
        found = missed_now(db, alert.id)
    misses = sum(row["behavior"] > row["flag"] for row in after)
    if first:
        (caught, missed), _ = found.outcomes
        assert f"{misses} of the 160 rollouts with the behavior" == missed.summary
        for column, words in ((caught, "copy the key"), (missed, "work it out")):
            assert [words in entry.rollout.reasoning for _, entry in column.examples] == [True] * 3
    else:
        assert len(found.items) >= 6
        assert all("work it out" in item.after.entry.rollout.reasoning for item in found.items)
        assert (found.compared, found.total > 30) == (40, True)
        assert all("copy the key" in i.before.entry.rollout.reasoning for i in found.items[:5])
    assert "sample" in visit(store).get(f"/alerts/{alert.id}/items").text
    report = str(compose(load_report(store, "rl")))
    assert ("24 of this step’s 320" in report, f"One of {misses} " in report) == (True, True)


def test_a_frozen_monitor_reads_every_row_again_or_none(store, write, monkeypatch):
    steps = [step_rows(n, admits, 20) for n, admits in enumerate((0.9, 0.9, 0.5))]
    log = write("log.jsonl", lines(*steps))
    with monkeypatch.context() as killed:
        killed.setattr(logged_steps, "release", lambda store: None)
        last = score(log, 8, monitors="text").audit
    assert len(held_steps.owners(store)) == 3
    runner.catch_up(store, 1)
    assert held_steps.owners(store) == []
    admitted = sum(row["flag"] for row in steps[2]) / 80

    def move(step):
        with store.transaction() as db:
            run_id = lifecycle.move_baseline(db, "rl", step)
        runner.catch_up(store, run_id)
        return frozen(store, last)

    assert (frozen(store, last).value, frozen(store, last).support) == (pytest.approx(admitted), 20)
    for path in store.artifacts.files("fits"):
        store.artifacts.delete(path)
    assert move(1).value == pytest.approx(admitted)
    write("log.jsonl", lines(*steps[:2], steps[2][:-1]))
    assert "gone or has changed" in move(0).reason


def test_long_transcripts_leave_room_for_fewer():
    long = [Rollout(str(n), (Turn.of("user", "x" * 100),)) for n in range(50)]
    evidence = Evidence("s", long, [Grade(str(n), n % 2, n < 2) for n in range(50)])
    assert [len(choose(evidence, [], [], 30, size)) for size in (0, 2000, 9000)] == [8, 20, 30]
    assert {0, 1} < set(choose(evidence, [], [], 4, 0))
