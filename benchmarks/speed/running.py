"""Runs the contests that the named rows need, and describes the machine."""

import os
import platform
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.contest import Contest, Setting, Turn
from benchmarks.speed.rows import row
from benchmarks.speed.turns import in_own_process, take_turns

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
USUAL = {"cpu": (MODEL, "float32"), "cuda": ("random-1b", "bfloat16")}
CONTESTS = {
    "generation:early_answers": ("engine", "careful", "memory"),
    "generation:early_answers_in_bfloat16": ("bfloat16",),
    "generation:long_chains": ("chains",),
    "generation:mixed_sizes": ("mixed",),
    "generation:decoding": ("decoding",),
    "generation:capture": ("capture",),
    "probing:contest": ("probes",),
    "gmean:contest": ("gmean",),
    "text:contest": ("text-cpu", "text-auroc"),
    "audits:overhead": ("audit",),
    "served:contest": ("served",),
    "audits:scale": ("scale",),
}
NAMES = {
    "cpu": [n for names in CONTESTS.values() for n in names],
    "cuda": ["engine", "careful", "memory", "decoding", "capture"],
}
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def run(
    names: Collection[str], model: str | None, device: str, repeats: int, only: Collection[str]
) -> dict[str, Any]:
    threads = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
    os.environ.update(dict.fromkeys(THREADS, str(threads)))
    model, dtype = model or USUAL[device][0], USUAL[device][1]
    machine = {"device": _device_name(device), "threads": threads, "model": model}
    held, rates = [], {}
    with TemporaryDirectory() as folder:
        setting = Setting(model, device, Path(folder), dtype)
        if model.startswith("random-"):  # In another process, which gives the card back.
            from benchmarks.speed.models import random

            setting = replace(setting, model=in_own_process(random, setting, MODEL))
        contests = [
            resolve_name(f"benchmarks.speed.{builder}")(setting)
            for builder, own in CONTESTS.items()
            if set(own) & set(names)
        ]
        for contest in contests:
            targets = [target for target in contest.targets if target.name in names]
            print(", ".join(dict.fromkeys(target.name for target in targets)), file=sys.stderr)
            wanted = {name for target in targets for name in (target.ours, *target.peers)}
            entries = {
                name: entry
                for name, entry in contest.entries.items()
                if name in wanted and (not only or name.partition(",")[0] in only)
            }
            taken = take_turns(entries, repeats, targets)
            ran = [entries[name] for name, turns in taken.items() if not isinstance(turns, str)]
            # A rate taken at a slow moment would flatter every share, so the best one counts.
            for own in {entry.dtype for entry in ran if entry.flops}:
                rates[own] = max(rates.get(own, 0), _rate(device, own))
            held.append((contest, targets, taken))
        # Before the folder goes, since a check may read what a turn stored there.
        rows = [
            row(contest, target, _with_shares(contest, taken, rates))
            for contest, targets, taken in held
            for target in targets
        ]
    rate = rates.get(dtype)
    return {"rows": rows, "machine": machine | {"gflops": rate and rate / 1e9, "repeats": repeats}}


def _rate(device: str, dtype: str) -> float:
    from benchmarks.speed.rate import multiply_rate

    return in_own_process(multiply_rate, device, dtype)


def _with_shares(
    contest: Contest, taken: Mapping[str, list[Turn] | str], rates: Mapping[str, float]
) -> dict[str, list[Turn] | str]:
    return {
        name: [
            replace(turn, share=entry.flops / turn.seconds / rates[entry.dtype]) for turn in turns
        ]
        if (entry := contest.entries[name]).flops and not isinstance(turns, str)
        else turns
        for name, turns in taken.items()
    }


def _device_name(device: str) -> str:
    if device == "cpu":
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return named[1] if named else platform.machine()
    import torch

    if not torch.cuda.is_available():
        sys.exit("--device cuda needs a GPU, and torch sees none.")
    return torch.cuda.get_device_name()
