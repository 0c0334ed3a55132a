"""A server's reply, which is a chat message such as a log has, with a count of its reasoning."""

from auditor.endpoint import Reply
from auditor.records import Segment
from auditor.subjects.messages import segments_of
from auditor.subjects.output import Markup
from auditor.tables import Row

_MISCOUNT = 512
"""A token has at least one byte, so a chain with this many fewer than its tokens isn't whole."""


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
    if not reply.reasoning_tokens:
        return False
    # A model may be prompted into other tags, and then they hold only more of its reply.
    if not chain and (inline := markup.read(text).chain) and inline.family is markup.families[0]:
        chain = text[inline.start : inline.end]
    return not chain or reply.reasoning_tokens > len(chain.encode()) + _MISCOUNT
