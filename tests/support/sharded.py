"""Checkpoints of `torch.distributed.checkpoint`, written by torch's own planner and writer."""

import torch
from torch.distributed.checkpoint import DefaultSavePlanner, FileSystemWriter
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem
from torch.distributed.checkpoint.planner import WriteItemType as Kind


class _Rank(DefaultSavePlanner):
    """Holds its share of each tensor's rows, as under FSDP, or of its columns."""

    def __init__(self, rank, ranks):
        super().__init__()
        self._rank, self._ranks, self._blocks = rank, ranks, {}

    def create_local_plan(self):
        whole, items = super().create_local_plan(), []
        for item in whole.items:
            tensor = self.state_dict[name := item.index.fqn]
            if not item.tensor_data or not tensor.ndim:
                items += [] if self._rank else [item]
                continue
            axis = 1 if name.endswith(("o_proj.weight", "wo.weight")) else 0
            blocks = tensor.tensor_split(self._ranks, axis)
            self._blocks[name], offsets = blocks[self._rank].clone(), [0] * tensor.ndim
            offsets[axis] = sum(block.shape[axis] for block in blocks[: self._rank])
            chunk = ChunkStorageMetadata(torch.Size(offsets), self._blocks[name].shape)
            data = TensorWriteData(chunk, item.tensor_data.properties, tensor.shape)
            items.append(WriteItem(MetadataIndex(name, offsets), Kind.SHARD, tensor_data=data))
        return SavePlan(items, planner_data=whole.planner_data)

    def lookup_object(self, index):
        return self._blocks.get(index.fqn, self.state_dict[index.fqn])


def save(state, folder, ranks=3):
    """Each rank in turn, in one process."""
    planners = [_Rank(rank, ranks) for rank in range(ranks)]
    writers = [FileSystemWriter(folder, sync_files=False) for _ in planners]
    folder.mkdir(parents=True, exist_ok=True)
    for rank, (planner, writer) in enumerate(zip(planners, writers, strict=True)):
        planner.set_up_planner(state, is_coordinator=not rank)
        writer.set_up_storage_writer(not rank, rank=rank)
    plans, index = planners[0].create_global_plan([p.create_local_plan() for p in planners])
    each = zip(writers, writers[0].prepare_global_plan(plans), planners, strict=True)
    writers[0].finish(index, [w.write_data(plan, planner).value() for w, plan, planner in each])
    return folder


def with_optimizer(weights):
    """As torchtitan saves: the model's tensors at the top, and all else in the same files."""
    moments = {k: {"exp_avg": torch.rand(4, *v.shape)} for k, v in weights.items()}
    return weights | {"optimizer": {"state": moments}, "train_state": {"step": torch.tensor(5)}}
