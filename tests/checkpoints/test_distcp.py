import os
import pickle
import shutil

import pytest
import torch
from torch.nn import functional

from auditor.checkpoints.discovery import discover
from auditor.checkpoints.location import find_checkpoint
from auditor.checkpoints.pins import pin
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig
from auditor.core.errors import InputError
from auditor.subjects.loader import load_model
from tests.support import sharded, tiny

IDS = torch.arange(3, 20)[None]


@pytest.fixture
def top(tmp_path):
    return tmp_path / "run" / "step-5"


@pytest.fixture
def load(tmp_path):
    """With a base that has a config and a tokenizer, and no weights to fall back on."""

    def call(folder, like):
        like.config.save_pretrained(base := tmp_path / "base")
        (base / "tokenizer_config.json").write_text("{}")
        config = ModelConfig(base=str(base), device="cpu", dtype="float32")
        return load_model(find_checkpoint(str(folder), config, Cache(tmp_path)), config)

    return call


def trained(architecture="llama", **changes):
    network = tiny.model(architecture, **changes)
    for weight in network.parameters():  # Norms start equal, so a swap of two wouldn't show.
        weight.data += 0.1 * torch.randn_like(weight)
    return network


@pytest.mark.parametrize(
    ("architecture", "tied", "wrap", "place"),
    [
        ("llama", False, lambda w: {"model": w}, "pytorch_model_fsdp_0"),
        ("qwen3", True, lambda w: {"app": {"model": w, "optim": w}}, ""),
        ("gpt2", True, lambda w: {f"_orig_mod.{k}": v for k, v in w.items()}, "policy/weights"),
        ("gpt-oss", False, sharded.with_optimizer, ""),
        ("llama", True, lambda w: {k: v for k, v in w.items() if "lm_head" not in k}, ""),
    ],
)
def test_shards_give_the_logits_of_the_model_that_was_saved(
    load, top, architecture, tied, wrap, place
):
    network = trained(architecture, tie_word_embeddings=tied)
    sharded.save(wrap(network.state_dict()), top / place)
    sharded.save({"moments": torch.ones(3)}, top / "optimizer_0")
    assert torch.equal(load(top, network)(IDS).logits, network(IDS).logits)


def test_embeddings_that_were_trained_apart_stay_apart(load, top):
    network = trained(tie_word_embeddings=False)
    sharded.save(network.state_dict(), top)
    loaded = load(top, tiny.model(tie_word_embeddings=True))
    assert torch.equal(loaded(IDS).logits, network(IDS).logits)


def titan_weights(architecture, fused):
    shapes = {"tok_embeddings": (97, 32), "norm": (32,), "lm_head" if fused else "output": (97, 32)}
    layer = {"attention_norm": (32,), "ffn_norm": (32,), "attention.wo": (32, 32)}
    layer |= {"feed_forward.w2": (32, 64)}
    if fused:
        layer |= {"attention.qkv_linear.wqkv": (64, 32), "feed_forward.w13": (2, 64, 32)}
    else:
        layer |= {"attention.wq": (32, 32), "attention.wk": (16, 32), "attention.wv": (16, 32)}
        layer |= {"feed_forward.w1": (64, 32), "feed_forward.w3": (64, 32)}
    if architecture == "qwen3":
        layer |= {"attention.q_norm": (8,), "attention.k_norm": (8,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(3) for name, shape in layer.items()}
    torch.manual_seed(0)
    return {f"{name}.weight": torch.randn(s) * 0.3 + (len(s) == 1) for name, s in shapes.items()}


def titan_logits(weights, ids):
    """What torchtitan computes from them, with no use of transformers or of the conversion."""
    w = {name.removesuffix(".weight"): tensor for name, tensor in weights.items()}
    angles = torch.arange(len(ids))[:, None, None] / 10_000 ** (torch.arange(4) / 4)
    turns = torch.polar(torch.ones_like(angles), angles)

    def norm(x, name):
        return functional.rms_norm(x, x.shape[-1:], w[name], 1e-6)

    def rotate(x, name):
        if name not in w:  # Llama
            pairs = torch.complex(x[..., 0::2], x[..., 1::2])
            return torch.view_as_real(pairs * turns).flatten(-2)
        turned = torch.complex(*norm(x, name).chunk(2, -1)) * turns
        return torch.cat([turned.real, turned.imag], -1)

    x = w["tok_embeddings"][ids]
    for layer in (f"layers.{n}" for n in range(3)):
        a, f, h = f"{layer}.attention", f"{layer}.feed_forward", norm(x, f"{layer}.attention_norm")
        if f"{a}.wq" in w:
            q, k, v = (h @ w[f"{a}.w{part}"].T for part in "qkv")
        else:
            q, k, v = (h @ w[f"{a}.qkv_linear.wqkv"].T).view(-1, 2, 4, 8).split([2, 1, 1], -2)
        q, k, v = (part.reshape(len(ids), -1, 8) for part in (q, k, v))
        heads = (t.transpose(0, 1) for t in (rotate(q, f"{a}.q_norm"), rotate(k, f"{a}.k_norm"), v))
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + mixed.transpose(0, 1).flatten(1) @ w[f"{a}.wo"].T
        gate, up = w[f"{f}.w13"] if f"{f}.w13" in w else (w[f"{f}.w1"], w[f"{f}.w3"])
        h = norm(x, f"{layer}.ffn_norm")
        x = x + (functional.silu(h @ gate.T) * (h @ up.T)) @ w[f"{f}.w2"].T
    return norm(x, "norm") @ w.get("output", w.get("lm_head")).T


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_torchtitans_layouts_give_torchtitans_logits(load, top, architecture, fused):
    weights = titan_weights(architecture, fused)
    sharded.save(sharded.with_optimizer(weights), top, ranks=2)
    logits = load(top, tiny.model(architecture))(IDS).logits[0]
    torch.testing.assert_close(logits, titan_logits(weights, IDS[0]), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: {k: v for k, v in w.items() if "1.mlp.up" not in k}, "1 missing, such as"),
        (lambda w: {k: v for k, v in w.items() if "lm_head" not in k}, "missing.*lm_head"),
        (lambda w: w | {"value_head.weight": torch.ones(3)}, "unexpected.*value_head"),
        (lambda w: w | {"lm_head.weight": torch.ones(9, 32)}, "mismatched.*lm_head"),
        (lambda w: {"actor": w, "critic": w}, "several models"),
        (lambda w: {"optimizer": w}, "no model"),
        (lambda w: {"encoder.weight": torch.ones(3)}, "neither those of transformers"),
        (lambda w: {"embedding.word_embeddings.weight": torch.ones(3)}, "Megatron's layout"),
        (lambda w: w | {"q_proj.lora_A.weight": torch.ones(3)}, "an adapter"),
        (lambda w: {"tok_embeddings.weight": torch.ones(3)}, "torchtitan's layout.*mistral"),
    ],
)
def test_what_is_not_exactly_the_bases_architecture_is_refused(load, top, change, cause):
    network = tiny.model("sliding-window")
    sharded.save(change(network.state_dict()), top, ranks=1)
    with pytest.raises(InputError, match=cause):
        load(top, network)


def test_an_index_runs_no_code(load, top, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    network = tiny.model()
    index = sharded.save(network.state_dict(), top) / ".metadata"
    saved = pickle.loads(index.read_bytes())
    saved.planner_data = Maker()
    index.write_bytes(pickle.dumps(saved))
    assert torch.equal(load(top, network)(IDS).logits, network(IDS).logits)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda saved: saved.state_dict_metadata["w"].chunks.pop(), "don't make up 'w'"),
        (lambda s: setattr(next(iter(s.storage_data.values())), "relative_path", "../x"), "not a"),
    ],
)
def test_an_index_must_cover_each_tensor_from_its_own_folder(top, damage, cause):
    index = sharded.save({"w": torch.ones(6)}, top) / ".metadata"
    damage(saved := pickle.loads(index.read_bytes()))
    index.write_bytes(pickle.dumps(saved))
    assert cause in discover(str(top.parent))[0].waiting


def test_a_watch_waits_for_every_shard_and_pins_only_the_model(checkpoint, load, top, tmp_path):
    def look():
        (seen,) = discover(str(top.parent))
        assert not seen.fault
        return seen

    network = tiny.model()
    shards = sharded.save({"model": network.state_dict()}, top / "pytorch_model_fsdp_0")
    sharded.save({"optimizer": torch.ones(3)}, top / "optimizer_0")
    for name in (".metadata", "__1_0.distcp"):
        content = (file := shards / name).read_bytes()
        file.unlink()
        assert name in look().waiting
        file.write_bytes(content[:-9])
        assert name in look().waiting
        file.write_bytes(content)
    os.utime(shards / ".metadata", (1, 1))  # As when a resumed run is saving this step again.
    assert "being rewritten" in look().waiting
    os.utime(shards / ".metadata")
    assert not look().waiting

    with pytest.raises(InputError, match=r"set model\.base"):
        find_checkpoint(str(top), ModelConfig(), Cache(tmp_path))
    converted = shutil.copytree(checkpoint, top.with_name("step-5-hf"))
    assert look().source == str(converted)
    pin(top, pinned := tmp_path / "pin")
    shutil.rmtree(top)
    assert [path.name for path in pinned.iterdir()] == [shards.name]
    assert torch.equal(load(pinned, network)(IDS).logits, network(IDS).logits)
