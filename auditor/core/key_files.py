"""Reads a file of keys and values, such as a config or a policy, in YAML, JSON or TOML."""

import difflib
import json
import tomllib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from auditor.core.errors import InputError, first_line

MAX_BYTES = 100_000


def read_keys(path: Path, kind: str, example: str) -> dict[str, Any]:
    """`kind` and `example` word its errors: "config" and "samples: 8"."""
    parsers = {".toml": tomllib.loads, ".json": partial(json.loads, object_pairs_hook=_once_each)}
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        parse = parsers.get(path.suffix.lower())
        values = parse(text) if callable(parse) else yaml.load(text, _PlainLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not valid YAML ({error.problem}).") from None
    except RecursionError:
        raise InputError(f"Can't read the {kind} {path}: it is nested too deeply.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Can't read the {kind} {path}: {first_line(error)}.") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} should hold keys and values, such as `{example}`.")
    return values or {}


def suggest(name: object, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Available: {', '.join(known)}."


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'it sets "{key}" twice')
        found[key] = value
    return found


class _PlainLoader(yaml.SafeLoader):
    """Refuses a repeated key, which would silently win, and aliases, which can be vast."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(f'line {key.start_mark.line + 1} sets "{key.value}" again')
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def fetch_alias(self) -> None:
        raise ValueError(f"line {self.line + 1} uses a YAML alias; write the value out")
