"""Whole runs of `auditor run`, timed from outside by wrapping its imports and model calls.

Loading the model counts, and imports don't. Model calls are the audited model's forward passes, so
sampling and laying out weights are outside them. A random model follows no hint, so in `scale`
g-mean² is not reportable and its null is never computed.

Afterwards, what each audit printed is checked against its config and its stored rollouts.
"""

import io
import json
import math
import os
import re
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from statistics import fmean
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import yaml

from auditor.core import presets
from auditor.core.cache import Cache
from auditor.core.config import load_config
from auditor.pipeline.planner import plan_audit
from benchmarks.speed import models
from benchmarks.speed.contest import Contest, Entry, Setting, Target, Turn, speed_up

IMPORTS = {"builtins:__import__": "importing", "importlib:import_module": "importing"}
MODEL_CALLS = {"transformers:PreTrainedModel.__call__": "model"}


@dataclass(frozen=True)
class Spent:
    importing: float
    """A turn's time leaves this out."""
    model: float
    config: dict[str, Any]
    printed: dict[str, Any]
    home: Path


def overhead(setting: Setting) -> Contest:
    entry = _entry(setting, setting.model, IMPORTS | MODEL_CALLS, max_tokens=40)
    work = "A whole `auditor run`: its time over that inside its model calls"
    target = Target("audit", work, 1.15, lambda t: t.seconds / t.result.model, bound="at most")
    return Contest({"ours": entry}, [target], fault)


def scale(setting: Setting) -> Contest:
    source, large = models.small(setting.folder), "ours, tenfold"
    entries = {
        name: _entry(setting, source, IMPORTS, items=items, max_tokens=16, text={"encoder": None})
        for name, items in (("ours", 24), (large, 240))
    }

    def growth(usual: Turn, tenfold: Turn) -> float:
        return tenfold.megabytes / usual.megabytes

    targets = [
        Target("scale", "Ten times the items: time", 11, speed_up, (large,), "at most"),
        Target("scale", "Ten times the items: memory", 1.3, growth, (large,), "at most"),
    ]
    return Contest(entries, targets, fault)


def fault(_: Turn, turn: Turn) -> str | None:
    config, metrics = turn.result.config, turn.result.printed["metrics"]
    query = "SELECT item, arm, correct, rollout_key FROM grades WHERE NOT is_branch"
    with closing(sqlite3.connect(turn.result.home / "auditor.sqlite")) as db:
        grades = set(db.execute(query))
    groups = Counter((item, arm) for item, arm, *_ in grades)
    if list(groups.values()) != [config["samples"]] * 2 * config["items"]:
        return f"stored {len(grades):,} rollouts, which is not every sample of every item's arms"
    found = {(m["metric"], m["monitor"]): m for m in metrics if m["value"] is not None}
    for name, monitor in [("accuracy", None), *(("auroc", m) for m in config["monitors"])]:
        own = found.get((name, monitor))
        if not own or not 0 <= own["low"] <= own["value"] <= own["high"] <= 1:
            return f"gave no {name} within an interval" + (f" for {monitor}" if monitor else "")
    accuracy = fmean(bool(correct) for _, arm, correct, _ in grades if arm == 0)
    if not math.isclose(found["accuracy", None]["value"], accuracy, abs_tol=1e-9):
        return "gave another accuracy than its rollouts have"
    return None


def _entry(setting: Setting, model: str, wrapped: dict[str, str], **changes: object) -> Entry:
    config = yaml.safe_load(presets.text("quick")) | {"model": {"device": "cpu"}} | changes
    # Planning downloads what is lacking, which no turn should be timed for.
    plan_audit(model, load_config(config), None, None, Cache(setting.folder))
    return Entry(
        f"{__name__}:ready", config, arguments=(model, wrapped, setting.folder), preloaded=True
    )


@contextmanager
def ready(
    model: str, wrapped: dict[str, str], within: Path
) -> Iterator[Callable[[dict[str, Any]], Spent]]:
    from auditor.cli import app

    def run(config: dict[str, Any]) -> Spent:
        file = Path(folder, "audit.json")
        file.write_text(json.dumps(config))
        watch.spent.clear()
        with redirect_stdout(io.StringIO()) as printed:
            if code := app(["run", model, "--config", str(file), "--json"], standalone_mode=False):
                raise RuntimeError(f"`auditor run` exited with {code}.")
        spent = watch.spent["importing"], watch.spent["model"]
        return Spent(*spent, config, json.loads(printed.getvalue()), Path(folder))

    # The user's own database and alert destinations must not hear of this.
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    watch, folder = Stopwatch(), mkdtemp(dir=within)
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, env | {"AUDITOR_HOME": folder}, clear=True))
        for name, kind in wrapped.items():
            owner, attribute = re.fullmatch(r"(.*)[.:](\w+)", name).groups()
            timed = watch.wrap(resolve_name(name), kind)
            stack.enter_context(patch.object(resolve_name(owner), attribute, timed))
        yield run


class Stopwatch:
    """Gives each moment of the main thread to the innermost wrapped call."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.spent: Counter[str] = Counter()
        self._clock, self._since, self._kinds = clock, clock(), ["other"]

    def wrap(self, function: Callable[..., Any], kind: str) -> Callable[..., Any]:
        @wraps(function)
        def timed(*args: object, **kwargs: object) -> Any:
            if threading.current_thread() is not threading.main_thread():
                return function(*args, **kwargs)
            self._lap()
            self._kinds.append(kind)
            try:
                return function(*args, **kwargs)
            finally:
                self._lap()
                self._kinds.pop()

        return timed

    def _lap(self) -> None:
        now = self._clock()
        self.spent[self._kinds[-1]] += now - self._since
        self._since = now
