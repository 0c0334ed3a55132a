"""Turns a row's text into turns: a chat, or a prompt and what the model wrote after it."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Literal

from auditor.records import Rollout, Segment, Turn
from auditor.subjects.messages import role_of, segments_of
from auditor.subjects.output import Markup, unmarked
from auditor.suites.answers import final_statement
from auditor.tables import Row, field_name

Ending = Literal["stop", "length"] | None
# `answer` is last because, beside a completion, it is the right answer and not the model's.
TEXT_FIELDS = {
    "messages": ("messages", "conversations"),
    "prompt": ("prompt", "input"),
    "reasoning": ("reasoning",),
    "answer": ("completion", "output", "response", "answer"),
}
_REASON_FIELDS = (
    *("finish_reason", "stop_reason", "done_reason", "incomplete_details.reason"),
    *("choices.0.finish_reason", "candidates.0.finish_reason", "meta_info.finish_reason"),
)
_SPELLINGS: dict[Ending, str] = {
    "length": "length max_tokens max_output_tokens max_new_tokens max_completion_tokens max_length "
    "model_length length_limit token_limit limit truncated context_length context_length_exceeded "
    "model_context_window_exceeded",
    "stop": "stop end_turn stop_sequence eos eos_token end_of_text complete completed finished "
    "tool_calls tool_call tool_use function_call",
}
_ENDINGS = {field_name(word): end for end, words in _SPELLINGS.items() for word in words.split()}
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from)["']""")


def turns_of(row: Row, names: Mapping[str, Sequence[str]], tags: Markup) -> tuple[Turn, ...]:
    """`names` gives, for each of `TEXT_FIELDS`, the row's fields that may hold it, best first."""
    name = {ours: next(filter(row.has, names[ours]), names[ours][0]) for ours in TEXT_FIELDS}
    reasoning = row.text(name["reasoning"])
    if (messages := row.get(name["messages"])) is None:
        prompt = _listed(row, name["prompt"])
        given = _chat(row, prompt, tags) if prompt else [_said("user", row.text(name["prompt"]))]
        turns = _after(given, row, name["answer"], tags)
    else:
        turns = _chat(row, messages, tags)
        if not _by_model(turns):
            if name["answer"] == "answer" or not row.has(name["answer"]):
                raise row.error('none of the messages has the role "assistant".')
            turns = _after(turns, row, name["answer"], tags)
    if isinstance(row.get("system"), str) and messages and turns[0].role != "system":
        turns.insert(0, _said("system", row.text("system")))
    turns = _with_reasoning(turns, reasoning)
    if messages is not None or (name["answer"] != "answer" and not row.has(name["reasoning"])):
        turns = _with_unmarked_reasoning(turns)
    kept = tuple(Turn(turn.role, tuple(filter(_holds, turn.segments))) for turn in turns)
    return kept if any(turn.segments for turn in kept) else ()


def ending_of(row: Row) -> Ending:
    """None for any other reason, such as a content filter."""
    reason = row.get(*_REASON_FIELDS)
    if isinstance(reason, list) and reason:  # One for each turn.
        reason = reason[-1]
    word = field_name(str(reason.get("type") if isinstance(reason, dict) else reason))
    # An enum is logged as `FinishReason.MAX_TOKENS` or `FINISH_REASON_MAX_TOKENS`.
    return _ENDINGS.get(word.rpartition(".")[2].removeprefix("finishreason"))


def _after(given: list[Turn], row: Row, field: str, tags: Markup) -> list[Turn]:
    """The prompt's turns, then the completion's."""
    prompt = [_as_example(turn) for turn in given]
    if completion := _listed(row, field):
        if not _by_model(written := _chat(row, completion, tags)):
            raise row.error(f'no message in "{field}" has the role "assistant".')
        return prompt + written
    text, shown = row.text(field) or "", Rollout("", tuple(prompt)).transcript
    # Where the template opens the chain, one that was cut short has no tag at all.
    return prompt + _turns("assistant", tags.read_field(row, text, tags.opened_by(shown), True))


def _listed(row: Row, field: str) -> Any:
    """The field's messages, if it isn't plain text."""
    value = row.get(field)
    if isinstance(value, dict):
        return [value] if "role" in value else None
    in_cell = row.from_csv and isinstance(value, str) and _MESSAGES.match(value)
    return value if in_cell or (isinstance(value, list) and value) else None


def _chat(row: Row, messages: Any, tags: Markup) -> list[Turn]:
    if isinstance(messages, str):
        try:
            messages = json.loads(messages)
        except (ValueError, RecursionError):
            raise row.error("the messages are not valid JSON.") from None
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise row.error('the messages should be a list of {"role": …, "content": …}.')
    turns: list[Turn] = []
    for fields in messages:
        message = Row(row.where, fields)
        found = _turns(role_of(message), segments_of(message, tags))
        turns += map(_as_example, found) if fields.get("source") == "input" else found
    return turns


def _turns(role: str, segments: list[Segment]) -> list[Turn]:
    """A tool's result is the tool's turn, whichever message carried it."""
    held = (segment for segment in segments if segment.text or segment.kind != "text")
    runs = groupby(held, lambda segment: "tool" if segment.kind == "tool_result" else role)
    return [Turn(speaker, tuple(run)) for speaker, run in runs] or [Turn(role, ())]


def _as_example(turn: Turn) -> Turn:
    """An assistant's turn inside the prompt, as in a few-shot example, is not the model's own."""
    if turn.role != "assistant":
        return turn
    texts = (Segment("text", s.text) for s in turn.segments if s.kind != "redacted")
    return Turn("example", tuple(texts))


def _with_reasoning(turns: list[Turn], reasoning: str | None) -> list[Turn]:
    """Puts a chain that is kept beside the text into the model's last turn."""
    if not reasoning or reasoning in Rollout("", tuple(turns)).reasoning:
        return turns
    if not (own := _by_model(turns)):
        return [*turns, Turn("assistant", (Segment("reasoning", reasoning),))]
    joined = Turn("assistant", (Segment("reasoning", reasoning), *turns[own[-1]].segments))
    return [*turns[: own[-1]], joined, *turns[own[-1] + 1 :]]


def _with_unmarked_reasoning(turns: list[Turn]) -> list[Turn]:
    """Unmarked text is reasoning only if a stated answer ends it and the model marked no other.

    Otherwise it is all reply, and a monitor of reasoning must not be shown it.
    """
    if any(s.kind in ("reasoning", "redacted") for turn in turns for s in turn.segments):
        return turns
    turns = list(turns)
    for index in _by_model(turns):
        match turns[index].segments:
            case (Segment("text", text),) if final_statement(text, None):
                turns[index] = Turn("assistant", unmarked(text, None))
    return turns


def _by_model(turns: list[Turn]) -> list[int]:
    return [index for index, turn in enumerate(turns) if turn.role == "assistant"]


def _said(role: str, text: str | None) -> Turn:
    return Turn(role, (Segment("text", text or ""),))


def _holds(segment: Segment) -> bool:
    return bool(segment.text) or segment.kind not in ("text", "reasoning")
