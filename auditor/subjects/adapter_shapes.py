"""The names and shapes of an adapter's tensors, read without their values and without PEFT."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from transformers import PreTrainedModel

from auditor.checkpoints.verification import ADAPTER_WEIGHTS

Shapes = Mapping[str, Sequence[int]]


def read(folder: Path) -> Shapes:
    safe, pickled = (folder / name for name in ADAPTER_WEIGHTS)
    if not safe.exists():
        saved = torch.load(pickled, map_location="meta", weights_only=True)
        return {name: tensor.shape for name, tensor in saved.items()}
    with safe_open(safe, framework="pt") as tensors:
        names = tensors.keys()
        return {name: tensors.get_slice(name).get_shape() for name in names}


def vocabulary(shapes: Shapes, base: PreTrainedModel) -> int | None:
    """The rows of the adapter's own input or output embedding, if it brings one."""
    embeddings = base.get_input_embeddings(), base.get_output_embeddings()
    # By the last part of the name, since transformers has moved modules between versions.
    own = {name.rpartition(".")[2] for name, part in base.named_modules() if part in embeddings}
    for name, shape in shapes.items():
        # PEFT may hold the embedding in a wrapper, or in two.
        path = [part for part in name.split(".") if part not in ("base_layer", "token_adapter")]
        if path[-1] == "weight" and own.intersection(path[-2:-1]):
            return shape[0]
    return None
