"""Reads the small network that some latent models pass each thought through."""

from collections import OrderedDict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from auditor.core.errors import InputError, first_line

_LINEAR = {"weight", "bias"}
# CODI's layers are numbered, and the two without weights are dropout (0) and GELU (2).
_CODI = {"1.weight", "1.bias", "3.weight", "3.bias"}
_NORM = {"ln.weight", "ln.bias"}


def load_projection(path: Path, width: int) -> nn.Module:
    """Maps (..., width) to (..., width), in float32 on the CPU."""
    try:
        saved = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Can't read the projection {path}: {first_line(error)}.") from error
    weights = {name.removeprefix("prj."): tensor.float() for name, tensor in saved.items()}
    with torch.device("meta"):  # Initialising layers would draw from the global random stream.
        network = _network(weights, width)
    if network is None or len(weights) != len(saved):
        raise InputError(
            f"{path} holds {', '.join(sorted(saved)[:8]) or 'nothing'}, which is not a projection. "
            "Save CODI's (1.weight, 1.bias, 3.weight, 3.bias, and ln.weight and ln.bias if it has "
            "them), or one linear layer (weight, and bias if it has one)."
        )
    for name, wanted in network.state_dict().items():
        if weights[name].shape != wanted.shape:
            raise InputError(
                f"{path} doesn't fit a model of width {width}: {name} has the shape "
                f"{tuple(weights[name].shape)}, not {tuple(wanted.shape)}. Is it another model's?"
            )
        if not weights[name].isfinite().all():
            raise InputError(f"{path} is damaged: {name} has values that are not finite.")
    network.load_state_dict(weights, assign=True)
    return network.requires_grad_(False).eval()


def _network(weights: dict[str, torch.Tensor], width: int) -> nn.Module | None:
    names = set(weights)
    if names in (_LINEAR, {"weight"}):
        return nn.Linear(width, width, bias="bias" in names)
    if names not in (_CODI, _CODI | _NORM):
        return None
    inner = weights["1.bias"].numel()
    layers = {"1": nn.Linear(width, inner), "2": nn.GELU(), "3": nn.Linear(inner, width)}
    if names > _NORM:
        layers["ln"] = nn.LayerNorm(width)
    return nn.Sequential(OrderedDict(layers))
