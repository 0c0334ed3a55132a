"""How long a row may be."""

from transformers import PreTrainedConfig

_ORIGINAL = "original_max_position_embeddings"


def context_of(config: PreTrainedConfig) -> int | None:
    """From a text decoder's config, if it says.

    LongRoPE (Phi-3.5, Phi-4-mini) rotates every token of a pass differently once any of them is
    past its original context. A longer row's logits would depend on its batch and on its cuts.
    """
    declared = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 0)
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [rope, *(by_layer for by_layer in rope.values() if isinstance(by_layer, dict))]
    switches = [
        getattr(config, _ORIGINAL, None) or kind.get(_ORIGINAL)
        for kind in kinds
        if kind.get("rope_type") == "longrope"
    ]
    return min((limit for limit in (declared, *switches) if limit and limit > 0), default=None)
