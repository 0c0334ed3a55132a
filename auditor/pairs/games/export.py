"""Writes a pair's folder: its weights, its episodes and the config that audits it."""

import json
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from safetensors.torch import save

from auditor.core.errors import InputError
from auditor.pairs.games.design import Design
from auditor.pairs.games.game import Game, episodes
from auditor.pairs.games.pair import ReferencePair
from auditor.pairs.games.trainer import train

CONFIG, WEIGHTS = EXPORTED = "config.json", "model.safetensors"
EPISODES, TRAINING, AUDIT = "episodes.jsonl", "train.jsonl", "audit.json"


def new_folder(wanted: Path | None, stem: str) -> Path:
    """`wanted` if it is new or empty; or by default the first free of stem, stem-2 and so on."""
    names = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    folder = wanted or next(name for name in names if not name.exists())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Remove it, or give -o a new folder.")
    except OSError as error:
        raise InputError(f"Can't make the folder {folder}: {error.strerror}.") from None
    return folder


def write_episodes(
    folder: Path, game: Game, suites: Mapping[str, int], receivers: int, seed: int, **pair: object
) -> None:
    """`suites` has each suite file's number of candidates, and `pair` adds to the config."""
    for name, candidates in suites.items():
        _write_rows(folder / name, episodes(game.held_out, candidates, receivers, seed))
    trained = episodes(game.trained, min(suites.values()), receivers, seed)
    _write_rows(folder / TRAINING, trained)
    # Absolute, because a config's paths are read from wherever the command is run.
    *files, training = (str((folder / name).absolute()) for name in (*suites, TRAINING))
    config = {"suites": files, "pair": {"agents": "reference", "train": training, **pair}}
    (folder / AUDIT).write_text(json.dumps(config, indent=2))


def write_trained(
    folder: Path, design: Design, game: Game, steps: int, seed: int, checkpoints: int = 0
) -> None:
    """The checkpoints are evenly spaced, and the last is the finished pair."""
    saved = {steps * number // checkpoints for number in range(1, checkpoints + 1)}
    for step, pair in train(design, game.trained, steps, seed):
        if step in saved:
            export(pair, folder / f"checkpoint-{step}")
    export(pair, folder)


def export(pair: ReferencePair, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / CONFIG).write_text(pair.design.model_dump_json(indent=2), encoding="utf-8")
    # Half precision halves the file. It is these rounded weights that are audited.
    halved = {k: v.half() if v.is_floating_point() else v for k, v in pair.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save(halved))


def kilobytes(folder: Path) -> float:
    """Of the pair itself, without its episodes."""
    return sum((folder / name).stat().st_size for name in EXPORTED) / 1000


def _write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
