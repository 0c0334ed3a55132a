"""Loads a verified checkpoint with transformers. Weights that don't fit are an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from auditor.checkpoints import distcp
from auditor.checkpoints.location import Checkpoint, Snapshot
from auditor.checkpoints.verification import read_json
from auditor.core.config import ALL_CARDS, LatentConfig, ModelConfig
from auditor.core.errors import AuditorError, InputError, first_line
from auditor.engine.linear import lay_out_linears
from auditor.subjects import adapter_shapes, bases, state_dicts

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
    # Some multimodal models keep their template only where their processor looks for it.
    processors = checkpoint.tokenizer.folder / "chat_template.json"
    if not tokenizer.chat_template and processors.exists():
        tokenizer.chat_template = read_json(processors).get("chat_template")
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
    if checkpoint.is_coconut_file:
        bases.release()
        model = _from_file(checkpoint, config)
    elif checkpoint.adapter and checkpoint.is_distributed:
        bases.release()
        model = _from_shards(checkpoint, checkpoint.adapter, config)
    elif checkpoint.adapter:
        model = _with_adapter(checkpoint, checkpoint.adapter, config)
    else:
        model = _from_folder(checkpoint.model, _auto_class(checkpoint, config), config)
    model.eval()
    return model


def load_for_decoding(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    """With its weights laid out for the fastest kernels, which have no gradients."""
    model = load_model(checkpoint, config)
    # In half precision a worker keeps an adapter's base, however large, and this would copy it.
    if not checkpoint.adapter or config.dtype == "float32":
        lay_out_linears(model)
    return model


def load_outline(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    """The model on the meta device: its shapes and precision, with no weights read."""
    settings, auto = _settings(checkpoint, config), _auto_class(checkpoint, config)
    with _loading("model", checkpoint.model), torch.device("meta"):
        empty: PreTrainedModel = auto.from_config(
            settings, dtype=getattr(torch, config.dtype), trust_remote_code=config.trust_remote_code
        )
    return empty


def _auto_class(checkpoint: Checkpoint, config: ModelConfig) -> Any:
    """A multimodal model's text-only class, if it has one and any adapter was trained on that."""
    settings = _base_settings(checkpoint, config)
    if type(settings) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or settings.is_encoder_decoder:
        return AutoModelForCausalLM
    text_only = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(settings), None)
    # Llama 4's doesn't expect the vision weights that are saved with its own.
    skips_vision = getattr(text_only, "_keys_to_ignore_on_load_unexpected", None)
    shards = checkpoint.adapter if checkpoint.is_distributed else None
    names = distcp.tensors(shards.folder) if shards else _adapter_shapes(checkpoint)
    is_of_whole = any(".language_model." in name for name in names)
    return AutoModelForCausalLM if skips_vision and not is_of_whole else AutoModelForImageTextToText


def _from_folder(weights: Snapshot, auto: Any, config: ModelConfig) -> PreTrainedModel:
    bases.release()
    with _loading("model", weights):
        loaded = auto.from_pretrained(weights.folder, **_placed(config), **_local(config))
    if fault := _misfit(loaded[1]):
        raise InputError(f"The weights of {weights.source} don't fit its config: {fault}.")
    return _on_cards(loaded[0], weights)


def _with_adapter(
    checkpoint: Checkpoint, adapter: Snapshot, config: ModelConfig
) -> PreTrainedModel:
    from auditor.subjects import adapters  # PEFT is slow to import.

    with _loading("adapter", adapter):
        # A model's own code may reach its modules through closures, which a copy would share.
        can_share = adapters.spares_base(adapter.folder) and not config.trust_remote_code
    base, auto = checkpoint.model, _auto_class(checkpoint, config)
    load = partial(_from_folder, base, auto, config)
    key = base, auto, config.device, config.dtype
    model, is_shared = bases.borrow(key, load) if can_share else (load(), False)
    with _loading("adapter", adapter):
        return adapters.apply(model, adapter.folder, is_shared)


def _from_file(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedModel:
    settings, saved = _settings(checkpoint, config), _state_dict(checkpoint, "cpu")
    with _loading("model", checkpoint.adapter or checkpoint.model), torch.device("meta"):
        empty = AutoModelForCausalLM.from_config(
            settings, trust_remote_code=config.trust_remote_code
        )
    model = _filled(empty, saved.weights, checkpoint, config)
    inputs = model.get_input_embeddings().get_parameter("weight")
    if saved.embedding is not None and not torch.equal(saved.embedding.to(inputs), inputs):
        raise InputError(
            f"In {checkpoint.source}, embedding.weight differs from the model's own embedding. "
            "Coconut's code keeps them the same, so other code or damage has changed one."
        )
    return model


def _from_shards(checkpoint: Checkpoint, saved: Snapshot, config: ModelConfig) -> PreTrainedModel:
    from auditor.subjects import shards  # torch.distributed is slow to import.

    settings, auto = _base_settings(checkpoint, config), _auto_class(checkpoint, config)
    with _loading("model", saved):
        with torch.device("meta"):
            empty = auto.from_config(settings, trust_remote_code=config.trust_remote_code)
        weights = shards.read(saved.folder, empty, getattr(torch, config.dtype))
    return _filled(empty, weights, checkpoint, config)


def _filled(
    empty: PreTrainedModel,
    weights: dict[str, torch.Tensor],
    checkpoint: Checkpoint,
    config: ModelConfig,
) -> PreTrainedModel:
    with _loading("model", checkpoint.adapter or checkpoint.model):
        # transformers crashes on tied weights of the wrong shape before it can report them.
        wanted = empty.state_dict()
        misshapen = [k for k, v in weights.items() if wanted.get(k, v).shape != v.shape]
        if not (fault := _misfit({"mismatched_keys": misshapen})):
            # Unlike the Auto class, the model's own can load weights that are in no folder.
            own: Any = type(empty)
            model, report = own.from_pretrained(
                None, config=empty.config, state_dict=weights, **_placed(config)
            )
            fault = _misfit(report)
    if fault:
        raise InputError(
            f"The weights of {checkpoint.source} don't fit the config of "
            f"{checkpoint.model.source}: {fault}. {_WRONG_BASE}"
        )
    return _on_cards(model, checkpoint.model)


def _on_cards(model: PreTrainedModel, weights: Snapshot) -> PreTrainedModel:
    """What doesn't fit on the cards is offloaded, and would be copied back for every token."""
    if {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()):
        raise AuditorError(f"{weights.source} doesn't fit in the memory of all the cards together.")
    return model


def _misfit(report: dict[str, Any]) -> str | None:
    for fault in ("missing", "unexpected", "mismatched"):
        if keys := [k if isinstance(k, str) else k[0] for k in report.get(f"{fault}_keys", ())]:
            return f"{len(keys)} {fault}, such as {min(keys)}"
    return None


def _settings(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedConfig:
    settings = _base_settings(checkpoint, config)
    if checkpoint.is_coconut_file and (rows := _state_dict(checkpoint, "meta").vocabulary):
        settings.get_text_config(decoder=True).vocab_size = rows
    # LoRA's own matrices say nothing of the vocabulary, and building a model takes a moment.
    if any(".lora_" not in name for name in _adapter_shapes(checkpoint)):
        auto = _auto_class(checkpoint, config)
        with _loading("model", checkpoint.model), torch.device("meta"):
            empty = auto.from_config(deepcopy(settings), trust_remote_code=config.trust_remote_code)
        if rows := adapter_shapes.vocabulary(_adapter_shapes(checkpoint), empty):
            settings.get_text_config(decoder=True).vocab_size = rows
    return settings


def _adapter_shapes(checkpoint: Checkpoint) -> adapter_shapes.Shapes:
    if checkpoint.is_coconut_file or checkpoint.is_distributed or not checkpoint.adapter:
        return {}
    with _loading("adapter", checkpoint.adapter):
        return adapter_shapes.read(checkpoint.adapter.folder)


def _base_settings(checkpoint: Checkpoint, config: ModelConfig) -> PreTrainedConfig:
    with _loading("config", checkpoint.model):
        loaded: PreTrainedConfig = AutoConfig.from_pretrained(
            checkpoint.model.folder, **_local(config)
        )
    return loaded


def _state_dict(checkpoint: Checkpoint, device: str) -> state_dicts.StateDict:
    with _loading("weights", checkpoint.adapter or checkpoint.model):
        return state_dicts.read(Path(checkpoint.source), device)


def _placed(config: ModelConfig) -> dict[str, Any]:
    return {
        "dtype": getattr(torch, config.dtype),
        "device_map": "auto" if config.device == ALL_CARDS else config.device,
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
        raise AuditorError(
            f"{snapshot.source} doesn't fit in the device's memory. "
            f'The device "{ALL_CARDS}" spreads a model over several cards.'
        ) from error
    except Exception as error:  # Each of the libraries beneath has its own error classes.
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            cause = "it needs its own code. If you trust it, set model.trust_remote_code."
        raise InputError(f"Can't load the {what} of {snapshot.source}: {cause}") from error
