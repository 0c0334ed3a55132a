"""A log's rollouts, with their reasoning from wherever the log has it."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditor.records import Rollout, Segment, Turn
from auditor.sources import unread
from auditor.sources.fields import (
    BLOCKS,
    ENCRYPTED,
    SUMMARIES,
    Names,
    gathered,
    present,
    text_names,
)
from auditor.sources.hiding import counts_reasoning, with_summaries_marked
from auditor.sources.log import Log
from auditor.sources.responses import one_to_a_row
from auditor.subjects import conversations
from auditor.subjects.messages import chain_of, thought_of
from auditor.subjects.output import Markup
from auditor.tables import Row, clean, field_name, limits

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoggedRollouts:
    log: Log
    """With one row for each rollout."""
    rollouts: Sequence[Rollout]
    """Without their keys, which depend on the whole step."""
    names: Names
    """The fields that were read."""
    origins: Sequence[str]
    """For people, where the reasoning was found, commonest first."""
    doubts: Sequence[unread.Unread]
    """Of the replies in which none was."""


def rollouts_of(path: Path, log: Log, columns: Mapping[str, str], tags: Markup) -> LoggedRollouts:
    log, names = _with_one_reply(path, log, text_names(log, columns), "answer" in columns)
    rows = log.texts or log.rows
    endings = present(rows, conversations.ending_fields(next(iter(names["answer"]), "")))
    if not any(names.values()):
        bare = [Rollout("", (), conversations.ending_of(row, endings)) for row in rows]
        return LoggedRollouts(log, bare, {"finish_reason": endings}, (), ())

    rows = [with_summaries_marked(row) for row in rows]
    written, uses = zip(*(conversations.turns_of(row, names, tags) for row in rows), strict=True)
    used = set().union(*uses)
    read = {ours: found for ours, found in (names | {"system": ["system"]}).items() if ours in used}
    role = "answer" if read.get("answer") or "messages" not in read else "messages"
    reply = next(iter(names[role]), "")
    is_named = "reasoning" in columns
    is_inline = is_named and field_name(columns["reasoning"]) == field_name(reply)
    apart = [] if is_inline else names["reasoning"]
    if not is_named:
        apart = [name for name in apart if name == "reasoning" or _agrees(rows, written, name)]
    # Beside a column of reasoning, a reply is only a reply. So is a bare `answer`.
    may_be_unmarked = is_inline or not (apart or reply == "answer")

    signs = present(rows, (*BLOCKS, *SUMMARIES, *ENCRYPTED))
    rollouts, origins, plain = [], Counter[str](), []
    for row, turns in zip(rows, written, strict=True):
        origin = f"marked in {reply}"
        given = next(filter(None, (gathered(row, name) for name in apart)), None)
        if thought := thought_of(row, given) if signs and not is_named else chain_of(row, given):
            turns = conversations.with_reasoning(turns, thought)
            origin = " or ".join([*apart, *signs])
        if not Rollout("", tuple(turns)).reasoning and not is_inline and _was_hidden(row, turns):
            turns = conversations.with_reasoning(turns, [Segment("redacted", "")])
        if not conversations.is_marked(turns) and may_be_unmarked:
            turns = conversations.with_unmarked_reasoning(turns, is_inline)
            origin = f"before the answer in {reply}"
        rollout = Rollout(
            "", conversations.without_blanks(turns), conversations.ending_of(row, endings)
        )
        limits.check_length(row.where, len(rollout.transcript))
        if rollout.reasoning:
            origins[origin] += 1
        elif not (apart or rollout.calls or conversations.is_marked(turns)):
            plain.append(rollout.reply)
        rollouts.append(rollout)
    found = [origin for origin, _ in origins.most_common()] or apart
    doubts = unread.before_answers(plain, role, reply)
    if not origins and any(rollout.is_hidden for rollout in rollouts):
        found = ["nowhere, as it is hidden or summarised"]
    read |= {"reasoning": [*apart, *signs], "finish_reason": endings}
    read |= {"usage": present(log.rows, ("usage", "usage_metadata", "reasoning_tokens"))}
    return LoggedRollouts(log, rollouts, read, found, doubts)


def _with_one_reply(path: Path, log: Log, names: Names, is_named: bool) -> tuple[Log, Names]:
    if len(found := names["answer"]) > 1 and not names["messages"]:
        advice = f"To read that instead, pass --column answer={found[1]}."
        logger.warning('%s: the reply is read from "%s", not "%s". %s', path, *found[:2], advice)
    replies = [name for name in found if name != "answer"] or found
    # A list of answers may be the spellings of the right one, unless each has its own reasoning.
    has_chains = any(isinstance(row.get(*names["reasoning"]), list) for row in log.rows)
    if replies and not log.texts and (replies != ["answer"] or is_named or has_chains):
        shared = [*names["prompt"], *names["messages"]]
        rows, inner = one_to_a_row(path, log.rows, replies[0], shared)
        log, replies = replace(log, rows=rows), [inner, *replies[1:]]
    return log, names | {"answer": replies}


def _agrees(rows: Sequence[Row], written: Sequence[list[Turn]], name: str) -> bool:
    """Beside chains that the text marks, a column that says otherwise is someone else's."""
    marked = (Rollout("", tuple(turns)).reasoning for turns in written)
    pairs = ((chain, row.get(name)) for row, chain in zip(rows, marked, strict=True) if chain)
    return all(not isinstance(own, str) or clean(own) in chain for chain, own in pairs)


def _was_hidden(row: Row, turns: Sequence[Turn]) -> bool:
    return not Rollout("", tuple(turns)).is_redacted and counts_reasoning(row.fields)
