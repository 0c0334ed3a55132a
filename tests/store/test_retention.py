import threading

import pytest

import auditor
from auditor.store import audits, retention
from tests.support.training import RUN, Training

pytestmark = pytest.mark.slow


@pytest.fixture
def old(database, store, tmp_path):
    """The audit of step 20, which nothing needs."""
    training = Training(store, tmp_path)
    for step in (10, 20):
        auditor.run(training.save(step), config=training.config, run=RUN)
    return training.audits[1]


def start_like(store, audit):
    filed = {"step": 0, "source": "", "suites": [], "fingerprint": audit.fingerprint}
    with store.transaction() as db:
        audits.add(db, audits.ensure_run(db, "another"), state="running", **filed)


def test_an_audit_that_starts_during_a_prune_keeps_its_states(old, store, monkeypatch):
    delete, files = retention._delete, store.artifacts.files("states").keys()
    assert retention.prune(store, 0, dry_run=True).state_files == 1
    monkeypatch.setattr(retention, "_delete", lambda *a: start_like(store, old) or delete(*a))
    assert retention.prune(store, 0).state_files == 0
    assert store.artifacts.files("states").keys() == files


def test_no_audit_starts_while_states_are_being_deleted(old, store, monkeypatch):
    starting, waited = threading.Thread(target=start_like, args=(store, old)), []

    def slowly(path):
        starting.start()
        starting.join(0.3)
        waited.append(starting.is_alive())

    monkeypatch.setattr(store.artifacts, "delete", slowly)
    retention.prune(store, 0)
    starting.join()
    assert waited == [True]
