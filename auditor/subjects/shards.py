"""Gathers a model's tensors from `.distcp` files, under the names that transformers gives them."""

import re
from collections.abc import Collection
from pathlib import Path

import torch
from torch.distributed.checkpoint import metadata
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader, _StorageInfo
from transformers import PreTrainedModel

from auditor.checkpoints import distcp
from auditor.subjects import torchtitan

# DDP, torch.compile, activation checkpointing and FSDP each put a name of their own in the keys.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")


def read(folder: Path, empty: PreTrainedModel, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """`empty` has the architecture. Its config is untied if the checkpoint's embeddings differ."""
    saved = distcp.tensors(folder)
    plain = {_WRAPPERS.sub("", name): name for name in saved}
    inputs = empty.get_input_embeddings()
    own = next(f"{name}.weight" for name, part in empty.named_modules() if part is inputs)
    is_titans = not _prefixes(plain, own)
    prefixes = _prefixes(plain, torchtitan.EMBEDDING if is_titans else own)
    if not prefixes:
        raise ValueError(
            f"it has no {own}, and its names, such as {min(plain, default='')!r}, are neither "
            "those of transformers nor of torchtitan. Check model.base, or convert it"
        )
    if len(prefixes) > 1:
        raise ValueError(f"it holds several models ({', '.join(map(repr, prefixes))})")
    inside = {k.removeprefix(prefixes[0]): v for k, v in plain.items() if k.startswith(prefixes[0])}
    # A trainer may keep a counter or a random state at the same level as the model.
    names = {k: v for k, v in inside.items() if "." in k or k in empty.state_dict()}
    loaded = _gather(folder, {name: saved[name] for name in names.values()}, dtype)
    weights = {name: loaded.pop(stored) for name, stored in names.items()}
    if is_titans:
        weights = torchtitan.converted(weights, empty.config)
    head = weights.get("lm_head.weight")
    if head is not None and not torch.equal(head, weights[own]):
        empty.config.tie_word_embeddings = False
    return weights


def _prefixes(names: Collection[str], embedding: str) -> list[str]:
    return sorted(n.removesuffix(embedding) for n in names if f".{n}".endswith(f".{embedding}"))


def _gather(
    folder: Path, saved: dict[str, distcp.Sharded], dtype: torch.dtype
) -> dict[str, torch.Tensor]:
    """With torch's planner and reader, but not its `load`, which would run the index."""
    index, tensors = metadata.Metadata({}, storage_data={}), {}
    for name, tensor in saved.items():
        kind, chunks = getattr(torch, tensor.dtype), []
        for piece in tensor.pieces:
            offsets = torch.Size(piece.offsets)
            chunks.append(metadata.ChunkStorageMetadata(offsets, torch.Size(piece.sizes)))
            index.storage_data[metadata.MetadataIndex(name, offsets)] = _StorageInfo(
                piece.file, piece.start, piece.end - piece.start, piece.transforms
            )
        index.state_dict_metadata[name] = metadata.TensorStorageMetadata(
            metadata.TensorProperties(kind), torch.Size(tensor.shape), chunks
        )
        # Trainers keep float32 matrices, which would take twice the memory that the audit needs.
        is_matrix = kind == torch.float32 and len(tensor.shape) > 1
        tensors[name] = torch.empty(tensor.shape, dtype=dtype if is_matrix else kind)
    reader, planner = FileSystemReader(folder), DefaultLoadPlanner(flatten_state_dict=False)
    planner.set_up_planner(tensors, index, is_coordinator=True)
    reader.set_up_storage_reader(index, is_coordinator=True)
    reader.read_data(planner.create_local_plan(), planner).wait()
    return tensors
