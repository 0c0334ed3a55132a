"""Does the engine, with its weights laid out, give transformers' own logits and states?

Each model is small and random, and is compared with plain eager passes of an untouched copy.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from auditor import engine
from auditor.core.records import Capture, Floats
from auditor.engine.linear import lay_out_linears
from auditor.engine.sampling import Step

KINDS = (
    "apertus arcee bloom cohere cohere2 deepseek_v2 deepseek_v3 ernie4_5 exaone4 falcon gemma "
    "gemma2 gemma3_text glm glm4 glm4_moe gpt2 gpt_neox gpt_oss gptj granite granitemoe helium "
    "hunyuan_v1_dense lfm2 llama llama4_text minimax_m2 ministral mistral mixtral nemotron olmo "
    "olmo2 olmo3 olmoe opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_text qwen3_moe "
    "qwen3_next seed_oss smollm3 stablelm starcoder2"
)
_SIZES = {
    **{"vocab_size": 199, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64, "rotary_dim": 32},
    **{"num_hidden_layers": 4, "sliding_window": 6, "initializer_range": 0.05},
    **{"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1},
    **dict.fromkeys(("hidden_size", "word_embed_proj_dim"), 512),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "ffn_dim"), 256),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 128),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
}
_OWN = {
    "deepseek": {"num_key_value_heads": 8, "head_dim": None, "first_k_dense_replace": 1},
    "falcon": {"head_dim": None},
}
"""By family. None leaves a size to the config."""
_PROMPTS = (5, 9, 2), tuple(range(20, 34)), (7,), tuple(range(20, 28))
_CAPTURE = Capture((0, 2, 4))
TOLERANCE = 1e-4


def run() -> list[dict[str, object]]:
    return [_compare(kind) for kind in KINDS.split()]


def _compare(kind: str) -> dict[str, object]:
    plain, by_draw = _random(kind), dict[float, Floats]()
    lay_out_linears(model := deepcopy(plain))
    ours = engine.Engine(model)

    def record(logits: torch.Tensor, hidden: torch.Tensor, draws: Sequence[float]) -> Step:
        by_draw.update(zip(draws, logits.numpy().copy(), strict=True))
        return engine.Sampler()(logits, hidden, draws)

    rows = [engine.Sequence(prompt, 3 + n, n) for n, prompt in enumerate(_PROMPTS * 3)]
    done = {n: c for part in ours.generate(rows, record, _CAPTURE) for n, c in part.items()}
    errors = []
    for n, row in enumerate(rows):
        ids = torch.tensor([[*row.prompt, *done[n].tokens]])
        with torch.no_grad():
            output = plain(input_ids=ids, use_cache=False, output_hidden_states=True)
        logits = [by_draw[draw] for draw in np.random.default_rng(n).random(row.max_new)]
        states = torch.stack([output.hidden_states[layer][0, -1] for layer in _CAPTURE.layers])
        errors.append(_error(np.stack(logits), output.logits[0, len(row.prompt) - 1 : -1]))
        errors.append(_error(done[n].states.last, states))
    way = "fused" if ours.network.fused else "packed" if ours.shortcuts.packing else "padded"
    worst = float(np.max(errors))
    return {"work": kind, "way": way, "error": f"{worst:.0e}", "passes": worst <= TOLERANCE}


def _error(ours: Floats, theirs: torch.Tensor) -> float:
    return float(np.abs(ours - theirs.numpy()).max() / theirs.abs().max())


@torch.no_grad()
def _random(kind: str) -> PreTrainedModel:
    usual, sizes = AutoConfig.for_model(kind), _SIZES | _OWN.get(kind.partition("_")[0], {})
    sizes = {key: size for key, size in sizes.items() if size is not None and hasattr(usual, key)}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **sizes)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.parameters():
        if weight.ndim == 1:  # Biases and norms start at values that would hide their loss.
            weight += 0.1 * torch.randn_like(weight)
    return model
