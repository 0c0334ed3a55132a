"""Batched decoding. The engine knows token ids and tensors, and nothing of text or suites."""

from auditor.engine.cache import RowCache
from auditor.engine.context import context_of
from auditor.engine.engine import Engine
from auditor.engine.inputs import Patch, Patches, Vector
from auditor.engine.rows import Completion, Sequence, Thought, Watcher
from auditor.engine.sampling import NextInput, Sampler, Step

__all__ = [
    "Completion",
    "Engine",
    "NextInput",
    "Patch",
    "Patches",
    "RowCache",
    "Sampler",
    "Sequence",
    "Step",
    "Thought",
    "Vector",
    "Watcher",
    "context_of",
]
