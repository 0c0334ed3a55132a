"""A server's reply, which is a chat message such as a log has, with a count of its reasoning."""

from auditor.endpoint import Reply
from auditor.records import Segment
from auditor.subjects.messages import segments_of
from auditor.tables import Row


def parts_of(reply: Reply) -> tuple[list[Segment], str]:
    """The reasoning and calls that the server set apart, and the text, with any tags left in."""
    row = Row("The server's reply", {"content": None, **reply.message, "role": "assistant"})
    segments = segments_of(row, ())
    apart = [s for s in segments if s.kind == "redacted" or (s.kind != "text" and s.text)]
    return apart, "\n\n".join(s.text for s in segments if s.kind == "text" and s.text)
