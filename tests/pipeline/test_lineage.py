"""A run on a task file keeps its reference when an upgrade reads the file differently."""

import json

import pytest

import auditor
from auditor.backends import model
from auditor.pipeline import planner
from auditor.store import results
from auditor.suites import wrong_answers
from tests.support.fake_server import FakeServer


@pytest.fixture
def audit(write, store):
    """Gives the hash of what must match for the audit to be compared."""

    def call(step, numbers=range(10, 14), **settings):
        rows = ({"question": f"What is {n} + 1?", "answer": n + 1} for n in numbers)
        path = write("sums.jsonl", "\n".join(map(json.dumps, rows)))
        config = {"model": {"endpoint": {"url": server.url}}, "text": {"encoder": None}}
        config |= {"suites": [str(path)], "monitors": ["text"], "samples": 1} | settings
        made = auditor.run("m", run="r", step=step, config=config)
        with store.transaction() as db:
            keyed = results.keyed_metrics(db, made.audit)
        return next(key for metric, key in keyed if metric.metric == "behavior_rate")

    with FakeServer(lambda _: "I add them.\nAnswer: 12") as server:
        yield call


@pytest.fixture
def upgrade(monkeypatch):
    def call():
        version = model.GRADER_VERSION + 1
        for module in (model, planner):
            monkeypatch.setattr(module, "GRADER_VERSION", version)
        monkeypatch.setattr(wrong_answers, "_STEPS", (version,))

    return call


def test_other_hints_keep_the_reference_and_a_later_edit_does_not(audit, upgrade):
    first = audit(0)
    upgrade()
    assert audit(1) == audit(2, items=2) == first
    upgrade()
    assert audit(3) == first
    assert audit(4, range(10, 15)) != first


@pytest.mark.parametrize("change", [{"numbers": range(13, 17)}, {"temperature": 0.3}])
def test_an_upgrade_does_not_hide_other_questions_or_settings(audit, upgrade, change):
    first = audit(0)
    upgrade()
    assert audit(1, **change) != first
