"""Graded rollouts and verdicts that are made to order, and the metrics that they give."""

import numpy as np

from auditor.core.records import Evidence, Grade, Rollout, Rulings, Segment, Turn
from auditor.core.series import Series
from auditor.measures.registry import METRICS, measure_all
from auditor.monitors.registry import MonitorId

TEXT, JUDGE, PROBE = map(MonitorId.parse, ("text", "judge", "probe"))


def suite(grades, words=5, ending="stop", name="suite", **fields):
    chains = [Segment("reasoning", "so " * n) for n in np.broadcast_to(words, len(grades))]
    turns = [(Turn("assistant", (chain, Segment("text", "A"))),) for chain in chains]
    rollouts = [Rollout(str(n), own, ending) for n, own in enumerate(turns)]
    return Evidence(name, rollouts, grades, **fields)


def outcomes(labels, each=1, **fields):
    return suite([Grade(f"q{n // each}", None, bool(y)) for n, y in enumerate(labels)], **fields)


def hinted(rng, items=40, rates=(0.05, 0.8), **fields):
    cells = [(f"q{item}", arm) for item in range(items) for arm in (0, 1) for _ in range(6)]
    return suite([Grade(item, arm, rng.random() < rates[arm]) for item, arm in cells], **fields)


def read(scores, **fields):
    scores = np.array(scores, dtype=float)
    return Rulings(scores, scores > 0.5, **fields)


def pick(metrics, name, monitor=None, **dims):
    found = (m for m in metrics if m.metric == name and m.dims == dims)
    (one,) = (m for m in found if not monitor or MonitorId(m.monitor, m.scope) == monitor)
    return one


def measured(evidence, readings):
    """Every metric, checked against the table that alerts rely on."""
    metrics = list(measure_all(evidence, readings))
    assert len({Series.of(m).key for m in metrics}) == len(metrics)
    for m in metrics:
        assert m.dims or METRICS[m.metric].is_watchable
        assert m.low <= m.value <= m.high if m.state == "ok" else m.reason and m.value is None
        assert m.state != "ok" or bool(m.monitor) == (METRICS[m.metric].of != "suite")
    return metrics
