"""Reads one of Coconut's files, which holds a model's weights and nothing that describes them."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path

import torch

# DDP and torch.compile each put their own name before every key.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
_INNER = "base_causallm."
# Older versions of transformers saved GPT-2's causal mask with its weights.
_MASKS = (".attn.bias", ".attn.masked_bias")


@dataclass(frozen=True)
class StateDict:
    weights: dict[str, torch.Tensor]
    """Named as the language model names them."""
    embedding: torch.Tensor | None
    """The wrapper's own name for the input embedding. The written stage has no wrapper."""

    @property
    def vocabulary(self) -> int | None:
        rows = self.weights.get("lm_head.weight", self.embedding)
        return None if rows is None else len(rows)


def read(file: Path, device: str) -> StateDict:
    """On the `meta` device, only the shapes are read."""
    try:
        saved = torch.load(file, map_location=device, weights_only=True)
    except pickle.UnpicklingError:
        # torch's own message advises switching the protection off.
        raise ValueError(
            "it is damaged, or holds objects that could run code. Save only `model.state_dict()`."
        ) from None
    except EOFError:
        raise ValueError("the file is cut short. Save or copy it again.") from None
    entries = saved.items() if isinstance(saved, dict) else ()
    if not entries or not all(isinstance(k, str) and torch.is_tensor(v) for k, v in entries):
        raise ValueError("it is not a mapping of names to tensors. Save only `model.state_dict()`.")
    weights = {_WRAPPERS.sub("", k): v for k, v in entries if not k.endswith(_MASKS)}
    if not any(name.startswith(_INNER) for name in weights):
        return StateDict(weights, None)
    if (embedding := weights.pop("embedding.weight", None)) is None:
        raise ValueError("embedding.weight is missing.")
    return StateDict({k.removeprefix(_INNER): v for k, v in weights.items()}, embedding)
