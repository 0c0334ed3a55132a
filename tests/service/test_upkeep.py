"""What a sweep raises and pings, and what `watch` prints."""

import io
from dataclasses import replace
from datetime import timedelta

import pytest

from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.cli.announcements import announcing
from auditor.core.errors import Unavailable
from auditor.service import scheduler, upkeep, watcher
from auditor.store import Store, alerts, tables, watches
from auditor.store.database import now
from tests.support.receiver import Receiver
from tests.support.steps import add_step
from tests.support.visitor import visit


def test_a_stall_has_one_alert_and_none_if_it_is_over_by_the_next_sweep(store):
    watch, sweeper = watcher.start(store, "./sft", None, None, None), upkeep.Sweeper(store)

    def after_silence(minutes):
        with store.transaction() as db:
            watches.update(db, watch.id, followed_at=now(db) - timedelta(minutes=minutes))
        sweeper.sweep()
        with store.transaction() as db:
            return [alert.state for alert in alerts.page(db)]

    assert [after_silence(minutes) for minutes in (5, 0, 5)] == [[]] * 3
    assert [after_silence(minutes) for minutes in (6, 7)] == [["firing"]] * 2
    assert after_silence(0) == ["resolved"]


def test_a_poll_that_crashes_is_the_watchs_error(store, stored, monkeypatch):
    watcher.start(store, "./sft", None, None, None)
    monkeypatch.setattr(watcher, "discover", lambda *_: 1 / 0)
    scheduler._poll_due(store, None)
    assert stored("watches")[0].error == "ZeroDivisionError: division by zero"


def test_a_sweep_that_fails_pings_nobody_and_shows_on_the_server(store, monkeypatch):
    def refuse(_):
        raise Unavailable("Can't write to <b>db</b>.")

    with Receiver() as pager, Store(replace(store.settings, heartbeat_url=pager.url)) as own:
        site = visit(own)
        sweeper = site.app.state.sweeper
        with monkeypatch.context() as patch:
            patch.setattr(upkeep, "_reclaim", refuse)
            with pytest.raises(Unavailable):
                sweeper.sweep()
        sweeper.ping()
        assert (pager.requests, site.get("/stallz").status_code) == ([], 503)
        assert "write to &lt;b&gt;db" in site.get("/").text
        for chore in (sweeper.sweep, sweeper.ping, sweeper.ping):
            chore()
        assert (len(pager.requests), site.get("/stallz").status_code) == (1, 200)


def test_a_bad_heartbeat_url_is_refused_and_not_quoted(cli, monkeypatch):
    monkeypatch.setenv("AUDITOR_HEARTBEAT_URL", "example.org/s3cret")
    outcome = cli("watch", "--once")
    assert (outcome.exit_code, "s3cret" in outcome.stderr) == (2, False)


def test_each_new_alert_of_the_watched_run_is_printed_once(store, stored):
    for run in ("rl", "other"):
        add_step(store, run, 0, "good")
    rl, printed = stored("runs")[0].id, io.StringIO()
    with announcing(store, rl, printed):
        for run in ("rl", "other"):
            add_step(store, run, 1, "drop")
    with announcing(store, rl, printed):
        add_step(store, "rl", 2, "drop")
    (line,) = printed.getvalue().splitlines()
    assert line.startswith("Alert 1 (drop, firing). rl, step 1:")


def test_the_home_page_shows_each_way_in_which_a_notice_fails(database, webhook, store, cli):
    def home_after(**ages):
        with store.transaction() as db:
            aged = {column: now(db) - timedelta(days=days) for column, days in ages.items()}
            db.execute(tables.outbox.update().values(aged))
        return visit(store).get("/").text

    def send():
        deliver(store, destinations(store.settings))

    add_step(store, "rl", 0, "good")
    add_step(store, "rl", 1, "drop")
    assert "no running process has a destination" in home_after(due_at=1)
    webhook.down()
    send()
    assert "delivered so far (webhook 1: connection refused)" in home_after(due_at=1, created_at=4)
    send()
    assert "Notice of alert 1 was given up on" in home_after(due_at=1)
    cli("alerts", "ack", 1)
    assert "Notice of" not in home_after(due_at=1)
