"""Multimodal models and resized vocabularies, against the forward pass of the model as saved."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import auditor
from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig
from auditor.core.errors import InputError
from auditor.core.records import Capture
from auditor.engine import Engine, Patch, Sampler, Sequence, Vector
from auditor.engine.network import Network
from auditor.subjects import loader
from tests.support import architectures, tiny
from tests.support.configs import TINY

CPU = ModelConfig(device="cpu", dtype="float32")
PROMPTS = [(5, 9, 2), tuple(range(20, 32)), (7,), tuple(range(60, 68))]
IDS = torch.tensor([PROMPTS[1]])
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    words = tiny.tokenizer()

    @cache
    def save(kind):
        model = architectures.model(kind)
        return model, tiny.save(tmp_path_factory.mktemp(kind), model, words)

    return save


@pytest.fixture
def find(home):
    return lambda folder: find_checkpoint(str(folder), CPU, Cache(home))


def adapt(base, folder, save_embedding_layers="auto", **settings):
    torch.manual_seed(0)
    usual = {"target_modules": ["q_proj", "down_proj"], "init_lora_weights": False}
    wrapped = get_peft_model(base, LoraConfig(**usual | settings)).eval()
    for weight in (p for p in wrapped.parameters() if p.requires_grad):
        weight.data += 0.05 * torch.randn_like(weight)
    wrapped.save_pretrained(folder, save_embedding_layers=save_embedding_layers)
    return wrapped


@torch.no_grad()
def plain(model, ids):
    """Logits [tokens, vocabulary], and the blocks' inputs [tokens, blocks, width]."""
    output = model(input_ids=torch.tensor([ids]), use_cache=False, output_hidden_states=True)
    # Gemma 3n's are [streams, rows, tokens, width], and its blocks read the first stream.
    states = [one.flatten(0, -3)[0] for one in output.hidden_states[:4]]
    return output.logits[0], torch.stack(states, dim=1).numpy()


@pytest.mark.parametrize("kind", architectures.ARCHITECTURES)
def test_decoding_and_replay_equal_the_saved_models_own_pass(saved, find, kind):
    original, folder = saved(kind)
    engine, capture = Engine(loader.load_model(find(folder), CPU)), Capture((0, 1, 2, 3))
    assert engine.shortcuts.packing == (kind != "qwen3_5")
    by_draw = {}

    def rule(logits, hidden, draws):
        by_draw.update(zip(draws, logits.clone(), strict=True))
        return Sampler()(logits, hidden, draws)

    rows = [Sequence(prompt, 3 + n, seed=n) for n, prompt in enumerate(PROMPTS)]
    done = {i: c for batch in engine.generate(rows, rule, capture) for i, c in batch.items()}
    pairs = [(row.prompt, tuple(done[i].tokens)) for i, row in enumerate(rows)]
    for index, replayed in enumerate(engine.replay(pairs, capture)):
        prompt, tokens = pairs[index]
        logits, states = plain(original, prompt + tokens)
        draws = np.random.default_rng(index).random(len(tokens))
        sampled_from = torch.stack([by_draw[draw] for draw in draws])
        torch.testing.assert_close(sampled_from, logits[len(prompt) - 1 : -1], atol=1e-3, rtol=0)
        for found in (done[index].states, replayed):
            ours = found.prompt, found.sums.sum(axis=0), found.last
            theirs = states[len(prompt) - 1], states[len(prompt) :].sum(axis=0), states[-1]
            np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["gemma3n_text", "gemma4"])
def test_a_push_reaches_the_state_that_the_next_block_reads(saved, kind):
    engine, vector = Engine(saved(kind)[0]), Vector(torch.ones(32))
    rows = [Sequence(PROMPTS[1], 0, patches=p) for p in ((), (Patch(2, range(12), vector, True),))]
    found = {i: c for b in engine.generate(rows, Sampler(), Capture((2, 4))) for i, c in b.items()}
    at_layer, at_end = found[1].states.prompt - found[0].states.prompt
    np.testing.assert_allclose(at_layer, 1, atol=1e-4)
    assert np.abs(at_end).max() > 0.01


def test_states_of_another_shape_are_refused_rather_than_misread(saved, monkeypatch):
    engine = Engine(saved("gemma3n_text")[0])
    monkeypatch.setattr(engine.network, "config", tiny.model().config)
    with pytest.raises(InputError, match="several states for each token"):
        engine.replay([((1, 2), (3,))], Capture((1,)))


@pytest.mark.parametrize(
    ("kind", "is_text_only"),
    [("qwen3_5", False), ("qwen3_5", True), ("qwen3_vl", False), ("mistral3", False)],
)
def test_an_adapter_is_applied_to_the_class_it_was_trained_on(
    saved, find, tmp_path, kind, is_text_only
):
    original, folder = saved(kind)
    base = (AutoModelForCausalLM if is_text_only else type(original)).from_pretrained(folder)
    expected = adapt(base, tmp_path / "lora")(input_ids=IDS).logits
    logits = loader.load_model(find(tmp_path / "lora"), CPU)(input_ids=IDS).logits
    assert torch.allclose(logits, expected, atol=1e-3)
    assert not torch.allclose(logits, original(input_ids=IDS).logits, atol=0.1)


@pytest.mark.parametrize("kind", ["gemma3n_text", "gemma4"])
@pytest.mark.parametrize(
    ("latent", "message"),
    [
        ({"kind": "soft"}, "doesn't take an embedding"),
        ({"kind": "recurrent", "loops": 2}, "repeat"),
    ],
)
def test_thoughts_that_gemma_cannot_have_are_refused_at_once(saved, stored, kind, latent, message):
    with pytest.raises(InputError, match=message):
        auditor.run(saved(kind)[1], config=TINY | {"latent": latent})
    assert not stored("audits")


def test_a_template_that_only_the_processor_has_is_used(find, tmp_path):
    folder = tiny.random_checkpoint(tmp_path / "model", chat=False)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": tiny.CHAT_TEMPLATE}))
    assert loader.load_tokenizer(find(folder), CPU).chat_template == tiny.CHAT_TEMPLATE


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (104, {}),
        (90, {}),
        (104, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (104, {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}),
        (104, {"trainable_token_indices": [97, 103]}),
    ],
    ids=["grown", "shrunk", "trained whole", "trained by LoRA", "trained by token"],
)
def test_an_adapter_brings_its_vocabulary(find, checkpoint, tmp_path, is_tied, rows, settings):
    tiny.model(tie_word_embeddings=is_tied).save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(rows, mean_resizing=False)
    ids = torch.tensor([[5, rows - 1, rows - 2]])
    expected = adapt(base, tmp_path / "lora", **settings)(ids).logits
    config = CPU.model_copy(update={"tokenizer": str(checkpoint)})
    found = find_checkpoint(str(tmp_path / "lora"), config, Cache(tmp_path))
    model = loader.load_model(found, CPU)
    assert torch.allclose(model(ids).logits, expected, atol=1e-3)
    assert loader.load_architecture(found, CPU).vocab_size == rows
    assert Network(model).config.vocab_size == rows


def test_new_tokens_with_weights_on_one_side_only_are_refused(checkpoint, find, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(checkpoint)
    base.resize_token_embeddings(base.config.vocab_size + 3, mean_resizing=False)
    adapt(base, tmp_path / "lora", save_embedding_layers=False, modules_to_save=["embed_tokens"])
    with pytest.raises(InputError, match="adds 3 tokens, but lacks some of their weights"):
        loader.load_model(find(tmp_path / "lora"), CPU)
