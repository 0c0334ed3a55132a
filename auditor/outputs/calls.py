"""Tool calls and their results as segments. However a family spells a call, it becomes one JSON.

A call that can't be taken apart without losing some of it is kept as the model wrote it.
"""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from auditor.core.records import Segment
from auditor.tables.rows import clean

_ARGUMENTS = ("arguments", "parameters", "args")
_NAME = r"[\w.:-]{1,200}"
_FUNCTION = re.compile(
    rf"""<(?:function|[^<>"]{{0,20}}invoke)(?:=|\ name=")(?P<name>{_NAME})"?>
        | \A\s*(?P<bare>{_NAME})(?=\s*(?:<arg_key>|\Z))""",
    re.X,
)
_PARAMETER = re.compile(
    r"""\s*(?:<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>
        | <[^<>"]{0,20}param(?:eter)?(?:=|\ name=")(?P<name>[^<>"]+)"?(?P<typed>[^<>]*)>)
        (?P<value>.*?)</(?:arg_value|[^<>]{0,20}param(?:eter)?)>""",
    re.X | re.S,
)
_FUNCTION_END = re.compile(r"\s*(?:</(?:function|[^<>]{0,20}invoke)>\s*)?")
_LONGEST_PYTHON = 100_000
_JSON_WORDS = {"true": True, "false": False, "null": None}


def tool_call(name: Any, arguments: Any) -> Segment:
    return Segment("tool_call", compact({"name": name, "arguments": _decoded(arguments)}))


def written_call(text: str) -> Segment:
    return _from_json(_decoded(text)) or Segment("tool_call", text.strip())


def result(text: str, error: str | None = None) -> Segment:
    failure = "" if error is None else f"Error: {error}"
    return Segment("tool_result", f"{text.strip()}\n{failure}".strip())


def compact(value: Any) -> str:
    return clean(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def calls_in(body: str, name: str | None) -> list[Segment]:
    """What a family's marks enclose. With a `name` from those marks, that is the arguments."""
    body = body.strip()
    if name and body.startswith("<param") and (xml := _from_xml(f"<function={name}>{body}")):
        return xml
    if name:
        return [tool_call(name.strip().removeprefix("functions."), _gemma(body) or body or {})]
    listed = _decoded(body)
    as_json = [_from_json(call) for call in (listed if isinstance(listed, list) else [listed])]
    if as_json and all(as_json):
        return [call for call in as_json if call]
    return _from_xml(body) or _from_python(body) or [Segment("tool_call", body)]


def _from_json(call: Any) -> Segment | None:
    if isinstance(call, dict):
        for key in _ARGUMENTS:
            if call.keys() - {"id", "type"} == {"name", key}:
                return tool_call(call["name"], call[key])
    return None


def _from_xml(body: str) -> list[Segment]:
    calls, at = [], 0
    while at < len(body):
        if not (function := _FUNCTION.match(body, at)):
            return []
        arguments, at = {}, function.end()
        while found := _PARAMETER.match(body, at):
            value = found["value"].removeprefix("\n").removesuffix("\n")
            if value.startswith("<![CDATA[") and value.endswith("]]>"):
                value = value.removeprefix("<![CDATA[").removesuffix("]]>")
            key = found["key"] or found["name"]
            if key in arguments:
                return []
            arguments[key] = value if 'string="true"' in (found["typed"] or "") else _typed(value)
            at = found.end()
        calls.append(tool_call(function["name"] or function["bare"], arguments))
        at = ending.end() if (ending := _FUNCTION_END.match(body, at)) else at
    return calls


def _typed(value: str) -> Any:
    """XML writes 3 and "3" alike. It is taken for JSON only if that would be written the same."""
    decoded = _decoded(value)
    is_same = not isinstance(decoded, str) and json.dumps(decoded, ensure_ascii=False) == value
    return decoded if is_same else value


def _from_python(body: str) -> list[Segment]:
    """`[f(a=1), g()]`, or one call on each line."""
    if len(body) > _LONGEST_PYTHON:
        return []
    faults = SyntaxError, ValueError, TypeError, RecursionError, MemoryError
    # Python warns of unknown escapes, such as LaTeX's.
    with suppress(*faults), warnings.catch_warnings(action="ignore"):
        lines = [
            line.value if isinstance(line, ast.Expr) else line for line in ast.parse(body).body
        ]
        nodes = [n for line in lines for n in (line.elts if isinstance(line, ast.List) else [line])]
        calls = [node for node in nodes if isinstance(node, ast.Call) and not node.args]
        if len(calls) == len(nodes):
            return [
                tool_call(ast.unparse(call.func), {k.arg: _literal(k.value) for k in call.keywords})
                for call in calls
            ]
    return []


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name) and node.id in _JSON_WORDS:
        return _JSON_WORDS[node.id]
    return ast.literal_eval(node)


def _gemma(body: str) -> dict[str, Any] | None:
    """JSON whose keys are bare, and whose strings lie unescaped between two `<|"|>`."""
    if not re.match(r"\{\w+:", body):
        return None
    pieces = (
        json.dumps(piece) if index % 2 else re.sub(r"(?<=[{,])\s*([\w-]+):", r'"\1":', piece)
        for index, piece in enumerate(body.split('<|"|>'))
    )
    decoded = _decoded("".join(pieces))
    return decoded if isinstance(decoded, dict) else None


def _decoded(value: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value
