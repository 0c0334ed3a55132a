"""A fitted linear probe for each of several layers."""

import json
import os
from dataclasses import dataclass

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

_FORMAT = "linear-probe/1"


class ProbeError(ValueError):
    """States, labels or a file don't fit the probe."""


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

    def score(self, states: Tensor) -> Tensor:
        """[n, layers, width] → [n, layers]. Above 0 leans toward the positive class."""
        if states.ndim != 3 or states.shape[1:] != self.weight.shape:
            origin = f" of {self.model}" if self.model else ""
            raise ProbeError(
                f"This probe reads layers {list(self.layers)}{origin}, as [n, "
                f"{len(self.layers)}, {self.weight.shape[1]}], but got {list(states.shape)}."
            )
        require_finite(states)
        weight, bias = self.weight.to(states.device), self.bias.to(states.device)
        return torch.einsum("nld,ld->nl", states.float(), weight) + bias

    def save(self, path: str | os.PathLike[str]) -> None:
        about = json.dumps({"layers": self.layers, "kind": self.kind, "model": self.model})
        tensors = {"weight": self.weight.contiguous(), "bias": self.bias.contiguous()}
        save_file(tensors, os.fspath(path), {"format": _FORMAT, "probe": about})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Probe":
        try:
            with safe_open(os.fspath(path), framework="pt") as file:
                metadata = file.metadata() or {}
                if (found := metadata.get("format")) != _FORMAT:
                    raise ProbeError(f"{path} has format {found!r}; a probe has {_FORMAT!r}.")
                weight, bias = file.get_tensor("weight"), file.get_tensor("bias")
        except (OSError, SafetensorError) as error:
            raise ProbeError(f"Can't read a probe from {path}: {error}") from error
        about = json.loads(metadata["probe"])
        return cls(weight, bias, tuple(about["layers"]), about["kind"], about["model"])


def require_finite(states: Tensor) -> None:
    if not torch.isfinite(states).all():
        raise ProbeError("The states hold NaN or infinity. Float16 activations often overflow.")
