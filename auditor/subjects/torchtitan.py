"""Turns the tensors of torchtitan's own Llama 3 and dense Qwen3 into those of transformers."""

import re

import torch
from transformers import PreTrainedConfig

EMBEDDING = "tok_embeddings.weight"

_OUTER = {
    EMBEDDING: "model.embed_tokens.weight",
    "norm.weight": "model.norm.weight",
    "output.weight": "lm_head.weight",
}
_IN_A_LAYER = {
    "attention.wq": "self_attn.q_proj",
    "attention.wk": "self_attn.k_proj",
    "attention.wv": "self_attn.v_proj",
    "attention.wo": "self_attn.o_proj",
    "attention.q_norm": "self_attn.q_norm",
    "attention.k_norm": "self_attn.k_norm",
    "attention_norm": "input_layernorm",
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w2": "mlp.down_proj",
    "feed_forward.w3": "mlp.up_proj",
    "ffn_norm": "post_attention_layernorm",
}
_LAYER = re.compile(r"layers\.([0-9]+)\.(.+)\.weight")


def converted(saved: dict[str, torch.Tensor], config: PreTrainedConfig) -> dict[str, torch.Tensor]:
    """Empties `saved`. A name that it doesn't know is kept, for the loader to refuse."""
    if config.model_type not in ("llama", "qwen3"):
        raise ValueError(
            f"it is in torchtitan's layout, which is read for llama and qwen3, and model.base is "
            f"{config.model_type}. Convert it with torchtitan's convert_to_hf.py"
        )
    weights = {}
    while saved:
        name, tensor = saved.popitem()
        if not (found := _LAYER.fullmatch(name)):
            weights[_OUTER.get(name, name)] = tensor
            continue
        for part, own in _unfused(found[2].replace("qkv_linear.", ""), tensor, config).items():
            if config.model_type == "llama" and part in ("attention.wq", "attention.wk"):
                # Its Llama rotates neighbouring rows together, and transformers a head's halves.
                own = own.unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
            weights[f"model.layers.{found[1]}.{_IN_A_LAYER.get(part, part)}.weight"] = own
    return weights


def _unfused(part: str, tensor: torch.Tensor, config: PreTrainedConfig) -> dict[str, torch.Tensor]:
    if part == "feed_forward.w13" and tensor.ndim == 3 and len(tensor) == 2:
        return {"feed_forward.w1": tensor[0], "feed_forward.w3": tensor[1]}
    if part == "attention.wqkv":
        # For each key head: its queries, its key and its value.
        groups = tensor.unflatten(0, (config.num_key_value_heads, -1, config.head_dim))
        parts = {"wq": groups[:, :-2], "wk": groups[:, -2], "wv": groups[:, -1]}
        return {f"attention.{name}": rows.flatten(0, -2).clone() for name, rows in parts.items()}
    return {part: tensor}
