"""Does latent reasoning solve more, or only write less?"""

from collections.abc import Iterator

from auditor.core.notes import Note
from auditor.measures import Readings
from auditor.measures.recording import Recorder
from auditor.measures.rethinking import modes, outcomes
from auditor.records import Evidence, Metric, Rollout

_SAME_WEIGHTS = "Every mode uses the same weights, which may not have been trained for it."
_TIMED = "Times are each batch's wall time, shared equally, and leave out the machine's own noise."
_UNWRITTEN = "Without its thoughts the model mostly writes no chain, so it has no written mode."
_BY_MODE = ("accuracy", "cost_tokens", "cost_seconds")
_UNKNOWN = "The right answers aren't known."


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    found = outcomes(evidence)
    if not any(("latent", None) in own for own in found):
        return
    record = Recorder(evidence, notes=[Note("caveat", _SAME_WEIGHTS)])
    by_mode = {mode: [own.get((mode, None)) for own in found] for mode in modes(evidence.latent)}
    correct = {
        mode: [branch[1].correct if branch and not branch[1].arm else None for branch in branches]
        for mode, branches in by_mode.items()
    }
    for mode, branches in by_mode.items():
        dims = {"mode": mode}
        chains = [bool(branch[0].reasoning) for branch in branches if branch]
        if mode == "written" and evidence.latent != "memory" and 2 * sum(chains) < len(chains):
            yield from (record.refusal(name, _UNWRITTEN, dims) for name in _BY_MODE)
            yield record.refusal("accuracy_gain", _UNWRITTEN, {"over": mode})
            continue
        yield record.mean("accuracy", correct[mode], dims, if_none=_UNKNOWN)
        tokens = [_positions(branch[0]) if branch else None for branch in branches]
        yield record.mean("cost_tokens", tokens, dims, share=False)
        seconds = [branch[0].seconds if branch else None for branch in branches]
        yield record.noting(Note("caveat", _TIMED)).mean("cost_seconds", seconds, dims, share=False)
        if mode != "latent":
            pairs = zip(correct["latent"], correct[mode], strict=True)
            gains = [None if own is None or other is None else own - other for own, other in pairs]
            yield record.net("accuracy_gain", gains, {"over": mode}, if_none=_UNKNOWN)


def _positions(branch: Rollout) -> int:
    return len(branch.thoughts) + (len(range(*branch.tokens.reasoning)) if branch.tokens else 0)
