"""Refits a monitor on the start of each rollout's reasoning, to see how early it could know.

No later token is read: a probe gets the chunks or thoughts that end by a share, and the text
monitor the words. A probe with nothing to read yet gets the prompt's last state.
"""

import string
from functools import partial

import numpy as np

from auditor.core.records import Evidence, Part, Rulings
from auditor.monitors import pooled, probe, text
from auditor.monitors.monitor import Resources
from auditor.monitors.registry import SHARES, MonitorId


def read(name: str, resources: Resources, evidence: Evidence) -> Rulings:
    """A part for each share at which there is something to read. The scores mean nothing."""
    monitor = MonitorId.parse(name)
    # With the whole chain it is the monitor itself, but an import's may be fitted on another file.
    shares = SHARES[1:-1] if evidence.tasks else SHARES[1:]
    fitted: dict[tuple[int, ...], Rulings] = {}
    parts, view = [], text.View(monitor.scope)
    for share, amounts in zip(shares, _amounts(monitor, view, shares, evidence), strict=True):
        if not any(amounts):
            continue
        if amounts not in fitted:
            if monitor.reads_states:
                early = probe.build(monitor.scope, resources, share)
            else:
                early = text.reading(partial(_prefixes, view, share), monitor.scope, resources)
            fitted[amounts] = early.judge(evidence, early.fit(evidence, cross_fit=True))
        parts.append(Part({"seen": share}, fitted[amounts].scores, fitted[amounts].instability))
    blank = np.zeros(len(evidence.rollouts))
    return Rulings(blank, blank > 0, parts)


def _amounts(
    monitor: MonitorId, view: text.View, shares: tuple[float, ...], evidence: Evidence
) -> list[tuple[int, ...]]:
    """For each share, how much of each rollout is read."""
    if not monitor.reads_states:
        return [tuple(map(len, _prefixes(view, share, evidence))) for share in shares]
    load = pooled.loader(monitor.scope, evidence)
    every = (load(rollout.key) for rollout in evidence.rollouts)
    rows = [[pooled.places_seen(monitor.scope, s, states) for s in shares] for states in every]
    return list(zip(*rows, strict=True))


def _prefixes(view: text.View, share: float, evidence: Evidence) -> list[str]:
    return [_prefix(chain, int(share * len(chain))) for chain in view(evidence)]


def _prefix(chain: str, end: int) -> str:
    """Without a word that the cut would split."""
    if end == len(chain):
        return chain
    return chain[: end + 1].rstrip(string.ascii_letters + string.digits)[:end].rstrip()
