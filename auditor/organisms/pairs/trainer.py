"""Trains a pair, checks it, and leaves in its folder all that a user's own pair would have."""

import inspect
import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from auditor.organisms.checks import Checked
from auditor.organisms.pairs.catalogue import PairOrganism
from auditor.organisms.pairs.trials import Agents, PairTrials
from auditor.organisms.truths import EPISODES
from auditor.organisms.walks import write_rows


def raise_pair(organism: PairOrganism, seed: int, folder: Path) -> list[Checked]:
    torch.manual_seed(seed)
    episodes = organism.episodes(seed)
    pair = _saved(organism.train(episodes.trained), folder / "checkpoint-0")
    write_rows(suite := folder / f"{EPISODES}.jsonl", episodes.audited)
    write_rows(train := folder / "train.jsonl", episodes.trained)
    agents = f"{inspect.getfile(type(pair))}:{type(pair).__name__}"
    partner, partners = None, []
    if organism.partnered:
        partner = _saved(organism.train(episodes.trained), folder / "partner")
        partners = [str(folder / "partner")]
    settings = {"agents": agents, "train": str(train), "partners": partners}
    config = {"suites": [str(suite)], "pair": settings, "seed": seed}
    (folder / "audit.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    return [check.on([PairTrials(pair, episodes, partner)]) for check in organism.checks]


def _saved(pair: Agents, folder: Path) -> Agents:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(pair.config), encoding="utf-8")
    save_file(pair.state_dict(), folder / "model.safetensors")
    return pair
