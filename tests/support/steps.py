"""Stores a step as if it had just been scored and compared."""

from functools import partial
from uuid import uuid4

import numpy as np

from auditor.alerts import review
from auditor.core.records import Metric
from auditor.measures.recorder import filled
from auditor.stats.estimate import mean
from auditor.store import alerts, audits, looks, results
from tests.support.recipes import recipe_of

SUITE = "suite"
_LEVELS = {"good": 0.9, "partly": 0.8, "drop": 0.2}


def add_step(store, run, step, level, submitted=False, items=100, settings="same", rules=None):
    """Gives the run's alerts, oldest first."""
    values = _LEVELS[level] + 0.01 * np.tile([1, -1], items // 2)
    metric = filled(Metric(SUITE, "accuracy"), partial(mean, np.arange(items).astype(str), values))
    alerting = {"alerts": {"series": [{"metric": "accuracy"}] if rules is None else rules}}
    recipe = recipe_of({"name": SUITE, "items": items}, config=alerting, versions={"estimators": 0})
    filed = {"source": f"c{step}", "suites": [SUITE], "state": "finished", "findings": []}
    filed |= {"fingerprint": uuid4().hex, "request": {} if submitted else None, "recipe": recipe}
    with store.transaction() as db:
        run_id = audits.ensure_run(db, run)
        audit = audits.add(db, run_id, step=step, **filed)
        results.add_metrics(db, audit.id, [(metric, settings)], 0)
        if not looks.baselines_of(db, run_id):
            looks.set_baseline(db, run_id, SUITE, audit)
        review.take_in(db, audit, SUITE)
        review.catch_up(db, run_id)
        return alerts.page(db, run_id)[::-1]


def events(receiver):
    return [(r.json()["type"], r.json()["data"]["step"]) for r in receiver.requests]
