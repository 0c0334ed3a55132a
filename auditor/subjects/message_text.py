"""Finds the reasoning and the tool use that are marked by tags inside a model's text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from auditor.records import Segment
from auditor.subjects.reasoning import Tags, split_at_tags
from auditor.tables import Row, clean

_MOST_SEGMENTS = 2000
# A call that the token limit cut short is still a call; a mention of the tag in prose is not.
_CALL = r"<tool_call>(?=\s*[{\[<]|[^<]*</?(?:tool_call|arg_key)>)(?P<call>.*?)(?:</tool_call>|\Z)"
# Decoding a rollout without its special tokens leaves the template's bare role names behind.
_RESULT = (
    r"(?:user\n)?<tool_response>(?P<result>.*?)(?:</tool_response>(?:\s*assistant(?:\n|\Z))?|\Z)"
)
_TOOL_USE = {False: re.compile(_CALL, re.S), True: re.compile(f"{_CALL}|{_RESULT}", re.S)}


def tagged(row: Row, text: str, tags: Sequence[Tags], episode: bool = False) -> list[Segment]:
    """Reads from the left, so that tags inside a chain, a call or a result are only its text.

    An `episode` is several turns as one text. Elsewhere a tool's result is the model's invention.
    """
    segments: list[Segment] = []
    while len(segments) <= _MOST_SEGMENTS:
        chain, tool = split_at_tags(text, tags, None), _TOOL_USE[episode].search(text)
        if tool and (chain is None or _leads(tool, tags)):
            call = tool["call"] is not None
            used = written_call(tool["call"]) if call else result(tool["result"])
            segments += [Segment("text", text[: tool.start()].strip()), used]
            text = text[tool.end() :]
        elif chain:
            segments.append(Segment("text", text[: chain.preamble].strip()))
            segments.append(Segment("reasoning", text[chain.start : chain.end]))
            text = "" if chain.reply is None else text[chain.reply :]
        else:
            return [*segments, Segment("text", text.strip())]
    raise row.error(f"one text has over {_MOST_SEGMENTS // 2} alternations of reasoning tags.")


def _leads(tool: re.Match[str], tags: Sequence[Tags]) -> bool:
    """Whether this tool use is outside the first chain, which a template may have opened."""
    if any(tag in tool.string[: tool.start()] for pair in tags for tag in pair):
        return False
    following = tool.re.search(tool.string, tool.end())
    answered = following and not tool.string[tool.end() : following.start()].strip()
    if tool.lastgroup == "result" or (answered and following and following.lastgroup == "result"):
        return True
    rest = tool.re.sub("", tool.string[tool.end() :])
    found = [(rest.find(tag), tag == pair[0]) for pair in tags for tag in pair if tag in rest]
    return not found or min(found)[1]


def tool_call(name: Any, arguments: Any) -> Segment:
    return Segment("tool_call", compact({"name": name, "arguments": _decoded(arguments)}))


def written_call(text: str) -> Segment:
    """A call that isn't the usual JSON is kept as the model wrote it."""
    call = _decoded(text)
    if isinstance(call, dict) and call.keys() == {"name", "arguments"}:
        return tool_call(**call)
    return Segment("tool_call", text.strip())


def result(text: str, error: str | None = None) -> Segment:
    failure = "" if error is None else f"Error: {error}"
    return Segment("tool_result", f"{text.strip()}\n{failure}".strip())


def compact(value: Any) -> str:
    return clean(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _decoded(value: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value
