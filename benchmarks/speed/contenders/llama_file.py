"""Writes a Llama checkpoint as a GGUF file, since conda-forge's build has no converter.

Its tokenizer must be a byte-level BPE, and is only fit to spell: requests are token ids.
"""

import sys

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer


def write(source: str, path: str, kind: str = "F32") -> None:
    model = AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    config = model.config
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        sys.exit(f"Only a Llama with plain rotary positions is converted, and {source} isn't one.")
    file = gguf.GGUFWriter(path, "llama")
    file.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_key_length(config.head_dim)
    file.add_value_length(config.head_dim)
    file.add_rope_dimension_count(config.head_dim)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("default")
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids, kinds = range(config.vocab_size), gguf.TokenType
    pieces = tokenizer.convert_ids_to_tokens(list(ids))
    added = tokenizer.added_tokens_decoder
    file.add_token_list([piece or f"[PAD{n}]" for n, piece in enumerate(pieces)])
    file.add_token_types([kinds.CONTROL if n in added else kinds.NORMAL for n in ids])
    file.add_token_merges(["t 0"])
    file.add_bos_token_id(tokenizer.bos_token_id or tokenizer.eos_token_id)
    file.add_eos_token_id(tokenizer.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).reshape(weight.shape)
        own = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        values = gguf.quantize(weight.detach().numpy(), own)
        file.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=own)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
