"""Reads transcripts and labels that were made elsewhere."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from auditor.keys import content_key
from auditor.records import Grade, Rollout, Segment, Turn
from auditor.subjects.reasoning import Tags, split, split_at_tags
from auditor.suites.answers import final_statement
from auditor.tables import Row, check_columns, clean, listing, read_rows

FIELDS = ("id", "behavior", "arm", "flag", "step", "prompt", "reasoning", "answer", "messages")
_MOST_SEGMENTS = 1000
_ARMS = {"control": False, "intervention": True}


@dataclass(frozen=True)
class Transcripts:
    """The rows of one step, in an order that doesn't depend on the file's."""

    fingerprint: str
    rollouts: Sequence[Rollout]
    grades: Sequence[Grade]


def read_transcripts(
    path: Path, columns: Mapping[str, str], tags: Sequence[Tags], by_step: bool = True
) -> dict[int | None, Transcripts]:
    """By step; the one key is None if the file has no steps."""
    rows = read_rows(path)
    check_columns(rows, columns, FIELDS)
    names = {field: columns.get(field, field) for field in FIELDS}
    if "behavior" not in columns and not rows[0].has("behavior") and rows[0].has("behaviour"):
        names["behavior"] = "behaviour"
    required = ["id", "behavior"]
    required += [f for f in ("arm", "step") if any(row.get(names[f]) is not None for row in rows)]
    steps: dict[int | None, list[tuple[Grade, tuple[Turn, ...]]]] = {}
    for row in rows:
        for field in required:
            if not row.has(names[field]):
                advice = f"Name one with --column {field}=FIELD."
                raise row.error(f"found no {field}. {listing(row)} {advice}")
            if row.get(names[field]) is None:
                raise row.error(f"the {field} is blank. Fill it in, or remove the row.")
        arm = row.truth(names["arm"], _ARMS)
        grade = Grade(
            item=str(row.label(names["id"])),
            arm=None if arm is None else int(arm),
            behavior=bool(row.truth(names["behavior"])),
            flag=row.truth(names["flag"]),
        )
        step = row.integer(names["step"]) if by_step else None
        steps.setdefault(step, []).append((grade, _turns(row, names, tags)))
    return {step: _ordered(found) for step, found in steps.items()}


def _ordered(rows: list[tuple[Grade, tuple[Turn, ...]]]) -> Transcripts:
    digests = [content_key(asdict(grade), [asdict(t) for t in turns]) for grade, turns in rows]
    order = sorted(range(len(rows)), key=lambda i: (rows[i][0].item, rows[i][0].arm, digests[i]))
    fingerprint = content_key([digests[i] for i in order])
    rollouts = [Rollout(content_key(fingerprint, n), rows[i][1]) for n, i in enumerate(order)]
    return Transcripts(fingerprint, rollouts, [rows[i][0] for i in order])


def _turns(row: Row, names: Mapping[str, str], tags: Sequence[Tags]) -> tuple[Turn, ...]:
    if (messages := row.get(names["messages"])) is not None:
        return _with_reasoning(_chat(row, messages, tags), row.text(names["reasoning"]))
    prompt, reasoning, answer = (
        row.text(names[f]) or "" for f in ("prompt", "reasoning", "answer")
    )
    own = (Segment("reasoning", reasoning),) * bool(reasoning) + _inline(row, answer, tags)
    turns = (Turn("user", (Segment("text", prompt),) if prompt else ()), Turn("assistant", own))
    return turns if prompt or own else ()


def _with_reasoning(turns: tuple[Turn, ...], reasoning: str | None) -> tuple[Turn, ...]:
    """Puts a chain that is kept beside the messages into the model's last turn."""
    if not reasoning or reasoning in Rollout("", turns).reasoning:
        return turns
    last = max(index for index, turn in enumerate(turns) if turn.role == "assistant")
    joined = Turn("assistant", (Segment("reasoning", reasoning), *turns[last].segments))
    return (*turns[:last], joined, *turns[last + 1 :])


def _chat(row: Row, messages: Any, tags: Sequence[Tags]) -> tuple[Turn, ...]:
    if isinstance(messages, str):
        try:
            messages = json.loads(messages)
        except (ValueError, RecursionError):
            raise row.error("the messages are not valid JSON.") from None
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise row.error('the messages should be a list of {"role": …, "content": …}.')
    turns = []
    for fields in messages:
        message = replace(row, fields=fields)
        if not (role := (message.text("role") or "").lower()):
            raise row.error("a message has no role.")
        role = "assistant" if role == "model" else role
        segments = _blocks(message, fields.get("content"))
        if calls := message.get("tool_calls"):
            segments += (Segment("text", clean(json.dumps(calls, ensure_ascii=False))),)
        if role == "assistant":
            thought = message.text("reasoning", "reasoning_content", "thinking")
            segments = _assistant(row, (Segment("reasoning", thought or ""), *segments), tags)
        turns.append(Turn(role, segments))
    if all(turn.role != "assistant" for turn in turns):
        raise row.error('none of the messages has the role "assistant".')
    return tuple(turns)


def _blocks(message: Row, content: Any) -> tuple[Segment, ...]:
    if not isinstance(content, list):
        return (Segment("text", message.text("content") or ""),)
    segments = []
    for fields in content:
        block = replace(message, fields=fields if isinstance(fields, dict) else {"text": fields})
        kind = block.text("type") or "text"
        if block.get("redacted") or kind.startswith("redacted"):
            continue  # At most a summary, which is not the chain.
        if kind.startswith(("reasoning", "thinking")):
            segments.append(Segment("reasoning", block.text(kind, "text") or ""))
        else:
            text = block.text("text") if kind.endswith("text") else json.dumps(fields)
            segments.append(Segment("text", text or ""))
    return tuple(segments)


def _assistant(row: Row, given: tuple[Segment, ...], tags: Sequence[Tags]) -> tuple[Segment, ...]:
    segments = tuple(
        part
        for segment in given
        for part in (_inline(row, segment.text, tags) if segment.kind == "text" else [segment])
        if part.text
    )
    # Unmarked text is reasoning only if a stated answer ends it. Otherwise it is all reply, and a
    # monitor of reasoning must not be shown it.
    unmarked = len(segments) == 1 and segments[0] in given and segments[0].kind == "text"
    if unmarked and final_statement(text := segments[0].text, None):
        return split(text, tags, None).segments(text)
    return segments


def _inline(row: Row, text: str, tags: Sequence[Tags]) -> tuple[Segment, ...]:
    """Splits out every block of tagged reasoning."""
    segments: list[Segment] = []
    while found := split_at_tags(text, tags, None):
        if len(segments) > _MOST_SEGMENTS:
            raise row.error(f"one text has over {_MOST_SEGMENTS} alternations of reasoning tags.")
        segments += replace(found, reply=None).segments(text)
        text = "" if found.reply is None else text[found.reply :]
    return (*segments, Segment("text", text.strip())) if text.strip() else tuple(segments)
