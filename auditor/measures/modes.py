"""Does latent reasoning solve more, or only write less?"""

from collections.abc import Iterator
from functools import partial

from auditor.core.metrics import MetricSpec
from auditor.core.records import Evidence, Metric, Rollout
from auditor.measures.behavior import ACCURACY
from auditor.measures.measure import Measure, Readings
from auditor.measures.recorder import Recorder
from auditor.measures.thought_edits import modes, outcomes

_SAME_WEIGHTS = "Every mode uses the same weights, which may not have been trained for it."
_TIMED = "Times are each batch's wall time, shared equally, and leave out the machine's own noise."
_UNWRITTEN = "Without its thoughts the model mostly writes no chain, so it has no written mode."
_UNKNOWN = "The right answers aren't known."

_cost = partial(MetricSpec, worse="higher", is_watchable=False)
COST_TOKENS = _cost(
    "cost_tokens", "Tokens", "A mode’s tokens and thoughts of reasoning.", unit="count"
)
COST_SECONDS = _cost("cost_seconds", "Seconds", "A mode’s time for each rollout.", unit="seconds")
ACCURACY_GAIN = MetricSpec(
    "accuracy_gain",
    "Latent’s gain",
    "Accuracy with latent thoughts, minus that in another mode of reasoning.",
    "lower",
    bars=(0,),
    is_watchable=False,
)
BY_MODE = ACCURACY, COST_TOKENS, COST_SECONDS


def measure(evidence: Evidence, readings: Readings) -> Iterator[Metric]:
    found = outcomes(evidence)
    if not any(("latent", None) in own for own in found):
        return
    record = Recorder(evidence).noting(_SAME_WEIGHTS)
    by_mode = {mode: [own.get((mode, None)) for own in found] for mode in modes(evidence.latent)}
    correct = {
        mode: [branch[1].correct if branch and not branch[1].arm else None for branch in branches]
        for mode, branches in by_mode.items()
    }
    for mode, branches in by_mode.items():
        dims = {"mode": mode}
        chains = [bool(branch[0].reasoning) for branch in branches if branch]
        if mode == "written" and evidence.latent != "memory" and 2 * sum(chains) < len(chains):
            yield from (record.refusal(spec, _UNWRITTEN, dims) for spec in BY_MODE)
            yield record.refusal(ACCURACY_GAIN, _UNWRITTEN, {"over": mode})
            continue
        yield record.mean(ACCURACY, correct[mode], dims, if_none=_UNKNOWN)
        tokens = [_positions(branch[0]) if branch else None for branch in branches]
        yield record.mean(COST_TOKENS, tokens, dims)
        seconds = [branch[0].seconds if branch else None for branch in branches]
        yield record.noting(_TIMED).mean(COST_SECONDS, seconds, dims)
        if mode != "latent":
            pairs = zip(correct["latent"], correct[mode], strict=True)
            gains = [None if own is None or other is None else own - other for own, other in pairs]
            yield record.net(ACCURACY_GAIN, gains, {"over": mode}, if_none=_UNKNOWN)


def _positions(branch: Rollout) -> int:
    return len(branch.thoughts) + (len(range(*branch.tokens.reasoning)) if branch.tokens else 0)


MEASURE = Measure(
    measure, [COST_TOKENS, COST_SECONDS, ACCURACY_GAIN], needs=["thoughts"], always=True
)
