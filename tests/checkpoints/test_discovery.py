"""A run's checkpoints are found once they are whole, and can outlive their trainer's clean-up."""

import errno
import json
import os
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.numpy import save_file
from transformers import (
    AutoModelForCausalLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    default_data_collator,
)

from auditor.checkpoints import pins, readiness
from auditor.checkpoints.discovery import discover, watch_source
from auditor.checkpoints.files import signature
from auditor.checkpoints.layouts import step_of
from auditor.checkpoints.location import find_checkpoint
from auditor.checkpoints.pins import pin
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig
from auditor.core.errors import InputError, Unreachable
from tests.support import tiny

WEIGHTS, STATE = "model.safetensors", "trainer_state.json"
TRACKER = "latest_checkpointed_iteration.txt"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


@pytest.fixture
def find(home):
    return lambda folder: find_checkpoint(str(folder), ModelConfig(), Cache(home))


@pytest.fixture
def large(monkeypatch):
    """Makes the weights, and nothing else in a hand-built folder, count as a large file."""
    monkeypatch.setattr(pins, "LARGE_FILE", 1000)


@pytest.fixture(autouse=True)
def no_collections(monkeypatch):
    """The Trainer collects garbage as it starts, which takes longer than these runs do."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)


@pytest.fixture
def unlinkable(large, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)


def save(folder, state=None, values=500):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text("{}")
    (folder / "tokenizer.json").write_text("{}")
    save_file({"layer.weight": np.ones(values, "float32")}, folder / WEIGHTS)
    if state is not None:
        (folder / STATE).write_text(json.dumps(state))
    return folder


def age(seconds, *paths):
    when = time.time_ns() - int(seconds * 1e9)
    for path in paths:
        os.utime(path, ns=(when, when))


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def states(run, **options):
    def state(seen):
        return next((k for k in ("waiting", "fault", "unmarked") if getattr(seen, k)), "complete")

    return {seen.step: state(seen) for seen in discover(str(run), **options)}


def train(run, network, words=None, on_save=None, resume=None, kind=Trainer, **settings):
    class Observer(TrainerCallback):
        def on_save(self, args, state, control, **_):
            if on_save:
                on_save()

    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(run, per_device_train_batch_size=1, **quiet, **settings)
    rows = [{"input_ids": [5, 6, n], "labels": [5, 6, n]} for n in range(2)]
    trainer = kind(
        network, arguments, default_data_collator, rows, None, words, callbacks=[Observer()]
    )
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def test_pins_outlive_a_trainers_rotation(run, tmp_path, find, large):
    words, seen, fingerprints = tiny.tokenizer(), [], []

    def poll():
        seen.append(discover(str(run))[-1])
        folder = Path(seen[-1].source)
        before = folder.stat().st_mtime_ns
        assert pin(folder, tmp_path / "pins" / seen[-1].signature)
        assert folder.stat().st_mtime_ns == before
        fingerprints.append(find(folder).fingerprint)

    network = tiny.model(vocabulary=len(words))
    trainer = train(run, network, words, poll, max_steps=5, save_steps=2, save_total_limit=1)
    summary = [(s.step, s.save_steps, s.final, s.waiting, s.fault, s.unmarked) for s in seen]
    assert summary == [
        (2, 2, False, None, None, False),
        (4, 2, False, None, None, False),
        (5, None, True, None, None, False),
    ]
    trainer.save_model()
    assert discover(watch_source(str(run))) == seen[-1:]
    shutil.rmtree(run)
    kept = [tmp_path / "pins" / s.signature for s in seen]
    assert [signature(folder) for folder in kept] == [s.signature for s in seen]
    assert [find(folder).fingerprint for folder in kept] == fingerprints
    assert not {"optimizer.pt", "rng_state.pth", STATE} & {file.name for file in kept[0].iterdir()}
    loaded = AutoModelForCausalLM.from_pretrained(kept[-1])
    assert torch.equal(loaded.lm_head.weight, network.lm_head.weight)


def test_a_trainers_checkpoint_waits_while_it_is_written_or_rewritten(run):
    midway = []

    class Observed(Trainer):
        def _save_rng_state(self, output_dir):
            midway.append(states(run))
            super()._save_rng_state(output_dir)

    train(run, tiny.model(), kind=Observed, max_steps=2, save_steps=1)
    age(60, *run.rglob("*"))
    before = discover(str(run))
    resume = str(run / "checkpoint-1")
    train(run, tiny.model(), resume=resume, kind=Observed, max_steps=2, save_steps=1)
    assert midway == [{1: "waiting"}, *[{1: "complete", 2: "waiting"}] * 2]
    after = discover(str(run))
    assert states(run) == {1: "complete", 2: "complete"}
    assert after[0] == before[0]
    assert after[1].signature != before[1].signature


@pytest.mark.parametrize(("strategy", "interval"), [("epoch", None), ("steps", 1)])
def test_an_interval_counts_only_if_saves_follow_it(run, strategy, interval):
    train(run, tiny.model(), num_train_epochs=1, save_strategy=strategy, save_steps=1)
    last = discover(str(run))[-1]
    assert (last.step, last.save_steps, last.final) == (2, interval, True)


def test_a_trainer_that_was_told_to_stop_is_final(run):
    control = {"TrainerControl": {"args": {"should_training_stop": True}}}
    save(run / "checkpoint-1", {"global_step": "1", "max_steps": None, "stateful_callbacks": []})
    save(run / "checkpoint-2", {"global_step": 2, "max_steps": 9, "stateful_callbacks": control})
    assert [seen.final for seen in discover(str(run))] == [False, True]


@pytest.mark.parametrize(("name", "place"), [("default", ""), ("policy", "policy")])
def test_an_adapter_is_pinned_with_its_own_tokenizer(checkpoint, run, tmp_path, find, name, place):
    base, words = AutoModelForCausalLM.from_pretrained(checkpoint), tiny.tokenizer()
    words.chat_template = "{{ messages[0].content }}"
    network = get_peft_model(base, LoraConfig(target_modules=["q_proj"]), adapter_name=name)
    network.add_adapter("ref", LoraConfig(target_modules=["q_proj"]))
    train(run, network, words, max_steps=1)
    (seen,) = discover(str(run))
    folder = run / "checkpoint-1" / place
    assert (seen.source, states(run), step_of(folder)) == (str(folder), {1: "complete"}, ("run", 1))
    assert pin(folder, tmp_path / "pin")
    assert signature(tmp_path / "pin") == seen.signature
    assert find(tmp_path / "pin").fingerprint == find(folder).fingerprint
    assert find(folder).tokenizer.folder == run / "checkpoint-1"
    shutil.rmtree(run)
    PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(checkpoint), tmp_path / "pin")


def test_steps_are_read_from_names_and_sorted_as_numbers(run):
    names = ["checkpoint-2", "epoch-3", "step_9", "step-10", "iter_0000011", "100"]
    names += ["global_step120_hf", "epoch-1-step-130", "qwen2.5-step1000"]
    ignored = ["tmp-checkpoint-4", ".checkpoint-5", "checkpoint-6.tmp", "epoch-7.5", "llama-8"]
    for name in [*names, *ignored, "final", "20260101120000", "checkpoint-2-merged", "step_2"]:
        save(run / name)
    (run / "global_step140").mkdir()
    (run / "global_step140" / "mp_rank_00_model_states.pt").touch()
    (run / "checkpoint-150").touch()
    found = discover(str(run))
    assert [Path(seen.source).name for seen in found] == names
    assert states(run) == dict.fromkeys([2, 3, 9, 10, 11, 100, 120, 130, 1000], "unmarked")
    assert [step_of(Path(seen.source)) for seen in found] == [("run", s.step) for s in found]
    assert not any(step_of(run / name) for name in ignored)


def test_a_siblings_trainer_state_makes_a_checkpoint_wait_for_its_own(run):
    save(run / "checkpoint-2")
    save(run / "step_3")
    assert states(run) == {2: "unmarked", 3: "unmarked"}
    save(run / "checkpoint-1", {})
    assert states(run) == {1: "complete", 2: "waiting", 3: "unmarked"}


def lose_a_shard(folder):
    (folder / WEIGHTS).rename(folder / "model-1-of-2.safetensors")
    shards = {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": shards}))


UNFINISHED = {
    "incomplete or damaged": lambda f: halve(f / WEIGHTS),
    "2-of-2.safetensors is missing": lose_a_shard,
    "has no weights": lambda f: (f / WEIGHTS).unlink(),
    "has no config.json": lambda f: (f / "config.json").unlink(),
    "config.json": lambda f: halve(f / "config.json"),
    STATE: lambda f: halve(f / STATE),
    "marked incomplete": lambda f: (f / "checkpoint-is-incomplete.txt").touch(),
    "has no adapter_config.json": lambda f: (f / WEIGHTS).rename(f / f"adapter_{WEIGHTS}"),
}


@pytest.mark.parametrize("reason", UNFINISHED)
def test_an_unfinished_checkpoint_says_what_it_waits_for(run, reason):
    UNFINISHED[reason](save(run / "checkpoint-1", {}))
    assert reason in discover(str(run))[0].waiting


@pytest.mark.parametrize(
    ("marker", "weights", "optimizer", "state"),
    [
        (50, 60, 55, "complete"),
        (60, 10, 70, "waiting"),
        (11, 10, 10, "unmarked"),
        (4000, 3600, 3600, "unmarked"),
        (4000, 3600, 10, "waiting"),
    ],
)
def test_a_copy_with_shuffled_times_does_not_wait_for_ever(run, marker, weights, optimizer, state):
    folder = save(run / "checkpoint-1", {})
    (folder / "optimizer.pt").touch()
    age(weights, folder, *folder.iterdir())
    age(optimizer, folder / "optimizer.pt")
    age(marker, folder / STATE)
    assert states(run) == {1: state}


def test_what_rotation_has_half_deleted_is_not_vouched_for(run):
    folder = save(run / "checkpoint-1", {})
    age(60, folder, *folder.iterdir())
    (folder / "tokenizer.json").unlink()
    assert states(run) == {1: "unmarked"}


@pytest.mark.parametrize("moment", ["stamps", "whole_weights", "lacks_values"])
def test_a_checkpoint_may_vanish_at_any_moment(run, monkeypatch, moment):
    folder, original = save(run / "checkpoint-1", {}), getattr(readiness, moment)

    def vanish(*arguments):
        shutil.rmtree(folder, ignore_errors=True)
        return original(*arguments)

    monkeypatch.setattr(readiness, moment, vanish)
    assert states(run) == {1: "waiting"}
    assert states(run) == {}


def test_a_missing_run_is_not_an_empty_one(run):
    assert discover(str(run)) == []
    with pytest.raises(InputError, match="doesn't exist"):
        discover(str(run / "later"))


@pytest.mark.parametrize("place", ["actor/huggingface", "actor/model/huggingface", "huggingface"])
def test_verl_is_complete_once_its_tracker_says_so(run, place):
    folder = save(run / "global_step_10" / place)
    (run / "global_step_5").mkdir()  # All that rotation leaves.
    (run / "global_step_5" / "data.pt").touch()
    assert states(run) == {10: "waiting"}
    for text, state in [("9", "waiting"), ("", "waiting"), ("10", "complete"), ("20", "complete")]:
        (run / TRACKER).write_text(text)
        assert states(run) == {10: state}
    assert (discover(str(run))[0].source, step_of(folder)) == (str(folder), ("run", 10))
    (run / TRACKER).unlink()
    age(3600, *run.rglob("*"))
    assert states(run) == {10: "unmarked"}


def test_verl_without_loadable_weights_names_the_setting(run):
    actor = run / "global_step_1" / "actor"
    (save(actor / "huggingface") / WEIGHTS).unlink()
    assert states(run) == {1: "waiting"}
    (run / TRACKER).write_text("1")
    assert "hf_model" in discover(str(run))[0].fault
    adapter = save(actor / "lora_adapter")
    (adapter / WEIGHTS).rename(adapter / f"adapter_{WEIGHTS}")
    (adapter / "config.json").rename(adapter / "adapter_config.json")
    (run / TRACKER).write_text("1")
    assert (states(run), discover(str(run))[0].source) == ({1: "complete"}, str(adapter))


def test_what_can_never_be_loaded_is_a_fault(run):
    save(run / "global_step1_hf", values=0)
    for step, inside in [(2, ["global_step2"]), (3, ["pytorch_model_fsdp_0"]), (4, ["a", "b"])]:
        for name in inside:
            (run / f"checkpoint-{step}" / name).mkdir(parents=True)
            if step == 4:
                (run / "checkpoint-4" / name / "adapter_config.json").write_text("{}")
        (run / f"checkpoint-{step}" / STATE).write_text("{}")
    causes = ["empty tensors", "DeepSpeed", "FSDP", "several adapters (a, b)"]
    for seen, cause in zip(discover(str(run)), causes, strict=True):
        assert cause in seen.fault


def test_known_weights_are_not_opened_again(run, monkeypatch):
    save(run / "checkpoint-2", {"global_step": 2, "max_steps": 2, "save_steps": 2})
    first = discover(str(run))
    monkeypatch.delattr(readiness, "whole_weights")
    assert discover(str(run), known={(2, first[0].signature)}) == first


def test_a_signature_follows_only_what_a_loader_reads(run):
    folder = save(run / "step_1")
    signatures = [signature(folder)]
    for name in ("optimizer.pt", "eval_results.json", "README.md", "pytorch_model_fsdp.bin"):
        (folder / name).touch()
    assert signature(folder) == signatures[0]
    (folder / "additional_chat_templates").mkdir()
    for name in (WEIGHTS, "config.json", "modeling.py", "additional_chat_templates/tools.jinja"):
        (folder / name).touch()
        age(5, folder / name)
        signatures.append(signature(folder))
    assert len(set(signatures)) == 5


def test_what_a_user_types_is_normalised(run, tmp_path):
    (tmp_path / "link").symlink_to(run)
    assert watch_source("link/") == watch_source("run") == str(run)
    for later in ("run/later", "./a/b", "later", f"{tmp_path}/a/b/c"):
        assert watch_source(later) == str(tmp_path / later)
    assert watch_source("org/name") == "org/name"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("run/checkpoint-1", "single checkpoint. Watch its run, .*/run,"),
        ("run/global_step_2", "single checkpoint. Watch its run, .*/run,"),
        ("run/global_step_2/actor", "single checkpoint. Watch its run, .*/run,"),
        ("run/global_step_2/actor/huggingface", "single checkpoint. Watch its run, .*/run,"),
        ("run/final", "single model"),
        ("run/final/config.json", "is a file"),
        ("run/final/config.json/below", "config.json is a file"),
        ("org/name@main", "single revision"),
        ("a/b/c", "neither a folder nor a Hub id"),
        (" ", "Give the folder"),
        ("a\0b", "Can't watch"),
        pytest.param("x" * 5000, "Can't watch", id="long"),
    ],
)
def test_what_is_not_a_run_is_refused_with_the_cause(run, source, message):
    for name in ("checkpoint-1", "global_step_2/actor/huggingface", "final"):
        save(run / name)
    with pytest.raises(InputError, match=message):
        watch_source(source)


def test_a_pin_links_only_large_files_and_shows_when_they_are_overwritten(run, tmp_path, large):
    folder, kept = save(run / "step_1"), tmp_path / "pin"
    blob = (folder / WEIGHTS).rename(tmp_path / "blob")
    (folder / WEIGHTS).symlink_to("../../blob")
    age(60, *folder.iterdir())
    before = signature(folder)
    assert pin(folder, kept, copy=False)
    assert pin(folder, kept)
    assert (kept / WEIGHTS).lstat().st_ino == blob.stat().st_ino
    (folder / "config.json").write_text('{"a": 1}')
    assert signature(kept) == before
    with pytest.raises(FileExistsError):
        pin(folder, kept)
    blob.write_bytes(blob.read_bytes())
    assert signature(kept) != before


def test_a_copy_keeps_its_signature_where_times_are_coarse(run, tmp_path, unlinkable, monkeypatch):
    folder, utime = save(run / "step_1"), os.utime
    monkeypatch.setattr(os, "utime", lambda path, ns: utime(path, tuple(t // 10**9 for t in ns)))
    assert not pin(folder, tmp_path / "pins" / "one", copy=False)
    assert not any((tmp_path / "pins").iterdir())
    assert pin(folder, tmp_path / "pins" / "one")
    assert signature(tmp_path / "pins" / "one") == signature(folder)


@pytest.mark.parametrize("change", [shutil.rmtree, lambda folder: halve(folder / WEIGHTS)])
def test_a_folder_that_changes_meanwhile_leaves_no_pin(run, tmp_path, monkeypatch, change):
    folder, copyfile = save(run / "step_1"), shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: (copyfile(*paths), change(folder)))
    with pytest.raises(FileNotFoundError):
        pin(folder, tmp_path / "pins" / "one")
    assert not any((tmp_path / "pins").iterdir())


def test_a_pin_never_fills_the_disk(run, tmp_path, unlinkable, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(OSError, match="Free some space"):
        pin(save(run / "step_1"), tmp_path / "pins" / "one")
    assert not any((tmp_path / "pins").iterdir())


@pytest.fixture
def hub(monkeypatch):
    """Serves org/name. A commit's id is its ref's name, or its place in `titles`."""
    state = SimpleNamespace(branches=["main"], tags=[], titles=[], status=200, code="")
    state.awake = threading.Event()
    state.awake.set()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            # The client asks for other things too, and keeps the answers in the user's own cache.
            if not self.path.startswith("/api/models/org/name"):
                self.send_error(404)
                return
            if not state.awake.is_set():
                state.awake.wait(5)
                return
            self.send_response(state.status)
            self.send_header("X-Error-Code", state.code)
            if self.path == "/api/models/org/name/refs":
                body = {
                    kind: [{"name": name, "targetCommit": name} for name in getattr(state, kind)]
                    for kind in ("branches", "tags")
                }
            else:
                start = int(self.path.partition("?p=")[2] or 0)
                body = [{"id": f"c{n}", "title": t} for n, t in enumerate(state.titles)][start:]
                if body[2:]:
                    following = f"{endpoint}/api/models/org/name/commits/main?p={start + 2}"
                    self.send_header("Link", f'<{following}>; rel="next"')
                body = body[:2]
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield state
        state.awake.set()
        server.shutdown()


def commits():
    return [(seen.step, seen.source.removeprefix("org/name@")) for seen in discover("org/name")]


def test_hub_branches_and_tags_are_pinned_to_their_commits(hub):
    hub.branches, hub.tags = ["main", "step1000", "step0"], ["v1.0", "2024", "step512"]
    hub.titles = ["Training in progress, step 7"]
    assert commits() == [(0, "step0"), (512, "step512"), (1000, "step1000")]
    assert len({seen.signature for seen in discover("org/name")}) == 3


def test_a_stage_that_restarts_its_count_is_left_out(hub):
    hub.branches = ["stage1-step10-tokens1B", "stage1-step30-tokens3B", "stage3-step40"]
    hub.branches += ["stage2-ingredient1-step20-tokens2B"]
    assert [step for step, _ in commits()] == [10, 30, 40]


def test_hub_commits_give_steps_when_no_branch_does(hub):
    steps = ["step 20, checkpoint", "step 20", "step 20", "epoch 3", "step 10"]
    hub.titles = ["End of training", *[f"Training in progress, {s}" for s in steps], "initial"]
    assert commits() == [(10, "c5"), (20, "c2")]
    hub.titles = ["initial"]
    assert commits() == []


def test_a_hub_outage_is_told_from_a_wrong_name(hub, monkeypatch):
    hub.status, hub.code = 404, "RepoNotFound"
    with pytest.raises(InputError, match="no such Hub repository") as refusal:
        commits()
    assert not isinstance(refusal.value, Unreachable)
    hub.status, hub.code = 503, ""
    with pytest.raises(Unreachable, match="503"):
        commits()
    hub.awake.clear()
    monkeypatch.setenv("AUDITOR_HUB_TIMEOUT", "0.05")
    with pytest.raises(Unreachable, match="timed out"):
        commits()


def test_an_adapters_base_that_the_hub_fails_to_serve_can_be_retried(hub, run, find):
    folder = save(run / "step_1")
    (folder / WEIGHTS).rename(folder / f"adapter_{WEIGHTS}")
    (folder / "adapter_config.json").write_text('{"base_model_name_or_path": "org/name"}')
    hub.status = 503
    with pytest.raises(Unreachable, match="needs its base model"):
        find(folder)
