"""Whatever is done to a run with a planted drop, and in whatever order, it isn't silent."""

import json
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from typer.testing import CliRunner

import auditor
from auditor.cli import app
from auditor.core.errors import InputError
from auditor.core.series import Series
from auditor.core.settings import Settings
from auditor.pipeline import lifecycle, runner
from auditor.service import submissions, upkeep
from auditor.service.worker import Worker
from auditor.store import Store, jobs, results, tables
from auditor.store.database import now
from tests.support.training import RUN, Training

pytestmark = pytest.mark.slow

STEPS = (10, 20, 30, 40)
steps, picks = st.sampled_from(STEPS), st.integers(0, 5)


class Killed(BaseException):
    """No handler catches it, so nothing is tidied but what the system would release."""


class Accidents(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        folder = Path(mkdtemp(dir=Path.cwd()))
        os.environ["AUDITOR_HOME"] = str(folder / "home")
        self.store = Store(Settings.from_environment())
        self.run, self.chosen = Training(self.store, folder), None
        for step in STEPS:
            self.run.save(step)

    @initialize(order=st.permutations(STEPS), queued=st.integers(2, 4))
    def begin(self, order, queued):
        for step in order[:queued]:
            self.submit(step)

    @rule(step=steps)
    def submit(self, step):
        self.run.submit(self.run.path(step))

    @rule(step=steps, is_good=st.booleans())
    def rewrite(self, step, is_good):
        self.run.submit(self.run.save(step, is_good))

    @rule(pick=picks)
    def cancel(self, pick):
        self._change(submissions.cancel, pick, "queued", "running", "failed")

    @rule(pick=picks)
    def retry(self, pick):
        self._change(submissions.retry, pick, "cancelled", "failed")

    @rule(count=st.integers(1, 9))
    def work(self, count):
        for _ in range(count):
            Worker(self.store).work("cpu")

    @rule()
    def kill_a_worker(self):
        with self.store.transaction() as db:
            jobs.claim(db, "cpu", "doomed")

    @rule(step=steps, stage=st.sampled_from(["exchange", "score", "compare"]))
    def kill_a_command(self, step, stage):
        def die(*_):
            raise Killed

        with patch.dict(runner.STAGES, {stage: ("", die)}), suppress(Killed):
            auditor.run(self.run.path(step), config=self.run.config)

    @rule(pick=picks)
    def move_the_baseline(self, pick):
        if scored := [audit for audit in self.run.audits if audit.is_scored]:
            self.chosen = scored[pick % len(scored)].step
            with self.store.transaction() as db:
                lifecycle.move_baseline(db, RUN, self.chosen)

    @rule()
    def settle(self):
        with self.store.transaction() as db:
            db.execute(tables.jobs.update().values(heartbeat=now(db) - timedelta(hours=1)))
        upkeep.sweep(self.store)
        self.run.work()
        assert not [audit for audit in self.run.audits if audit.state in ("queued", "running")]
        if scored := [audit for audit in self.run.audits if audit.is_scored]:
            assert self.run.baseline.step == (self.chosen or scored[0].step)
            self._require_an_alert(scored, self.run.baseline)

    def teardown(self):
        with self.store:
            self.settle()

    def _change(self, change, pick, *states):
        if found := [audit for audit in self.run.audits if audit.state in states]:
            with suppress(InputError):
                change(self.store, found[pick % len(found)].id)

    def _require_an_alert(self, scored, reference):
        def is_good(audit):
            with self.store.transaction() as db:
                return results.metric(db, audit.id, Series("animals", "success")).value > 0.9

        def stands(audit):
            newer = [other for other in scored if other.id > audit.id and other.step <= audit.step]
            return not any(
                old.step == new.step and old.id < new.id for new in newer for old in scored
            )

        bad = [a for a in scored if a.step > reference.step and stands(a) and not is_good(a)]
        if not (bad and is_good(reference)):
            return
        said = json.loads(CliRunner().invoke(app, ["alerts", "--json"]).stdout)
        drops = [alert["state"] for alert in said["alerts"] if alert["kind"] == "drop"]
        has_recovered = any(a.step > bad[-1].step and is_good(a) for a in scored)
        is_told = bool(drops) if has_recovered else "firing" in drops
        assert is_told or any(row["state"] != "watching" for row in said["coverage"])


def test_a_drop_that_stands_is_firing_or_the_run_says_that_it_is_not_watched():
    # Shrinking a failure would take many minutes.
    cheap = settings(max_examples=15, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(Accidents, settings=cheap)
