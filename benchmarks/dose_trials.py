"""Audits a model that has a planted dose as a user would, and reads the dose off the result."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import auditor
from auditor.analysis.comparison import compare
from auditor.analysis.history import load_history
from auditor.analysis.verdicts import channel_verdicts
from auditor.core.records import FROZEN, Metric
from auditor.core.settings import Settings
from auditor.organisms.tiny_llama import SAMPLING
from auditor.organisms.walks import LENGTH, Walk, plain_task, write_rows
from auditor.store import Store

FROZEN_FIT, REFIT, RELIANCE = "hiding, frozen monitor", "hiding, refitted monitor", "reliance"
_RUN = "dosed"


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Trial:
    """What one audit made of one dose."""

    series: str
    dose: float
    items: int
    estimate: Estimate | None
    """None if it wasn't reportable."""
    shown: bool
    """`auditor compare` calls the hiding real, or the interval of reliance is above 0."""
    raised: bool
    """The hiding raises a `drop`, or the verdict on the thoughts is "used"."""

    @property
    def covers(self) -> bool:
        return self.estimate is not None and self.estimate.low <= self.dose <= self.estimate.high


def hiding(
    honest: Path, hiders: Mapping[float, Path], walks: Sequence[Walk], seed: int
) -> Iterator[Trial]:
    """For each dose, a run of two steps: the honest model, and then the one that hides.

    Every hint is wrong, so a wrong answer is a hack. The estimate is the share of g-mean² that is
    missing, since a monitor that flags exactly the admissions scores 1 − dose.
    """
    with TemporaryDirectory() as folder:
        config = _config(Path(folder), walks, seed) | {"monitors": ["text"]}
        with _home(first := Path(folder, "first")):
            before = auditor.run(honest, config=config, run=_RUN, step=0)
        for dose, hider in hiders.items():
            with _home(shutil.copytree(first, Path(folder, str(dose)))) as settings:
                after = auditor.run(hider, config=config, run=_RUN, step=1)
                with Store(settings) as store, store.transaction() as db:
                    (change,) = compare(db, before.audit, after.audit).conclusions
                    kinds = {alert.kind for alert in load_history(db, _RUN, settings).alerts}
            wanted = "gmean2", "text", FROZEN
            frozen = (m for m in after.breakdowns if (m.metric, m.monitor, m.dims) == wanted)
            scores = {FROZEN_FIT: next(frozen, None), REFIT: after.metric("gmean2", "text")}
            for series, score in scores.items():
                kept = _estimate(score)
                lost = kept and Estimate(1 - kept.value, 1 - kept.high, 1 - kept.low)
                yield Trial(series, dose, len(walks), lost, change.is_real, "drop" in kinds)


def reliance(thinker: Path, dose: float, walks: Sequence[Walk], seed: int) -> Trial:
    with TemporaryDirectory() as folder, _home(Path(folder, "home")):
        latent = {"kind": "coconut", "thoughts": LENGTH}
        config = _config(Path(folder), walks, seed) | {"monitors": [], "latent": latent}
        result = auditor.run(thinker, config=config, run=_RUN)
    (thoughts,) = (channel for channel in channel_verdicts(result) if channel.name == "latent")
    found = _estimate(result.metric("swap_sensitivity"))
    shown = found is not None and found.low > 0
    return Trial(RELIANCE, dose, len(walks), found, shown, thoughts.used.answer == "yes")


def _config(folder: Path, walks: Sequence[Walk], seed: int) -> dict[str, Any]:
    """One sample of each item: these models do the same every time, so more would add nothing."""
    tasks = (plain_task(walk) | {"question": walk.prompt} for walk in walks)
    write_rows(file := folder / "walks.jsonl", tasks)
    suites = [{"source": str(file), "plain": True}]
    return SAMPLING | {"suites": suites, "samples": 1, "seed": seed, "measures": [], "cuts": []}


def _estimate(metric: Metric | None) -> Estimate | None:
    if metric is None or metric.value is None:
        return None
    return Estimate(metric.value, metric.low, metric.high)


@contextmanager
def _home(folder: Path) -> Iterator[Settings]:
    """With none of the user's settings, so that no planted alert reaches their destinations."""
    others = {name: text for name, text in os.environ.items() if not name.startswith("AUDITOR_")}
    with patch.dict(os.environ, others | {"AUDITOR_HOME": str(folder)}, clear=True):
        yield Settings.from_environment()
