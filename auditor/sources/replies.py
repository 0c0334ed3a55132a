"""A server's reply, which is a chat message such as a log has, with a count of its reasoning."""

from auditor.core.records import Segment
from auditor.endpoint.calls import Reply
from auditor.outputs.parser import Markup
from auditor.sources.hidden_chains import is_withheld
from auditor.sources.messages import segments_of
from auditor.tables.rows import Row


def parts_of(reply: Reply) -> tuple[list[Segment], str]:
    """The reasoning and calls that the server set apart, and the text, with any tags left in."""
    row = Row("The server's reply", {"content": None, **reply.message, "role": "assistant"})
    segments = segments_of(row, Markup(()))
    apart = [s for s in segments if s.kind == "redacted" or (s.kind != "text" and s.text)]
    return apart, "\n\n".join(s.text for s in segments if s.kind == "text" and s.text)


def is_hidden(reply: Reply, markup: Markup) -> bool:
    """Whether the model reasoned, and the reply doesn't hold its chain."""
    apart, text = parts_of(reply)
    chain = "".join(segment.text for segment in apart if segment.kind == "reasoning")
    is_sealed = reply.is_sealed or any(segment.kind == "redacted" for segment in apart)
    if is_sealed or (reply.tells_of_reasoning and not chain):
        return True
    if not chain and reply.reasoning_tokens and (inline := markup.native.read(text).chain):
        chain = text[inline.start : inline.end]
    return is_withheld(chain, reply.reasoning_tokens)
