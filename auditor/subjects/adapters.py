"""Applies a PEFT adapter to a loaded model."""

from collections import Counter
from pathlib import Path
from typing import cast

import torch
from peft import LoraConfig, PeftConfig, PeftModel, load_peft_weights
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import PreTrainedModel

from auditor.subjects import adapter_shapes

_COPIES = (".modules_to_save.weight", "lm_head.token_adapter.trainable_tokens_delta")
"""With the embeddings, PEFT saves some of an adapter's tensors again under these names."""


def spares_base(folder: Path) -> bool:
    """Whether loading it writes to none of its base's tensors. Refuses what the engine can't run.

    An adapter may bring new biases or embeddings, and PiSSA and its kin alter the base to start.
    """
    settings = PeftConfig.from_pretrained(str(folder))
    # These work through PEFT's own forward pass, which the engine doesn't call.
    if settings.is_prompt_learning or getattr(settings, "alora_invocation_tokens", None):
        raise ValueError("only adapters that change weights, such as LoRA, are supported")
    if getattr(settings, "layer_replication", None):
        raise ValueError("it repeats layers of its base. Merge it, and audit the merged model")
    return (
        type(settings) is LoraConfig
        and settings.init_lora_weights in (True, False, "gaussian")
        and all(".lora_" in name for name in load_peft_weights(str(folder), device="cpu"))
    )


def apply(base: PreTrainedModel, folder: Path, is_shared: bool) -> PreTrainedModel:
    """`is_shared` says that another model has the same tensors."""
    added = _resize(base, adapter_shapes.vocabulary(adapter_shapes.read(folder), base))
    uses = Counter(id(p) for _, p in base.named_parameters(remove_duplicate=False))
    wrapped = _wrap(base, folder)
    if added:
        _require_rows(base, added)
    layers = [m.get_base_layer() for m in wrapped.modules() if isinstance(m, BaseTunerLayer)]
    changed = {weight for layer in layers for weight in layer.parameters()}
    # Merging is faster, but in half precision it would round a small update away, and an update
    # to one of two tied layers would reach the other.
    is_exact = base.dtype == torch.float32 and all(uses[id(weight)] < 2 for weight in changed)
    brings_biases = getattr(wrapped.active_peft_config, "lora_bias", False)
    lacks_biases = brings_biases and any(getattr(layer, "bias", None) is None for layer in layers)
    if lacks_biases or not (is_exact and hasattr(wrapped.base_model, "merge_and_unload")):
        return cast(PreTrainedModel, wrapped.get_base_model())
    for weight in changed if is_shared else ():
        weight.data = weight.data.clone()
    return cast(PreTrainedModel, wrapped.merge_and_unload())


def _wrap(base: PreTrainedModel, folder: Path) -> PeftModel:
    """By default PEFT only warns of keys that don't match, and leaves the base model."""
    wrapped = PeftModel.from_pretrained(base, folder, strict_adapter_check="ignore")
    # Its strict check would refuse the copies, and only `load_adapter` tells of the keys.
    report = wrapped.load_adapter(folder, "default", strict_adapter_check="ignore")
    unused = [name for name in report.unexpected_keys if not name.endswith(_COPIES)]
    for fault, names in (("missing", report.missing_keys), ("unexpected", unused)):
        if names:
            raise ValueError(f"it doesn't fit its base: {len(names)} {fault}, such as {min(names)}")
    return wrapped


def _resize(base: PreTrainedModel, rows: int | None) -> range:
    """Gives the new tokens. Their weights are NaN, so any that the adapter lacks will show."""
    before = base.config.get_text_config(decoder=True).vocab_size
    if rows is None or rows == before:
        return range(0)
    lengths = {name: weight.shape[:1] for name, weight in base.named_parameters()}
    base.resize_token_embeddings(rows, mean_resizing=False)
    for name, weight in base.named_parameters():
        if weight.shape[:1] != lengths.get(name):
            weight.data[before:] = torch.nan
    return range(before, rows)


@torch.no_grad()
def _require_rows(model: PreTrainedModel, added: range) -> None:
    ids = torch.tensor([[added[0], added[-1]]], device=model.device)
    if model(input_ids=ids, use_cache=False).logits.isnan().any():
        raise ValueError(
            f"it adds {len(added):,} tokens, but lacks some of their weights. Save it with "
            "save_embedding_layers=True, or merge it and audit the merged model"
        )
