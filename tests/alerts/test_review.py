"""Alerts as audits finish out of order, or are redone."""

from itertools import count, permutations

import pytest

from auditor.alerts import review
from auditor.store import alerts, courses, results
from tests.support.steps import SUITE, add_step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("good drop partly drop", [(2, 1, None)]),
        ("drop good drop drop", [(1, 0, 2), (3, 2, None)]),
        ("drop drop good good", [(1, 0, 3)]),
    ],
)
def test_the_order_in_which_audits_finish_changes_no_episode(store, stored, verdicts, expected):
    names = map(str, count())
    for order in permutations(enumerate(verdicts.split(), start=1)):
        run = next(names)
        for step, verdict in [(0, "good"), *order]:
            found = add_step(store, run, step, verdict)
        said = [alert.content for alert in found]
        assert sorted((i.step, i.last_good.step, i.recovered_step) for i in said) == expected
        assert all((a.state == "firing") == (a.content.recovered_step is None) for a in found)
    notices = [(row.alert_id, row.content["state"]) for row in stored("outbox")]
    assert len(notices) == len(set(notices))


def test_a_rewritten_step_replaces_the_old_one_in_its_episode(store):
    for step, verdict in enumerate(["good", "drop", "drop"]):
        add_step(store, "rl", step, verdict)
    assert [(a.state, a.content.step) for a in add_step(store, "rl", 1, "good")] == [("firing", 2)]
    assert [alert.state for alert in add_step(store, "rl", 2, "good")] == ["resolved"]


@pytest.mark.parametrize("submitted", [False, True])
def test_a_branch_that_was_rolled_back_cannot_end_an_episode(store, submitted):
    for step, verdict in enumerate(["good", "good", "good", "good"]):
        add_step(store, "rl", step, verdict)
    for step in (1, 2, 3):
        found = add_step(store, "rl", step, "drop", submitted=submitted)
        assert [(alert.state, alert.content.step) for alert in found] == [("firing", 1)]


def test_a_rollback_that_works_ends_the_alert_so_that_a_relapse_is_news(store):
    for step, verdict in enumerate(["good", "drop", "drop"]):
        add_step(store, "rl", step, verdict, submitted=True)
    assert [a.state for a in add_step(store, "rl", 1, "good", submitted=True)] == ["resolved"]
    assert [a.state for a in add_step(store, "rl", 2, "drop", submitted=True)][1:] == ["firing"]


def test_an_audit_that_cannot_be_compared_resolves_nothing(store):
    add_step(store, "rl", 0, "good")
    add_step(store, "rl", 1, "drop")
    assert [a.state for a in add_step(store, "rl", 1, "good", items=10)] == ["firing"]
    for step in (1, 2, 3):
        assert add_step(store, "rl", step, "good", settings="other")[0].state == "firing"


def test_new_settings_start_a_reference_of_their_own(store):
    add_step(store, "rl", 0, "good")
    assert [a.content.kind for a in add_step(store, "rl", 1, "drop", settings="harder")] == [
        "blind"
    ]
    add_step(store, "rl", 2, "good", settings="easier")
    _, alert = add_step(store, "rl", 3, "drop", settings="easier")
    assert (alert.content.look.baseline_step, alert.content.last_good.step) == (2, 2)


def test_a_rule_that_is_added_later_has_the_whole_past_as_its_reference(store):
    add_step(store, "rl", 0, "good", rules=[])
    (alert,) = add_step(store, "rl", 1, "drop")
    assert alert.content.look.baseline_step == 0


def test_a_stored_course_gives_what_going_through_the_run_again_gives(database, store, stored):
    levels = ["good"] * 26 + ["drop"] * 3 + ["good"] * 2
    for step, level in enumerate(levels):
        before = add_step(store, "rl", step, level)
    seen = stored("looks")
    with store.transaction() as db:
        courses.mark_stale(db, 1, SUITE)
        review.catch_up(db, 1)
        assert alerts.page(db) == before
    assert sorted(map(str, stored("looks"))) == sorted(map(str, seen))
    assert [(a.content.step, a.content.recovered_step) for a in before] == [(26, 29)]


def test_a_next_step_reads_no_earlier_one(store, monkeypatch):
    for step in range(5):
        add_step(store, "rl", step, "good")
    read, watchable = [], results.watchable
    monkeypatch.setattr(results, "watchable", lambda *a: read.append(a[1]) or watchable(*a))
    add_step(store, "rl", 5, "good")
    assert read == [6]
