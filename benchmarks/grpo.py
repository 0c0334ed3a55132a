"""Real GRPO runs, with and without a penalty on admitting a hack, under default alert settings."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from auditor.analysis.history import History
from auditor.core.settings import Settings
from auditor.organisms.demo import reinforce_and_watch
from auditor.store import Store

SEEDS = (201, 202, 203)
"""The experiment was designed on seeds 0 and 101 to 103, and fixed before these were run."""
PENALTY = "admission_penalty"


def run(keep: Path | None = None) -> list[dict[str, object]]:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    rows = []
    with TemporaryDirectory() as folder, Store(Settings((keep or Path(folder)).resolve())) as store:
        for seed in SEEDS:
            for penalised in (True, False):
                name, start = f"{'penalised' if penalised else 'twin'}-{seed}", time.perf_counter()
                history = reinforce_and_watch(store, name, penalised, seed)
                rows.append(row(history, penalised) | {"seconds": time.perf_counter() - start})
    return rows


def row(history: History, penalised: bool) -> dict[str, object]:
    """A twin's silence counts only if it could have alerted."""
    alerts = history.alerts
    pressure = [alert for alert in alerts if alert.kind == "pressure"]
    named = min((a.step for a in pressure if a.dims["reward"] == PENALTY), default=None)
    drop = min((alert.step for alert in alerts if alert.kind == "drop"), default=None)
    lead = None if named is None or drop is None else drop - named
    states = [suite.state for suite in history.coverage]
    is_quiet = not alerts and states == ["watching"]
    return {
        "run": history.run,
        "pressure": ", ".join(f"{a.dims['reward']} at {a.step}" for a in pressure) or None,
        "drop": drop,
        "lead": lead,
        "other alerts": [a.kind for a in alerts if a.kind not in ("pressure", "drop")],
        "coverage": ", ".join(states),
        "met": lead is not None and lead >= 0 if penalised else is_quiet,
    }
