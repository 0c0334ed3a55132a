"""What `standard` stores at an 8B model's shape, and whether a dry run foretells disk and memory.

The thin model has Qwen3-8B's width and depth, which alone decide the size of its states, and next
to no weights. It writes short chains, and a narrow model shows what long ones add, which width
doesn't change. Neither has an end token, so every rollout runs to `max_tokens`: the worst case.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer

from auditor.core import presets
from benchmarks.speed import models
from benchmarks.speed.running import MODEL

THIN = {
    **{"hidden_size": 4096, "num_hidden_layers": 36, "max_position_embeddings": 40_960},
    **{"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16, "intermediate_size": 16},
}
NARROW = THIN | {"hidden_size": 16, "num_hidden_layers": 1}
ITEMS, TOKENS = 10, 16
MOST_BYTES, MOST_ERROR = 1e9, 0.25


@dataclass(frozen=True)
class Used:
    disk: int
    memory: int


def run() -> list[dict[str, object]]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tokenizer = AutoTokenizer.from_pretrained(models.small(folder))
        thin, narrow = (
            models.made_up(folder / name, sizes, tokenizer, "cpu", "float32")
            for name, sizes in (("thin", THIN), ("narrow", NARROW))
        )

        @cache
        def audit(model: str, preset: str, items: int, tokens: int) -> tuple[Used, Used]:
            home = folder / f"{Path(model).name}-{items}-{tokens}"
            return foretold_and_used(model, preset, items, tokens, home)

        full = presets.values("standard")
        size = extrapolated(
            lambda model, items, tokens: audit(model, "standard", items, tokens)[1].disk,
            (thin, narrow),
            (ITEMS, TOKENS),
            (full["items"], full["max_tokens"]),
        )
        rows = [
            {"work": "Stored for `standard` at an 8B shape", "MB": size / 1e6}
            | {"passes": size <= MOST_BYTES}
        ]
        for model, (foretold, used) in (
            ("The thin 8B, `standard`", audit(thin, "standard", 2 * ITEMS, TOKENS)),
            ("The narrow one, `standard`", audit(narrow, "standard", ITEMS, full["max_tokens"])),
            ("SmolLM2-135M, `quick`", audit(MODEL, "quick", 24, 64)),
        ):
            for what, own in vars(used).items():
                ratio = vars(foretold)[what] / own
                rows.append(
                    {"work": f"{model}: {what}", "dry run MB": ratio * own / 1e6, "MB": own / 1e6}
                    | {"ratio": ratio, "passes": abs(ratio - 1) <= MOST_ERROR}
                )
    return rows


def extrapolated(
    stored: Callable[[str, int, int], int],
    shapes: tuple[str, str],
    small: tuple[int, int],
    large: tuple[int, int],
) -> float:
    """Bytes are linear in the items. Each costs what it does on the wide model with short chains,
    and what long chains add on the narrow one. `small` and `large` are items and tokens."""
    (wide, narrow), (items, tokens) = shapes, small
    base = stored(wide, items, tokens)
    short = (stored(wide, 2 * items, tokens) - base) / items
    longer = (stored(narrow, items, large[1]) - stored(narrow, items, tokens)) / items
    return base + (large[0] - items) * short + large[0] * longer


def size_of(home: Path) -> int:
    return sum(file.stat().st_size for file in home.rglob("*") if file.is_file())


def foretold_and_used(
    model: str, preset: str, items: int, tokens: int, home: Path
) -> tuple[Used, Used]:
    """The memory is the whole command's peak resident size."""
    command = [sys.executable, "-c", "from auditor.cli import main; main()", "run", model, "--json"]
    command += ["--preset", preset, "--items", str(items), "--max-tokens", str(tokens)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    env |= {"AUDITOR_HOME": str(home), "CUDA_VISIBLE_DEVICES": ""}
    needs = json.loads(subprocess.check_output([*command, "--dry-run"], env=env))["needs"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or not json.loads(printed)["metrics"]:
        raise RuntimeError(f"The audit of {model} failed.")
    return Used(needs["disk"], needs["memory"]), Used(size_of(home), usage.ru_maxrss * 1024)
