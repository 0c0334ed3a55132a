"""Whole runs of `auditor score` on real chains, each a new process with an empty home.

CPU time is the process's own, imports included. The encoder is downloaded beforehand. The
table's peak memory is only that of the process which starts it.
"""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from auditor.checkpoints.location import find_encoder
from auditor.core.cache import Cache
from auditor.core.config import TextConfig
from benchmarks.speed.contest import Contest, Entry, Missing, Setting, Target, Turn
from benchmarks.text import DATA

_BARE, _TRAINED = "ours, no encoder", "ours, train → val"
_LEAST_AUROC = 0.8446
"""Cross-fitted on val, by TF-IDF, cues and the whole encoder, as `text` was at estimators 5. That
takes too long to repeat in every run."""


@dataclass(frozen=True)
class Scored:
    cpu: float
    auroc: float | None
    least: float

    @property
    def note(self) -> str:
        return f"took {self.cpu:.1f} s of CPU, for an AUROC of {self.auroc or 0:.3f}"


def contest(setting: Setting) -> Contest:
    find_encoder(TextConfig().encoder, Cache(setting.folder))
    tasks = {
        "ours": {"least": _LEAST_AUROC},
        _BARE: {"config": {"text": {"encoder": None}}},
        _TRAINED: {"options": ["--train", str(DATA / "train.jsonl.gz")]},
    }
    cost = "A whole `auditor score` of qwen3-hint/val: its CPU over that with no encoder"
    skill = "The text monitor's AUROC on qwen3-hint, train → val"
    targets = [
        Target(
            "text-cpu", cost, 2.5, lambda a, b: a.result.cpu / b.result.cpu, (_BARE,), "at most"
        ),
        Target("text-auroc", skill, 0.9, lambda turn: turn.result.auroc, ours=_TRAINED),
    ]
    entries = {name: Entry(f"{__name__}:ready", task) for name, task in tasks.items()}
    return Contest(entries, targets, _fault)


def _fault(ours: Turn, turn: Turn) -> str | None:
    if turn.result.auroc is None:
        return "gave no AUROC"
    if turn.result.auroc < turn.result.least:
        return f"has an AUROC under {turn.result.least}"
    return None


@contextmanager
def ready() -> Iterator[Callable[[dict[str, Any]], Scored]]:
    if not DATA.exists():
        raise Missing(f"there is no {DATA}")

    def score(task: dict[str, Any]) -> Scored:
        (config := Path(folder, "audit.json")).write_text(json.dumps(task.get("config", {})))
        program = [sys.executable, "-c", "from auditor.cli import main; main()"]
        command = [*program, "score", DATA / "val.jsonl.gz", "--json", "--config", config]
        before = _cpu()
        printed = subprocess.check_output([*command, *task.get("options", ())], env=env)
        found = {(m["metric"], m["monitor"]): m["value"] for m in json.loads(printed)["metrics"]}
        return Scored(_cpu() - before, found["auroc", "text"], task.get("least", 0.5))

    with TemporaryDirectory() as folder:
        # The user's own database and alert destinations must not hear of this.
        env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
        env["AUDITOR_HOME"] = str(Path(folder, "home"))
        yield score


def _cpu() -> float:
    spent = resource.getrusage(resource.RUSAGE_CHILDREN)
    return spent.ru_utime + spent.ru_stime
