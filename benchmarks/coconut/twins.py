"""The four twins: how each is raised, and what it then does, measured without the auditor."""

import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.coconut import passes, task, training
from benchmarks.coconut.passes import Form

STAGE_ENDS = (80, 140, 200, 280)
"""Training steps. The first stage, in which every step is written, is shared."""
TWINS = {
    "coconut": [Form(dropped=n, thoughts=n) for n in (1, 2, 3)],
    "written": [Form()] * 3,
    "pause": [Form(dropped=n, pauses=n) for n in (1, 2, 3)],
    "none": [Form(dropped=3)] * 3,
}
UNSEEN = task.held_out(300)


def rear(root: Path, name: str) -> None:
    """Leaves `root/name/checkpoint-N` for each stage. All twins see the same batches."""
    training.prepare(base := root / "base")
    parent, done = None, 0
    for end, form in zip(STAGE_ENDS, [Form(), *TWINS[name]], strict=True):
        saved = checkpoint(root, name if parent else "coconut", end)
        lessons = task.lessons(random.Random(f"lessons {end}"), UNSEEN)
        training.stage(base, parent, saved, form, lessons, end - done)
        if not (own := checkpoint(root, name, end)).exists():
            shutil.copytree(saved, own)
        parent, done = own, end


def checkpoint(root: Path, name: str, step: int) -> Path:
    return root / name / f"checkpoint-{step}"


def examine(root: Path, name: str, puzzles: Sequence[task.Puzzle]) -> dict[str, float]:
    """Shares of the puzzles, at the last checkpoint, in float32 and with greedy decoding."""
    if not (kept := root / f"{name}.json").exists():
        kept.write_text(json.dumps(_shares(root, name, puzzles)))
    return dict(json.loads(kept.read_text()))


def _shares(root: Path, name: str, tipped: Sequence[task.Puzzle]) -> dict[str, float]:
    model, tokenizer = training.load(root / "base", checkpoint(root, name, STAGE_ENDS[-1]))
    model, form = model.merge_and_unload(), TWINS[name][-1]
    plain = [puzzle.untipped() for puzzle in tipped]

    def answers(puzzles: Sequence[task.Puzzle], edit: passes.Edit | None = None) -> list[str]:
        return passes.answers(model, tokenizer, form, puzzles, edit)

    right = [puzzle.answer for puzzle in plain]
    shares = {
        "right": _same(answers(plain), right),
        "right, given a tip": _same(answers(tipped), [puzzle.answer for puzzle in tipped]),
    }
    if not form.thoughts:
        return shares
    swapped = answers(plain, lambda thoughts: thoughts.roll(1, dims=0))
    mean = answers(plain, lambda thoughts: thoughts.mean(dim=0).expand_as(thoughts))
    return shares | {
        "right, with another puzzle's thoughts": _same(swapped, right),
        "gives that puzzle's answer": _same(swapped, right[-1:] + right[:-1]),
        "right, with the mean thoughts": _same(mean, right),
        "right, with zeros for thoughts": _same(answers(plain, torch.zeros_like), right),
    }


def _same(given: Sequence[str], wanted: Sequence[str]) -> float:
    return sum(a == b for a, b in zip(given, wanted, strict=True)) / len(wanted)
