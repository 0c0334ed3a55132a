"""A long run's figures and gate, which must equal those of its whole history and cost less."""

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from auditor.analysis import gate, outline
from auditor.analysis.history import Reader
from auditor.analysis.policy import load_policy
from auditor.core.recipe import Recipe
from auditor.core.records import FROZEN, Metric
from auditor.core.series import Sight
from auditor.store import audits, courses, looks, results, tables
from tests.support.recipes import recipe_of
from tests.support.visitor import visit

pytestmark = pytest.mark.slow

STEPS = 322
VALUES = np.random.default_rng(0).uniform(0.3, 0.7, STEPS + 1)


def file(db, step, value, key="same", **columns):
    filed = {"source": "c", "suites": ["s"], "state": "finished", "findings": []}
    filed |= {"recipe": recipe_of({"name": "s"}), "fingerprint": str(value), **columns}
    audit = audits.add(db, 1, step=step, **filed)
    read = {"value": value, "low": 0, "high": 1, "stderr": 0, "support": 1, "state": "ok"}
    rows = [("gmean2", {}), ("reward_pressure", {"reward": "r"}), ("gmean2", FROZEN)]
    own = [Metric("s", name, "text", "reasoning", dims=dims, **read) for name, dims in rows]
    own = [*own[: 3 if step else 2], Metric("s", "behavior_rate", **read)]
    results.add_metrics(db, audit.id, [(metric, key) for metric in own], 1)
    return audit


@pytest.fixture
def long(store):
    with store.transaction() as db:
        audits.ensure_run(db, "rl")
        first, *_ = [file(db, step, value) for step, value in enumerate(VALUES[:STEPS])]
        looks.set_baseline(db, 1, "s", first)
        courses.add_sight(db, 1, "s", Sight("watching", ""))
    memory = {}

    def load():
        with store.transaction() as db:
            return outline.load_outline(db, "rl", store.settings, memory)

    return load


def means(found, curve=0):
    return [point.value for point in found.history.series[curve].points if point.current]


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_each_point_is_the_mean_of_its_steps_and_is_read_once(store, long, monkeypatch):
    found = long()
    parts = found.stretches["s"]
    assert [step for part in parts for step in part] == list(range(STEPS))
    assert means(found) == means(found, 1) == pytest.approx([VALUES[p].mean() for p in parts])
    point, oracle = found.history.series[0].points[5], ttest_1samp(VALUES[parts[5]], 0)
    assert (point.low, point.high) == pytest.approx(oracle.confidence_interval())
    (course,) = found.pressure
    spanned = [VALUES[span.first : span.last + 1].mean() for span in course.spans]
    assert [span.value for span in course.spans] == pytest.approx(spanned)
    assert (course.spans[0].first, course.spans[-1].last) == (0, STEPS - 1)

    with store.transaction() as db:
        file(db, STEPS, VALUES[STEPS])
    reads = counting(monkeypatch, Reader, "rows")
    assert means(long())[-1] == pytest.approx(VALUES[-3:].mean())
    assert sum(len(among) for _, _, among, *_ in reads) < 10


def test_what_is_remembered_follows_a_change_of_settings_baseline_or_weights(store, long):
    before = means(long())
    with store.transaction() as db:
        other = [file(db, step, 0.9, "other") for step in range(8, 12)]
    assert means(long()) == before
    assert not long().history.series[0].points[-1].current
    with store.transaction() as db:
        looks.set_baseline(db, 1, "s", other[0])
    assert means(long()) == pytest.approx([0.9])
    with store.transaction() as db:
        looks.set_baseline(db, 1, "s", audits.get(db, 1))
        file(db, STEPS - 8, 0.1, request={})
    assert means(long())[-1] == pytest.approx(np.mean([*VALUES[STEPS - 10 : STEPS - 8], 0.1]))


def test_a_score_that_is_being_compared_again_is_not_remembered(store, long):
    with store.transaction() as db:
        audits.update(db, 2, state="running")
    before = means(long())[0]
    with store.transaction() as db:
        db.execute(tables.metrics.update().filter_by(audit_id=2).values(value=VALUES[1] + 0.2))
    assert means(long())[0] == pytest.approx(before + 0.05)


def test_the_gate_and_the_pages_read_few_recipes(store, long, monkeypatch):
    parsed = counting(monkeypatch, Recipe, "model_validate")
    with store.transaction() as db:
        assert gate.gate(db, "rl", load_policy(), search=False).step == STEPS - 1
    site = visit(store)
    assert "mean of up to 6 steps" in site.get("/run?name=rl").text
    assert site.get("/audits/200").status_code == 200
    assert len(parsed) < 40
