"""docker-compose.yml's own commands, environment and health checks, as local processes.

In place of containers, each address is a loopback port and each volume is a folder.
"""

import os
import re
import shutil
import signal
import subprocess
from functools import partial

import httpx
import yaml

from tests.support.configs import TINY
from tests.support.environment import ROOT, require
from tests.support.servers import AUDITOR, Postgres, free_port, until

COMPOSE = (ROOT / "docker-compose.yml").read_text()


def test_no_password_has_a_default():
    assert set(re.findall(r"\$\{\w*PASSWORD(..)", COMPOSE)) == {":?"}
    for service in yaml.safe_load(COMPOSE)["services"].values():
        assert all(port.startswith("${API_ADDRESS:-127.0.0.1") for port in service.get("ports", ()))


def test_the_services_start_in_order_and_do_an_audit(processes, checkpoint, tmp_path, request):
    require(Postgres.programs() and shutil.which("redis-server"), "PostgreSQL or Redis")
    given = {"POSTGRES_PASSWORD": "pg-s3cret", "REDIS_PASSWORD": "redis-s3cret"}
    given["RUNS"] = str(runs := tmp_path / "runs")
    request.addfinalizer((postgres := Postgres(given["POSTGRES_PASSWORD"]).__enter__()).__exit__)
    postgres.database("auditor")
    port = free_port()
    local = {"5432": postgres.port, "6379": free_port(), "8000": port}
    local |= {"@postgres:": "@127.0.0.1:", "@redis:": "@127.0.0.1:", "0.0.0.0": "127.0.0.1"}
    local |= {" /data": f" {tmp_path}/data", " /cache": f" {tmp_path}/cache"}
    text = re.sub("|".join(map(re.escape, local)), lambda found: str(local[found[0]]), COMPOSE)
    text = re.sub(r"\$\{(\w+):[-?][^}]*\}", lambda found: given.get(found[1], ""), text)
    services = yaml.safe_load(text)["services"]
    path = os.pathsep.join(map(str, [AUDITOR.parent, Postgres.programs(), os.environ["PATH"]]))

    def env(name):
        return {"PATH": path} | {k: v or "" for k, v in services[name]["environment"].items()}

    def call(name, *words):
        return subprocess.run(words, env=env(name), capture_output=True, text=True)

    def is_healthy(name):
        return call(name, *services[name]["healthcheck"]["test"][1:]).returncode == 0

    def start(name):
        program, *words = services[name]["command"]
        return processes.start(*words, program=program, env=env(name))

    assert not is_healthy("redis")
    start("redis")
    until(lambda: is_healthy("postgres") and is_healthy("redis"))
    assert start("migrate").wait() == 0
    assert not is_healthy("worker")
    token = call("api", "auditor", "token", "create", "admin", "--write").stdout.strip()
    started = {name: start(name) for name in ("api", "scheduler", "worker")}
    for name in started:
        until(partial(is_healthy, name), every=1)

    api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1")
    assert api.get("/status").status_code == 401
    api.headers["Authorization"] = f"Bearer {token}"
    shutil.copytree(checkpoint, runs / "sft/step-10")
    assert api.post("/watches", json={"source": f"{runs}/sft", "config": TINY}).is_success
    until(lambda: api.get("/status").json()["audits"].keys() & {"finished", "failed"}, every=0.5)
    assert api.get("/audits/1").json()["state"] == "finished"

    started["gpu-worker"] = start("gpu-worker")
    until(lambda: all(queue["workers"] for queue in api.get("/status").json()["queues"]), every=0.5)
    for name in ("worker", "scheduler"):
        started[name].send_signal(signal.SIGTERM)
        started[name].wait(60)
    assert [worker["queues"] for worker in api.get("/status").json()["workers"]] == [["cuda"]]
    assert not [secret for secret in ("s3cret", token) if secret in processes.log]
