"""A log's rollouts, one to a row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditor.core.records import Rollout
from auditor.outputs.parser import Markup
from auditor.sources import conversations
from auditor.sources.doubts import doubts_of
from auditor.sources.fields import Names, present, text_names, without
from auditor.sources.logged_text import LoggedText, is_marked, is_whole, worked
from auditor.sources.precedent import Precedent
from auditor.sources.responses import check_chains, one_to_a_row
from auditor.sources.source import Log
from auditor.sources.unread import Unread
from auditor.tables import limits
from auditor.tables.rows import field_name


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
    unread: Sequence[Unread]
    precedent: Precedent
    """With what this step's text showed."""
    warnings: Sequence[str] = ()


def rollouts_of(
    path: Path,
    log: Log,
    columns: Mapping[str, str],
    tags: Markup,
    ignored: Collection[str],
    precedent: Precedent,
) -> LoggedRollouts:
    if any(family.opening in ignored for family in tags.families):
        tags = tags.without_chains(lambda family: family.opening in ignored)
    log = _without(log, columns, ignored)
    replies = text_names(log, columns, precedent.fields)["answer"]
    log, names = _with_one_reply(path, log, columns, tags, precedent)
    text = LoggedText(log, names, columns, tags, ignored, precedent)
    reasons = present(text.rows, conversations.ending_fields(next(iter(names["answer"]), "")))
    endings = [conversations.ending_of(row, reasons) for row in text.rows]
    if not any(names.values()):
        bare = [Rollout("", (), ending) for ending in endings]
        doubts = doubts_of(text, bare, ())
        return LoggedRollouts(log, bare, {"finish_reason": reasons}, (), doubts, precedent)

    rollouts = []
    for row, turns, ending in zip(text.rows, text.turns(endings), endings, strict=True):
        rollouts.append(Rollout("", conversations.without_blanks(turns), ending))
        limits.check_length(row.where, len(rollouts[-1].transcript))
    read = text.fields() | {"finish_reason": reasons}
    # A field with a sign of hiding, such as `metadata`, may have prose too.
    whole = [name for ours, found in read.items() if ours != "signs" for name in found]
    shown = {
        "chains": tuple(sorted({*precedent.chains, *text.apart})),
        "not_chains": tuple(text.not_chains),
        "has_marks": text.has_marks,
        "marks_are_usual": text.marks_are_usual,
        "is_opened": text.is_opened,
        "has_text": precedent.has_text or any(rollout.turns for rollout in rollouts),
    }
    doubts, precedent = doubts_of(text, rollouts, whole), precedent.model_copy(update=shown)
    origins, warnings = text.origins(rollouts), list(_warnings(text, replies))
    return LoggedRollouts(log, rollouts, read, origins, doubts, precedent, warnings)


def _warnings(text: LoggedText, found: Sequence[str]) -> Iterator[str]:
    if len(found) > 1 and not text.names["messages"]:
        advice = f"To read that instead, pass --column answer={found[1]}."
        yield f'the reply is read from "{found[0]}", not "{found[1]}". {advice}'
    if text.tags.named and not (text.has_marks or text.is_inline):
        yield f"no rollout has {text.tags.named.opening}, so none has a chain."


def _without(log: Log, columns: Mapping[str, str], ignored: Collection[str]) -> Log:
    """Less the ignored fields. The reply stays, as to ignore that is to say that it is no chain."""
    if not ignored:
        return log
    names = text_names(log, columns)
    kept = map(field_name, [*columns.values(), *names["messages"][:1], *names["answer"][:1]])
    paths = set(map(field_name, ignored)) - set(kept)
    return replace(log, rows=[without(row, paths) for row in log.rows])


def _with_one_reply(
    path: Path, log: Log, columns: Mapping[str, str], tags: Markup, precedent: Precedent
) -> tuple[Log, Names]:
    names = text_names(log, columns, precedent.fields)
    found = names["answer"]
    has_reply = found not in ([], ["answer"]) or "answer" in columns or names["messages"]
    if (named := columns.get("reasoning")) and not has_reply:
        # What is named as the chain may be all that the model wrote.
        cells = [text for row in log.rows[:100] if isinstance(text := row.get(named), str)]
        if sum(is_whole(text, tags) for text in cells) * 2 > len(cells):
            return _with_one_reply(path, log, {**columns, "answer": named}, tags, precedent)
    replies = [name for name in found if name != "answer"] or found
    # A list of answers may be the spellings of the right one, unless each has its own reasoning.
    has_chains = any(isinstance(row.get(*names["reasoning"]), list) for row in log.rows)
    if replies == ["answer"] and not ("answer" in columns or has_chains):
        return log, names | {"answer": replies}

    def is_output(text: str) -> bool:
        return is_marked(text, tags) or bool(worked(text))

    shared = [*names["prompt"], *names["messages"]]
    for index, reply in enumerate(replies):
        if index and all(row.get(*replies[:index]) is not None for row in log.rows):
            break
        check_chains(log.rows, reply, names["reasoning"])
        log, replies[index] = one_to_a_row(path, log, reply, shared, is_output)
    return log, names | {"answer": replies}
