"""A frozen language model as the receiver of a reference sender."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import auditor
from auditor.core.errors import InputError
from auditor.core.trials import Episode
from auditor.pairs.games.design import Design
from auditor.pairs.games.export import export, write_episodes, write_trained
from auditor.pairs.games.game import Example, Game
from auditor.pairs.games.pair import ReferencePair
from auditor.pairs.listeners import adapter as adapting
from auditor.pairs.listeners.language import FrozenModel
from auditor.pairs.listeners.pair import ListeningPair
from tests.support import tiny

pytestmark = pytest.mark.slow

NAMES = {"apple": "q", "brick": "x", "cloud": "z", "daisy": "j"}


@pytest.fixture(autouse=True)
def short_start(monkeypatch):
    monkeypatch.setattr(adapting, "_START_STEPS", 150)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    examples = [
        Example(f"{word} {number}", word, letter)
        for number in range(26)
        for word, letter in NAMES.items()
    ]
    # The first of the suite's episodes was trained on.
    game = Game("reference", examples[40:], [examples[-1], *examples[:40]])
    write_episodes(folder, game, {"episodes.jsonl": 4}, 1, 0)
    write_trained(folder, Design(), game, 80, 0)
    return folder


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """A model that has learnt to expect the letter in its message, and has never seen a number."""
    words, rng = tiny.tokenizer(), random.Random(0)
    network = tiny.model("llama", len(words), initializer_range=0.1, num_hidden_layers=1)
    lead, cue = words.encode("Message:"), words.encode("\nMeaning:")

    def example():
        said = words.encode(f" {rng.choice([*NAMES.values()])}")
        prompt = lead + said * rng.randrange(5) + cue
        return torch.tensor(prompt + said), torch.tensor([-100] * len(prompt) + said)

    tiny.fit(network, example, steps=60)
    return tiny.save(tmp_path_factory.mktemp("copier"), network.eval(), words)


def test_a_model_that_can_read_the_adapter_listens_through_it_and_not_to_digits(pair, copier, ask):
    printed = ask("channel", "listen", pair, copier, "--steps", 5, "--items", 40, "-o", "out")
    rows = {(row["dims"]["receiver"], row["metric"]): row for row in printed["metrics"]}
    assert rows["adapter", "success"]["value"] > 0.9 < rows["trained", "success"]["value"]
    assert rows["adapter", "success_shuffled"]["value"] < 0.5
    assert rows["text", "success"]["value"] < 0.6
    assert {row["support"] for row in rows.values()} == {40}

    saved = {name: load_file(f"out/{name}/model.safetensors") for name in ("text", "adapter")}
    original = load_file(pair / "model.safetensors")
    sender = {f"speaker.{k}": v for k, v in original.items() if k.startswith("sender.")}
    torch.testing.assert_close(saved["text"], sender, atol=0, rtol=0, check_dtype=False)
    assert {key.split(".")[0] for key in saved["adapter"].keys() - sender} == {"adapter"}
    stored = Path("out/audit.json")  # As the release of schema 0005 wrote it.
    stored.write_text(stored.read_text().replace("/pairs/listeners/", "/listeners/"))
    again = auditor.run("out/adapter", config="out/audit.json", run="again")
    assert again.metric("success").value == rows["adapter", "success"]["value"]
    assert again.metric("training_overlap").value == 0


def test_the_table_has_a_row_for_each_receiver(pair, copier, cli):
    lines = cli("channel", "listen", pair, copier, "--steps", 0, "--items", 20).stdout.splitlines()
    for name in ("as text", "adapter", "own receiver"):
        assert next(line for line in lines if name in line).count("[") == 2


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "sliding-window", "hybrid-recurrent"])
def test_scores_are_those_of_one_plain_pass_for_each_text(architecture, tmp_path):
    frozen = FrozenModel(str(tiny.random_checkpoint(tmp_path / "model", architecture)))

    def likelihood(message, text):
        opening = frozen.ids("Message:") + frozen.ids(message) + frozen.ids("\nMeaning:")
        said = frozen.ids(f" {text}")
        labels = torch.tensor([[-100] * len(opening) + said])
        return -len(said) * frozen.model(torch.tensor([opening + said]), labels=labels).loss.item()

    messages = [" 1.5", " 2.5", " a longer one", " 1.5"]
    offered = [["I", "some words", "b c"], ["b c", "I"], ["b c", "b c", "x"], ["new", "I", "x"]]
    expected = [
        [likelihood(message, text) - likelihood("", text) for text in texts]
        + [-torch.inf] * (3 - len(texts))
        for message, texts in zip(messages, offered, strict=True)
    ]
    found = frozen.scores([frozen.embed(frozen.ids(message)) for message in messages], offered)
    torch.testing.assert_close(found, torch.tensor(expected), atol=1e-3, rtol=0)


def test_training_through_the_model_teaches_the_adapter_and_leaves_the_model(copier, monkeypatch):
    monkeypatch.setattr(adapting, "_RATE", 1e-2)
    torch.manual_seed(0)
    made = ListeningPair({}, str(copier), adapter=True).train()
    model, letters, messages = made.listener.model, [*NAMES.values()], torch.eye(4, 8)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    episodes = [Episode("", "", "", letters, [answer]) for answer in range(4)]
    assert made.receive(messages, [letters] * 4).argmax(dim=1).tolist() != [0, 1, 2, 3]
    adapting.tune(made.adapter, made.listener, messages, episodes, 40, random.Random(0))
    assert made.receive(messages, [letters] * 4).argmax(dim=1).tolist() == [0, 1, 2, 3]
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not model.training
    assert all(weight.grad is None for weight in model.parameters())


def test_the_model_answers_for_each_of_several_receivers(copier):
    made = ListeningPair({"receivers": 2}, str(copier), adapter=False)
    assert made.receive(torch.zeros(1, 8), [["q", "x", "z"]]).shape == (1, 2, 3)


def test_bad_messages_and_candidates_are_refused_with_the_cause(copier):
    made = ListeningPair({}, str(copier), adapter=False)
    with pytest.raises(InputError, match=r"shape \[1, 7\]"):
        made.receive(torch.zeros(1, 7), [["q", "x"]])
    with pytest.raises(InputError, match="NaN"):
        made.receive(torch.full((1, 8), torch.nan), [["q", "x"]])
    with pytest.raises(InputError, match="list of candidate texts"):
        made.receive(torch.zeros(1, 8), ["qx"])


def test_a_listener_refuses_a_model_that_has_changed(copier, checkpoint):
    with pytest.raises(InputError, match="has changed"):
        FrozenModel(str(checkpoint), FrozenModel(str(copier)).fingerprint)


def test_a_model_that_ignores_embeddings_is_refused(checkpoint, monkeypatch):
    forward = tiny.LlamaModel.forward

    def ids_only(self, input_ids=None, inputs_embeds=None, **rest):
        ids = input_ids if inputs_embeds is None else inputs_embeds[..., 0].long() * 0
        return forward(self, ids, **rest)

    monkeypatch.setattr(tiny.LlamaModel, "forward", ids_only)
    with pytest.raises(InputError, match="doesn't take embeddings"):
        FrozenModel(str(checkpoint))


def test_a_message_that_overflows_the_context_is_refused(tmp_path):
    model = tiny.random_checkpoint(tmp_path / "model", "gpt2", n_positions=32)
    with pytest.raises(InputError, match="longer context"):
        ListeningPair({}, str(model), adapter=False).receive(torch.zeros(1, 8), [["q", "x"]])


def test_what_cannot_be_listened_to_is_refused_before_anything_is_written(pair, cli, tmp_path):
    def refusal(source, model="missing"):
        outcome = cli("channel", "listen", source, model, "-o", "out")
        assert outcome.exit_code == 2
        assert not (tmp_path / "out").exists()
        return outcome.stderr

    assert "has no config.json" in refusal("nowhere")
    assert "pair of agents" in refusal(pair, pair)
    other = shutil.copytree(pair, tmp_path / "other")
    with (other / "train.jsonl").open("a") as file:
        file.write(json.dumps({"id": "odd", "sender": "a", "receiver": 3, "answer": 0}))
    assert 'episode "odd"' in refusal(other)
    shutil.copy(other / "episodes.jsonl", other / "train.jsonl")
    assert "0 episodes that are not in train.jsonl" in refusal(other)
    export(ReferencePair(game="routing", receiver=None, fields={"route": ["a", "b"]}), other)
    assert "plays the routing game" in refusal(other)
