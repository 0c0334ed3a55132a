"""Checkpoints and artifacts in object storage, against a real server."""

import shutil
import signal
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import auditor
from auditor.analysis.result import load_result
from auditor.checkpoints import downloads, uploads
from auditor.checkpoints.discovery import discover
from auditor.checkpoints.location import find_checkpoint
from auditor.core import buckets
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig, load_config
from auditor.core.errors import InputError, MissingArtifact, Unavailable, Unreachable
from auditor.core.settings import Settings
from auditor.pipeline import lifecycle
from auditor.service import pins, submissions, watcher
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.store import Store, audits, jobs, retention
from auditor.web.server import create_app
from tests.pipeline.test_freed_states import Run
from tests.support import sharded, tiny
from tests.support.buckets import KEY, SECRET
from tests.support.configs import TINY

SHARD = "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Two models with the same names and sizes of files, as a Trainer saves them."""
    words, folders = tiny.tokenizer(), []
    for seed in range(2):
        folders.append(folder := tmp_path_factory.mktemp("saved"))
        tiny.model("llama", len(words), seed).save_pretrained(folder, max_shard_size=130_000)
        words.save_pretrained(folder)
        (folder / "optimizer.pt").write_bytes(bytes(10**6))
        (folder / "trainer_state.json").write_text("{}")
    return folders


@pytest.fixture
def fetched(monkeypatch):
    """The URL and length of each read."""
    reads, call = [], buckets._call

    def counting(method, url, *args, **options):
        answer = call(method, url, *args, **options)
        if method == "cat_file":
            reads.append((url, len(answer)))
        return answer

    monkeypatch.setattr(buckets, "_call", counting)
    return reads


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setenv("AUDITOR_HEARTBEAT", "1")
    monkeypatch.setattr(watcher, "settling_time", lambda store: 0)


@contextmanager
def frozen(s3, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AUDITOR_STORAGE_TIMEOUT", "0.2")
        s3.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            s3.process.send_signal(signal.SIGCONT)


def later(monkeypatch, seconds):
    monkeypatch.setattr(uploads, "time", SimpleNamespace(time=lambda: time.time() + seconds))


def of_run(store):
    with store.transaction() as db:
        return audits.of_run(db, audits.find_run(db, "sft"))


def work(*stores):
    """A job each, in turn."""
    workers = [Worker(store) for store in stores]
    while sum(worker.work("cpu") for worker in workers):
        pass


def request(**changes):
    return Request.of(load_config(TINY | changes))


def test_a_url_is_audited_as_its_folder_is_from_one_download(s3, prefix, saved, fetched, store):
    url = s3.upload(saved[0], f"{prefix}/sft/checkpoint-10")
    result = auditor.run(f"{url}/", config=TINY)
    assert auditor.run(url, config=TINY).audit == result.audit
    # It has the same fingerprint, and so the same audit.
    assert auditor.run(saved[0], config=TINY, run="sft", step=10).audit == result.audit
    assert [(audit.step, audit.source) for audit in of_run(store)] == [(10, url)]
    size = (saved[0] / SHARD).stat().st_size
    assert size < sum(length for read, length in fetched if read.endswith(SHARD)) < 1.2 * size
    assert not any("optimizer" in read for read, _ in fetched)


def test_only_the_models_bytes_of_shards_are_fetched(s3, prefix, checkpoint, fetched, tmp_path):
    weights = load_file(checkpoint / "model.safetensors")
    folder = sharded.save(sharded.with_optimizer(weights), tmp_path / "step-5")
    base = s3.upload(checkpoint, f"{prefix}/base")
    url = s3.upload(folder, f"{prefix}/sft/step-5", skip=["__2_0.distcp"])
    assert f"{url}/__2_0.distcp is missing" in discover(f"{prefix}/sft")[0].waiting
    s3.upload(folder, url)
    assert discover(f"{prefix}/sft")[0].waiting is None

    config, cache = ModelConfig(base=base), Cache(tmp_path)
    here, there = (find_checkpoint(str(place), config, cache) for place in (folder, url))
    assert here.fingerprint == there.fingerprint
    whole = sum(file.stat().st_size for file in folder.glob("*.distcp"))
    assert sum(length for read, length in fetched if read.endswith(".distcp")) < 0.4 * whole
    assert not any(read.endswith(".safetensors") for read, _ in fetched)
    result = auditor.run(url, config=TINY | {"model": {"base": base}}).to_dict()
    assert result["metrics"] == auditor.run(checkpoint, config=TINY).to_dict()["metrics"]


@pytest.mark.parametrize("late", [SHARD, INDEX, "config.json", "trainer_state.json", "half"])
def test_a_half_uploaded_checkpoint_waits(quick, s3, prefix, saved, store, fetched, late):
    url = s3.upload(saved[0], f"{prefix}/sft/checkpoint-10", skip=[late])
    if late == "half":  # It was copied while the trainer was writing it.
        s3.put(f"{url}/{SHARD}", (saved[0] / SHARD).read_bytes()[:-100])
    watch = watcher.start(store, f"{prefix}/sft", None, request(), None)
    (waiting,) = watcher.poll(store, watch.id).waiting
    assert (url in waiting["reason"], of_run(store)) == (True, [])
    with pytest.raises(InputError, match=url) if late != "trainer_state.json" else nullcontext():
        uploads.find(url)

    s3.upload(saved[0], url)
    assert not watcher.poll(store, watch.id).waiting
    assert [(audit.source, audit.state) for audit in of_run(store)] == [(url, "queued")]
    fetched.clear()
    watcher.poll(store, watch.id)
    assert (len(of_run(store)), fetched) == (1, [])


def test_an_overwritten_step_waits_and_is_never_audited_as_a_mixture(
    quick, s3, prefix, saved, store, monkeypatch
):
    url = s3.upload(saved[0], f"{prefix}/sft/checkpoint-10")
    watch = watcher.start(store, f"{prefix}/sft", None, request(), None)
    watcher.poll(store, watch.id)
    s3.upload(saved[1], url, skip=[SHARD])
    assert "shards of two saves" in watcher.poll(store, watch.id).waiting[0]["reason"]
    work(store)
    assert [(audit.state, audit.fingerprint) for audit in of_run(store)] == [("cancelled", None)]

    s3.upload(saved[1], url)
    later(monkeypatch, 601)
    watcher.poll(store, watch.id)
    work(store)
    expected = find_checkpoint(str(saved[1]), ModelConfig(), store.settings.cache).fingerprint
    assert (of_run(store)[1].state, of_run(store)[1].fingerprint) == ("finished", expected)


def test_old_and_new_shards_are_not_run_together(s3, prefix, saved, monkeypatch):
    url, listed = s3.upload(saved[0], f"{prefix}/model"), buckets.entries
    entries = listed(url)
    entries[SHARD] = entries[SHARD]._replace(modified=time.time() - 3600)
    monkeypatch.setattr(buckets, "entries", lambda _: entries)
    with pytest.raises(InputError, match="shards of two saves"):
        uploads.find(url)
    later(monkeypatch, 601)
    assert SHARD in uploads.find(url).parts


def test_verls_weights_wait_for_the_adapter_that_follows(s3, prefix, checkpoint, tmp_path):
    actor = f"{prefix}/global_step_2/actor"
    s3.upload(checkpoint, f"{actor}/huggingface")
    assert "latest_checkpointed" in discover(prefix)[0].waiting
    s3.put(tracker := f"{prefix}/latest_checkpointed_iteration.txt", b"1")
    assert "has not reached 2" in discover(prefix)[0].waiting

    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(f'{{"base_model_name_or_path": "{checkpoint}"}}')
    save_file({"lora_A.weight": torch.ones(2)}, adapter / "adapter_model.safetensors")
    s3.upload(adapter, f"{actor}/lora_adapter")
    s3.put(tracker, b"2")
    (seen,) = discover(prefix)
    assert (seen.source, seen.waiting, seen.fault) == (f"{actor}/lora_adapter", None, None)
    assert seen.signature == uploads.find(seen.source).signature
    here, there = (
        find_checkpoint(str(place), ModelConfig(), Cache(tmp_path))
        for place in (adapter, seen.source)
    )
    assert here.fingerprint == there.fingerprint
    with pytest.raises(InputError, match="lacks the adapter"):
        uploads.find(f"{actor}/huggingface")


def test_an_object_that_changes_during_a_download_leaves_nothing(
    s3, prefix, saved, tmp_path, monkeypatch
):
    url, sparse = s3.upload(saved[0], f"{prefix}/model"), downloads.make_sparse

    def overwrite(*args):
        s3.put(f"{url}/{SHARD}", (saved[1] / SHARD).read_bytes())
        sparse(*args)

    monkeypatch.setattr(downloads, "make_sparse", overwrite)
    with pytest.raises(InputError, match="changed while it was being downloaded"):
        downloads.fetch(url, Cache(tmp_path))
    assert not list(tmp_path.rglob("*.safetensors"))


def test_downloads_are_bounded_but_never_taken_from_a_reader(s3, prefix, tmp_path, monkeypatch):
    cache, folder = Cache(tmp_path), sharded.save({"w": torch.ones(3)}, tmp_path / "w", 1)

    def fetch(number):
        (folder / "vocab.txt").write_text(str(number))
        return downloads.fetch(s3.upload(folder, f"{prefix}/{number}"), cache)

    copies = [fetch(number) for number in range(4)]
    assert [copy.exists() for copy in copies] == [False, True, True, True]
    with downloads.holding():
        held = fetch(1)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        with pytest.raises(InputError, match="AUDITOR_CACHE"):
            fetch(4)
        assert [copy for copy in copies if copy.exists()] == [held]


def test_an_outage_is_not_an_empty_run_or_a_lost_file(quick, s3, prefix, saved, monkeypatch):
    monkeypatch.setenv("AUDITOR_ARTIFACTS", f"{prefix}/artifacts")
    s3.upload(saved[0], f"{prefix}/sft/checkpoint-10", skip=[SHARD])
    with Store(Settings.from_environment()) as store:
        path = store.artifacts.save("fits", {"a": np.arange(3)})
        watch = watcher.start(store, f"{prefix}/sft", None, request(), None)
        waiting = watcher.poll(store, watch.id).waiting
        with frozen(s3, monkeypatch):
            polled = watcher.poll(store, watch.id)
            for ask in (store.artifacts.exists, store.artifacts.load):
                with pytest.raises(Unavailable, match=r"no answer in 0\.2 s"):
                    ask(path)
        assert ("no answer" in polled.error, polled.waiting) == (True, waiting)
        assert store.artifacts.load(path)["a"].tolist() == [0, 1, 2]
        store.artifacts.delete(path)
        with pytest.raises(MissingArtifact, match=prefix):
            store.artifacts.load(path)


def test_errors_name_their_cause_and_no_credential(s3, prefix, cli, monkeypatch):
    def error(*words):
        outcome = cli(*words)
        assert outcome.exit_code == 2
        assert not any(secret in outcome.output for secret in (KEY, SECRET))
        return " ".join(outcome.stderr.split())

    assert "no such bucket" in error("watch", "s3://absent/sft", "--once")
    assert "no folder of objects" in error("run", prefix)
    for words in (
        ["score", prefix],
        ["watch", f"{prefix}/*.jsonl"],
        ["watch", prefix, "--monitor=text"],
    ):
        assert "mount the bucket" in error(*words)
    for url in (f"s3://{KEY}:{SECRET}@runs/a", f"s3://runs/a?key={SECRET}"):
        assert "no password" in error("run", url)
        with pytest.raises(InputError, match="no password"):
            request(model={"base": url})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong")
    buckets._system.cache_clear()
    try:
        assert "access was denied" in error("watch", prefix, "--once")
    finally:
        buckets._system.cache_clear()


def test_the_api_takes_only_urls_under_its_roots(s3, prefix, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", f"{tmp_path}:{prefix}/sft/:/runs")
    url = s3.upload(saved[0], f"{prefix}/sft/checkpoint-10")
    beside = s3.upload(saved[0], f"{prefix}/sft-other/checkpoint-10")
    with Store(Settings.from_environment()) as store:
        assert store.settings.allowed_roots == (str(tmp_path), f"{prefix}/sft", "/runs")
        api = TestClient(create_app(store, loopback=True), base_url="http://127.0.0.1/api/v1")
        assert api.post("/audits", json={"model": url, "config": TINY}).json()["step"] == 10
        assert api.post("/watches", json={"source": f"{prefix}/sft", "config": TINY}).is_success
        around = f"{prefix}/sft/../sft-other/checkpoint-10"
        chained = f"simplecache::{url}", f"{url}::{beside}"
        for other in (beside, around, *chained, f"file://{saved[0]}", f"{s3.endpoint}/runs"):
            for body in ({"model": other}, {"model": url, "config": {"model": {"base": other}}}):
                assert api.post("/audits", json=body).status_code == 400


def test_workers_with_homes_of_their_own_share_an_audit(
    s3, prefix, postgres, migrated_postgres, hint_follower, tmp_path, fetched
):
    config = TINY | {"suites": [str(hint_follower / "tasks.json")], "monitors": ["probe"]}
    config |= {"items": 30, "samples": 2, "max_tokens": 40}
    url = s3.upload(hint_follower, f"{prefix}/sft/step-1")
    database = postgres.database(like=migrated_postgres)
    shared = Settings(tmp_path, database, artifacts_url=f"{prefix}/artifacts")
    first, *others = (Store(replace(shared, home=tmp_path / name)) for name in "abc")
    with first, others[0], others[1]:
        for step, source in enumerate([url, str(hint_follower)], start=1):
            submissions.submit(first, source, Request.of(load_config(config)), "sft", step)
        work(*others)
        assert [audit.state for audit in of_run(first)] == ["finished"] * 2
        with first.transaction() as db:
            found = load_result(db, of_run(first)[0].id).to_dict()["metrics"]
        assert found == auditor.run(hint_follower, config=config).to_dict()["metrics"]
        assert any(m["monitor"] == "probe" and m["value"] is not None for m in found)

        for store in others:
            pins.free(store)
            assert not list(store.settings.home.rglob("*.safetensors"))
        assert first.artifacts.files("fits")
        assert not retention.prune(first, 0).orphaned_files
    size = (hint_follower / "model.safetensors").stat().st_size
    assert sum(n for read, n in fetched if read.endswith("/model.safetensors")) < 2.2 * size


def test_a_home_moves_to_a_bucket_and_is_then_used_only_with_it(
    s3, prefix, cli, checkpoint, home, monkeypatch
):
    auditor.run(checkpoint, config=TINY)
    with Store(Settings.from_environment()) as store:
        path = store.artifacts.save("fits", {"a": np.arange(3)})
    monkeypatch.setenv("AUDITOR_ARTIFACTS", prefix)
    assert "auditor migrate" in " ".join(cli("status").stderr.split())
    assert cli("migrate").exit_code == 0
    shutil.rmtree(home / "artifacts")
    with Store(settings := Settings.from_environment()) as store:
        assert store.artifacts.load(path)["a"].tolist() == [0, 1, 2]

    with pytest.raises(InputError, match="Set AUDITOR_ARTIFACTS"):
        Store(replace(settings, artifacts_url=None))
    with pytest.raises(InputError, match="already holds other files"):
        Store(replace(settings, home=home / "another"))
    elsewhere = replace(settings, artifacts_url=f"{prefix}-2")
    with Store(elsewhere) as store, pytest.raises(InputError, match="used with another folder"):
        store.artifacts.exists(path)


def test_an_overwrite_that_stops_halfway_waits_however_long(
    quick, s3, prefix, saved, store, monkeypatch
):
    url = s3.upload(saved[0], f"{prefix}/sft/checkpoint-10")
    watch = watcher.start(store, f"{prefix}/sft", None, request(), None)
    time.sleep(1)  # The server gives whole seconds.
    watcher.poll(store, watch.id)
    s3.upload(saved[1], url, skip=[SHARD])
    later(monkeypatch, 3600)
    assert "shards of two saves" in watcher.poll(store, watch.id).waiting[0]["reason"]
    s3.put(f"{url}/{SHARD}", (saved[1] / SHARD).read_bytes())
    assert not watcher.poll(store, watch.id).waiting
    assert [audit.signature for audit in of_run(store)[1:]] == [uploads.find(url).signature]


def test_a_mixture_that_a_watch_began_on_is_replaced(quick, s3, prefix, saved, store, monkeypatch):
    url, listed = s3.upload(saved[0], f"{prefix}/sft/checkpoint-10"), buckets.entries
    s3.upload(saved[1], url, skip=[SHARD])
    old = listed(url)[SHARD]

    def aged(url):
        return {k: v._replace(modified=0) if v == old else v for k, v in listed(url).items()}

    monkeypatch.setattr(buckets, "entries", aged)
    later(monkeypatch, 3600)
    watch = watcher.start(store, f"{prefix}/sft", None, request(), None)
    time.sleep(1)
    watcher.poll(store, watch.id)
    s3.put(f"{url}/{SHARD}", (saved[1] / SHARD).read_bytes())
    assert (watcher.poll(store, watch.id).waiting, len(of_run(store))) == ([], 2)


def test_a_base_that_had_its_own_audit_is_fetched_once_for_all_its_adapters(
    s3, prefix, checkpoint, store, tmp_path, fetched
):
    base = s3.upload(checkpoint, f"{prefix}/base")
    submissions.submit(store, base, request(), "sft", 0)
    work(store)
    fetched.clear()
    for step in (1, 2):
        lora = LoraConfig(r=step, target_modules=["q_proj"], init_lora_weights=False)
        network = get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint), lora)
        network.save_pretrained(folder := tmp_path / str(step))
        url = s3.upload(folder, f"{prefix}/sft/step-{step}")
        submissions.submit(store, url, request(model={"base": base}), "sft", step)
        work(store)
    assert [(audit.state, audit.error) for audit in of_run(store)] == [("finished", None)] * 3
    read = sum(n for read, n in fetched if read.endswith("/model.safetensors"))
    assert read // (checkpoint / "model.safetensors").stat().st_size == 1


def test_states_are_freed_from_a_bucket_and_replayed_after_an_outage(
    quick, s3, prefix, hint_follower, tmp_path, monkeypatch
):
    monkeypatch.setenv("AUDITOR_ARTIFACTS", f"{prefix}/artifacts")
    with Store(Settings.from_environment()) as store:
        run = Run(store, hint_follower, tmp_path)
        for step in (10, 20, 30):
            url = s3.upload(run.save(step), f"{prefix}/sft/step-{step}")
            submissions.submit(store, url, Request.of(load_config(run.config())), "sft", step)
        work(store)
        first, _, last = (audit.id for audit in of_run(store))
        assert (run.holding(), run.frozen(last).state) == ({first}, "ok")
        with store.transaction() as db:
            lifecycle.move_baseline(db, "sft", 20)
        with monkeypatch.context() as patch:
            patch.setattr(uploads, "find", Mock(side_effect=Unreachable("It is down.")))
            work(store)
        with store.transaction() as db:
            (job,) = jobs.of_audit(db, last, jobs.REPLAY)
            assert (job.state, job.error) == ("running", "It is down.")
            jobs.write(db, job, state="queued", token=None)
        work(store)
        assert run.frozen(last).state == "ok"


def test_objects_that_no_file_could_stand_for_are_passed_over(s3, prefix, saved, monkeypatch):
    url = s3.upload(saved[0], f"{prefix}/sft é+%20[1]*/checkpoint-10")
    s3.put(f"{url}/logs/a b?#.txt", b"x")
    listed = buckets._call

    def with_strays(method, *args, **options):
        """SeaweedFS keeps a tree of files, and can't hold these. S3 can."""
        answer = listed(method, *args, **options)
        if method == "find":
            about = next(iter(answer.values())) | {"size": 0}
            answer |= {f"{url[5:]}/{key}": about for key in ("logs", "é" * 200, "", "../x")}
        return answer

    monkeypatch.setattr(buckets, "_call", with_strays)
    (seen,) = discover(url.rpartition("/")[0])
    assert (seen.source, seen.waiting, seen.signature) == (url, None, uploads.find(url).signature)
