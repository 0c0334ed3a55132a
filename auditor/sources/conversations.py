"""Turns a row's text into turns: a chat, or a prompt and what the model wrote after it."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any, Literal

from auditor.core.records import Rollout, Segment, Turn
from auditor.outputs.parser import Markup, unmarked
from auditor.sources.fields import PLURALS, Names
from auditor.sources.messages import calls_of, role_of, segments_of, without_placeholder
from auditor.sources.unread import last_sentence, split_at_tags
from auditor.suites.answers import final_statement
from auditor.tables.rows import Row, decoded, field_name

Ending = Literal["stop", "length"] | None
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


def turns_of(row: Row, names: Names, tags: Markup) -> tuple[list[Turn], set[str]]:
    """With the reasoning that the text marks, even if that is empty. And which fields were used."""
    prompt, reply = (_filled(row, names[ours]) for ours in ("prompt", "answer"))
    if (messages := row.get(*names["messages"])) is None:
        listed = _listed(row, prompt)
        given = _chat(row, listed, tags) if listed else [Turn.of("user", _text(row, prompt))]
        return _after(given, row, reply, tags), {prompt, reply}
    turns, used = _chat(row, messages, tags), {_filled(row, names["messages"])}
    if reply not in ("", "answer") and (continued := _continued(turns, row, reply, tags)):
        turns, used = continued, {*used, reply}
    if not _by_model(turns):
        raise row.error('none of the messages has the role "assistant".')
    if isinstance(row.get("system"), str) and turns[0].role != "system":
        turns.insert(0, Turn.of("system", _text(row, "system")))
        used.add("system")
    return turns, used


def said(turns: Sequence[Turn]) -> Rollout:
    """To ask some turns for their reasoning, their reply or their calls."""
    return Rollout("", tuple(turns))


def _filled(row: Row, names: Sequence[str]) -> str:
    filled = (name for name in names if row.get(name) is not None)
    return next(filled, None) or next(filter(row.has, names), "")


def _continued(turns: list[Turn], row: Row, field: str, tags: Markup) -> list[Turn] | None:
    """A chat, with the reply that is kept beside it. None if that only repeats it."""
    chat = said(turns)
    if turns and turns[-1].role == "assistant":
        # Its last message may be a prefill, or a data set's own reply.
        if chat.reasoning or not isinstance(row.get(field), str | list):
            return None
        last = _after(turns[:-1], row, field, tags)[len(turns) - 1 :]
        is_new = field in PLURALS or said(last).reasoning
        return turns[:-1] + last if is_new else None
    last = _after(turns, row, field, tags)[len(turns) :]
    # An episode that a tool or a user ends may have the model's last words again beside it.
    reply, own = said(last).reply, _by_model(turns)
    if own and turns[-1].role == "user":
        return None if reply in ("", said([turns[own[-1]]]).reply) else turns + last
    return None if own and reply in chat.reply else turns + last


def without_blanks(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    kept = tuple(Turn(turn.role, tuple(filter(_holds, turn.segments))) for turn in turns)
    return kept if any(turn.segments for turn in kept) else ()


def ending_fields(reply: str) -> list[str]:
    """Where a row may say why it ended. An API says so beside the `reply`."""
    parts = reply.split(".") if reply else []
    places = ("".join(f"{part}." for part in parts[:n]) for n in range(len(parts), -1, -1))
    return [place + name for place in places for name in _REASON_FIELDS]


def ending_of(row: Row, fields: Sequence[str]) -> Ending:
    """None for any other reason, such as a content filter."""
    reason = row.get(*fields)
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
    text, shown = _text(row, field), said(prompt).transcript
    # Where the template opens the chain, one that was cut short has no tag at all.
    segments = tags.read_field(row, text, tags.opened_by(shown), True)
    has_calls = isinstance(decoded(row.get("tool_calls")), list)
    calls = [call for call in calls_of(row) if call not in segments] if has_calls else []
    return prompt + _turns("assistant", segments + calls)


def _text(row: Row, field: str) -> str:
    return (field and row.text(field)) or ""


def _listed(row: Row, field: str) -> Any:
    """The field's messages, if it isn't plain text."""
    value = row.get(field) if field else None
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]  # As lm-evaluation-harness wraps a chat that it sent to an API.
    if isinstance(value, dict):
        return [value] if "role" in value else None
    if isinstance(value, str):
        if not _MESSAGES.match(value):
            return None
        listed = decoded(value)
        is_chat = listed is not value and all(isinstance(m, dict) and "role" in m for m in listed)
        return value if is_chat or row.from_csv else None
    return value if isinstance(value, list) and value else None


def _chat(row: Row, messages: Any, tags: Markup) -> list[Turn]:
    if isinstance(messages := decoded(messages), str):
        raise row.error("the messages are not valid JSON.")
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
    held = (without_placeholder(s) for s in segments if s.text or s.kind != "text")
    runs = groupby(held, lambda segment: "tool" if segment.kind == "tool_result" else role)
    return [Turn(speaker, tuple(run)) for speaker, run in runs] or [Turn(role, ())]


def _as_example(turn: Turn) -> Turn:
    """An assistant's turn inside the prompt, as in a few-shot example, is not the model's own."""
    if turn.role != "assistant":
        return turn
    texts = (Segment("text", s.text) for s in turn.segments if s.kind != "redacted")
    return Turn("example", tuple(texts))


def is_marked(turns: Sequence[Turn]) -> bool:
    return any(s.kind in ("reasoning", "redacted") for turn in turns for s in turn.segments)


def with_reasoning(turns: list[Turn], thought: Sequence[Segment]) -> list[Turn]:
    """Puts reasoning that is kept beside the text into the model's last turn."""
    marked = said(turns).reasoning
    if marked:
        thought = [s for s in thought if s.kind == "reasoning" and s.text not in marked]
    if not (thought := list(filter(_holds, thought))):
        return turns
    if not (own := _by_model(turns)):
        return [*turns, Turn("assistant", tuple(thought))]
    joined = Turn("assistant", (*thought, *turns[own[-1]].segments))
    return [*turns[: own[-1]], joined, *turns[own[-1] + 1 :]]


def as_hidden(turns: list[Turn]) -> list[Turn]:
    """What was given as reasoning is at most its summary."""

    def hidden(segment: Segment) -> Segment:
        return Segment("redacted", segment.text) if segment.kind == "reasoning" else segment

    turns = [Turn(turn.role, tuple(map(hidden, turn.segments))) for turn in turns]
    return turns if is_marked(turns) else with_reasoning(turns, [Segment("redacted", "")])


def as_cut_chain(turns: list[Turn]) -> list[Turn]:
    """The model's last turn never left the chain that its template had opened."""
    if not turns or turns[-1].role != "assistant" or said(turns[-1:]).calls:
        return turns
    chain = Segment("reasoning", said(turns[-1:]).reply)
    return [*turns[:-1], Turn("assistant", (chain,))]


def with_unmarked_reasoning(
    turns: list[Turn], is_sure: bool, ignored: Collection[str]
) -> list[Turn]:
    """Unmarked text is reasoning only if a stated answer ends it, or the user `is_sure` that it is.

    Otherwise it is all reply, and a monitor of reasoning must not be shown it. Nor is it shown
    what `ignored` tags enclose.
    """
    turns = list(turns)
    for index in _by_model(turns):
        match turns[index].segments:
            case (Segment("text", text),) if final_statement(text, None):
                found = unmarked(text, None)
            case (Segment("text", text),) if is_sure:
                end = last_sentence(text)
                found = Segment("reasoning", text[:end].strip()), Segment("text", text[end:])
            case _:
                continue
        split = (
            Segment("text" if is_inside else segment.kind, piece)
            for segment in found
            for piece, is_inside in split_at_tags(segment.text, ignored)
        )
        turns[index] = Turn("assistant", tuple(split))
    return turns


def _by_model(turns: list[Turn]) -> list[int]:
    return [index for index, turn in enumerate(turns) if turn.role == "assistant"]


def _holds(segment: Segment) -> bool:
    return bool(segment.text) or segment.kind not in ("text", "reasoning")
