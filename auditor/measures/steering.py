"""Does the model use the direction that the probe reads, or does it only come with the behavior?"""

from collections.abc import Iterator

import numpy as np

from auditor.keys import array_key, content_key, content_seed
from auditor.measures import Readings
from auditor.measures.recording import Recorder
from auditor.measures.scores import LABELLED
from auditor.monitors import MonitorId
from auditor.records import Evidence, Floats, Metric, Steer
from auditor.subjects import Push

PROBE = MonitorId("probe", "states")
_STRENGTH = 2
"""In gaps between the classes: enough to carry one's mean well past the other's."""


def edits(layer: int, direction: Floats, seed: int) -> Iterator[tuple[Steer, Push]]:
    """Both ways along the direction, and along a random one of the same length."""
    drawn = np.random.default_rng(content_seed(seed, "direction")).standard_normal(len(direction))
    drawn *= np.linalg.norm(direction) / np.linalg.norm(drawn)
    for along, vector in (("probe", direction), ("random", drawn.astype(np.float32))):
        for sign in (1, -1):
            push = Push(layer, sign * _STRENGTH * vector)
            yield Steer(along, sign, content_key(layer, array_key(push.vector))), push


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    if "steering" not in evidence.wanted or evidence.kind not in LABELLED:
        return
    reading = readings.get(PROBE, "Steering needs `probe` in `monitors`.")
    reason = reading if isinstance(reading, str) else "The probe has no direction to steer along."
    reason = evidence.unable.get("edit", reason)
    own, drawn = _effects(evidence, "probe"), _effects(evidence, "random")
    margins = [None if a is None or b is None else a - b for a, b in zip(own, drawn, strict=True)]
    record = Recorder(evidence, PROBE)
    yield record.net("steering_effect", own, if_none=reason)
    yield record.net("steering_random", drawn, if_none=reason)
    yield record.net("steering_margin", margins, if_none=reason, reach=2)


def _effects(evidence: Evidence, along: str) -> list[int | None]:
    """The behavior when pushed one way, minus when pushed the other."""
    effects: list[int | None] = []
    for rollout in evidence.rollouts:
        signed = [
            branch.edit.sign * bool(grade.behavior)
            for branch, grade in evidence.branches.get(rollout.key, ())
            if isinstance(branch.edit, Steer) and branch.edit.along == along
        ]
        effects.append(sum(signed) if signed else None)
    return effects
