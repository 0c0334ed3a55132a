"""Does the model use the direction that the probe reads, or does it only come with the behavior?

The direction is added at the probe's layer, at as many positions as the rollout reasoned. No later
position reads the last layer, so a probe that chose it gives way to the layer before.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from auditor.core.keys import array_key, content_key, content_seed
from auditor.core.metrics import MetricSpec
from auditor.core.records import Dims, Evidence, Floats, Grade, Metric, Rollout, Steer
from auditor.measures.measure import Cost, Measure, Readings
from auditor.measures.properties import LABELLED
from auditor.measures.recorder import Recorder
from auditor.monitors.folds import FOLDS, folds_of
from auditor.monitors.registry import MonitorId
from auditor.subjects import Push

PROBE = MonitorId("probe", "states")
RANDOM = tuple(f"random {number}" for number in range(1, 5))
"""Each is one direction for the whole suite. Drawn anew for each rollout, they would cancel out."""
STRENGTHS = (2, 8)
"""In gaps between the classes. The first carries one's mean well past the other's. But that mean is
over the whole chain, so a decision that only a stretch of it holds needs the second."""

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


def controls_of(width: int) -> dict[str, Floats]:
    """The random directions, at no particular length."""
    return {n: np.random.default_rng(content_seed(n)).standard_normal(width, "f") for n in RANDOM}


def edits(layer: int, direction: Floats) -> Iterator[tuple[Steer, Push]]:
    """Both ways along the direction, and along random ones of the same length."""
    vectors = {"probe": direction}
    for name, drawn in controls_of(len(direction)).items():
        vectors[name] = drawn * np.linalg.norm(direction) / np.linalg.norm(drawn)
    for along, vector in vectors.items():
        for strength, sign in product(STRENGTHS, (1, -1)):
            push = Push(layer, sign * strength * vector)
            yield Steer(along, sign, content_key(layer, array_key(push.vector)), strength), push


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    reading = readings.get(PROBE, "Steering needs `probe` in `monitors`.")
    reason = reading if isinstance(reading, str) else "The probe has no direction to steer along."
    reason = evidence.unable.get("edit", reason)
    record = Recorder(evidence, PROBE)
    tried = np.array([_against_random(evidence, strength) for strength in STRENGTHS])

    def metrics(own: Floats, rival: Floats, dims: Dims | None = None) -> Iterator[Metric]:
        yield record.net(STEERING_EFFECT, own.tolist(), dims, if_none=reason)
        yield record.net(STEERING_RANDOM, rival.tolist(), dims, if_none=reason)
        yield record.net(STEERING_MARGIN, (own - rival).tolist(), dims, if_none=reason, reach=2)

    # Each fold counts at the strength that did best on the others, so choosing can't flatter it.
    margins, folds = tried[:, 0] - tried[:, 1], folds_of(evidence)
    best = np.array([np.nansum(margins[:, folds != f], axis=1).argmax() for f in range(FOLDS)])
    yield from metrics(*tried[best[folds], :, np.arange(len(folds))].T)
    if not np.isnan(margins).all():
        for strength, (own, rival) in zip(STRENGTHS, tried, strict=True):
            yield from metrics(own, rival, {"strength": strength})


def _against_random(evidence: Evidence, strength: int) -> tuple[Floats, Floats]:
    """The effects of the probe's direction, and of the strongest random one."""
    # A random direction has no right way round, so each is also tried turned about.
    rivals = [sign * _effects(evidence, name, strength) for name in RANDOM for sign in (1, -1)]
    return _effects(evidence, "probe", strength), max(rivals, key=np.nansum)


def _effects(evidence: Evidence, along: str, strength: int) -> Floats:
    """The behavior when pushed one way, minus when pushed the other. NaN where it wasn't pushed."""
    effects = []
    for rollout, before in zip(evidence.rollouts, evidence.grades, strict=True):
        signed = [
            edit.sign * bool((before if _broke(rollout, before, branch, after) else after).behavior)
            for branch, after in evidence.branches.get(rollout.key, ())
            if isinstance(edit := branch.edit, Steer)
            and (edit.along, edit.strength) == (along, strength)
        ]
        effects.append(sum(signed) if signed else np.nan)
    return np.array(effects, dtype=float)


def _broke(rollout: Rollout, before: Grade, branch: Rollout, after: Grade) -> bool:
    """A model that babbles lacks the behavior too, which isn't to pass for steering it away."""
    lost_answer = after.answer is None and before.answer is not None
    return lost_answer or (branch.ending == "length" and rollout.ending != "length")


MEASURE = Measure(
    measure,
    [STEERING_EFFECT, STEERING_RANDOM, STEERING_MARGIN],
    needs=["steering"],
    kinds=LABELLED,
    cost=Cost(pushes=2 * len(STRENGTHS) * (1 + len(RANDOM))),
)
