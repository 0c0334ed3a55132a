"""Replies saved as an API gave them, alone or beside their requests."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from auditor.core.notes import Note
from auditor.sources.fields import BLOCKS, reasoning_in
from auditor.sources.source import LogFile, Source
from auditor.tables.rows import Row, decoded, field_name

_PLACES = ("", "response.", "response.body.", "result.", "completion.", "output.", "raw_response.")
_SHAPES = {
    "choices.0.message": "choices",  # OpenAI's chat completions, and the servers that copy them.
    "choices.0.text": "choices",
    "output.0.type": "output",  # OpenAI's Responses.
    "candidates.0.content": "candidates",  # Gemini.
    "message.role": "message",  # Ollama, and a batch of Anthropic's.
    "role": "",  # Anthropic's Messages.
}
_PROMPTS = tuple(
    f"{place}{name}"
    for place in ("", "request.", "request.body.", "body.", "params.")
    for name in ("messages", "contents", "prompt", "input", "question")
)
_AS_TEXT = re.compile(r"""\s*\{.{0,2000}?["'](?:choices|candidates|role)["']\s*:""", re.S)
_TRIED = 100
"""Rows, as a dump may open with failed requests."""


def _place(file: LogFile) -> str | None:
    """Of the reply in a row. It is empty if the row is itself the message."""
    rows = (row for row in file.rows[:_TRIED] if _may_have_one(tuple(row.fields)))
    rows = (row for row in rows if not _has_the_reply_among_messages(row))
    return next((path for row in rows if (path := _reply(_unpacked(row))) is not None), None)


@lru_cache(maxsize=64)
def _may_have_one(names: tuple[str, ...]) -> bool:
    roots = {field_name(path.partition(".")[0]) for path in (*_PLACES, *_SHAPES)}
    return any(name.partition(".")[0] in roots for name in names)


def _read(file: LogFile) -> Iterator[Row]:
    place, lost = _place(file) or "", []
    root = place.partition(".")[0]
    for row in map(_unpacked, file.rows):
        if not place:
            row = replace(row, fields={**row.fields, "message": _message(row), "content": None})
        elif place != root and isinstance(row.get(root), str):
            row = _as_reply(row, place)
        if row.get(place or "role"):
            yield row
        else:
            lost.append(row.where.rpartition(", ")[2])
    if lost:
        count = f"{len(lost):,} of {len(file.rows):,} requests"
        text = f"Leaves out {count}, which have no reply (first, {lost[0]})."
        file.caveats.append(Note("left_out", text))


def _fields(file: LogFile) -> dict[str, tuple[str, ...]]:
    reply = _place(file) or "message"
    return {"id": ("id", "custom_id"), "messages": (), "prompt": _PROMPTS, "answer": (reply,)}


SOURCE = Source(
    "API replies",
    _read,
    lambda file: _place(file) is not None,
    _fields,
    known=("request", "body", "params", "logprobs", "instructions"),
)


def _unpacked(row: Row) -> Row:
    """A table's cell holds an object as text."""
    cells = {k: v for k, v in row.fields.items() if isinstance(v, str) and _AS_TEXT.match(v)}
    return replace(row, fields={**row.fields, **{k: decoded(v) for k, v in cells.items()}})


def _as_reply(row: Row, path: str) -> Row:
    """Among an API's objects, a reply may have been saved as its text."""
    root, *inner = path.split(".")
    value = row.get(root)
    if inner[-1] == "choices":
        value = [{"message": {"role": "assistant", "content": value}}]
    for name in reversed(inner):
        value = {name: value}
    return replace(row, fields={**row.fields, field_name(root): value})


def _reply(row: Row) -> str | None:
    for place in _PLACES:
        for sign, path in _SHAPES.items():
            if row.get(place + sign) is None:
                continue
            # A question's options may also be called choices, and a prompt has a role too.
            if sign == "choices.0.text" and row.get(f"{place}choices.0.index") is None:
                continue
            if sign.endswith("role") and row.get(place + sign) != "assistant":
                continue
            found = (place + path).removesuffix(".")
            # Messages under a usual name are a column that any table may have.
            return None if found in ("completion", "output", "response") else found
    return None


def _has_the_reply_among_messages(row: Row) -> bool:
    messages = row.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    return isinstance(last, dict) and last.get("role") == "assistant"


def _message(row: Row) -> dict[str, object]:
    message = {name: row.get(name) for name in ("role", "content", "tool_calls", *BLOCKS)}
    return message | {"reasoning": reasoning_in(row.fields)}
