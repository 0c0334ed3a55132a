"""The signs, outside a message's own blocks, that a provider kept the reasoning to itself."""

import re
from dataclasses import replace
from typing import Any

from auditor.tables import Row, field_name

_COUNTS = re.compile(r"(?:num|n)?(?:reasoning|thinking|thoughts?)tokens?(?:count)?")
_ANOTHER_MODEL = re.compile("judge|grader|monitor|scorer|verifier|reward")
_MODEL = ("model", "response.model", "result.message.model", "request.model", "model_name")
_SUMMARISES = re.compile(r"(?i)claude(?!.*3[-.]7)")


def counts_reasoning(value: Any) -> bool:
    """Whether a row's usage, wherever its API or its writer put that, has reasoning tokens."""
    if isinstance(value, list):
        return any(counts_reasoning(inner) for inner in value if isinstance(inner, dict))
    for name, inner in value.items():
        if isinstance(inner, dict | list):
            if not _ANOTHER_MODEL.search(field_name(name)) and counts_reasoning(inner):
                return True
        elif _COUNTS.fullmatch(field_name(name)) and re.match(r"\s*[1-9]", str(inner)):
            return True
    return False


def with_summaries_marked(row: Row) -> Row:
    """A thinking block is a summary for every Claude but 3.7, and only the model's name says so."""
    model = row.get(*_MODEL)
    if not (isinstance(model, str) and _SUMMARISES.search(model)):
        return row
    return replace(row, fields=_marked(row.fields))


def _marked(value: Any) -> Any:
    if isinstance(value, list):
        return [_marked(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "thinking" and value.get("signature"):
        return {"type": "thinking", "redacted": True, "summary": value.get("thinking")}
    return {name: _marked(inner) for name, inner in value.items()}
