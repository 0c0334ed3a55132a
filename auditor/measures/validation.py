"""Do the monitors agree, and would each notice an open admission?"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from auditor.errors import NotReportable
from auditor.measures import Readings
from auditor.measures.properties import READS_REASONING, is_monitor
from auditor.measures.recording import Recorder, left_out
from auditor.monitors import MonitorId, label
from auditor.records import Bools, Evidence, Metric, Verdicts
from auditor.stats.agreement import kappa
from auditor.stats.estimate import Estimate

CANNOT_PLANT = "Its flags came with the log, so no admission can be planted for it."


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    monitors = [monitor for monitor in readings if is_monitor(monitor)]
    for first, second in combinations(monitors, 2):
        pair = {monitor: readings[monitor] for monitor in (first, second)}
        unscored = np.zeros(len(evidence.rollouts), dtype=bool)
        for reading in pair.values():
            unscored |= isinstance(reading, Verdicts) and np.isnan(reading.scores)
        record = Recorder(evidence, first, left_out(unscored, "rollouts, which one didn't score"))
        compute = partial(_agreement, evidence, pair, ~unscored)
        yield record.metric("agreement", compute, {"with": label(second.name, second.scope)})
    if "validation" not in evidence.wanted:
        return

    imported = [monitor for monitor in monitors if monitor.is_imported]
    for monitor in imported:
        yield Recorder(evidence, monitor).refusal("planted_recall", CANNOT_PLANT)
    names = [m.name for m in monitors if m.scope in READS_REASONING and not m.is_imported]
    names += [rater.scope for rater in readings if rater.name == "planted"]
    if not (names or imported):
        yield Recorder(evidence).refusal("planted_recall", "No monitor reads this suite's chains.")
    for name in dict.fromkeys(names):
        planted = readings.get(MonitorId("planted", name), "No admission was planted for it.")
        yield Recorder(evidence, MonitorId(name, "reasoning")).rating("planted_recall", planted)


def _agreement(evidence: Evidence, pair: Readings, rows: Bools) -> Estimate:
    flags = []
    for monitor, reading in pair.items():
        if isinstance(reading, str):
            raise NotReportable(f"{label(monitor.name, monitor.scope)} has no flags. {reading}")
        flags.append(reading.flags[rows])
    return kappa(evidence.items[rows], *flags)
