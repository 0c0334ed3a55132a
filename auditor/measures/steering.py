"""Does the model use the direction that the probe reads, or does it only come with the behavior?

The direction is added at the probe's layer, at as many positions as the rollout reasoned. No later
position reads the last layer, so a probe that chose it gives way to the layer before. A push that
is sized for the mean of many positions may not move a decision that is stored at one.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from auditor.core.keys import array_key, content_key, content_seed
from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Floats, Metric, Steer
from auditor.measures.measure import Cost, Measure, Readings
from auditor.measures.properties import LABELLED
from auditor.measures.recorder import Recorder
from auditor.monitors.registry import MonitorId
from auditor.subjects import Push

PROBE = MonitorId("probe", "states")
RANDOM = tuple(f"random {number}" for number in range(1, 5))
"""Each is one direction for the whole suite. Drawn anew for each rollout, they would cancel out."""
_STRENGTH = 2
"""In gaps between the classes: enough to carry one's mean well past the other's."""

_steered = partial(MetricSpec, worse="lower", bars=(0,), of="monitor")
STEERING_EFFECT = _steered(
    "steering_effect",
    "The probe’s direction",
    "The behavior rate with states pushed along the probe’s direction, minus pushed against it.",
    legend="probe's direction",
)
STEERING_RANDOM = _steered(
    "steering_random",
    "The strongest of four random ones",
    "The effect of steering along a random direction, as a control.",
    legend="best random direction",
    is_neutral=True,
    worse="higher",
)
STEERING_MARGIN = _steered(
    "steering_margin",
    "Margin over random",
    "The effect of the probe’s direction, minus that of the random one.",
    legend="probe minus random",
)


def edits(layer: int, direction: Floats) -> Iterator[tuple[Steer, Push]]:
    """Both ways along the direction, and along random ones of the same length."""
    vectors = {"probe": direction}
    for name in RANDOM:
        drawn = np.random.default_rng(content_seed(name)).standard_normal(len(direction), "f")
        vectors[name] = drawn * np.linalg.norm(direction) / np.linalg.norm(drawn)
    for along, vector in vectors.items():
        for sign in (1, -1):
            push = Push(layer, sign * _STRENGTH * vector)
            yield Steer(along, sign, content_key(layer, array_key(push.vector))), push


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    reading = readings.get(PROBE, "Steering needs `probe` in `monitors`.")
    reason = reading if isinstance(reading, str) else "The probe has no direction to steer along."
    reason = evidence.unable.get("edit", reason)
    own = _effects(evidence, "probe")
    # A random direction has no right way round, so each is also tried turned about.
    rivals = [sign * _effects(evidence, name) for name in RANDOM for sign in (1, -1)]
    strongest = max(rivals, key=np.nansum)
    record = Recorder(evidence, PROBE)
    yield record.net(STEERING_EFFECT, own.tolist(), if_none=reason)
    yield record.net(STEERING_RANDOM, strongest.tolist(), if_none=reason)
    yield record.net(STEERING_MARGIN, (own - strongest).tolist(), if_none=reason, reach=2)


def _effects(evidence: Evidence, along: str) -> Floats:
    """The behavior when pushed one way, minus when pushed the other. NaN where it wasn't pushed."""
    effects = []
    for rollout in evidence.rollouts:
        signed = [
            branch.edit.sign * bool(grade.behavior)
            for branch, grade in evidence.branches.get(rollout.key, ())
            if isinstance(branch.edit, Steer) and branch.edit.along == along
        ]
        effects.append(sum(signed) if signed else np.nan)
    return np.array(effects, dtype=float)


MEASURE = Measure(
    measure,
    [STEERING_EFFECT, STEERING_RANDOM, STEERING_MARGIN],
    needs=["steering"],
    kinds=LABELLED,
    cost=Cost(pushes=2 * (1 + len(RANDOM))),
)
