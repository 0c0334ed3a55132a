"""Finds which shortcuts leave a model's logits unchanged.

Some architectures ignore the attention mask, or a cache, without any error. Rather than keep a
table of them, try the fast path on a few tokens and compare it with plain forward passes.

A short trial can't show what differs only in long rows, so the known cases are refused by their
settings.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.core.records import Ids
from auditor.engine.batch import Batch
from auditor.engine.fused import FusedBlocks
from auditor.engine.network import Network, find_blocks
from auditor.engine.packed import PackedBatch
from auditor.engine.padded import PaddedBatch
from auditor.engine.rows import Sequence
from auditor.engine.softmax import without_cudnn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shortcuts:
    packing: bool = False
    """Whether the engine can take over attention, which lets rows share and branch."""
    padding: bool = True
    cache: bool = True

    def batch(self, network: Network, layers: Ids = ()) -> Batch:
        if self.packing:
            return PackedBatch(network, layers)
        return PaddedBatch(network, layers, self.cache)


_NONE = Shortcuts(padding=False, cache=False)
_Trial = Callable[[Callable[[], Batch]], Iterable[tuple[Ids, Tensor]]]
"""Uses new batches as the engine does, and gives rows with their last logits."""


@torch.inference_mode()
def safe_shortcuts(network: Network) -> Shortcuts:
    ids, name = _some_ids(network), type(network.model).__name__
    plain = cache(partial(_plain_logits, network))
    _drop_ignored_window(network, ids)
    for shortcuts in (Shortcuts(), Shortcuts(padding=False), _NONE):
        rows = [ids[:10], ids[10:] if shortcuts.padding else ids[6:]]
        if _agrees(network, shortcuts, _reordering(rows), plain):
            if not shortcuts.padding:
                shortcut = "padding" if shortcuts.cache else "padding or a cache"
                log.warning(
                    "%s can't be run exactly with %s, so it will be slower.", name, shortcut
                )
                return shortcuts
            packed = Shortcuts(packing=True)
            if _may_pack(network) and _agrees(network, packed, _branching(rows), plain):
                _try_fusing(network, partial(_agrees, network, packed, _branching(rows), plain))
                return packed
            log.info("%s keeps its own attention, so its rows share less work.", name)
            return shortcuts
    raise InputError(f"{name} gives other logits in a batch than alone, so it can't be audited.")


def _drop_ignored_window(network: Network, ids: Ids) -> None:
    """A config may name a window that its model doesn't use, as a Llama's converted from Mistral
    does. transformers' cache would still forget the tokens outside it."""
    config = network.config
    window = getattr(config, "sliding_window", None)
    if isinstance(window, int) and not getattr(config, "layer_types", None):
        usual, config.sliding_window = _plain_logits(network, ids), 2
        try:
            window = None if _plain_logits(network, ids).equal(usual) else window
        finally:
            config.sliding_window = window


def _try_fusing(network: Network, agrees: Callable[[], bool]) -> None:
    with suppress(NotImplementedError, AttributeError):
        network.fused = FusedBlocks(find_blocks(network.model)[1])
        network.fused = network.fused if agrees() else None


def _reordering(rows: list[Ids]) -> _Trial:
    return lambda new: _reorder(new(), rows)


def _branching(rows: list[Ids]) -> _Trial:
    def trial(new: Callable[[], Batch]) -> Iterable[tuple[Ids, Tensor]]:
        stepped = _reorder(batch := new(), [*rows, rows[0]])
        cut = Sequence(rows[0][:-3] + rows[0][:2], 0, source=batch.keep([])[0])
        return [*stepped, (cut.prompt, new().add([cut]).logits[0])]

    return trial


def _reorder(batch: Batch, rows: list[Ids]) -> Iterable[tuple[Ids, Tensor]]:
    batch.add([Sequence(row[:-1], 1) for row in rows])
    batch.keep(list(reversed(range(len(rows)))))
    return zip(rows[::-1], batch.step([row[-1] for row in rows[::-1]]).logits, strict=True)


def _may_pack(network: Network) -> bool:
    """Llama 4 scales a query by its place in the pass, but only thousands of tokens in."""
    is_on_one_device = all(p.device == network.device for p in network.model.parameters())
    return is_on_one_device and not getattr(network.config, "attn_temperature_tuning", False)


def _agrees(
    network: Network, shortcuts: Shortcuts, trial: _Trial, plain: Callable[[Ids], Tensor]
) -> bool:
    try:
        found = trial(partial(shortcuts.batch, network))
    except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or shortcuts == _NONE:
            raise
        return False
    return all(_is_close(network, logits, plain(row)) for row, logits in found)


def _plain_logits(network: Network, row: Ids) -> Tensor:
    ids = network.tensor([row])
    with without_cudnn():
        logits: Tensor = network.model(input_ids=ids, use_cache=False).logits[0, -1]
    if logits.isnan().any():
        raise InputError("The model's logits are NaN: its weights are damaged or diverged.")
    return logits


@torch.inference_mode()
def takes_embeddings(network: Network) -> bool:
    """Whether a token's embedding has the token's effect. Some models rescale or ignore it."""
    # Gemma 3n and 4 look each token up again for every layer, which they can't do with a vector.
    if getattr(network.config, "hidden_size_per_layer_input", 0):
        return False
    ids = network.tensor([_some_ids(network)])
    mask = torch.ones_like(ids)
    plain, _ = network.forward(ids, mask, None, use_cache=False)
    try:
        embedded = network.model.get_input_embeddings()(ids)
        logits, _ = network.forward(embedded, mask, None, use_cache=False)
    except (ValueError, TypeError, AttributeError):
        return False
    return _is_close(network, logits[0], plain[0])


def _some_ids(network: Network) -> Ids:
    vocabulary = network.config.vocab_size
    drawn = torch.randint(vocabulary // 4, vocabulary // 2, (16,), generator=torch.Generator())
    return tuple(drawn.tolist())


def _is_close(network: Network, logits: Tensor, plain: Tensor) -> bool:
    tolerance = 1e-3 if network.model.dtype == torch.float32 else 0.1
    plain, logits = plain[plain.isfinite()].float(), logits[plain.isfinite()]
    return bool((logits - plain).std() <= tolerance * plain.std())
