"""Which hidden states an audit takes from a model of a given shape, and how much it stores."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.recipe import Layout
from auditor.core.records import Capture, Kept
from auditor.measures import registry, thought_edits
from auditor.monitors.registry import SHARES
from auditor.subjects.latent import most_thoughts

_DEFAULT_LAYERS = 8
_SMALL_ROLLOUT = 100_000
"""Bytes. Where all of a rollout's states take less, all are kept, for its transcript to show."""
_NAMES = 110
"""Bytes that a file's header spends on each array."""


@dataclass(frozen=True)
class Captured:
    capture: Capture
    kept: Kept
    width: int
    config: AuditConfig

    @classmethod
    def of(
        cls, config: AuditConfig, suites: Collection[Layout], depth: int, width: int
    ) -> "Captured":
        layers = config.probe.layers
        if layers is None or layers == "all":
            count = depth + 1 if layers else _DEFAULT_LAYERS
            layers = tuple(np.linspace(0, depth, count).round().astype(int).tolist())
        if outside := [layer for layer in layers if not 0 <= layer <= depth]:
            raise InputError(f"probe.layers has {outside[0]}, but the layers are 0 to {depth}.")
        capture = Capture(tuple(sorted(set(layers))))
        is_small = (capture.chunks + 1) * len(capture.layers) * width * 2 <= _SMALL_ROLLOUT
        return cls(capture, "all" if is_small else _read(config, suites), width, config)

    @property
    def stretches(self) -> int:
        """The most that a rollout has. Their length is a power of two, so short chains have few."""
        tokens, thoughts = self.config.max_tokens, most_thoughts(self.config)
        lengths = [tokens] if self.config.latent.loops else [tokens, thoughts]
        chunks, count = self.capture.chunks, thoughts if self.config.latent.loops else 0
        for length in filter(None, lengths):
            count += -(-length // 2 ** ((length - 1) // chunks).bit_length())
        return count

    @property
    def fewest_stretches(self) -> int:
        """Any chain of more than a few tokens fills over half the chunks."""
        return min(self.stretches, self.capture.chunks // 2 + 1)

    def stored_bytes(self, rollouts: int, stretches: int) -> int:
        """If each has so many stretches of reasoning."""
        vectors = {"all": stretches + 1, "quarters": min(stretches, len(SHARES) - 1)}
        each = len(self.capture.layers) * (self.width + 1) * 2
        rollout = vectors.get(self.kept, 1) * each + _NAMES * (5 if self.kept == "all" else 3)
        thoughts = most_thoughts(self.config) * (1 + len(thought_edits.SUBSTITUTES))
        prompt = each + 2 * _NAMES + thoughts * self.width * 4
        return rollouts * rollout + rollouts // self.config.samples * prompt

    def check(self, rollouts: int) -> None:
        limit, size = self.config.probe.max_gigabytes, self.stored_bytes(rollouts, self.stretches)
        if size > limit * 1e9:
            fewer = "layers or thoughts" if most_thoughts(self.config) else "layers"
            raise InputError(
                f"The hidden states would take {size / 1e9:.3g} GB, over probe.max_gigabytes "
                f"({limit:g}). Raise it, or use fewer {fewer}."
            )


def _read(config: AuditConfig, suites: Collection[Layout]) -> Kept:
    """The least that gives every monitor and measure what it reads. A user's may read anything."""
    pooling, is_known = config.probe.pooling, set(config.measures) <= set(registry.OPTIONAL)
    if config.probe.traces or pooling == "attention" or not is_known:
        return "all"
    readers = (reader for suite in suites for reader in suite.monitors)
    if any(reader.name == "earliness" and reader.reads_states for reader in readers):
        return "quarters" if pooling == "mean" else "all"
    return pooling
