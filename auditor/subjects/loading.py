"""Loads a verified checkpoint with transformers. Weights that don't fit are an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from auditor.checkpoints import Checkpoint, Snapshot
from auditor.config import ModelConfig
from auditor.errors import AuditorError, InputError, first_line


def load_architecture(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedConfig:
    """The text decoder's config."""
    with _loading("config", checkpoint.model):
        loaded = AutoConfig.from_pretrained(checkpoint.model.folder, **_local(config))
    decoder: PreTrainedConfig = loaded.get_text_config(decoder=True)
    return decoder


def load_tokenizer(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedTokenizerBase:
    with _loading("tokenizer", checkpoint.tokenizer):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            checkpoint.tokenizer.folder, **_local(config)
        )
    return tokenizer


def load_model(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    with _loading("model", checkpoint.model):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.model.folder,
            dtype=getattr(torch, config.dtype),
            device_map=config.device,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # So that they are named below.
            **_local(config),
        )
    model: PreTrainedModel = loaded[0]
    for fault in ("missing", "unexpected", "mismatched"):
        if keys := sorted(k if isinstance(k, str) else k[0] for k in loaded[1][f"{fault}_keys"]):
            raise InputError(
                f"The weights of {checkpoint.model.source} don't fit its config: "
                f"{len(keys)} {fault}, such as {keys[0]}."
            )
    if checkpoint.adapter:
        model = _with_adapter(model, checkpoint.adapter)
    model.eval()
    return model


def _with_adapter(base: PreTrainedModel, adapter: Snapshot) -> PreTrainedModel:
    from peft import PeftConfig, PeftModel

    with _loading("adapter", adapter):
        settings = PeftConfig.from_pretrained(str(adapter.folder))
        # These work through PEFT's own forward pass, which the engine doesn't call.
        if settings.is_prompt_learning or getattr(settings, "alora_invocation_tokens", None):
            raise ValueError("only adapters that change weights, such as LoRA, are supported")
        # By default PEFT only warns of keys that don't match, and leaves the base model.
        wrapped = PeftModel.from_pretrained(base, adapter.folder, strict_adapter_check="error")
    # Merging is faster, but in half precision it would round a small update away.
    merge = base.dtype == torch.float32 and hasattr(wrapped.base_model, "merge_and_unload")
    return cast(PreTrainedModel, wrapped.merge_and_unload() if merge else wrapped.get_base_model())


def _local(config: ModelConfig) -> dict[str, Any]:
    return {"local_files_only": True, "trust_remote_code": config.trust_remote_code}


@contextmanager
def _loading(what: str, snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AuditorError(f"{snapshot.source} doesn't fit in the device's memory.") from error
    except Exception as error:  # Each of the libraries beneath has its own error classes.
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            cause = "it needs its own code. If you trust it, set model.trust_remote_code."
        raise InputError(f"Can't load the {what} of {snapshot.source}: {cause}") from error
