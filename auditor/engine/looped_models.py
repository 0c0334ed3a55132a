"""Copies of a model that loop a given number of times. All share the original's weights."""

from copy import deepcopy
from itertools import chain
from typing import TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel

from auditor.core.errors import InputError
from auditor.engine.network import Network, find_blocks

M = TypeVar("M", bound=nn.Module)


def unrolled(model: PreTrainedModel, first: int, last: int, loops: int) -> PreTrainedModel:
    """An ordinary, deeper model: blocks `first` to `last` repeat, each time with its own cache."""
    copy = _sharing(model)
    _, blocks = find_blocks(copy)
    config = copy.config.get_text_config(decoder=True)
    if hasattr(config, "num_kv_shared_layers"):  # Gemma 3n and 4.
        raise InputError(
            f"The layers of {type(model).__name__} depend on their place in the stack, so "
            'latent.kind "recurrent" can\'t repeat them.'
        )
    order = [*range(first), *[*range(first, last + 1)] * loops, *range(last + 1, len(blocks))]
    repeated = [_sharing(blocks[index], config) for index in order]
    for position, block in enumerate(repeated):
        for module in block.modules():
            if hasattr(module, "layer_idx"):
                vars(module)["layer_idx"] = position
    if kinds := getattr(config, "layer_types", None):
        config.layer_types = [kinds[index] for index in order]
    config.num_hidden_layers = len(order)
    del blocks[:]
    blocks.extend(repeated)
    return copy


def set_to(model: PreTrainedModel, key: str, loops: int) -> PreTrainedModel:
    """For a model whose own code loops. It may have copied the count from its config."""
    copy = _sharing(model)
    for holder in (copy.config.get_text_config(decoder=True), *copy.modules()):
        if hasattr(holder, key):
            setattr(holder, key, loops)
    return copy


@torch.inference_mode()
def require_depth(network: Network) -> None:
    """Or else a model that ignores its count of loops would seem not to need them."""
    runs: list[object] = []
    hooks = [
        block.register_forward_pre_hook(lambda module, _: runs.append(module))
        for block in find_blocks(network.model)[1]
    ]
    ids = network.tensor([[0]])
    network.forward(ids, torch.ones_like(ids), None, use_cache=False)
    for hook in hooks:
        hook.remove()
    if len(runs) != network.depth:
        raise InputError(
            f"{type(network.model).__name__} ran {len(runs)} layers for a token, where the latent "
            f"settings give {network.depth}. If it loops by itself, latent.loops_key must name the "
            "key in its config that counts the loops; if not, leave that out."
        )


def _sharing(module: M, *also: object) -> M:
    kept = chain(module.parameters(), module.buffers(), also)
    return deepcopy(module, {id(part): part for part in kept})
