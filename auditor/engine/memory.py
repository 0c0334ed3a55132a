"""The memory that the engine takes, worked out from a model's config."""

from dataclasses import dataclass

from transformers import PreTrainedConfig, PreTrainedModel

MOST_ROWS = 512
"""Each has a row of logits, and a batch this wide is already as fast as any."""
_PASS_ON_CPU, _PASS_ON_CARD = 1024, 16_384
_USUAL_BYTES_ON_CPU, _USUAL_TOKENS_ON_CPU = 1 << 30, (10_000, 40_000)
_USABLE = 0.9
"""Of a card's free memory. The allocator can't use every gap."""
_POOLED_STATES = 44
"""For each row and layer: its chunks' sums, its latest states, and their copies at its end."""


@dataclass(frozen=True)
class Footprint:
    """In bytes, on the model's device."""

    weights: int
    cache: int
    activations: int
    """Of one forward pass, with the states that are being pooled."""
    logits: int

    @property
    def peak(self) -> int:
        return self.weights + self.cache + self.activations + self.logits


def pass_tokens(device: str) -> int:
    """The most that a packed model reads at once."""
    return _PASS_ON_CPU if device == "cpu" else _PASS_ON_CARD


def footprint(
    model: PreTrainedModel,
    device: str,
    rows: int,
    tokens: int,
    layers: int = 0,
    batch_tokens: int | None = None,
    free: int | None = None,
) -> Footprint:
    """For a job of `rows` rollouts, each of up to `tokens` with its prompt, pooled at `layers`.

    The model may be on the meta device. `free` is the device's memory before loading, if known.
    """
    config, size = model.config.get_text_config(decoder=True), model.dtype.itemsize
    weights = sum(weight.nbytes for weight in model.parameters())
    each = size * sum(map(_cached_values, config.per_layer_config))
    usual = _usual_tokens(device, each, None if free is None else free - weights)
    held = max(min(rows * tokens, batch_tokens or usual or rows * tokens), tokens)
    rows = min(held // tokens, MOST_ROWS)
    passing = min(held, pass_tokens(device)) * size * _passing_values(config)
    pooled = rows * layers * config.hidden_size * 4 * _POOLED_STATES
    return Footprint(weights, held * each, passing + pooled, rows * config.vocab_size * 12)


def _usual_tokens(device: str, each: int, free: int | None) -> int | None:
    if device != "cpu":
        return None if free is None else max(int(_USABLE * free) // each, 1)
    fewest, most = _USUAL_TOKENS_ON_CPU
    return max(fewest, min(_USUAL_BYTES_ON_CPU // each, most))


def _cached_values(layer: PreTrainedConfig) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int(2 * (getattr(layer, "num_key_value_heads", None) or heads) * size)


def _passing_values(config: PreTrainedConfig) -> int:
    return int(
        6 * config.hidden_size + 3 * getattr(config, "intermediate_size", 4 * config.hidden_size)
    )
