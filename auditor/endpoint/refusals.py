"""What a server's refusal means. Only its words can tell: servers share no codes for these."""

import json
import re
from collections.abc import Collection
from typing import Any

from auditor.endpoint.calls import Call

_TOO_LONG = re.compile(
    r"(?i)context[ _](?:length|size|window)|max(?:imum)?[ _-](?:model[ _-]len|allowed length)"
    r"|(?:prompt|input) is too long"
    r"|allowed number of output tokens|range of max_tokens"
    r"|max[\w ]{0,16}tokens\b[^.{}]{0,60}?(?:exceed|too large|less than|at most|<=| > )"
)
_FILTERED = re.compile(
    r"(?i)content.?(?:filter|polic|management|exists risk)|usage (?:polic|guideline)|[a-z]_policy"
    r"|moderation|flagged|guardrail|safety|prohibited|inappropriate|invalid_prompt|data_inspection"
)


def is_too_long(status: int, said: str) -> bool:
    return status in (400, 413, 422, 500) and bool(_TOO_LONG.search(said))


def is_filtered(status: int, said: str) -> bool:
    return status in (400, 403, 422, 451) and bool(_FILTERED.search(said))


def is_spent(status: int, said: str) -> bool:
    """OpenAI's way to say that hidden reasoning took all of the tokens."""
    return status == 400 and "model output limit was reached" in said


def names(field: str, said: str) -> bool:
    return bool(re.search(rf"(?i)(?<![a-z]){field.replace('_', '.?')}(?![a-z])", said))


def concession(call: Call, status: int, said: str, conceded: Collection[str]) -> str | None:
    """The next field to give up, of those that the refusal names."""
    wanted = ["max_tokens"] if names("max_completion_tokens", said) else []
    wanted += [field for field in call.optional if names(field, said)]
    left = (field for field in wanted if field not in conceded)
    return next(left, None) if status in (400, 403, 422) else None


def conceding(call: Call, conceded: Collection[str]) -> dict[str, Any]:
    """The request. A field that this call can't do without stays, whatever others gave up."""
    dropped = {*conceded} & {*call.optional}
    fields = {name: value for name, value in call.fields().items() if name not in dropped}
    if "max_tokens" in conceded:
        fields["max_completion_tokens"] = fields.pop("max_tokens")
    return fields


def inner_error(body: bytes) -> tuple[int, str] | None:
    """The status and message of an error that came as HTTP 200."""
    try:
        answer = json.loads(body)
        choice = (answer.get("choices") or [{}])[0]
        error = answer.get("error") or choice.get("error")
        error = error or (answer.get("object") == "error" and answer)
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
        return None
    if not error:
        is_aborted = choice.get("finish_reason") in ("abort", "error")
        return (502, "it gave up on the request") if is_aborted else None
    fields = error if isinstance(error, dict) else {"message": error}
    code, message = str(fields.get("code")), str(fields.get("message") or error)
    if re.fullmatch(r"[45]\d\d", code):
        return int(code), message
    return 400 if is_filtered(400, str(error)) else 502, message
