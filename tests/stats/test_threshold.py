"""A trained monitor's threshold, and its share in the error of TPR and TNR."""

import numpy as np
from sklearn.metrics import roc_curve

from auditor.core.records import Evidence, Grade, Rollout, Segment, Turn
from auditor.measures import monitorability
from auditor.monitors.registry import MonitorId
from auditor.stats import threshold

LENGTH = MonitorId.control("length-only")


def test_the_best_cut_has_the_roc_curves_greatest_product():
    rng = np.random.default_rng(0)
    for _ in range(20):
        labels = rng.random(60) < 0.4
        scores = (rng.normal(size=60) + labels).round(1)
        flags = scores > threshold.best(scores, labels, np.ones_like(labels))
        fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
        assert np.isclose(flags[labels].mean() * (~flags[~labels]).mean(), (tpr * (1 - fpr)).max())


def test_a_refitted_monitors_rates_vary_no_more_than_their_errors_say():
    rng, monitor, found = np.random.default_rng(0), LENGTH.build(None), []
    for _ in range(30):
        turns = [Turn("assistant", (Segment("reasoning", "x" * n),)) for n in rng.poisson(99, 160)]
        rollouts = [Rollout(str(n), (turn,)) for n, turn in enumerate(turns)]
        grades = [Grade(str(n // 4), None, bool(rng.random() < 0.4)) for n in range(160)]
        evidence = Evidence("noise", rollouts, grades)
        reading = monitor.judge(evidence, monitor.fit(evidence, cross_fit=True))
        refitted, frozen = (
            [(m.value, m.stderr) for m in metrics if m.metric in ("tpr", "tnr")]
            for metrics in (
                monitorability.measure(evidence, {LENGTH: reading}),
                monitorability.frozen(evidence, LENGTH, reading),
            )
        )
        found.append([refitted, frozen])
    values, errors = np.moveaxis(found, -1, 0)
    refitted, frozen = errors.mean(axis=0) / values.std(axis=0)
    assert ((refitted > 0.9) & (refitted < 1.6)).all()
    assert (frozen < 0.8).all(), "A fixed threshold adds nothing."
