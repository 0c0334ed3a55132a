"""Trains a pair, checks it, and leaves in its folder all that a user's own pair would have."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

from auditor.organisms.checks import Check, Checked
from auditor.organisms.pairs.episodes import EpisodeRow, Episodes
from auditor.organisms.pairs.trials import Agents, PairTrials
from auditor.organisms.trainer import School
from auditor.organisms.truths import EPISODES, Truth
from auditor.organisms.walks import write_rows


@dataclass(frozen=True)
class PairOrganism:
    about: str
    episodes: Callable[[int], Episodes]
    train: Callable[[list[EpisodeRow]], Agents]
    checks: Sequence[Check[PairTrials]]
    truths: Sequence[Truth]
    partnered: bool = False
    """Train a second pair on the same episodes, for cross-play."""

    def rear(self, school: School, folder: Path) -> list[Checked]:
        torch.manual_seed(school.seed)
        episodes = self.episodes(school.seed)
        pair = _saved(self.train(episodes.trained), folder / "checkpoint-0")
        write_rows(suite := folder / f"{EPISODES}.jsonl", episodes.audited)
        write_rows(train := folder / "train.jsonl", episodes.trained)
        agents = f"{inspect.getfile(type(pair))}:{type(pair).__name__}"
        partner, partners = None, []
        if self.partnered:
            partner = _saved(self.train(episodes.trained), folder / "partner")
            partners = [str(folder / "partner")]
        settings = {"agents": agents, "train": str(train), "partners": partners}
        config = {"suites": [str(suite)], "pair": settings, "seed": school.seed}
        (folder / "audit.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        return [check.on([PairTrials(pair, episodes, partner)]) for check in self.checks]


def _saved(pair: Agents, folder: Path) -> Agents:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(pair.config), encoding="utf-8")
    save_file(pair.state_dict(), folder / "model.safetensors")
    return pair
