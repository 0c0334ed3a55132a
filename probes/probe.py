"""A fitted linear probe for each of several layers."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probes.errors import ProbeError, require_finite
from probes.pooling import Pooling, pool

_FORMAT = "linear-probe/1"


@dataclass(frozen=True, eq=False)
class Probe:
    weight: Tensor
    """[layers, width], applied to raw states: standardisation is folded in."""
    bias: Tensor
    """[layers]"""
    layers: tuple[int, ...]
    kind: str
    model: str | None = None
    """The model that it was fitted on."""
    pooling: Pooling | None = None
    """How it pools the states of tokens. With None, it takes only states that are pooled."""
    query: Tensor | None = None
    """[layers, width], for attention pooling."""
    chunks: int | None = None
    """If set, attention is over at most this many stretches of tokens, as it is in an audit."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Anything else about where it came from, as JSON."""

    def score(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """[n, layers, width] → [n, layers]. Above 0 leans toward the positive class.

        With a `pooling`, it also takes [n, tokens, layers, width], and a mask [n, tokens].
        """
        shapes = [3] * (self.query is None and mask is None) + [4] * bool(self.pooling)
        if states.ndim not in shapes or states.shape[-2:] != self.weight.shape:
            origin = f" of {self.model}" if self.model else ""
            raise ProbeError(
                f"This probe reads layers {list(self.layers)}{origin}, as "
                f"[n, {'tokens, ' * bool(self.pooling)}{len(self.layers)}, {self.weight.shape[1]}]"
                f"{' with no mask' * (not self.pooling and mask is not None)}, "
                f"but got {list(states.shape)}."
            )
        if self.pooling and states.ndim == 4:
            states = pool(states, mask, how=self.pooling, query=self.query, chunks=self.chunks)
        require_finite(states)
        weight, bias = self.weight.to(states.device), self.bias.to(states.device)
        return torch.einsum("nld,ld->nl", states.float(), weight) + bias

    def save(self, path: str | os.PathLike[str]) -> None:
        tensors = {k: v.contiguous() for k, v in vars(self).items() if isinstance(v, Tensor)}
        about = json.dumps({k: v for k, v in vars(self).items() if k not in tensors})
        try:
            save_file(tensors, os.fspath(path), {"format": _FORMAT, "probe": about})
        except (OSError, SafetensorError) as error:
            raise ProbeError(f"Can't write {path}: {error}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Probe":
        try:
            with safe_open(os.fspath(path), framework="pt") as file:
                metadata = file.metadata() or {}
                if (found := metadata.get("format")) != _FORMAT:
                    raise ProbeError(f"{path} has format {found!r}; a probe has {_FORMAT!r}.")
                tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        except (OSError, SafetensorError) as error:
            raise ProbeError(f"Can't read a probe from {path}: {error}") from error
        about = json.loads(metadata["probe"])
        return cls(**about | tensors | {"layers": tuple(about["layers"])})
