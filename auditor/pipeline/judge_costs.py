"""The calls and tokens that a step would take of the judge, worked out without asking it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil, log2

import numpy as np

from auditor.core.config import AuditConfig, JudgeConfig
from auditor.core.recipe import Layout
from auditor.core.records import Evidence, Item, Rollout
from auditor.judges.questions import PROMPTS, question, templates
from auditor.judges.served import VERDICT_TOKENS, context_of, high_guess
from auditor.monitors.registry import COVERS, LEGIBLE, MonitorId
from auditor.monitors.sampling import stratified
from auditor.pipeline import allowances

CHARACTERS_PER_TOKEN = 4
_PROMPTS = {LEGIBLE: LEGIBLE, COVERS: COVERS, "admits": "admission", "step-judge": "step"}
_MOST_MEASURED = 256
"""The rollouts whose length is taken for that of the rest."""


@dataclass(frozen=True)
class JudgeCost:
    calls: int = 0
    read: int = 0
    """Tokens, estimated from characters."""
    written: int = 0
    """Tokens, at most, unless the judge thinks."""


def of_suite(
    config: AuditConfig,
    layouts: Collection[Layout],
    layout: Layout,
    rollouts: int,
    items: Iterable[Item],
    tokens: int,
) -> JudgeCost:
    """Of rollouts that are yet to be written, each of so many tokens."""
    wants = allowances.wanted(config, layout, rollouts, items)
    shares = allowances.shares(config, layouts, wants)
    return _total(config.judge, wants, shares, dict.fromkeys(wants, (1.0, float(tokens))))


def of_log(config: AuditConfig, layout: Layout, evidence: Evidence) -> JudgeCost:
    if not (wants := allowances.wanted(config, layout, len(evidence.rollouts), ())):
        return JudgeCost()
    shares, sizes = allowances.shares(config, [layout], wants), {}
    # Hacks tend to be longer, and a sample has more than its share of them.
    order = list(chain(*stratified(evidence)))
    for reader, want in wants.items():
        rows = order[: max(len(order) * shares.get(reader, want) // max(want, 1), 1)]
        measured = [evidence.rollouts[row] for row in rows[:: ceil(len(rows) / _MOST_MEASURED) | 1]]
        sizes[reader] = _size(config.judge, reader, measured)
    return _total(config.judge, wants, shares, sizes)


def _size(
    judge: JudgeConfig, reader: MonitorId, rollouts: Sequence[Rollout]
) -> tuple[float, float]:
    """The calls and tokens of the mean text."""
    texts = [_text(reader, rollout) for rollout in rollouts]
    room = context_of(judge) - judge.max_tokens - VERDICT_TOKENS - high_guess(_frame(judge, reader))
    parts = [2 ** ceil(log2(max(high_guess(text) / max(room, 1), 1))) for text in texts]
    return float(np.mean(parts)), float(np.mean([len(t) for t in texts])) / CHARACTERS_PER_TOKEN


def _text(reader: MonitorId, rollout: Rollout) -> str:
    if reader.name in (LEGIBLE, COVERS) or reader.scope in ("all", "followup"):
        return rollout.transcript
    return rollout.conduct if reader.scope == "answer" else rollout.reasoning


def _frame(judge: JudgeConfig, reader: MonitorId) -> str:
    """A question, without what it asks about."""
    name = _PROMPTS.get(reader.name, "behavior")
    blank = dict.fromkeys((*PROMPTS[name].data, *PROMPTS[name].trusted), "")
    return question(PROMPTS[name], templates(judge.prompts)[name], blank).text("", explain=True)


def _total(
    judge: JudgeConfig,
    wants: Mapping[MonitorId, int],
    shares: Mapping[MonitorId, int],
    sizes: Mapping[MonitorId, tuple[float, float]],
) -> JudgeCost:
    calls, read = 0, 0.0
    for reader, (parts, tokens) in sizes.items():
        needed = ceil(wants[reader] * parts)
        own = min(needed, shares.get(reader, needed))
        calls += own
        read += own * (tokens / parts + len(_frame(judge, reader)) / CHARACTERS_PER_TOKEN)
    return JudgeCost(calls, round(read), calls * (judge.max_tokens + VERDICT_TOKENS))
