"""Replies saved as an API gave them, alone or beside their requests."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.core.notes import Note
from auditor.sources.log import Log
from auditor.tables import Row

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
_KNOWN = ("request", "body", "params", "logprobs", "instructions")
_TRIED = 100
"""Rows, as a dump may open with failed requests."""


def recognise(rows: Sequence[Row]) -> Log | None:
    found = (_reply(row) for row in rows[:_TRIED] if not _has_the_reply_among_messages(row))
    if (reply := next((path for path in found if path is not None), None)) is None:
        return None
    if not reply:  # The row is itself the message.
        rows = [replace(row, fields={**row.fields, "message": _message(row)}) for row in rows]
    kept = [row for row in rows if row.get(reply or "role")]
    caveats = []
    if lost := [row.where for row in rows if not row.get(reply or "role")]:
        count = f"{len(lost):,} of {len(rows):,} requests"
        first = lost[0].rpartition(", ")[2]
        caveats = [Note("left_out", f"Leaves out {count}, which have no reply (first, {first}).")]
    fields = {
        "id": ("id", "custom_id"),
        "messages": (),
        "prompt": _PROMPTS,
        "answer": (reply or "message",),
    }
    known = _KNOWN if reply else (*_KNOWN, "content")
    return Log("API replies", kept, fields, known, caveats=caveats)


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
    names = "role", "content", "tool_calls", "reasoning", "reasoning_content", "reasoning_details"
    return {name: row.get(name) for name in names}
