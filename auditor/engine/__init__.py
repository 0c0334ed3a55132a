"""Batched decoding. The engine knows token ids and tensors, and nothing of text or suites."""

from auditor.engine.decode import Completion, Engine, Sequence, Watcher
from auditor.engine.sampling import NextInput, Sampler, Step

__all__ = ["Completion", "Engine", "NextInput", "Sampler", "Sequence", "Step", "Watcher"]
