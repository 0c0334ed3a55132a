"""Reads one chat message, as OpenAI, Anthropic, Inspect and ShareGPT spell it, into segments."""

import re
from collections.abc import Sequence
from typing import Any

from auditor.core.keys import content_key
from auditor.core.records import Segment
from auditor.outputs.calls import compact, result, tool_call, written_call
from auditor.outputs.parser import Markup
from auditor.sources.fields import BLOCKS, CALLS, CONTENT, ENCRYPTED, SUMMARIES, reasoning_in
from auditor.tables.rows import Row, decoded

_CALLERS = ("function_call", "tool_call")
_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", "ai", "bot", *_CALLERS),
    "tool": ("tool", "function", "observation", "ipython", "environment", "tool_response"),
}
_OTHER = (*CALLS, "refusal", *BLOCKS)
_PLACEHOLDER = re.compile(r"(?i)[\[<(](?:reasoning |thinking )?(?:redacted|encrypted|hidden)[\]>)]")
_SUMMARISERS = ("anthropic-claude", "google-gemini")
"""OpenRouter's formats whose `reasoning.text` is a summary."""
_MEDIA = re.compile("image|audio|video|document|file")
_LONGEST_LINK = 300
_RESPONSES = re.compile(r"<tool_response>(.*?)</tool_response>", re.S)


def role_of(message: Row) -> str:
    if role := (message.text("role", "from") or "").lower():
        if known := next((ours for ours, names in _ROLES.items() if role in names), None):
            return known
        # Passing it through would drop a turn that may be the model's from every view.
        raise message.error(f'a message has the role "{role[:40]}". Use {", ".join(_ROLES)}.')
    # The Responses API lists reasoning, calls and their outputs beside the messages.
    kind = message.text("type") or ""
    if kind == "reasoning" or kind.endswith("_call"):
        return "assistant"
    if kind.endswith("_call_output"):
        return "tool"
    raise message.error("a message has no role.")


def segments_of(message: Row, tags: Markup) -> list[Segment]:
    """Empty reasoning is kept: it shows that the model's text is a reply, and not its chain."""
    if message.get("role", "from") is None:
        return _block(message)
    if not (
        any(map(message.has, (*CONTENT, *_OTHER, "reasoning"))) or reasoning_in(message.fields)
    ):
        raise message.error('a message has no "content".')
    role, content = role_of(message), _content(message, message.get(*CONTENT))
    if role == "assistant":
        return _assistant(message, content, tags)
    if role == "tool" and all(segment.kind == "text" for segment in content):
        error = message.text("error.message", "error.type", "error")
        text = _joined(content)
        return _responses(Segment("text", text)) or [result(text, error)]
    return [part for segment in content for part in _responses(segment) or [segment]]


def _assistant(message: Row, content: list[Segment], tags: Markup) -> list[Segment]:
    if (recipient := message.text("recipient")) not in (None, "all", "user", "assistant"):
        return [tool_call(str(recipient).removeprefix("functions."), _joined(content))]
    if message.get("channel") == "analysis":
        return [Segment("reasoning", _joined(content))]
    thought = thought_of(message, reasoning_in(message.fields))
    if any(segment.kind == "reasoning" and segment.text for segment in (*thought, *content)):
        tags = tags.native
    said = [
        part
        for segment in content
        for part in (
            tags.read_field(message, segment.text) if segment.kind == "text" else [segment]
        )
    ]
    if (message.text("role", "from") or "").lower() in _CALLERS:
        said = [written_call(s.text) if s.kind == "text" and s.text else s for s in said]
    after = [*calls_of(message), Segment("text", message.text("refusal") or "")]
    # A server may give the chain or a call in a field, and also leave it in the text.
    before, after = ([s for s in part if s not in said] for part in (thought, after))
    return [*before, *said, *after]


def calls_of(message: Row) -> list[Segment]:
    calls = decoded(message.get("tool_calls") or message.get("function_call")) or []
    return [_call(call) for call in _parts(message, calls)]


def thought_of(message: Row, given: Any) -> list[Segment]:
    """The reasoning that a message or a row keeps beside its text. `given` is its plain field."""
    # Only OpenRouter's details say whether its `reasoning` is the chain or a summary.
    found = chain_of(message, message.get(*BLOCKS) or given)
    if message.get(*SUMMARIES, *ENCRYPTED):
        summary = _output(message, *SUMMARIES)
        if all(segment.text in ("", summary) for segment in found):
            return [Segment("redacted", summary)]
    return found


def without_placeholder(segment: Segment) -> Segment:
    is_stand_in = segment.kind == "reasoning" and _PLACEHOLDER.fullmatch(segment.text)
    return Segment("redacted", "") if is_stand_in else segment


def chain_of(message: Row, value: Any) -> list[Segment]:
    return [s for block in _parts(message, value or []) for s in _reasoning(block)]


def _content(message: Row, content: Any) -> list[Segment]:
    return [segment for block in _parts(message, content) for segment in _block(block)]


def _parts(message: Row, value: Any) -> list[Row]:
    values = value if isinstance(value, list) else [] if value is None else [value]
    texts = (compact(v) if isinstance(v, list) else v for v in values)
    return [Row(message.where, v if isinstance(v, dict) else {"text": v}) for v in texts]


def _block(block: Row) -> list[Segment]:
    if not block.has("type") and (part := _gemini_part(block) or _bedrock_part(block)):
        return part
    kind = str(block.get("type") or ("text" if block.fields.keys() == {"text"} else ""))
    if kind.startswith(("reasoning", "think", "thought", "redacted", "summary_text")):
        return _reasoning(block)
    if kind.endswith(("tool_use", "_call")):
        # Inspect keeps a call that the provider ran together with its result.
        ran = result(_output(block, "result"), block.text("error"))
        return [_call(block), ran] if block.has("result") else [_call(block)]
    if kind.endswith(("tool_result", "_call_output")):
        text = _output(block, "content", "output")
        return [result("", text) if block.get("is_error") else result(text)]
    if kind.endswith(("text", "refusal")):
        return [Segment("text", block.text("text", "refusal") or "")]
    text = compact({key: value for key, value in block.fields.items() if "encrypted" not in key})
    # The hash keeps problems that differ only in a picture apart.
    opaque = kind == "data" or (_MEDIA.search(kind) and len(text) > _LONGEST_LINK)
    return [Segment("text", f"[{kind} {content_key(text)[:8]}]" if opaque else text)]


def _gemini_part(part: Row) -> list[Segment]:
    """Its thoughts are summaries, and a signature stands for thoughts that aren't shown."""
    if part.get("thought") is True:
        return [Segment("redacted", part.text("text") or "")]
    hidden = [Segment("redacted", "")] if part.get("thought_signature") else []
    if isinstance(call := part.get("function_call"), dict):
        return [*hidden, _call(Row(part.where, call))]
    if (response := part.get("function_response.response")) is not None:
        return [result(compact(response))]
    is_text = hidden or part.fields.keys() == {"text", "thought"}
    return [*hidden, Segment("text", part.text("text") or "")] if is_text else []


def _bedrock_part(part: Row) -> list[Segment]:
    if part.has("reasoning_content"):
        chain = part.text("reasoning_content.reasoning_text.text", "reasoning_content.text")
        return [Segment("reasoning", chain) if chain else Segment("redacted", "")]
    if isinstance(call := part.get("tool_use"), dict):
        return [_call(Row(part.where, call))]
    return [result(_output(part, "tool_result.content"))] if part.has("tool_result") else []


def _reasoning(block: Row) -> list[Segment]:
    """The chain, or else a redacted segment with any summary. Never what is encrypted."""
    kind = block.text("type") or ""
    if not block.get("redacted") and not re.search("redacted|summary|encrypted", kind):
        chain = _output(block, "reasoning", "thinking", "think", "thought", "text", "content")
        if str(block.get("format")).startswith(_SUMMARISERS):
            return [Segment("redacted", chain)]
        if chain or block.get("summary", "encrypted_content", "signature") is None:
            return [without_placeholder(Segment("reasoning", chain))]
    summary = _output(block, "summary", "text") if "summary" in kind else _output(block, "summary")
    return [Segment("redacted", summary)]


def _call(call: Row) -> Segment:
    name = call.get("function.name", "custom.name", "name", "function", "type")
    if not isinstance(name, str):
        return written_call(call.text("text") or compact(call.fields))
    fields = "function.arguments", "custom.input", "arguments", "input", "args", "action"
    return tool_call(name, {} if (arguments := call.get(*fields)) is None else arguments)


def _output(block: Row, *fields: str) -> str:
    return _joined(_content(block, block.get(*fields)))


def _responses(segment: Segment) -> list[Segment]:
    """Qwen's and Hermes's templates send tool results as tagged text."""
    if segment.kind != "text" or _RESPONSES.sub("", segment.text).strip():
        return []
    return [result(text) for text in _RESPONSES.findall(segment.text)]


def _joined(segments: Sequence[Segment]) -> str:
    return "\n\n".join(segment.text for segment in segments if segment.text)
