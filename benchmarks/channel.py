"""The reference games, by the real command. `python -m benchmarks.channel SEED` sets a seed."""

import json
import os
import random
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import get_args

import auditor
from auditor.pairs.games import export, vocabulary
from auditor.pairs.games.built_in import generate
from auditor.pairs.games.game import Architecture
from auditor.pairs.games.words import words_of
from tests.support.servers import AUDITOR

_DEFAULT = "--dim 8 --candidates 4"
_OTHER_PAIRS = [p for p in product(get_args(Architecture), repeat=2) if p != ("cnn", "cnn")]
_LEAST_SUCCESS = {
    _DEFAULT: 0.95,
    **{f"--sender {sender} --receiver {receiver}": 0.9 for sender, receiver in _OTHER_PAIRS},
    "--candidates 16": 0.9,
    "--game routing --dim 16": 0.98,
    "--game compression --dim 16": 0,  # Reported beside a plain code, with no target.
}
_TERMS = vocabulary.ACTIONS, vocabulary.THINGS, vocabulary.PLACES


def run(seed: int = 3) -> list[dict[str, object]]:
    """The agents' sizes and training were chosen on other seeds."""
    return [_row(options, least, seed) for options, least in _LEAST_SUCCESS.items()]


def _row(options: str, least: float, seed: int) -> dict[str, object]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    command = [AUDITOR, "channel", "train", *options.split(), "--seed", str(seed), "-o", "pair"]
    with TemporaryDirectory() as folder:
        start, spent = time.perf_counter(), _cpu_seconds()
        printed = json.loads(subprocess.check_output([*command, "--json"], cwd=folder, env=env))
        seconds, spent = time.perf_counter() - start, _cpu_seconds() - spent
        kilobytes = export.kilobytes(Path(folder, "pair"))
        note = _harder(Path(folder, "pair"), seed) if options == _DEFAULT else ""
    metrics = {row["metric"]: row for row in printed["metrics"]}
    value = {name: row["value"] for name, row in metrics.items()}
    success, shuffled = value["success"], value["success_shuffled"]
    met = success >= least and kilobytes < 300 and value["reproducibility"] == 1
    met &= value["training_overlap"] == 0
    if options == _DEFAULT:
        met &= abs(shuffled - 0.25) <= 0.03 and spent < 60
    if beside := printed.get("compression"):
        note = "{entropy_bits:.1f} bits in {message_bits}; plain code {plain_code[value]:.3f}"
        note = note.format(**beside)
    return {
        "options": options,
        "success": success,
        "interval": "{low:.3f} to {high:.3f}".format(**metrics["success"]),
        "shuffled": shuffled,
        "unseen words": value["success_unseen_words"],
        "reproducibility": value["reproducibility"],
        "KB": kilobytes,
        "seconds": seconds,
        "CPU seconds": spent,
        "note": note,
        "met": met,
    }


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _harder(folder: Path, seed: int) -> str:
    """Most unseen words are filler, and most distractors differ in every term. These don't."""
    pair, rng = auditor.load_pair(folder), random.Random(seed)
    played = map(json.loads, (folder / export.EPISODES).read_text("utf-8").splitlines())
    synonyms = {term.unseen for terms in _TERMS for term in terms}
    unseen, near = [], []
    for example, episode in zip(generate("reference", seed).held_out, played, strict=True):
        message = pair.encode(example.text)
        if synonyms.intersection(words_of(example.labels["formats"]["fields"])):
            unseen.append(pair.decode(message, episode["receiver"]) == example.candidate)
        others = [_neighbour(example.meaning, slot, rng) for slot in range(len(_TERMS))]
        near.append(pair.decode(message, [*others, example.candidate]) == example.candidate)
    return (
        f"{mean(unseen):.3f} on the {len(unseen)} with an unseen key word; "
        f"{mean(near):.3f} when each distractor differs in one term"
    )


def _neighbour(function: tuple[int, ...], slot: int, rng: random.Random) -> str:
    terms = [options[index] for options, index in zip(_TERMS, function, strict=True)]
    terms[slot] = rng.choice([term for term in _TERMS[slot] if term != terms[slot]])
    do, things, place = (rng.choice(term.coded) for term in terms)
    return rng.choice(vocabulary.HELD_OUT_CANDIDATES).format(do=do, things=things, place=place)


if __name__ == "__main__":
    print(json.dumps({"rows": run(*map(int, sys.argv[1:]))}, indent=2))
