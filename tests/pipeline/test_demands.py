"""What a dry run says of disk and memory, and the refusal of an audit that can't fit."""

import json

import pytest
from fastapi.testclient import TestClient

import auditor
from auditor.backends import room
from auditor.core import presets
from auditor.store import disk
from auditor.subjects.written import WrittenSubject
from auditor.web.server import create_app
from benchmarks.presets import extrapolated, size_of
from tests.support import tiny
from tests.support.configs import NO_ENCODER, TINY

pytestmark = pytest.mark.slow

_QWEN3 = {"model_type": "qwen3", "vocab_size": 151_936, "head_dim": 128, "num_key_value_heads": 8}
_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
SHAPES = {
    "8B": _QWEN3 | dict(zip(_SIZES, (4096, 12_288, 36, 32), strict=True)),
    "70B": _QWEN3 | dict(zip(_SIZES, (8192, 28_672, 80, 64), strict=True)),
    "nested": {"model_type": "ernie4_5_vl_moe"},  # Its experts have a size for each kind of input.
    "0.6B": _QWEN3 | dict(zip(_SIZES, (1024, 3072, 28, 16), strict=True), tie_word_embeddings=True),
    "30B-A3B": _QWEN3
    | dict(zip(_SIZES, (2048, 6144, 48, 32), strict=True), model_type="qwen3_moe")
    | {"num_key_value_heads": 4, "num_experts": 128, "moe_intermediate_size": 768},
}


@pytest.fixture
def described(tmp_path, monkeypatch):
    """A folder with nothing but a config, on a machine with room for anything."""

    def save(name):
        (folder := tmp_path / name).mkdir()
        (folder / "config.json").write_text(json.dumps(SHAPES[name]))
        return folder

    monkeypatch.setattr(room, "obtainable", lambda _: 10**12)
    monkeypatch.setattr(disk, "free", lambda _: 10**12)
    return save


@pytest.mark.parametrize(("shape", "billions"), [("0.6B", 0.6), ("30B-A3B", 30.5)])
def test_an_adapters_weights_are_counted_as_its_bases_card_does(described, write, shape, billions):
    base = {"base_model_name_or_path": str(described(shape))}
    config = TINY | {"model": {"device": "cuda:7"}}
    needs = auditor.dry_run(
        write("adapter_config.json", json.dumps(base)).parent, config=config
    ).needs
    assert (round(needs.weights / 2e9, 1), needs.dtype) == (billions, "bfloat16")
    assert needs.memory < needs.weights < needs.card_memory


def test_a_multimodal_model_of_experts_is_sized_by_its_decoder(described):
    needs = auditor.dry_run(described("nested"), preset="quick").needs
    assert needs.states == pytest.approx(24 * 2 * (8 + 1) * 8 * 2560 * 2, rel=0.02)
    assert needs.weights < needs.memory


def test_the_presets_fit_large_models_unchanged(described, ask, monkeypatch, home):
    monkeypatch.setattr("auditor.pipeline.forecast._detectable", lambda *_: (None, None))
    standard = ask("run", described("8B"), "--preset", "standard", "--dry-run")["needs"]
    assert 6400 * 8 * 4096 * 2 < standard["states"] < standard["disk"] < 1e9
    card = auditor.dry_run(described("70B"), preset="system-card").needs
    assert (standard["refusal"], card.refusal, home.exists()) == (None, None, False)


def test_the_api_takes_the_largest_preset_with_a_judge(checkpoint, monkeypatch, request):
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(checkpoint.parent))
    app = create_app(request.getfixturevalue("store"), loopback=True)
    config = {"preset": presets.NAMES[-1], "judge": {"model": str(checkpoint)}}
    body = {"model": str(checkpoint), "config": config}
    reply = TestClient(app, base_url="http://127.0.0.1").post("/api/v1/audits", json=body)
    assert reply.status_code == 202, reply.text


@pytest.mark.parametrize(
    ("owner", "name", "advice"), [(disk, "free", "fewer items"), (room, "obtainable", "bfloat16")]
)
def test_an_audit_that_cant_fit_is_refused_unless_it_is_stored(
    checkpoint, monkeypatch, stored, owner, name, advice
):
    auditor.run(checkpoint, config=TINY)
    monkeypatch.setattr(owner, name, lambda _: 1000)
    monkeypatch.setattr(WrittenSubject, "load", None)
    with pytest.raises(auditor.InputError, match=advice) as refused:
        auditor.run(checkpoint, config=TINY, seed=1)
    assert auditor.dry_run(checkpoint, config=TINY).needs.refusal == str(refused.value)
    assert len(stored("audits")) == 1
    assert auditor.run(checkpoint, config=TINY, run="again").metrics


def test_a_local_judge_that_cant_fit_is_refused_only_if_it_would_be_asked(
    checkpoint, tmp_path, monkeypatch, stored
):
    judge = tiny.random_checkpoint(tmp_path / "judge", intermediate_size=20_000)
    config = TINY | {"judge": {"model": str(judge), "max_tokens": 1}}
    weights = auditor.dry_run(judge, config=TINY).needs.weights
    monkeypatch.setattr(room, "obtainable", lambda _: weights)
    asking = config | {"monitors": ["judge"]}
    with pytest.raises(auditor.InputError, match="The judge needs") as refused:
        auditor.run(checkpoint, config=asking)
    assert auditor.dry_run(checkpoint, config=asking).needs.refusal == str(refused.value)
    assert not stored("rollouts")
    assert auditor.run(checkpoint, config=config).metrics


def test_the_disk_is_foretold_and_follows_the_benchmarks_rule(checkpoint, tmp_path, monkeypatch):
    wide = tiny.random_checkpoint(tmp_path / "wide", hidden_size=128, head_dim=8)
    monkeypatch.setattr("auditor.backends.capture._SMALL_ROLLOUT", 0)

    def config(items, tokens):
        sizes = {"items": items, "samples": 4, "max_tokens": tokens}
        return NO_ENCODER | sizes | {"monitors": ["probe"], "cuts": []}

    def stored(model, items, tokens):
        monkeypatch.setenv("AUDITOR_HOME", str(home := tmp_path / f"{model.name}-{items}-{tokens}"))
        auditor.run(model, config=config(items, tokens))
        return size_of(home)

    used, foretold = stored(wide, 30, 40), auditor.dry_run(wide, config=config(30, 40)).needs.disk
    assert extrapolated(stored, (wide, checkpoint), (10, 6), (30, 40)) == pytest.approx(used, 0.1)
    assert foretold == pytest.approx(used, rel=0.25)
