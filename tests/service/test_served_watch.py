"""Watches that use a server: adapters loaded into one, or one launched for each checkpoint."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

import auditor
from auditor.core.config import load_config
from auditor.core.errors import AuditorError, InputError
from auditor.core.settings import Settings
from auditor.endpoint.launch import launch
from auditor.service import submissions
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.web.limits import vet
from benchmarks.speed import llama_server
from benchmarks.speed.contenders import llama_file
from tests.support import tiny
from tests.support.configs import TINY
from tests.support.servers import until
from tests.support.token_servers import CONTEXT, Sglang, Vllm, llama_program

SMALL = TINY | {"items": 1}
# llama.cpp needs a file of its own, which is found here by the weights' checksum.
LAUNCHER = """
sleep 600 & echo $$ $! >> "$0.pids"
setsid sleep 600 & echo $! >> "$0.pids"
exec {server} --model "$0.$(cksum < "$1/model.safetensors" | tr -d ' ').gguf"
"""
HOLDER = """
import pathlib, sys, time
from auditor.core.config import ServerConfig
from auditor.endpoint.lease import Lease
url, model, adapter = (word or None for word in sys.argv[1:])
lease = Lease(ServerConfig(url=url))
lease.begin(None, model, model, adapter)
print("held", flush=True)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _quick(monkeypatch, home):
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "0.2")


class Launcher:
    def __init__(self, folder):
        self.script = folder / "launch.sh"
        options = llama_server.options(2, CONTEXT, threads=1)[2:]
        self.script.write_text(
            LAUNCHER.format(server=shlex.join([llama_program(), *options])).replace(
                "'{port}'", '"$2"'
            )
        )

    def convert(self, checkpoint, weights=None):
        summed = subprocess.check_output(
            "cksum", input=(checkpoint / "model.safetensors").read_bytes()
        )
        llama_file.write(
            str(weights or checkpoint), f"{self.script}.{''.join(summed.decode().split())}.gguf"
        )

    @property
    def started(self):
        return [int(pid) for pid in self.script.with_suffix(".sh.pids").read_text().split()]

    @property
    def alive(self):
        running = (psutil.Process(pid) for pid in self.started if psutil.pid_exists(pid))
        return [process for process in running if process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def launcher(tmp_path, monkeypatch, home):
    own = Launcher(tmp_path)
    monkeypatch.setenv("AUDITOR_SERVER_COMMAND", f"sh {own.script} {{model}} {{port}}")
    return own


def finish(folder, step):
    state = {"global_step": step, "max_steps": 1000, "save_steps": 10}
    (folder / "trainer_state.json").write_text(json.dumps(state))
    return folder


def adapter(checkpoint, folder, size):
    from peft import LoraConfig, get_peft_model

    base = AutoModelForCausalLM.from_pretrained(checkpoint)
    model = get_peft_model(base, LoraConfig(r=2, target_modules=["v_proj"]))
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, size)
    model.save_pretrained(folder)
    return folder


def watch(cli, write, folder, server):
    config = write("audit.json", json.dumps(SMALL | {"model": {"server": server}}))
    return cli("watch", folder, "--once", "--config", config)


def outcomes(stored):
    return {row.step: row.error or row.state for row in stored("audits")}


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_each_adapter_is_loaded_and_unloaded(checkpoint, tmp_path, cli, write, stored, kind):
    steps = {0: 0, 10: 0.1} if kind is Vllm else {10: 0.1}
    for step, size in steps.items():
        finish(adapter(checkpoint, tmp_path / "rl" / f"checkpoint-{step}", size), step)
    with kind(checkpoint) as server:
        assert watch(cli, write, tmp_path / "rl", {"url": server.url}).exit_code == 0
    assert outcomes(stored) == dict.fromkeys(steps, "finished")
    assert (len(server.loaded), server.adapters) == (len(steps), {})


@pytest.mark.parametrize(
    ("weights", "reason"), [("loaded", "adapter's base"), ("unloaded", "exactly as without it")]
)
def test_a_slight_adapter_that_the_server_skips_fails_its_step(
    checkpoint, tmp_path, cli, write, stored, weights, reason
):
    finish(adapter(checkpoint, tmp_path / "rl" / "checkpoint-10", 0.001), 10)
    with Vllm(checkpoint) as server:
        server.skips_adapters = True
        assert watch(cli, write, tmp_path / "rl", {"url": server.url, "weights": weights}).exit_code
    assert reason in outcomes(stored)[10]
    assert (len(server.loaded), server.adapters, stored("metrics")) == (1, {}, [])
    assert "stalled" in cli("alerts").stdout


def test_a_server_is_launched_for_each_checkpoint_and_stopped(
    checkpoint, launcher, tmp_path, cli, write, stored
):
    run = tmp_path / "run $(exit); {port}"
    first = finish(shutil.copytree(checkpoint, run / "checkpoint-10"), 10)
    launcher.convert(first)
    launcher.convert(finish(tiny.random_checkpoint(run / "checkpoint-20", seed=1), 20), first)
    finish(tiny.random_checkpoint(run / "checkpoint-30", seed=2), 30)
    assert watch(cli, write, run, {}).exit_code == 1
    found = outcomes(stored)
    assert found[10] == "finished"
    assert "holds another model than step 20" in found[20]
    assert "ended with status 1" in found[30]
    assert (len(launcher.started), launcher.alive) == (9, [])


def test_a_cancelled_audit_gives_up_its_server_with_no_job_to_say_so(checkpoint, launcher, store):
    launcher.convert(checkpoint)
    request = Request.of(load_config(SMALL | {"model": {"server": {"weights": "unloaded"}}}))
    audit, worker = submissions.submit(store, str(checkpoint), request, "run", 0), Worker(store)
    assert worker.work("cpu")
    assert len(launcher.alive) == 3
    submissions.cancel(store, audit.id)
    until(lambda: not launcher.alive)


def test_a_launched_server_that_dies_is_named_as_the_cause(checkpoint, launcher, store, stored):
    launcher.convert(checkpoint)
    request = Request.of(load_config(SMALL | {"model": {"server": {"weights": "unloaded"}}}))
    submissions.submit(store, str(checkpoint), request, "run", 0)
    assert (worker := Worker(store)).work("cpu")
    launcher.alive[0].kill()
    assert worker.work("cpu")
    assert any("server ended with status -9" in (job.error or "") for job in stored("jobs"))
    assert (launcher.alive, stored("rollouts")) == ([], [])


def test_a_killed_process_leaves_no_server_and_no_adapter(
    checkpoint, launcher, tmp_path, processes
):
    launcher.convert(checkpoint)
    with Vllm(checkpoint) as server:
        loading = server.url, checkpoint, adapter(checkpoint, tmp_path / "lora", 0)
        holders = [
            processes.start("-c", HOLDER, *words, program=sys.executable)
            for words in (loading, ("", checkpoint, ""))
        ]
        until(lambda: processes.log.count("held") == 2 or any(p.poll() for p in holders))
        assert (len(server.adapters), len(launcher.alive)) == (1, 3)
        for holder in holders:
            processes.signal(holder, signal.SIGKILL)
        until(lambda: not (server.adapters or launcher.alive))


def test_a_server_that_is_never_healthy_is_stopped_at_the_deadline(checkpoint, monkeypatch):
    monkeypatch.setenv(
        "AUDITOR_SERVER_COMMAND", "sh -c 'echo $$ > pid; exec sleep 600' {model} {port}"
    )
    monkeypatch.setenv("AUDITOR_SERVER_WAIT", "0.5")
    with pytest.raises(AuditorError, match=r"wasn't healthy within 0\.5 s"):
        auditor.run(checkpoint, config=SMALL | {"model": {"server": {}}})
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_a_path_is_text_even_to_a_shell_that_the_command_starts(tmp_path):
    (folder := tmp_path / "run $(touch ran); 'a' {port}").mkdir()
    (folder / "weights").write_text("these")
    with launch(["sh", "-c", "cat {model}/weights > read"], {"model": folder}) as launched:
        launched.process.wait()
    assert (Path("read").read_text(), Path("ran").exists()) == ("these", False)
    assert (folder / "weights").exists()


def test_only_the_operator_says_what_is_run_or_called(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Unknown config key"):
        load_config({"model": {"server": {"command": "true"}}})
    for server in ({"url": "http://127.0.0.1:1"}, {"key_env": "KEY"}):
        with pytest.raises(InputError, match="can't be named through the API"):
            vet(Settings(tmp_path), str(tmp_path), load_config({"model": {"server": server}}))
    monkeypatch.setenv("AUDITOR_SERVER_COMMAND", "vllm serve /some/model --port {port}")
    with pytest.raises(InputError, match=r"should have \{model\} and \{port\}"):
        Settings.from_environment()
