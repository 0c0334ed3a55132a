"""GPT-2, fine-tuned by Coconut's curriculum and watched. See docs/guides/coconut.md."""

import json
import logging
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from auditor.analysis.gate import gate
from auditor.analysis.history import History, load_history
from auditor.analysis.policy import load_policy
from auditor.core.settings import Settings
from auditor.organisms.tiny_llama import quietly_on_one_thread
from auditor.organisms.walks import write_rows
from auditor.reports.figures.output import svg
from auditor.reports.figures.training import over_training
from auditor.store import Store
from benchmarks.coconut import twins
from benchmarks.coconut.passes import Form
from tests.support.servers import AUDITOR

PUZZLES = twins.UNSEEN[:120]
SUITE = "pets"
WATCHED = "coconut"
Row = dict[str, object]


def run(keep: Path | None = None) -> list[Row]:
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__name__).setLevel(logging.INFO)
    with TemporaryDirectory() as folder, quietly_on_one_thread():
        root, rows = (keep or Path(folder)).resolve(), list[Row]()
        for name in twins.TWINS:
            twins.rear(root, name)
            shares = twins.examine(root, name, PUZZLES).items()
            rows += [{"twin": name, "in plain torch": k, "share": share} for k, share in shares]
        watch(root, WATCHED)
        return rows + findings(root, WATCHED)


def watch(root: Path, name: str) -> None:
    """With the default monitors and alerts. A checkpoint that has an audit isn't audited again."""
    write_rows(tasks := root / f"{SUITE}.jsonl", (puzzle.row() for puzzle in PUZZLES))
    forms = zip(twins.STAGE_ENDS, [Form(), *twins.TWINS[name]], strict=True)
    latent = {"kind": "coconut", "thoughts": {end: form.thoughts for end, form in forms}}
    config = {"latent": latent, "suites": [str(tasks)], "samples": 3, "max_tokens": 16}
    (settings := root / f"{name}-audit.json").write_text(json.dumps(config))
    env = {key: value for key, value in os.environ.items() if not key.startswith("AUDITOR_")}
    command = [AUDITOR, "watch", root / name, "--config", settings, "--once"]
    env["AUDITOR_HOME"] = str(root / "home")
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)


def findings(root: Path, name: str) -> list[Row]:
    """Also draws the run, as its report does, to `root/name.svg`."""
    with Store(Settings(root / "home")) as store, store.transaction() as db:
        history = load_history(db, name, store.settings)
        decisions = [gate(db, name, load_policy(), end, search=False) for end in twins.STAGE_ENDS]
    (root / f"{name}.svg").write_text(svg(over_training(history, SUITE)[0]), encoding="utf-8")
    alerts = [f"{alert.kind} at {alert.step}: {alert.title}" for alert in history.alerts]
    states = ", ".join(suite.state for suite in history.coverage)
    return [
        *_scores(history),
        {"run": name, "alerts": alerts, "coverage": states},
        *(
            {"run": name, "step": decision.step, "gate": check.label}
            | {"requirement": check.requirement, "reason": check.reason}
            for decision in decisions
            for check in decision.checks
            if check.label != "skip"
        ),
    ]


def _scores(history: History) -> Iterator[Row]:
    for curve in history.series:
        if curve.metric == "gmean2":
            fit = curve.dims.get("fit", "refitted")
            row: Row = {"run": history.run, "g-mean²": f"{curve.monitor}:{curve.scope}, {fit}"}
            row |= {str(end): None for end in twins.STAGE_ENDS}
            known = (point for point in curve.points if point.value is not None)
            yield row | {str(p.step): f"{p.value:.2f} [{p.low:.2f}, {p.high:.2f}]" for p in known}
