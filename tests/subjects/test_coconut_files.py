"""Coconut's bare state dicts and CODI's projection, saved as their authors' code saves them."""

import errno
import os
import shutil
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import auditor
from auditor.checkpoints import hub, pins
from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.discovery import discover
from auditor.checkpoints.files import signature
from auditor.checkpoints.layouts import step_of
from auditor.checkpoints.location import check_source, find_checkpoint
from auditor.checkpoints.pins import pin, stand_in
from auditor.core.cache import Cache
from auditor.core.config import LatentConfig, ModelConfig, load_config
from auditor.core.errors import InputError
from auditor.service import pins as stored_pins
from auditor.service import submissions, watcher
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.subjects import loader
from auditor.subjects.projection import load_projection
from tests.support import tiny
from tests.support.configs import TINY

pytestmark = pytest.mark.slow

TOKENS = list(LatentConfig().tokens)


class Wrapper(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.base_causallm = network
        self.embedding = network.get_input_embeddings()


@pytest.fixture(scope="module")
def words():
    return tiny.tokenizer(chat=False)


@pytest.fixture
def base(tmp_path, words):
    """A config and a tokenizer, with no weights."""

    def save(architecture="gpt2", spare=0, **changes):
        tiny.model(architecture, len(words) + spare, **changes).config.save_pretrained("base")
        words.save_pretrained("base")
        return ModelConfig(base=str(tmp_path / "base"), device="cpu", dtype="float32")

    return save


@pytest.fixture
def save(tmp_path, words):
    def at(epoch=12, state=None):
        file = tmp_path / "prosqa" / f"checkpoint_{epoch}"
        file.parent.mkdir(exist_ok=True)
        whole = Wrapper(tiny.model("gpt2", len(words) + 3, seed=epoch)).state_dict()
        torch.save(state(whole) if state else whole, file)
        return file

    return at


@pytest.fixture
def find(tmp_path):
    cache = Cache(tmp_path / "cache.sqlite")
    return lambda source, config=None, allowed=None: find_checkpoint(
        str(source), config or ModelConfig(), cache, allowed
    )


def same_logits(one, other):
    ids = torch.arange(one.config.vocab_size)[None, -20:]
    return torch.equal(one(ids).logits, other(ids).logits)


@pytest.mark.parametrize(
    ("architecture", "prefix", "spare", "dtype"),
    [("gpt2", "", 0, torch.float32), ("llama", "module.", 40, torch.bfloat16)],
    ids=["tied", "untied-padded-ddp-half"],
)
def test_a_file_gives_the_model_that_was_saved(
    base, save, find, words, architecture, prefix, spare, dtype
):
    config, original = base(architecture, spare), tiny.model(architecture, len(words) + 3, seed=5)
    for weight in original.parameters():
        weight.data = weight.data.to(dtype).float()
    state = {prefix + k: v.to(dtype) for k, v in Wrapper(original).state_dict().items()}
    found = find(save(state=lambda _: state), config)
    assert (found.is_coconut_file, found.epoch, found.projection) == (True, 12, None)
    assert same_logits(loader.load_model(found, config), original)
    assert loader.load_architecture(found, config).vocab_size == len(words) + 3
    ids = loader.load_tokenizer(found, config).encode("".join(TOKENS))
    assert ids == [len(words), len(words) + 1, len(words) + 2]


@pytest.mark.parametrize("spare", [0, 3])
def test_the_written_stage_loads_without_latent_tokens(base, save, find, words, spare):
    config, original = base(spare=spare), tiny.model("gpt2", len(words) + spare, seed=5)
    masks = {f"transformer.h.0.attn.{name}": torch.ones(1) for name in ("bias", "masked_bias")}
    found = find(save(state=lambda _: original.state_dict() | masks), config)
    assert same_logits(loader.load_model(found, config), original)
    assert TOKENS[0] not in loader.load_tokenizer(found, config).get_vocab()


def without(name):
    return lambda state: {k: v for k, v in state.items() if not k.endswith(name)}


NORM = "base_causallm.transformer.ln_f.bias"
FAULTS = {
    "missing": (without(NORM), {}, "1 missing, such as transformer.ln_f.bias"),
    "unexpected": (lambda s: s | {"gate.weight": s[NORM]}, {}, "1 unexpected, such as gate.weight"),
    "misshapen": (
        lambda s: s | {NORM: torch.ones(7)},
        {},
        "1 mismatched, such as transformer.ln_f",
    ),
    "no-embedding": (without("embedding.weight"), {}, "embedding.weight is missing"),
    "two-embeddings": (lambda s: s | {"embedding.weight": -s["embedding.weight"]}, {}, "differs"),
    "nested": (lambda s: {"model": s, "epoch": 1}, {}, "not a mapping of names to tensors"),
    "objects": (lambda s: s | {"path": Path("x")}, {}, "objects that could run code"),
    "shallower-base": (None, {"n_layer": 2}, "unexpected, such as transformer.h.2.*model.base"),
    "wider-base": (None, {"n_embd": 64}, "mismatched.*model.base"),
    "other-base": (None, {"architecture": "llama"}, "missing.*model.base"),
}


@pytest.mark.parametrize(("state", "changes", "message"), FAULTS.values(), ids=FAULTS)
def test_weights_that_do_not_fit_are_refused(base, save, find, state, changes, message):
    config = base(**changes)
    with pytest.raises(InputError, match=message):
        loader.load_model(find(save(state=state), config), config)


def test_a_tokenizer_that_would_shift_the_latent_tokens_is_refused(base, save, find, words):
    config, larger = base(), Wrapper(tiny.model("gpt2", len(words) + 4)).state_dict()
    with pytest.raises(InputError, match=f"{len(words) + 4} tokens, but the tokenizer"):
        loader.load_tokenizer(find(save(state=lambda _: larger), config), config)


def test_a_file_needs_a_base_and_must_be_whole(base, save, find):
    file = save()
    with pytest.raises(InputError, match=r"set model\.base"):
        find(file)
    os.truncate(file, file.stat().st_size - 30)
    for check in (lambda: find(file, base()), lambda: check_source(str(file))):
        with pytest.raises(InputError, match="incomplete or damaged"):
            check()


def test_the_fingerprint_is_of_content_and_the_epoch_is_of_the_name(base, save, find, tmp_path):
    config, file = base(), save()
    found, renamed = find(file, config), find(shutil.copy(file, "best.pt"), config)
    assert (renamed.fingerprint, renamed.epoch) == (found.fingerprint, None)
    assert find(save(13), config).fingerprint != found.fingerprint
    assert find(file, base(n_head=2)).fingerprint != found.fingerprint
    assert step_of(Path(check_source("prosqa/checkpoint_12"))) == ("prosqa", 12)
    Path("latest").symlink_to(file)
    Path("checkpoint_7").symlink_to(tmp_path / "best.pt")
    assert [find(name, config).epoch for name in ("latest", "checkpoint_7")] == [12, 7]


def test_a_file_and_its_base_must_both_be_allowed(base, save, find, tmp_path):
    file, allowed = save(), Allowed((str(tmp_path / "prosqa"),))
    allowed.check(str(file))
    (link := file.with_name("checkpoint_1")).symlink_to(shutil.copy(file, tmp_path / "outside"))
    for check in (lambda: allowed.check(str(link)), lambda: find(file, base(), allowed)):
        with pytest.raises(InputError, match="not allowed"):
            check()


def test_epochs_are_found_in_order_and_a_half_written_one_waits(save):
    files = [save(epoch) for epoch in (2, 10, 11)]
    os.truncate(files[2], 5000)
    for other in ("checkpoint_3.log", "notes_4", "checkpoint_5.tmp"):
        files[0].with_name(other).touch()
    seen = discover(str(files[0].parent))
    assert [(s.step, s.source) for s in seen] == list(
        zip((2, 10, 11), map(str, files), strict=True)
    )
    assert [bool(s.waiting) for s in seen] == [False, False, True]
    assert [(s.unmarked, s.signature) for s in seen[:2]] == [
        (True, signature(f)) for f in files[:2]
    ]


@pytest.mark.parametrize("linked", [True, False], ids=["linked", "copied"])
def test_a_pin_outlives_its_file(base, save, find, tmp_path, monkeypatch, linked):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(pins, "LARGE_FILE", 1)
    if not linked:
        monkeypatch.setattr(os, "link", refuse)
    config, file = base(), save()
    before = signature(file), find(file, config).fingerprint, 12
    assert pin(file, tmp_path / "pin")
    assert file.stat().st_nlink == 1 + linked
    file.unlink()
    found = find(kept := stand_in(file, tmp_path / "pin"), config)
    assert (signature(kept), found.fingerprint, found.epoch) == before


def test_watched_and_submitted_files_are_audited_from_their_pins(
    base, save, store, stored, home, monkeypatch
):
    monkeypatch.setattr(watcher, "settling_time", lambda _: 0)
    settings = {"model": {"base": base().base}, "latent": {"kind": "coconut", "thoughts": 1}}
    request = Request.of(load_config(TINY | settings))
    files = [save(epoch) for epoch in (1, 2, 5)]  # As when only improvements are saved.
    watcher.poll(store, watcher.start(store, "prosqa", None, request, None).id)
    submitted = submissions.submit(store, str(save(6)), request, None, None)
    assert (submitted.run, submitted.step) == ("prosqa", 6)
    shutil.rmtree(files[0].parent)
    assert Path(stored_pins.weights(store, submitted)).is_file()
    while Worker(store).work("cpu"):  # A new one for each job, which has only the database.
        pass
    assert [(a.step, a.state, Path(a.source).name) for a in stored("audits")] == [
        (epoch, "finished", f"checkpoint_{epoch}") for epoch in (1, 2, 5, 6)
    ]
    assert not stored("gaps")
    assert not list(home.glob("pins/*"))


def codi(norm=True):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Dropout(0.5), nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))
    if norm:
        layers.add_module("ln", nn.LayerNorm(32))
        nn.init.normal_(layers.ln.weight)
    return layers


PROJECTIONS = {
    "codi": lambda: nn.Sequential(OrderedDict(prj=codi())),
    "no-norm": lambda: codi(norm=False),
    "linear": lambda: nn.Linear(32, 32),
    "no-bias": lambda: nn.Linear(32, 32, bias=False),
}


@pytest.mark.parametrize("build", PROJECTIONS.values(), ids=PROJECTIONS)
def test_a_projection_computes_what_was_saved(tmp_path, build):
    torch.manual_seed(1)
    original, thoughts = build().bfloat16().eval(), torch.randn(5, 32)
    save_file(original.state_dict(), file := tmp_path / "projection.safetensors")
    assert torch.equal(load_projection(file, 32)(thoughts), original.float()(thoughts))


@pytest.mark.parametrize(
    ("changes", "width", "message"),
    [
        ({}, 64, r"width 64: 1\.weight has the shape \(48, 32\)"),
        ({"5.weight": torch.ones(32, 32)}, 32, r"5\.weight.*not a projection"),
        ({"3.bias": torch.full((32,), torch.nan)}, 32, "not finite"),
    ],
    ids=["width", "layers", "nan"],
)
def test_any_other_projection_is_refused(tmp_path, changes, width, message):
    save_file(codi().state_dict() | changes, file := tmp_path / "projection.safetensors")
    with pytest.raises(InputError, match=message):
        load_projection(file, width)


@pytest.mark.parametrize("adapter", [False, True], ids=["model", "adapter"])
def test_a_projection_is_part_of_its_checkpoint(checkpoint, find, tmp_path, adapter):
    folder, config = tmp_path / "run" / "step-1", ModelConfig(base=str(checkpoint))
    shutil.copytree(checkpoint, folder)
    if adapter:
        (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
        (folder / "config.json").rename(folder / "adapter_config.json")
    assert find(folder, config).projection is None
    seen = {find(folder, config).fingerprint, signature(folder)}
    for norm in (True, False):
        save_file(codi(norm).state_dict(), file := folder / "projection.safetensors")
        seen |= {find(folder, config).fingerprint, signature(folder)}
    assert len(seen) == 6

    pin(folder, tmp_path / "pin")
    kept = find(tmp_path / "pin", config)
    assert kept.fingerprint == find(folder, config).fingerprint
    assert kept.projection.read_bytes() == file.read_bytes()
    os.truncate(file, 500)
    assert "projection.safetensors" in discover(str(folder.parent))[0].waiting
    with pytest.raises(InputError, match="incomplete or damaged"):
        find(folder, config)


def test_the_hub_gives_the_projection_and_none_of_a_base_s_weights(base, save, find, stand_in_hub):
    remote = Path(base().base)
    for name in ("pytorch_model.bin", "projection.safetensors"):
        (remote / name).touch()

    stand_in_hub.files = {file.name: file.read_bytes() for file in remote.iterdir()}
    found = find(save(), ModelConfig(base="org/model"))
    assert found.model.source == f"org/model@{stand_in_hub.commit}"
    assert {file.suffix for file in found.model.folder.iterdir()} == {".json"}
    folder = hub.download("org/model", weights=True, code=False)
    assert sorted(os.listdir(folder)) == sorted(os.listdir(remote))  # noqa: PTH208


def test_each_epoch_is_audited_with_the_thoughts_that_it_was_trained_with(base, save, words):
    latent = {"kind": "coconut", "thoughts": 2, "epochs_per_stage": 2}
    config = TINY | {"model": {"base": base().base}, "latent": latent}
    results = [auditor.run(save(epoch), config=config) for epoch in (2, 3)]
    results.append(auditor.run(save(9), config=config, step=0))  # The file's own epoch decides.
    assert [result.metric("thought_count").value for result in results] == [0, 1, 2]

    written = save(1, lambda _: tiny.model("gpt2", len(words)).state_dict())
    assert auditor.run(written, config=config).metric("thought_count").value == 0
    with pytest.raises(InputError, match="never had thoughts"):
        auditor.run(written, config=config | {"latent": {"kind": "coconut", "thoughts": 1}})
    with pytest.raises(InputError, match="one of Coconut's files"):
        auditor.run(written, config=config | {"latent": {}})
