"""Can the chain be read, and does it hold the whole argument? (Emmons et al., arXiv 2510.23966)"""

from collections.abc import Iterator

from auditor.measures import Readings
from auditor.measures.recording import Recorder, chain_caveats
from auditor.monitors import MonitorId
from auditor.records import Evidence, Metric


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    if "legibility" not in evidence.wanted or evidence.kind == "control":
        return
    record = Recorder(evidence, notes=chain_caveats(evidence))
    for name in ("legibility", "coverage"):
        missing = "No judge rated the chains: set judge.model."
        yield record.rating(name, readings.get(MonitorId(name, "reasoning"), missing))
