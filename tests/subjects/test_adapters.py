"""A worker keeps an adapter's base for the next one, and a model can be spread over cards."""

from unittest.mock import Mock
from uuid import uuid4
from warnings import catch_warnings

import pytest
import torch
from accelerate import dispatch_model
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import auditor
from auditor.backends.backend import queue_for
from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig, load_config
from auditor.core.errors import AuditorError, InputError
from auditor.pairs.backend import PairBackend
from auditor.pipeline.runner import run_job
from auditor.service.worker import Worker
from auditor.store.jobs import Job
from auditor.subjects import bases, loader
from auditor.subjects.placement import place
from tests.support import tiny
from tests.support.configs import TINY

IDS = torch.tensor([[5, 6, 7]])
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "base"
    return tiny.random_checkpoint(folder, attention_bias=True, tie_word_embeddings=True)


@pytest.fixture
def reads(monkeypatch):
    """The folders whose weights are loaded."""
    folders, real = [], AutoModelForCausalLM.from_pretrained

    class Counted(AutoModelForCausalLM):
        def from_pretrained(folder, **settings):
            folders.append(folder)
            return real(folder, **settings)

    monkeypatch.setattr(loader, "AutoModelForCausalLM", Counted)
    monkeypatch.setattr(bases, "_kept", {})
    return folders


@pytest.fixture
def train(base, tmp_path):
    def save(name, settings=None, on=base, **options):
        settings = settings or LoraConfig(target_modules=["q_proj", "down_proj"])
        wrapped = get_peft_model(AutoModelForCausalLM.from_pretrained(on), settings)
        draws = torch.Generator().manual_seed(sum(name.encode()))
        for weight in (p for p in wrapped.parameters() if p.requires_grad):
            weight.data += 0.1 * torch.randn(weight.shape, generator=draws)
        wrapped.save_pretrained(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def load(home):
    def model(folder, keep=False, dtype="float32", device="cpu"):
        config = ModelConfig(device=device, dtype=dtype)
        with bases.keeping(keep):
            return loader.load_model(find_checkpoint(str(folder), config, Cache(home)), config)

    return model


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_adapters_on_one_kept_base_equal_fresh_loads(train, load, reads, dtype):
    folders = [
        train("first"),
        train("dora", LoraConfig(target_modules=["q_proj", "v_proj"], use_dora=True)),
        train("biased", LoraConfig(target_modules=["k_proj"], lora_bias=True)),
        train("last", LoraConfig(target_modules=["o_proj"], r=2)),
    ]
    fresh = [load(folder, dtype=dtype)(IDS).logits for folder in folders]
    assert len(reads) == len({logits.sum().item() for logits in fresh}) == 4
    shared = [load(folder, keep=True, dtype=dtype) for folder in folders]
    assert len(reads) == 5
    assert all(map(torch.equal, fresh, (model(IDS).logits for model in shared)))


@pytest.mark.parametrize(
    "settings",
    [
        LoraConfig(target_modules=["q_proj"], bias="all"),
        LoraConfig(target_modules=["q_proj"], modules_to_save=["norm"]),
        LoraConfig(target_modules=["q_proj"], init_lora_weights="olora"),
        IA3Config(target_modules=["down_proj"], feedforward_modules=["down_proj"]),
    ],
    ids=["biases", "whole modules", "olora", "ia3"],
)
def test_an_adapter_that_writes_to_its_base_leaves_nothing_behind(train, load, reads, settings):
    folders = [plain := train("plain"), train("writing", settings), plain]
    fresh = [load(folder)(IDS).logits for folder in folders]
    assert all(map(torch.equal, fresh, (load(f, keep=True)(IDS).logits for f in folders)))


def test_a_base_is_kept_only_for_the_same_weights_and_precision(train, load, reads, tmp_path):
    own = tiny.random_checkpoint(tmp_path / "own")
    adapter = train("lora", on=own)
    before = load(adapter, keep=True)(IDS).logits
    tiny.random_checkpoint(own, seed=1)
    assert not torch.allclose(load(adapter, keep=True)(IDS).logits, before)
    assert load(adapter, keep=True, dtype="bfloat16").dtype == torch.bfloat16
    assert len(bases._kept) == 1
    load(own, keep=True)
    assert not bases._kept


def test_an_update_to_a_tied_layer_stays_in_that_layer(base, train, load, reads):
    adapter = train("head", LoraConfig(target_modules=["lm_head"]), save_embedding_layers=False)
    trained = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    assert torch.allclose(load(adapter)(IDS).logits, trained(IDS).logits, atol=1e-4)


def test_an_adapter_may_bring_a_bias_that_its_base_lacks(train, load, tmp_path):
    tiny.model().save_pretrained(plain := tmp_path / "unbiased")
    tiny.tokenizer().save_pretrained(plain)
    with catch_warnings(action="ignore"):  # PEFT warns that it can't be merged.
        adapter = train("bias", LoraConfig(target_modules=["q_proj"], lora_bias=True), on=plain)
        trained = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(plain), adapter)
        assert torch.allclose(load(adapter)(IDS).logits, trained(IDS).logits, atol=1e-4)


def test_an_adapter_that_repeats_layers_is_refused(train, load):
    settings = LoraConfig(target_modules=["q_proj"], layer_replication=[(0, 2), (1, 3)])
    with pytest.raises(InputError, match="repeats layers"):
        load(train("deeper", settings))


def test_a_base_that_is_spread_over_cards_lends_copies_that_run_their_own_layers(
    train, load, reads, monkeypatch
):
    def spread(model, _):
        return dispatch_model(model, {"model": "cpu", "lm_head": "cpu"}, force_hooks=True)

    folders = [train("first"), train("second")]
    fresh = [load(folder)(IDS).logits for folder in folders]
    monkeypatch.setattr(loader, "_on_cards", spread)
    assert all(map(torch.equal, fresh, (load(f, keep=True)(IDS).logits for f in folders)))
    assert len(reads) == 3


def test_a_worker_loads_a_base_once_and_a_command_keeps_none(
    base, train, reads, store, cli, write, stored, home, monkeypatch
):
    def written():
        return {row.key: row.content for row in stored("rollouts")}

    config = write("audit.json", load_config(TINY).model_dump_json())
    folders = [train(f"checkpoint-{step}") for step in (1, 2)]
    for folder in folders:
        assert cli("submit", folder, "--config", config).exit_code == 0
    worker = Worker(store)
    while worker.work("cpu"):
        pass
    assert len(reads) == 1
    (kept,), saved = bases._kept.values(), load_file(base / "model.safetensors")
    assert all(torch.equal(kept.get_parameter(name), saved[name]) for name in saved)

    by_worker = written()
    monkeypatch.setenv("AUDITOR_HOME", str(home.with_name("other")))
    bases.release()
    for folder in folders:
        auditor.run(folder, config=TINY)
    assert (len(reads), bases._kept, written()) == (3, {}, by_worker)


def test_a_kept_base_is_given_up_before_a_pair_is_loaded(train, load, reads, store):
    load(train("lora"), keep=True)
    assert bases._kept
    plan = Mock(backend=PairBackend, **{"jobs.side_effect": InputError("Loading the pair.")})
    with pytest.raises(InputError, match="Loading the pair"):
        run_job(store, plan, Job("plan", {}, token=uuid4().hex))
    assert not bases._kept


@pytest.mark.parametrize(("generations", "dtype"), [((9, 8), "bfloat16"), ((9, 7), "float32")])
def test_all_cards_get_the_precision_of_the_oldest(monkeypatch, generations, dtype):
    cards = {f"cuda:{n}": (major, 0) for n, major in enumerate(generations)}
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    placed = place(ModelConfig(device="cuda:all"))
    assert (placed.dtype, queue_for(placed.device)) == (dtype, "cuda")
    cards.clear()
    with pytest.raises(InputError, match="sees 0 CUDA devices"):
        place(ModelConfig(device="cuda:all"))


def test_a_spread_model_has_fused_attention_and_is_never_offloaded(base, load, monkeypatch):
    assert load(base, device="cuda:all").config._attn_implementation == "sdpa"
    room = {"cpu": (base / "model.safetensors").stat().st_size // 2}
    placed = loader._placed
    monkeypatch.setattr(loader, "_placed", lambda config: placed(config) | {"max_memory": room})
    with pytest.raises(AuditorError, match="doesn't fit in the memory of all the cards"):
        load(base, device="cuda:all")


def test_a_pair_is_not_spread():
    with pytest.raises(InputError, match="A pair runs on one card"):
        load_config({"pair": {"agents": "reference"}, "model": {"device": "cuda:all"}})
