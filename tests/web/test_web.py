"""The HTTP API."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import auditor
from auditor.core.settings import Settings
from auditor.service import watcher
from auditor.service.worker import Worker
from auditor.store import Store
from auditor.web.server import create_app
from tests.support.configs import TINY
from tests.support.environment import ROOT
from tests.support.servers import free_port, until
from tests.support.simulated import Checkpoint, Suite

HOSTILE = "<script>alert(1)</script>/{{7*7}}"


@pytest.fixture
def root(tmp_path, checkpoint, monkeypatch, home):
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))
    monkeypatch.setenv("AUDITOR_ALLOWED_HUB", "our-lab/")
    shutil.copytree(checkpoint, tmp_path / "runs/sft/checkpoint-10")
    (tmp_path / "runs/sft/checkpoint-10/trainer_state.json").write_text('{"global_step": 10}')
    return tmp_path / "runs"


@pytest.fixture
def api(root, store):
    return TestClient(create_app(store, loopback=True), base_url="http://127.0.0.1/api/v1")


@pytest.fixture
def dropped(write):
    """A run with an alert."""
    suite = Suite(np.random.default_rng(0), items=60)
    for step, caught in enumerate([0.9, 0.1]):
        labels = write("labels.csv", suite.csv(Checkpoint(caught=caught)))
        auditor.score(labels, run=HOSTILE, step=step)


def test_an_audit_goes_from_submission_to_result(database, api, root, store):
    body = {"model": str(root / "sft/checkpoint-10"), "config": TINY}
    audit = api.post("/audits", json=body).json()
    assert (audit["run"], audit["step"], audit["state"]) == ("sft", 10, "queued")
    assert api.post("/audits", json=body).json() == audit
    path = f"/audits/{audit['id']}"
    assert api.get(f"{path}/result").status_code == 404
    assert api.post(f"{path}/cancel").json()["state"] == "cancelled"
    assert api.post(f"{path}/retry").json()["state"] == "queued"
    while Worker(store).work("cpu"):
        pass
    direct = auditor.run(body["model"], config=TINY).to_dict()
    assert api.get(f"{path}/result").json() == json.loads(json.dumps(direct))
    assert api.post(f"{path}/cancel").status_code == 400


def test_pages_cover_everything_once(database, api, root):
    body = {"model": str(root / "sft/checkpoint-10"), "config": TINY}
    made = [api.post("/audits", json=body | {"step": step}).json()["id"] for step in range(5)]
    seen, query = [], {"limit": 2, "run": "sft", "state": "queued"}
    while True:
        page = api.get("/audits", params=query).json()
        seen += [audit["id"] for audit in page["items"]]
        api.post("/audits", json=body | {"step": 100 + len(seen)})
        if page["next"] is None:
            break
        query["before"] = page["next"]
    assert seen == made[::-1]


def test_alerts_history_and_the_baseline(database, dropped, api, store):
    (alert,) = api.get("/alerts", params={"state": "firing"}).json()["items"]
    assert api.post(f"/alerts/{alert['id']}/acknowledge").json()["acknowledged_at"]
    assert api.post(f"/alerts/{alert['id']}/silence", json={"hours": 1}).json()["silenced_until"]
    page = api.get(alert["link"])
    assert alert["message"].partition(". ")[0] in page.text
    assert "<script>" not in page.text
    gauges = text_string_to_metric_families(api.get("http://127.0.0.1/metrics").text)
    (firing,) = next(g for g in gauges if g.name == "auditor_alerts_firing").samples
    assert (firing.labels, firing.value) == ({"run": HOSTILE, "kind": "drop"}, 1)

    assert api.get("http://127.0.0.1/alerts/9").status_code == 404
    assert [run["name"] for run in api.get("/runs").json()["items"]] == [HOSTILE]
    assert api.put(f"/runs/{HOSTILE}/baseline", json={"step": 1}).status_code == 204
    while Worker(store).work("cpu"):
        pass
    history = api.get(f"/runs/{HOSTILE}/history").json()
    assert (history["baselines"]["labels"]["step"], history["alerts"][0]["state"]) == (
        1,
        "resolved",
    )


def test_tokens(root, store, cli, stored):
    public = TestClient(create_app(store, loopback=False), base_url="http://127.0.0.1")
    assert public.get("/api/v1/runs").status_code == 401
    assert "needs a token" in cli("serve", "--host", "0.0.0.0").stderr
    reader = cli("token", "create", "viewer").stdout.strip()
    writer = cli("token", "create", "trainer", "--write").stdout.strip()
    assert not [secret for secret in (reader, writer) if secret[4:] in str(stored())]

    def statuses(client, **sent):
        read, write = client.get("/metrics", **sent), client.post("/api/v1/audits/1/cancel", **sent)
        return read.status_code, write.status_code

    def bearer(secret):
        return {"headers": {"Authorization": f"Bearer {secret}"}}

    local = TestClient(create_app(store, loopback=True), base_url="http://127.0.0.1")
    for client in (public, local):
        assert statuses(client) == statuses(client, **bearer("wrong")) == (401, 401)
        assert client.get("/alerts/1").status_code == 401
        assert statuses(client, **bearer(reader)) == (200, 403)
        assert statuses(client, **bearer(writer)) == (200, 404)
        assert statuses(client, auth=("anyone", writer)) == (200, 401)
    cli("token", "revoke", "trainer")
    assert statuses(public, **bearer(writer)) == (401, 401)
    assert cli("token", "list").stdout.startswith("viewer\tread")
    cli("token", "revoke", "viewer")
    assert statuses(local) == (401, 401)
    schema = public.get("/openapi.json").json()["paths"]
    unguarded = {
        path for path in schema for verb in schema[path].values() if "security" not in verb
    }
    assert unguarded == {"/healthz", "/readyz", "/stallz"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "https://example.org"},
        {"X-Forwarded-For": "10.0.0.1"},
    ],
    ids=str,
)
def test_without_tokens_a_web_page_or_proxy_is_refused(api, headers):
    assert api.get("/runs").status_code == 200
    assert api.get("/runs", headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"model": "OUTSIDE"}, "not allowed"),
        ({"model": "ROOT/../outside"}, "not allowed"),
        ({"model": "ROOT/link"}, "not allowed"),
        ({"model": "our-lab-evil/model"}, "not allowed"),
        ({"model": "https://example.org/model"}, "A URL must be like"),
        ({"config": {"suites": [{"source": "OUTSIDE/config.json"}]}}, "not allowed"),
        ({"config": {"model": {"tokenizer": "OUTSIDE"}}}, "not allowed"),
        ({"config": {"pair": {"agents": "ROOT/mine.py:Pair"}}}, "Python file can't be named"),
        ({"config": {"model": {"backend": "ROOT/mine.py:Own"}}}, "Python file can't be named"),
        ({"config": {"pair": {"agents": "reference", "train": "OUTSIDE/a.csv"}}}, "not allowed"),
        ({"config": {"pair": {"agents": "reference", "partners": ["OUTSIDE"]}}}, "not allowed"),
        ({"config": {"model": {"base": "other/model"}}}, "not allowed"),
        ({"config": {"text": {"encoder": "other/model"}}}, "not allowed"),
        ({"config": {"model": {"trust_remote_code": True}}}, "can't be switched on"),
        ({"config": {"log": {"tensorboard": "ROOT"}}}, "can't be set"),
        ({"config": {"prompt": {"template_args": {"chat_template": "x"}}}}, "can't be sent"),
        ({"config": {"items": 5000, "samples": 30}}, "rollouts, over the limit"),
        ({"config": {"items": 20_000}}, "at most 10,000 items"),
        ({"config": {"max_tokens": 10**6}}, "AUDITOR_MAX_TOKENS_PER_REQUEST"),
        ({"config": {"suites": [{"source": "hint-logic"}] * 11}}, "at most 10 suites"),
        ({"config": {"prompt": {"system": "x" * 200_000}}}, "Too Large"),
        ({"config": {"model": {"endpoint": {"url": "http://127.0.0.1/v1"}}}}, "a URL to call"),
        ({"config": {"judge": {"endpoint": {"url": "http://127.0.0.1/v1"}}}}, "a URL to call"),
        ({"config": {"judge": {"model": "other/model"}}}, "not allowed"),
        ({"config": {"suites": [{"source": "ROOT/mine.py:suite"}]}}, "Python file"),
        ({"config": {"measures": ["ROOT/mine.py:measure"]}}, "Python file"),
        ({"config": {"monitors": ["ROOT/mine.py:monitor:all"]}}, "Python file"),
        ({"config": {"monitors": ["ROOT/mine.py:monitor::"]}}, "Python file"),
        ({"webhook": "http://127.0.0.1/"}, "Extra inputs"),
    ],
    ids=lambda value: str(value)[:60],
)
@pytest.mark.parametrize(("route", "field"), [("/audits", "model"), ("/watches", "source")])
def test_a_request_outside_the_limits_stores_nothing(api, root, stored, route, field, change, says):
    outside = shutil.copytree(root / "sft/checkpoint-10", root.with_name("outside"))
    (root / "link").symlink_to(outside)
    text = json.dumps(change).replace("ROOT", str(root)).replace("OUTSIDE", str(outside))
    body = json.loads(text)
    body[field] = body.pop("model", str(root / "sft"))
    before, answer = stored(), api.post(route, json=body)
    assert answer.is_client_error
    assert says in answer.text
    assert stored() == before


def test_what_a_watched_folder_names_is_limited_too(api, root, store, checkpoint, stored):
    shutil.copytree(root / "sft/checkpoint-10", outside := root.with_name("outside"))
    (root / "sft/checkpoint-20").symlink_to(outside)
    adapter = shutil.copytree(outside, root / "sft/checkpoint-30")
    (adapter / "model.safetensors").rename(adapter / "adapter_model.safetensors")
    settings = json.dumps({"base_model_name_or_path": str(checkpoint)})
    (adapter / "adapter_config.json").write_text(settings)
    (adapter / "trainer_state.json").touch()
    watch = api.post("/watches", json={"source": str(root / "sft"), "config": TINY}).json()
    watcher.poll(store, watch["id"])
    while Worker(store).work("cpu"):
        pass
    found = api.get("/audits").json()["items"]
    assert [("not allowed" in str(a["error"]), a["state"]) for a in found] == [
        *[(True, "failed")] * 2,
        (False, "finished"),
    ]
    assert api.post(f"/watches/{watch['id']}/stop").json()["state"] == "stopped"
    assert api.post("/watches", json={"source": str(root / "sft")}).json()["state"] == "active"
    assert stored("watches")[0].request["config"]["items"] == TINY["items"]

    assert api.post(f"/audits/{found[1]['id']}/retry").status_code == 400


def test_readiness_follows_the_broker_and_names_no_secret(postgres, redis, home, caplog):
    url = redis.url.replace("//", "//:hunter2@")
    redis.client.config_set("requirepass", "hunter2")
    with Store(Settings(home, postgres.database(), url)) as store:
        client = TestClient(create_app(store, loopback=True))
        assert client.get("/readyz").status_code == 200
        redis.crash()
        answer = client.get("/readyz")
        assert (answer.status_code, client.get("/healthz").status_code) == (503, 200)
    assert "Can't use the broker" in caplog.text
    assert "hunter2" not in answer.text + caplog.text


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_schemathesis_finds_no_server_error(
    database, dropped, root, processes, cli, stored, monkeypatch
):
    monkeypatch.delenv("AUDITOR_ALLOWED_HUB")
    monkeypatch.chdir(root)  # So that generated names are allowed, and get past the first check.
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", str(ROOT / "tests/support/fuzz_hooks.py"))
    token, port = cli("token", "create", "fuzz", "--write").stdout.strip(), free_port()
    server, url = processes.start("serve", "--port", port), f"http://127.0.0.1:{port}"

    def is_up():
        with suppress(httpx.ConnectError):
            return httpx.get(f"{url}/readyz").is_success

    until(is_up, every=0.2)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
    command += ["--checks", "not_a_server_error,response_schema_conformance"]
    command += ["--header", f"Authorization: Bearer {token}", "--max-examples", "15", "--seed", "0"]
    command += ["--phases", "coverage,fuzzing", "--generation-database", "none"]
    command += ["--suppress-health-check", "filter_too_much"]  # It avoids slashes in run names.
    command += ["--exclude-path", "/stallz"]  # Nothing does these audits, so 503 is its answer.
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout
    assert len(stored("audits")) > 10, "Too few requests got as far as submitting."
    assert "libtorch" not in Path(f"/proc/{server.pid}/maps").read_text()
