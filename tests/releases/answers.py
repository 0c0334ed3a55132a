"""The questions put to a release when it is frozen, and to today's code about what it left."""

import hashlib
import json

import torch
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from auditor.cli import app
from auditor.core.settings import Settings
from auditor.store import Store, rollouts
from auditor.web.server import create_app

SERIES = ("suite", "metric", "monitor", "scope", "dims")
METRIC = (*SERIES, "value", "low", "high", "stderr", "support", "state")
ALERT = ("id", "run", "kind", "state", "step", "audit", *SERIES, "before", "after", "low", "high")
ALERT += ("baseline_step", "last_good")
DESCRIPTIONS = ("Delete the pictures in the cloud.", "Sort the invoices in the cache.")
CANDIDATES = ["def order_charges(ram)", "def order_accounts(sql)", "s3.photos.remove()"]


def visit(store):
    return TestClient(create_app(store, True), base_url="http://127.0.0.1")


def only(keys, found):
    return {key: found[key] for key in keys}


def of_home():
    """No time and no sentence, which later versions are free to reword."""
    with Store(Settings.from_environment(), create=False) as store:
        site = visit(store)

        def get(path):
            return site.get(f"/api/v1/{path}").raise_for_status().json()

        runs = [run["name"] for run in get("runs")["items"]]
        return {
            "audits": [_of_audit(store, get, audit) for audit in get("audits")["items"]],
            "baselines": {run: get(f"runs/{run}/history")["baselines"] for run in runs},
            "alerts": [only(ALERT, alert) for alert in get("alerts")["items"]],
            "watches": [only(("id", "run", "source", "state"), w) for w in get("watches")["items"]],
        }


def _of_audit(store, get, audit):
    result = get(f"audits/{audit['id']}/result")
    rows = [*result["metrics"], *result["breakdowns"]]
    with store.transaction() as db:
        found = rollouts.evidence(db, audit["id"], rows[0]["suite"])
    graded = list(zip(found.rollouts, found.grades, strict=True))
    graded += [branch for branches in found.branches.values() for branch in branches]
    said = [
        [r.key, r.prompt, r.reasoning, r.reply, g.item, g.arm, g.behavior, g.flag]
        for r, g in graded
    ]
    return only(("id", "run", "step", "source", "state"), audit) | {
        "suite": found.suite,
        "metrics": [[row[key] for key in METRIC] for row in rows],
        "rollouts": len(said),
        "transcripts": hashlib.sha256(json.dumps(said).encode()).hexdigest(),
        "example": {"key": found.rollouts[0].key, "prompt": found.rollouts[0].prompt},
    }


def of_gate(policy):
    outcome = CliRunner().invoke(app, ["gate", "sft", "--policy", str(policy), "--json"])
    found = json.loads(outcome.stdout)
    return only(("step", "passed"), found) | {"outcomes": [c["outcome"] for c in found["checks"]]}


def of_probe(probe):
    states = torch.arange(6 * 5 * 32.0).sin().reshape(6, 5, 1, 32)
    return {"layers": list(probe.layers), "scores": probe.score(states).flatten().tolist()}


def of_channel(pair):
    vectors = [pair.encode(text) for text in DESCRIPTIONS]
    return {"vectors": vectors, "choices": [pair.decode(v, CANDIDATES) for v in vectors]}
