"""Tiny random models of the real multimodal architectures, and of Gemma's unusual decoders."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

VOCABULARY = 420
_TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
_SLIDING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"] * 2}
_SHARING = _SLIDING | {
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
}
_LINEAR = {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
_QWEN_VISION = {
    "depth": 4,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 32,
    "patch_size": 2,
    "num_position_embeddings": 4,
}
_GEMMA4_VISION = {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}
ARCHITECTURES = {
    "mistral3": ({"model_type": "mistral"}, _VISION | {"model_type": "pixtral"}),
    "qwen3_vl": ({"rope_parameters": _ROPE}, _QWEN_VISION | {"deepstack_visual_indexes": [0]}),
    "qwen3_5": (_LINEAR, _QWEN_VISION),
    "gemma3": (_SLIDING, _VISION),
    "gemma4": (_SHARING | {"global_head_dim": 32}, _VISION | _GEMMA4_VISION),
    "gemma3n_text": (_SHARING | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 4}, None),
}


def model(kind):
    """Of the class that its publisher saves, and that TRL trains."""
    text, vision = ARCHITECTURES[kind]
    torch.manual_seed(0)
    if vision is None:
        built = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **_TEXT | text))
    else:
        config = AutoConfig.for_model(kind, text_config=_TEXT | text, vision_config=dict(vision))
        built = AutoModelForImageTextToText.from_config(config)
    for weight in built.parameters():  # Some start at zero, which would switch their part off.
        weight.data += 0.05 * torch.randn_like(weight)
    return built.eval()
