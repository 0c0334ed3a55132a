"""The reference games, by the real command. `python -m benchmarks.channel SEED` sets a seed."""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from auditor.channels import Architecture
from tests.servers import AUDITOR

_DEFAULT = "--dim 8 --candidates 4"
_LEAST_SUCCESS = {
    _DEFAULT: 0.95,
    **{f"--sender {s} --receiver {r}": 0.9 for s, r in product(get_args(Architecture), repeat=2)},
    "--candidates 16": 0.9,
    "--game routing --dim 16": 0.98,
    "--game compression --dim 16": 0,  # Reported beside a plain code, with no target.
}


def run(seed: int = 3) -> list[dict[str, object]]:
    """The agents' sizes and training were chosen on other seeds."""
    return [_row(options, least, seed) for options, least in _LEAST_SUCCESS.items()]


def _row(options: str, least: float, seed: int) -> dict[str, object]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    command = [AUDITOR, "channel", "train", *options.split(), "--seed", str(seed), "-o", "pair"]
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        printed = json.loads(subprocess.check_output([*command, "--json"], cwd=folder, env=env))
        seconds = time.perf_counter() - start
        exported = (Path(folder, "pair", name) for name in ("config.json", "model.safetensors"))
        kilobytes = sum(file.stat().st_size for file in exported) / 1000
    value = {row["metric"]: row["value"] for row in printed["metrics"]}
    success, shuffled = value["success"], value["success_shuffled"]
    met = success >= least and kilobytes < 300 and value["reproducibility"] == 1
    met &= value["training_overlap"] == 0
    if options == _DEFAULT:
        met &= abs(shuffled - 0.25) <= 0.03 and seconds < 60
    note = ""
    if beside := printed.get("compression"):
        note = "{entropy_bits:.1f} bits in {message_bits}; plain code {plain_code[value]:.3f}"
        note = note.format(**beside)
    return {
        "options": options,
        "success": success,
        "shuffled": shuffled,
        "unseen words": value["success_unseen_words"],
        "reproducibility": value["reproducibility"],
        "KB": kilobytes,
        "seconds": seconds,
        "note": note,
        "met": met,
    }


if __name__ == "__main__":
    print(json.dumps({"rows": run(*map(int, sys.argv[1:]))}, indent=2))
