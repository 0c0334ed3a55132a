"""Loads a verified checkpoint with transformers. Weights that don't fit are an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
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
from auditor.config import LatentConfig, ModelConfig
from auditor.errors import AuditorError, InputError, first_line
from auditor.subjects import state_dicts

_WRONG_BASE = "Is model.base the model that it was trained from?"


def load_architecture(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedConfig:
    """The text decoder's config."""
    decoder: PreTrainedConfig = _settings(checkpoint, config).get_text_config(decoder=True)
    return decoder


def load_tokenizer(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedTokenizerBase:
    """A Coconut file's has the latent tokens, unless it was trained without them."""
    with _loading("tokenizer", checkpoint.tokenizer):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            checkpoint.tokenizer.folder, **_local(config)
        )
    if not checkpoint.is_coconut_file:
        return tokenizer
    saved = _state_dict(checkpoint, "meta")
    declared = _base_settings(checkpoint, config).get_text_config(decoder=True).vocab_size
    # Rows that only pad the base's vocabulary are untrained, and must not pass for these tokens.
    if saved.embedding is None and saved.vocabulary in (None, declared):
        return tokenizer
    tokenizer.add_tokens(list(LatentConfig().tokens))
    if len(tokenizer) != saved.vocabulary:
        raise InputError(
            f"{checkpoint.source} has weights for {saved.vocabulary:,} tokens, but the tokenizer "
            f"of {checkpoint.tokenizer.source} has {len(tokenizer):,} with Coconut's three. "
            f"{_WRONG_BASE}"
        )
    return tokenizer


def load_model(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    model = (_from_file if checkpoint.is_coconut_file else _from_folders)(checkpoint, config)
    model.eval()
    return model


def _from_folders(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    with _loading("model", checkpoint.model):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.model.folder, **_placed(config), **_local(config)
        )
    model: PreTrainedModel = loaded[0]
    if fault := _misfit(loaded[1]):
        raise InputError(f"The weights of {checkpoint.model.source} don't fit its config: {fault}.")
    return _with_adapter(model, checkpoint.adapter) if checkpoint.adapter else model


def _from_file(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    settings, saved = _settings(checkpoint, config), _state_dict(checkpoint, "cpu")
    with _loading("model", checkpoint.adapter or checkpoint.model):
        with torch.device("meta"):
            empty = AutoModelForCausalLM.from_config(
                settings, trust_remote_code=config.trust_remote_code
            )
        # transformers crashes on tied weights of the wrong shape before it can report them.
        wanted = empty.state_dict()
        misshapen = [k for k, v in saved.weights.items() if wanted.get(k, v).shape != v.shape]
        if not (fault := _misfit({"mismatched_keys": misshapen})):
            # Unlike the Auto class, the model's own can load weights that are in no folder.
            model, report = type(empty).from_pretrained(
                None, config=empty.config, state_dict=saved.weights, **_placed(config)
            )
            fault = _misfit(report)
    if fault:
        raise InputError(
            f"The weights of {checkpoint.source} don't fit the config of "
            f"{checkpoint.model.source}: {fault}. {_WRONG_BASE}"
        )
    inputs = model.get_input_embeddings().weight
    if saved.embedding is not None and not torch.equal(saved.embedding.to(inputs), inputs):
        raise InputError(
            f"In {checkpoint.source}, embedding.weight differs from the model's own embedding. "
            "Coconut's code keeps them the same, so other code or damage has changed one."
        )
    return cast(PreTrainedModel, model)


def _misfit(report: dict[str, Any]) -> str | None:
    for fault in ("missing", "unexpected", "mismatched"):
        if keys := [k if isinstance(k, str) else k[0] for k in report.get(f"{fault}_keys", ())]:
            return f"{len(keys)} {fault}, such as {min(keys)}"
    return None


def _settings(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedConfig:
    settings = _base_settings(checkpoint, config)
    if checkpoint.is_coconut_file and (rows := _state_dict(checkpoint, "meta").vocabulary):
        settings.get_text_config(decoder=True).vocab_size = rows
    return settings


def _base_settings(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedConfig:
    with _loading("config", checkpoint.model):
        loaded: PreTrainedConfig = AutoConfig.from_pretrained(
            checkpoint.model.folder, **_local(config)
        )
    return loaded


def _state_dict(checkpoint: Checkpoint, device: str) -> state_dicts.StateDict:
    with _loading("weights", checkpoint.adapter or checkpoint.model):
        return state_dicts.read(Path(checkpoint.source), device)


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


def _placed(config: ModelConfig) -> dict[str, Any]:
    return {
        "dtype": getattr(torch, config.dtype),
        "device_map": config.device,
        "weights_only": True,
        "output_loading_info": True,
        "ignore_mismatched_sizes": True,  # So that `_misfit` names them.
    }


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
