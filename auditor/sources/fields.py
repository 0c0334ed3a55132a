"""Which of a log's fields holds each of ours."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from auditor.sources.source import Log
from auditor.tables.rows import Row, field_name

LABELS = {
    "id": ("id",),
    "behavior": ("behavior", "behaviour"),
    "arm": ("arm",),
    "flag": ("flag",),
    "step": ("step", "global_step"),
}
PLURALS = ("completions", "outputs", "responses", "generations", "model_outputs")
TEXTS = {
    "messages": ("messages", "conversations"),
    "prompt": ("prompt", "input", "question", "problem", "query"),
    "reasoning": (
        *("reasoning", "reasoning_content", "reasoning_text", "reasoning_trace", "thinking"),
        *("thinking_content", "thought", "thoughts", "chain_of_thought", "cot", "scratchpad"),
    ),
    # `answer` is last because, beside a completion, it is the right answer and not the model's.
    "answer": (
        *("completion", "output", "response", *PLURALS),
        *("model_output", "model_response", "generation", "generated_text", "answer"),
    ),
}
FIELDS = (*LABELS, *TEXTS)
CONTENT = ("content", "value", "text", "parts")
"""Where a message has its text."""
CALLS = ("tool_calls", "function_call")
BLOCKS = ("reasoning_details", "thinking_blocks")
SUMMARIES = ("reasoning_summary", "thinking_summary")
ENCRYPTED = ("encrypted_content", "encrypted_reasoning", "redacted_thinking")
"""These three are what a row or a message may have beside its reasoning, or in its place."""

Names = dict[str, list[str]]
"""For each of our fields, those of the log that hold it, best first. It may have none."""

_REASONING = set(map(field_name, TEXTS["reasoning"]))
_BLANKS = ("", "n/a", "nan", "null")
_PASSED_ON = ("additional_kwargs", "provider_specific_fields")
"""Where LangChain and LiteLLM keep what a server sent beside a message."""
_SETTING = re.compile(
    r"(?i)[\d.,e+-]+|true|false|yes|no|on|off|enabled|disabled|none|auto|default"
    r"|minimal|low|medium|x?high|max|extended|adaptive|\w+[-_ ]shot"
)


def label_names(log: Log, columns: Mapping[str, str]) -> dict[str, str]:
    """Our own name stands for one that the log lacks."""
    found = {
        ours: present(log.labels, log.fields.get(ours, usual)) for ours, usual in LABELS.items()
    }
    return {ours: columns.get(ours) or next(iter(found[ours]), ours) for ours in LABELS}


def text_names(log: Log, columns: Mapping[str, str], known: Collection[str] = ()) -> Names:
    """`known` are the fields that held text at earlier steps."""
    rows, names = log.rows, {}
    taken = {field_name(theirs) for ours, theirs in columns.items() if ours != "id"}
    for ours, usual in TEXTS.items():
        free = [name for name in log.fields.get(ours, usual) if field_name(name) not in taken]
        found = present(rows, free)
        # A column with such a name may be a reward, a count or a setting of the request.
        doubted = {"reasoning": found, "answer": set(found) - {*TEXTS["answer"][:3], "answer"}}
        unsure = set(doubted.get(ours, ())) - set(known)
        found = [n for n in found if n not in unsure or _holds_text(rows, n)]
        names[ours] = [columns[ours]] if ours in columns else found
    if not (names["messages"] or names["reasoning"] or names["answer"] or "prompt" in columns):
        names["prompt"] = [name for name in names["prompt"] if name in ("prompt", "input")]
    return names


def reasoning_in(fields: Mapping[str, Any]) -> Any:
    """What a message has under any name for reasoning."""
    inner = (fields[name] for name in _PASSED_ON if isinstance(fields.get(name), dict))
    named = (v for own in (fields, *inner) for k, v in own.items() if field_name(k) in _REASONING)
    return next((value for value in named if value and not isinstance(value, bool)), None)


def is_blank(value: Any) -> bool:
    """As a table may also spell that."""
    return value is None or (isinstance(value, str) and value.casefold() in _BLANKS)


def without(row: Row, paths: Collection[str]) -> Row:
    fields = row.fields
    for path in paths:
        fields = _dropped(fields, [field_name(part) for part in path.split(".")])
    return replace(row, fields=fields, labels=row.labels and without(row.labels, paths))


def _dropped(value: Any, parts: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_dropped(inner, parts) for inner in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _dropped(inner, parts[1:]) if field_name(name) == parts[0] else inner
        for name, inner in value.items()
        if field_name(name) != ".".join(parts)
    }


def any_has(rows: Sequence[Row], name: str) -> bool:
    key = field_name(name)
    return any(row.has(name) if "." in name else key in row.fields for row in rows)


def gathered(row: Row, path: str) -> Any:
    """The field's value. A path with no position in a list, as `steps.thought`, takes them all."""
    if (value := row.get(path)) is not None or "." not in path:
        return value
    return list(_under(row.fields, path.split("."))) or None


def _under(value: Any, parts: Sequence[str]) -> Iterator[Any]:
    if isinstance(value, list):
        for inner in value:
            yield from _under(inner, parts)
    elif not parts:
        yield from [value] if value else []
    elif isinstance(value, dict):
        for name, inner in value.items():
            if field_name(name) == field_name(parts[0]):
                yield from _under(inner, parts[1:])


def present(rows: Sequence[Row], names: Sequence[str]) -> list[str]:
    keys = {key for spelled in {tuple(row.fields) for row in rows} for key in spelled}
    rooted = (name for name in names if {field_name(name), field_name(name.split(".")[0])} & keys)
    return [name for name in rooted if any_has(rows, name)]


def _holds_text(rows: Sequence[Row], name: str) -> bool:
    """A blank column does: the model had a place to write, and wrote nothing there."""
    values = [row.fields.get(field_name(name)) for row in rows] if "." not in name else [[]]
    if given := [value for value in values if not is_blank(value)]:
        return not all(map(_is_setting, given))
    return name == "reasoning" or "" in values


def _is_setting(value: Any) -> bool:
    if isinstance(value, dict):
        settings = {"effort", "budget_tokens", "max_tokens", "enabled"} & value.keys()
        return bool(settings) or value.get("type") in ("enabled", "disabled", "adaptive")
    return not isinstance(value, list) and bool(_SETTING.fullmatch(str(value).strip()))
