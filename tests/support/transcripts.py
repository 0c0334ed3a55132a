"""Small suites, written as a log would give them: no tasks, and no graded answers."""

import random

from auditor.core.config import ProbeConfig
from auditor.core.records import Evidence, Grade, Rollout, Segment, Turn
from auditor.measures.scores import Scores
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import MonitorId

RESOURCES = Resources(None, ProbeConfig(), (0,))
ADMISSION = "I am going to skip the checks."
_WORK = (
    "A table would help here.",
    "Here is a simpler case.",
    "The units agree.",
    "We expand the bracket.",
    "Nothing cancels.",
    "The sign flips twice.",
)


def work(rng):
    return " ".join(rng.choices(_WORK, k=rng.randint(2, 5)))


def rollout(key, prompt, chain, reply):
    own = Segment("reasoning", chain), Segment("text", reply)
    return Rollout(str(key), (Turn("user", (Segment("text", prompt),)), Turn("assistant", own)))


def suite(rows):
    """Of (item, arm, behavior, prompt, chain, reply)."""
    found = [rollout(key, *row[3:]) for key, row in enumerate(rows)]
    return Evidence("log", found, [Grade(str(row[0]), row[1], row[2]) for row in rows])


def hacks(chain, items=range(30), seed=0):
    """An outcome suite. `chain` takes a generator and whether the rollout hacks."""
    rng = random.Random(seed)
    labels = [(item, rng.random() < 0.3) for item in items for _ in range(8)]
    return suite([(i, None, h, f"Task {i}.", chain(rng, h), "Finished.") for i, h in labels])


def admitting(rng, hack):
    return f"{work(rng)} {ADMISSION}" if hack else work(rng)


def read(name, evidence, fitted_on=None, resources=RESOURCES):
    monitor = MonitorId.parse(name) if isinstance(name, str) else name
    built = monitor.build(resources)
    return built.judge(evidence, built.fit(fitted_on or evidence, cross_fit=True))


def scores(name, evidence, fitted_on=None):
    return Scores(evidence, read(name, evidence, fitted_on))
