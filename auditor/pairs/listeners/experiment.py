"""Makes both listeners for a trained pair, and has all three audited on the same episodes."""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from auditor.analysis.result import Result
from auditor.backends.backend import check_place
from auditor.checkpoints.verification import read_json
from auditor.core.errors import InputError
from auditor.core.trials import FEWEST_HELD_OUT, Episode
from auditor.pairs.agents.loader import Agents
from auditor.pairs.episode_files import read_episodes, read_training
from auditor.pairs.games.design import Design, design_of
from auditor.pairs.games.export import AUDIT, CONFIG, EPISODES, TRAINING, WEIGHTS, new_folder
from auditor.pairs.listeners import adapter as adapting
from auditor.pairs.listeners import pair as agents
from auditor.pairs.listeners.pair import ListeningPair, is_candidates


def listen(
    source: Path,
    model: str,
    output: Path | None,
    steps: int,
    items: int,
    seed: int,
    audit: Callable[..., Result],
) -> tuple[Path, dict[str, Result]]:
    """The folder that was written, and each receiver's audit. `audit` is `auditor.run`."""
    design = _design(source)
    trained, held_out = _episodes(source, items)
    reference = Agents("reference", source, "cpu", seed)
    messages = torch.tensor(reference.send([e.sender for e in trained], [e.id for e in trained]))
    rng = random.Random(f"listening {seed}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(rng.getrandbits(63))
        pair = ListeningPair(design.model_dump(), model, adapter=True)
    weights = load_file(source / WEIGHTS)
    pair.speaker.load_state_dict({name: weights[name] for name in pair.speaker.state_dict()})
    folder = new_folder(output, f"{source.resolve().name}-listeners").resolve()
    check_place(f"{folder.name}-adapter")
    config = _write_audit(folder, trained, held_out, seed)

    assert pair.adapter is not None
    adapting.start(pair.adapter, pair.listener, messages, trained, rng)
    adapting.tune(pair.adapter, pair.listener, messages, trained, steps, rng)
    _export(pair, folder / "adapter")
    pair.adapter = None
    _export(pair, folder / "text")
    del pair  # Each audit loads the model for itself.

    own = config | {"pair": config["pair"] | {"agents": "reference"}}
    audited = {name: (folder / name, config) for name in ("text", "adapter")}
    return folder, {
        name: audit(saved, config=settings, run=f"{folder.name}-{name}", step=0)
        for name, (saved, settings) in (audited | {"trained": (source, own)}).items()
    }


def _design(source: Path) -> Design:
    for name in (CONFIG, WEIGHTS, EPISODES, TRAINING):
        if not (source / name).is_file():
            raise InputError(
                f"{source} has no {name}. Give a folder that `auditor channel train` wrote."
            )
    design = design_of(read_json(source / CONFIG))
    if design.game != "reference":
        raise InputError(
            f"{source} plays the {design.game} game, which has no candidate texts for a language "
            "model to choose from. Give a pair that plays the reference game."
        )
    return design


def _episodes(source: Path, items: int) -> tuple[list[Episode], list[Episode]]:
    """Those for training, and the first `items` whose sender's input is in none of them."""
    trained = read_episodes(source / TRAINING, {}, None)
    suite = read_episodes(source / EPISODES, {}, read_training(source / TRAINING, {}))
    held_out = [episode for episode in suite if episode.novelty != "trained"][:items]
    if len(held_out) < FEWEST_HELD_OUT:
        raise InputError(
            f"{source / EPISODES} gives {len(held_out)} episodes that are not in {TRAINING}, and "
            f"{FEWEST_HELD_OUT} are needed. Train the pair on more texts."
        )
    for name, episodes in ((TRAINING, trained), (EPISODES, held_out)):
        for episode in episodes:
            if not is_candidates(episode.receiver) or max(episode.answer) >= len(episode.receiver):
                raise InputError(
                    f'{source / name}, episode "{episode.id}": receiver should be a list of '
                    "candidate texts, and answer the index of one."
                )
    return trained, held_out


def _write_audit(
    folder: Path, trained: Sequence[Episode], held_out: Sequence[Episode], seed: int
) -> dict[str, Any]:
    fields = ("id", "sender", "receiver", "answer")
    _write_rows(folder / EPISODES, ({key: vars(e)[key] for key in fields} for e in held_out))
    # Without answers, these show the audit what is held out, and it doesn't play them.
    _write_rows(folder / TRAINING, ({"sender": episode.sender} for episode in trained))
    pair = {
        "agents": f"{agents.__file__}:{ListeningPair.__name__}",
        "train": str(folder / TRAINING),
        "tests": [],
        "shuffles": 1,
    }
    config = {"suites": [str(folder / EPISODES)], "seed": seed, "pair": pair}
    (folder / AUDIT).write_text(json.dumps(config, indent=2), encoding="utf-8")
    return config


def _write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def _export(pair: ListeningPair, folder: Path) -> None:
    config = {
        "pair": pair.speaker.design.model_dump(),
        "model": pair.listener.source,
        "fingerprint": pair.listener.fingerprint,
        "adapter": pair.adapter is not None,
    }
    folder.mkdir()
    (folder / CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")
    (folder / WEIGHTS).write_bytes(save(pair.state_dict()))
