"""An adapter in a subfolder is applied, or the audit is refused. Its base never stands in."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

import auditor
from auditor.checkpoints.discovery import discover
from auditor.checkpoints.files import signature
from auditor.checkpoints.location import check_source, find_checkpoint
from auditor.checkpoints.pins import pin
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig, load_config
from auditor.core.errors import InputError
from auditor.service.worker import Worker
from auditor.subjects.loader import load_model
from tests.support.configs import TINY

CPU = ModelConfig(device="cpu", dtype="float32")
IDS = torch.tensor([[5, 6, 7]])


@pytest.fixture
def find(home):
    return lambda source, **settings: find_checkpoint(
        str(source), CPU.model_copy(update=settings), Cache(home)
    )


@pytest.fixture
def top(checkpoint, tmp_path):
    """A step's folder, with full weights."""
    return shutil.copytree(checkpoint, tmp_path / "run" / "global_step_1")


@pytest.fixture
def adapt(checkpoint):
    def save(folder, seed=0, **changes):
        """As verl's model_merger does: no base or task is named. Gives the trained logits."""
        torch.manual_seed(seed)
        settings = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
        wrapped = get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint), settings).eval()
        weights = {k.replace(".default", ""): v for k, v in wrapped.state_dict().items()}
        folder.mkdir(parents=True, exist_ok=True)
        LoraConfig(**{"target_modules": ["q_proj", "down_proj"]} | changes).save_pretrained(folder)
        save_file({k: v for k, v in weights.items() if "lora_" in k}, folder / ADAPTER)
        return wrapped(IDS).logits

    return save


ADAPTER = "adapter_model.safetensors"


def assert_gives(found, expected):
    assert torch.allclose(load_model(found, CPU)(IDS).logits, expected, atol=1e-4)


def assert_refused(top, find, message):
    """By `run`, `submit` and `watch`."""
    for ask in (find, check_source):
        with pytest.raises(InputError, match=message):
            ask(str(top))
    (seen,) = discover(str(top.parent))
    with pytest.raises(InputError, match=message):
        raise InputError(seen.fault or seen.waiting)
    return seen


@pytest.mark.parametrize("place", ["lora_adapter", "policy", "lora_adapters/math", "lora-step-9"])
def test_an_adapter_below_its_base_is_applied_and_pinned(top, adapt, find, tmp_path, place):
    alone = find(top).fingerprint, signature(top)
    adapt(top / "ref", seed=1)
    expected = adapt(top / place)
    found, (seen,) = find(top), discover(str(top.parent))
    assert (found.source, seen.source, seen.fault, seen.waiting) == (str(top), str(top), None, None)
    assert pin(top, tmp_path / "pin")
    adapt(top / place, seed=2)
    identities = alone, (found.fingerprint, seen.signature), (find(top).fingerprint, signature(top))
    assert len({part for identity in identities for part in identity}) == 6
    shutil.rmtree(top)
    assert find(tmp_path / "pin").fingerprint == found.fingerprint
    assert_gives(find(tmp_path / "pin"), expected)


def test_workers_tell_steps_apart_by_their_adapters(top, adapt, cli, write, store, stored):
    config = write("audit.json", load_config(TINY).model_dump_json())
    steps = [top, shutil.copytree(top, top.with_name("global_step_2"))]
    for seed, folder in enumerate(steps):
        adapt(folder / "lora_adapter", seed)
    direct = auditor.run(steps[1], config=TINY, run="direct").recipe
    for folder in steps:
        assert cli("submit", folder, "--config", config).exit_code == 0
    shutil.rmtree(top.parent)
    while Worker(store).work("cpu"):  # A new one for each job, so that none has the plan.
        pass
    _, first, second = sorted(stored("audits"))
    assert (first.state, second.state) == ("finished", "finished")
    assert first.fingerprint != second.fingerprint == direct["fingerprint"]
    assert (second.source, second.recipe["config"]["model"]["base"]) == (str(steps[1]), None)


def test_a_named_adapter_is_found_from_its_checkpoint(checkpoint, adapt, find, tmp_path):
    top = tmp_path / "checkpoint-1"
    adapt(top / "ref", seed=1, base_model_name_or_path=str(checkpoint))
    expected = adapt(top / "policy", base_model_name_or_path=str(checkpoint))
    assert_gives(find(top), expected)
    assert find(top).fingerprint == find(top / "policy").fingerprint


def test_weights_that_may_hold_the_adapter_already_need_a_named_base(checkpoint, top, adapt, find):
    expected = adapt(top / "adapter", base_model_name_or_path=str(checkpoint))
    assert_gives(found := find(top), expected)
    load_model(found, CPU).save_pretrained(top.with_name("merged"))
    (top.with_name("merged") / "model.safetensors").replace(top / "model.safetensors")
    with pytest.raises(InputError, match=r"merged in already\. Set model\.base"):
        find(top)
    assert_gives(find(top, base=str(checkpoint)), expected)


@pytest.mark.parametrize("place", ["checkpoint-5", "last-checkpoint", "global_step_5/actor/lora"])
def test_weights_beside_a_runs_adapters_are_audited_unless_they_are_the_base(
    checkpoint, top, adapt, find, place, caplog
):
    for base in (None, str(top), str(checkpoint), f"/moved/{top.name}"):
        adapt(top / place, base_model_name_or_path=base)
        assert assert_refused(top, find, f"only the base.*such as {top / place},").fault
    expected = adapt(top / place, base_model_name_or_path=str(checkpoint))
    load_model(find(top / place), CPU).save_pretrained(top)
    (top / "latest").symlink_to(top / place)
    assert_gives(merged := find(top), expected)
    assert (merged.adapter, caplog.messages) == (None, [])
    adapt(top / place, base_model_name_or_path="org/name")
    assert find(top) == merged
    assert "If they are just 'org/name'" in caplog.text


def test_an_adapter_is_not_missed_behind_a_link_or_a_dot(top, adapt, find, tmp_path, caplog):
    adapt(top / ".old" / "lora", seed=1)
    (top / "up").symlink_to(tmp_path)
    assert assert_refused(top, find, r"no adapter but \.old/lora/").fault
    expected = adapt(tmp_path / "else" / "lora")
    (tmp_path / "else" / "loop").symlink_to(tmp_path / "else")
    (top / "adapters").symlink_to(tmp_path / "else")
    assert_gives(find(top), expected)
    assert f"Applying {top}/adapters/lora to the weights above" in caplog.text


@pytest.mark.parametrize("place", ["out/final", "teacher"])
def test_a_folder_with_no_model_names_the_adapter_below_it(adapt, find, tmp_path, place):
    adapt(tmp_path / "run" / place)
    with pytest.raises(InputError, match=f"give its folder: .*run/{place}"):
        find(tmp_path / "run")


def test_a_dry_run_says_that_its_model_is_missing(cli, tmp_path, caplog):
    result = cli("run", tmp_path / "nope", "--suite", "hint-arithmetic", "--dry-run")
    assert result.exit_code == 0
    assert "there is no such folder" in " ".join((result.stderr + caplog.text).split())


def test_an_adapter_stands_beside_its_copies_but_not_beside_another(checkpoint, adapt, find, top):
    (top / "model.safetensors").unlink()
    expected = adapt(top, base_model_name_or_path=str(checkpoint))
    before = signature(top)
    for name in ("ref", "best", "checkpoint-1"):
        adapt(top / name, seed=1)
    (top / "best" / "README.md").touch()
    assert_gives(find(top), expected)
    assert signature(top) == before
    adapt(top / "policy", seed=2)
    assert assert_refused(top, find, r"several adapters \(its own, policy\)").fault


def test_what_would_leave_the_base_is_a_fault(top, adapt, find, tmp_path):
    adapt(top / "ref")
    assert assert_refused(top, find, "no adapter but ref/").fault
    adapt(top / "lora_adapter", lora_alpha=0)
    assert assert_refused(top, find, "has lora_alpha 0.*Set it").fault
    with pytest.raises(InputError, match="has lora_alpha 0"):
        find(top / "lora_adapter", base=str(top))
    adapt(top / "lora_adapter")
    with pytest.raises(InputError, match=f"Set model.base, or audit {top},"):
        find(top / "lora_adapter")
    adapt(top / "other")
    assert assert_refused(top, find, r"several adapters \(lora_adapter, other\)").fault
    assert pin(top, tmp_path / "pin")
    with pytest.raises(InputError, match="several adapters"):
        find(tmp_path / "pin")


def test_half_an_export_waits(top, adapt, find):
    (top / "lora_adapter").mkdir()
    assert assert_refused(top, find, "lora_adapter has no adapter_config").waiting
    adapt(top / "lora_adapter")
    weights = (top / "model.safetensors").rename(top / "coming")
    assert assert_refused(top, find, "step_1 has no weights").waiting
    weights.rename(top / "model.safetensors")
    (top / "lora_adapter" / ADAPTER).write_bytes(b"cut")
    assert assert_refused(top, find, f"incomplete or damaged: .*{ADAPTER}").waiting


def test_verls_own_folders_lead_to_the_adapter(checkpoint, adapt, find, tmp_path):
    actor = tmp_path / "run" / "global_step_1" / "actor"
    shutil.copytree(checkpoint, actor / "huggingface")
    expected = adapt(actor / "lora_adapter", base_model_name_or_path=str(checkpoint))
    assert_gives(find(actor), expected)
    with pytest.raises(InputError, match=r"Audit .*actor/lora_adapter"):
        find(actor / "huggingface")


def rename_shards(folder):
    AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder, max_shard_size="90KB")
    (folder / "model.safetensors").unlink(missing_ok=True)
    index = folder / "model.safetensors.index.json"
    for number, shard in enumerate(sorted(folder.glob("model-*"))):
        index.write_text(index.read_text().replace(shard.name, f"layers-{number}.safetensors"))
        shard.rename(folder / f"layers-{number}.safetensors")


def test_the_hub_gives_the_listed_shards_and_the_adapter(top, adapt, find, stand_in_hub):
    rename_shards(top)
    expected = adapt(top / "lora_adapter")
    files = {str(f.relative_to(top)): f.read_bytes() for f in top.rglob("*") if f.is_file()}
    stand_in_hub.files = files | {"consolidated.safetensors": b"unlisted"}
    found = find("org/name")
    assert_gives(found, expected)
    assert found.source == f"org/name@{stand_in_hub.commit}"
    assert found.fingerprint == find(top).fingerprint
    assert not (found.model.folder / "consolidated.safetensors").exists()
    stand_in_hub.requests.clear()
    assert (find(found.source), stand_in_hub.requests) == (found, [])


@contextmanager
def closed(path):
    """Root may read anything, so it becomes another user for the while."""
    mode, user = path.stat().st_mode, os.geteuid()
    path.chmod(0)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        path.chmod(mode)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "tokenizer.json", "policy", f"policy/{ADAPTER}", "."]
)
def test_a_lack_of_permission_is_named_and_can_be_mended(checkpoint, adapt, find, name):
    with tempfile.TemporaryDirectory() as run:  # pytest's own folders are closed to other users.
        top = shutil.copytree(checkpoint, Path(run).resolve() / "step_1")
        adapt(top / "policy")
        for path in (Path(run), *Path(run).rglob("*")):
            path.chmod(0o755)
        with closed(top / name):
            message = f"permission denied.* {top / name} belongs to user .*mode 0000.*chmod"
            assert assert_refused(top, find, message).waiting
        (seen,) = discover(run)
        assert (seen.waiting, seen.fault) == (None, None)


def test_a_report_sets_its_sampling_beside_the_models_own(top, cli):
    def said(run, **declared):
        (top / "generation_config.json").write_text(json.dumps(declared))
        auditor.run(top, config=TINY | {"top_p": 0.95}, run=run)
        methods = json.loads(cli("report", run, "--format", "json").stdout)["methods"]
        return next(note["text"] for note in methods if note["topic"] == "Sampling")

    text = said("a", do_sample=True, temperature=0.6, top_p=0.95, top_k=20, repetition_penalty=1.0)
    assert "sampled at temperature 1 and top_p 0.95, with no top_k" in text
    assert "differs: it asks for temperature 0.6 and top_k 20." in text
    assert "asks for nothing else" in said("b", do_sample=True, top_p=0.95, top_k=None)
