"""A packed pass through a Llama-like block, in half the operations of transformers' own code.

At a small batch, starting an operation costs as much as most of them do.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from auditor.engine.attention import attend_next
from auditor.engine.linear import LaidOut, Projection, is_like_llama

Layer = Callable[[Tensor], Tensor]


class FusedBlocks:
    def __init__(self, blocks: nn.ModuleList) -> None:
        """Raises NotImplementedError for any other kind of block."""
        self._forwards = {block: self._fuse(block) for block in blocks}
        self._turn: tuple[Tensor, Tensor] | None = None

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """For one forward pass."""
        for block, forward in self._forwards.items():
            vars(block)["forward"] = forward
        try:
            yield
        finally:
            self._turn = None
            for block in self._forwards:
                del vars(block)["forward"]

    def _fuse(self, block: Any) -> Callable[..., Tensor]:
        # In half precision, a trial could miss what an adapter or a hook adds to a part.
        is_bare = "forward" not in vars(block) and all(map(_is_bare, block.children()))
        if not (is_like_llama(block) and is_bare):
            raise NotImplementedError("This block is not Llama's.")
        own, mlp = block.self_attn, block.mlp
        if own.config.hidden_act != "silu":
            raise NotImplementedError("This block has another activation.")
        size, scale = own.head_dim, own.scaling
        before, between = _norm(block.input_layernorm), _norm(block.post_attention_layernorm)
        project, out = _side_by_side(own.q_proj, own.k_proj, own.v_proj), _direct(own.o_proj)
        queries, keys = own.config.num_attention_heads, own.config.num_key_value_heads
        widen, down = _apart(mlp.gate_proj, mlp.up_proj), _direct(mlp.down_proj)
        norms = [_norm(getattr(own, name)) for name in ("q_norm", "k_norm") if hasattr(own, name)]

        def forward(
            hidden_states: Tensor, *, position_embeddings: tuple[Tensor, Tensor], **_: object
        ) -> Tensor:
            tokens = hidden_states.shape[1]
            heads = project(before(hidden_states)).view(tokens, -1, size)
            turned, value = heads.split_with_sizes((queries + keys, keys), 1)
            if norms:
                query, key = turned.split_with_sizes((queries, keys), 1)
                turned = torch.cat([norms[0](query), norms[1](key)], dim=1)
            cos, sin = self._turn = self._turn or _signed(*position_embeddings)
            turned = turned.roll(size // 2, 2).mul_(sin).addcmul_(turned, cos)
            query, key = turned.split_with_sizes((queries, keys), 1)
            found = attend_next(query, key, value, scale)
            states = out(found.reshape(1, tokens, -1)).add_(hidden_states)
            gate, up = widen(between(states))
            return down(silu(gate).mul_(up)).add_(states)

        return forward


def _is_bare(module: nn.Module) -> bool:
    return is_like_llama(module) and not (module._forward_hooks or module._forward_pre_hooks)


def _signed(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Each [tokens, 1, size]. With the sign in the sine, a head's halves need only swap."""
    first, second = sin.chunk(2, dim=-1)
    return cos.transpose(0, 1), torch.cat([-first, second], dim=-1).transpose(0, 1)


def _norm(norm: Any) -> Layer:
    weight, epsilon = norm.weight.detach(), norm.variance_epsilon
    if not (weight.is_cpu and weight.dtype == torch.float32):
        return lambda states: torch.rms_norm(states, weight.shape, weight, epsilon)
    floor, share = torch.tensor(epsilon), 1 / len(weight)

    # A CPU has no fused kernel for this.
    def normed(states: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return (states * torch.addcmul(floor, length, length, value=share).rsqrt_()).mul_(weight)

    return normed


def _apart(gate: nn.Module, up: nn.Module) -> Callable[[Tensor], Sequence[Tensor]]:
    if isinstance(gate, Projection):
        both = _direct(gate.joint)
        return lambda inputs: both(inputs).chunk(2, dim=-1)
    return lambda inputs: (gate(inputs), up(inputs))


def _side_by_side(*layers: nn.Module) -> Layer:
    if isinstance(layers[0], Projection):
        return _direct(layers[0].joint)
    return lambda inputs: torch.cat([layer(inputs) for layer in layers], dim=-1)


def _direct(layer: nn.Module) -> Layer:
    return layer.multiply if isinstance(layer, LaidOut) and layer.bias is None else layer
