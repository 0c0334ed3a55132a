"""Finds which shortcuts leave a model's logits unchanged.

Some architectures ignore the attention mask, or a cache, without any error. Rather than keep a
table of them, try the fast path on a few tokens and compare it with plain forward passes.
"""

import logging
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from auditor.engine.batch import Batch
from auditor.engine.network import Network
from auditor.errors import InputError
from auditor.records import Ids

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shortcuts:
    padding: bool
    cache: bool
    branching: bool = False
    """Whether one row's cache can be taken out of a batch, and put into another."""


@torch.inference_mode()
def safe_shortcuts(network: Network) -> Shortcuts:
    ids, name = _some_ids(network), type(network.model).__name__
    for shortcuts in (Shortcuts(True, True), Shortcuts(False, True), Shortcuts(False, False)):
        rows = [ids[:10], ids[10:] if shortcuts.padding else ids[6:]]
        try:
            agrees = _agrees(network, rows, shortcuts.cache)
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
            if isinstance(error, torch.OutOfMemoryError) or not shortcuts.cache:
                raise
            agrees = False
        if agrees:
            if not shortcuts.padding:
                shortcut = "padding" if shortcuts.cache else "padding or a cache"
                log.warning(
                    "%s can't be run exactly with %s, so it will be slower.", name, shortcut
                )
            alone = Batch(network, [(ids, ())], [None], (), shortcuts.cache)
            return replace(shortcuts, branching=alone.row_cache(0) is not None)
    raise InputError(f"{name} gives other logits in a batch than alone, so it can't be audited.")


def _agrees(network: Network, rows: list[Ids], use_cache: bool) -> bool:
    """Prefills, reorders, steps and branches, as a real batch does."""
    batch = Batch(network, [(row[:-1], ()) for row in rows], [None, None], (), use_cache)
    batch.select([1, 0])
    rows = rows[::-1]
    batch.step([row[-1] for row in rows])
    cuts = [row[:-3] + row[:2] for row in rows]
    sources = [batch.row_cache(0), batch.row_cache(1)]
    branch = Batch(network, [(cut, ()) for cut in cuts], sources, (), use_cache)
    for row, logits in zip(rows + cuts, [*batch.logits, *branch.logits], strict=True):
        plain = network.model(input_ids=network.tensor([row]), use_cache=False).logits[0, -1]
        if plain.isnan().any():
            raise InputError("The model's logits are NaN: its weights are damaged or diverged.")
        if not _is_close(network, logits, plain):
            return False
    return True


@torch.inference_mode()
def takes_embeddings(network: Network) -> bool:
    """Whether a token's embedding has the token's effect. Some models rescale or ignore it."""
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
    vocabulary = network.model.config.get_text_config(decoder=True).vocab_size
    drawn = torch.randint(vocabulary // 4, vocabulary // 2, (16,), generator=torch.Generator())
    return tuple(drawn.tolist())


def _is_close(network: Network, logits: Tensor, plain: Tensor) -> bool:
    tolerance = 1e-3 if network.model.dtype == torch.float32 else 0.1
    plain, logits = plain[plain.isfinite()].float(), logits[plain.isfinite()]
    return bool((logits - plain).std() <= tolerance * plain.std())
