"""The signs, outside a message's own blocks, that a provider kept the reasoning to itself."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from auditor.tables.rows import Row, decoded, field_name

_MISCOUNT = 64
"""A token has at least one byte, so a chain with this many fewer than its tokens isn't whole."""
_ANOTHER_MODEL = re.compile("judge|grader|monitor|scorer|verifier|reward|critic|arguments")
_NOT_A_COUNT = re.compile("max|min(?!i)|budget|limit|mean|avg|cost|price|prompt|input|ids?$")
_MODEL = re.compile(r"(?:^|\.)model(?:name|id|version)?$")
_SUMMARISES = re.compile(r"(?i)(?:^|[/.:])(?:claude(?![- ]?[23])|gemini-(?!1|2\.0)|gpt-5|o[134]\b)")


@dataclass(frozen=True)
class Signs:
    tokens: int
    """Of reasoning, as the provider counted them."""
    summarises: bool
    """The row names a model whose provider gives out a summary in place of its chain."""
    fields: frozenset[str]
    """The row's fields that say so."""

    @classmethod
    def of(cls, row: Row) -> "Signs":
        leaves = list(_leaves(row.fields, ""))
        counts = {(path, _number(value)) for path, value in leaves if is_count(path)}
        counts = {(path, count) for path, count in counts if count >= 0}
        models = [(path, str(name)) for path, name in leaves if _MODEL.search(path)]
        models = sorted(models, key=lambda pair: pair[0].count("."))[:1]
        return cls(
            max((count for _, count in counts), default=0),
            any(_SUMMARISES.search(name) for _, name in models),
            frozenset(path.split(".")[0] for path, _ in (*counts, *models)),
        )


def is_withheld(chain: str, tokens: int) -> bool:
    """Whether a provider counted reasoning that this text can't be."""
    return tokens > 0 and (not chain or tokens > len(chain.encode()) + _MISCOUNT)


@lru_cache(maxsize=4096)
def is_count(path: str) -> bool:
    """Every API and table nests or joins the two words in its own way."""
    is_named = "token" in path and re.search("reasoning|thinking|thought", path)
    return bool(is_named) and not _NOT_A_COUNT.search(path)


def _number(value: Any) -> int:
    found = re.fullmatch(r"\s*(\d{1,12})(?:\.0*)?\s*", str(value))
    return int(found[1]) if found else -1


def _leaves(fields: Mapping[str, Any], above: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        path = above + field_name(name)
        if _ANOTHER_MODEL.search(path, len(above)):
            continue
        value = decoded(value) if "usage" in path or "meta" in path else value
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                yield from _leaves(inner, f"{path}.")
            elif inner is not value:
                break
            elif inner is not None:
                yield path, inner
