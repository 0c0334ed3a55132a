"""Hashes that are the same in every process, unlike Python's salted `hash()`."""

import hashlib
import json
from typing import Protocol

SALTS = {"engine": 3, "grader": 1, "estimators": 3}
"""The stored hashes of what must match along a run were made with these numbers. They never follow
the versions, or an upgrade would leave every run without a reference."""


class _Array(Protocol):
    def tobytes(self) -> bytes: ...


def content_key(*parts: object) -> str:
    """32 hex digits that identify JSON-serialisable content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def array_key(array: _Array) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:32]


def content_seed(*parts: object) -> int:
    return int(content_key(*parts), 16)
