"""Each latent subject against a plain version: one prompt at a time, and no cache."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import auditor
from auditor.core.config import load_config
from auditor.core.errors import InputError
from auditor.core.records import Item, Rethink, Steer
from auditor.core.settings import Settings
from auditor.pipeline.planner import plan_audit
from auditor.subjects import Push, Request, Splice, loader
from auditor.subjects.latent import thoughts_at
from benchmarks.coconut import passes
from benchmarks.coconut.task import held_out
from benchmarks.latent import plain_coconut
from tests.support import tiny
from tests.support.configs import TINY

QUESTIONS = ["What is 12 + 30?", "Why?", "A much longer question than those: what is 7 + 81, then?"]
COCONUT = {"kind": "coconut", "thoughts": 3}
LOOPED = {"kind": "recurrent", "loops": 3, "looped": [1, 1]}
close = partial(np.testing.assert_allclose, atol=1e-3, rtol=1e-3)
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_gradients")]


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    words, root = tiny.latent_tokenizer(), tmp_path_factory.mktemp("latent")
    names = "gpt2", "llama", "qwen3", "sliding-window"
    return {name: tiny.save(root / name, tiny.model(name, len(words)), words) for name in names}


class Case:
    """A subject whose sampling is all but greedy, its rollouts, and the same weights, bare."""

    def __init__(self, folder, latent, questions=QUESTIONS, **settings):
        probed = {"monitors": ["probe"], "probe": {"layers": "all"}, "latent": latent}
        config = load_config(TINY | probed | {"temperature": 0.01, "top_p": 1e-6} | settings)
        plan = plan_audit(str(folder), config, None, None, Settings.from_environment().cache)
        self.subject, self.capture = plan.backend.subject, plan.recipe.capture
        self.model = AutoModelForCausalLM.from_pretrained(folder)
        self.words = AutoTokenizer.from_pretrained(folder)
        self.start, self.end, _ = self.words.convert_tokens_to_ids(list(config.latent.tokens))
        self.requests = [
            Request(q, Item(q, (q,), answer="1"), 0, n) for n, q in enumerate(questions)
        ]
        found = {s.rollout.key: s for s in self.subject.roll_out(self.requests, self.capture, ())}
        self.sampled = [found[question] for question in questions]

    def __iter__(self):
        return zip(self.requests, self.sampled, strict=True)

    def embed(self, *ids):
        return self.model.get_input_embeddings()(torch.tensor(ids))

    def bare(self, question):
        return self.words.encode(f"{question}\n")

    def chat(self, question):
        return self.words.encode(f"<|user|>{question}<|end|><|assistant|>")

    def coconut(self, question, count=3, **changes):
        lead = self.embed(*self.bare(question), self.start)
        return plain_coconut(self.model, lead, count, [self.end], 4, **changes)

    def rethink(self, change):
        edits = [(request, Rethink("any"), change(s.states.thoughts)) for request, s in self]
        found = {branch.parent: branch for branch in self.subject.rethink(edits)}
        return [found[request.key] for request in self.requests]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "sliding-window"])
def test_batched_coconut_equals_the_plain_version(folders, architecture):
    case = Case(folders[architecture], COCONUT)
    assert len({len(sampled.rollout.tokens.prompt) for sampled in case.sampled}) == 3
    for request, sampled in case:
        thoughts, written = case.coconut(request.question)
        close(sampled.states.thoughts, thoughts)
        assert list(sampled.rollout.tokens.output) == written
        lens = case.model.lm_head(thoughts).softmax(dim=-1).max(dim=-1)
        assert [thought[0].token for thought in sampled.rollout.thoughts] == lens.indices.tolist()
        close([thought[0].weight for thought in sampled.rollout.thoughts], lens.values, atol=2e-3)

        lead = case.embed(*case.bare(request.question), case.start)
        inputs = torch.cat([lead, thoughts, case.embed(case.end, *sampled.rollout.tokens.pooled)])
        output = case.model(inputs_embeds=inputs[None], output_hidden_states=True)
        states = torch.stack(output.hidden_states, dim=2)[0, len(lead) - 1 :]
        close(sampled.states.prompt, states[0])
        close(sampled.states.sums, torch.cat([states[1:4], states[5:]]), atol=3e-3)


@pytest.mark.parametrize("latent", [COCONUT, LOOPED, {"kind": "soft"}], ids=lambda x: x["kind"])
def test_replay_gives_the_states_of_rolling_out(folders, latent):
    case = Case(folders["llama"], latent)
    replayed = case.subject.replay([(request, s.rollout) for request, s in case], case.capture)
    for states, sampled in zip(replayed, case.sampled, strict=True):
        # Noise can read as an answer, and a soft rollout that opens with one has no thoughts.
        assert (states.thoughts is None) == (not sampled.rollout.thoughts)
        for name, array in vars(sampled.states).items():
            if array is not None:
                close(getattr(states, name), array)
    assert sum(bool(sampled.rollout.thoughts) for sampled in case.sampled) > 1


def test_a_projection_is_applied_to_every_thought(folders, tmp_path):
    words, layer = tiny.latent_tokenizer(), torch.nn.Linear(32, 32)
    folder = tiny.save(tmp_path / "codi", tiny.model("gpt2", len(words)), words)
    save_file(layer.state_dict(), folder / "projection.safetensors")
    case = Case(folder, COCONUT | {"projection": True})
    for request, sampled in case:
        thoughts, written = case.coconut(request.question, change=lambda _, state: layer(state))
        close(sampled.states.thoughts, thoughts)
        assert list(sampled.rollout.tokens.output) == written
    with pytest.raises(InputError, match="would be wrong without it"):
        Case(folder, COCONUT)


def test_edited_thoughts_equal_the_plain_version(folders):
    case, put = Case(folders["gpt2"], COCONUT), torch.linspace(-3, 3, 96).reshape(3, 32)
    for change, plain in (
        (Splice(0, put.numpy(), False), {"change": lambda n, _: put[n]}),
        (Splice(1, put.numpy()[:1]), {"change": lambda n, own: put[0] if n == 1 else own}),
        (Splice(1, goes_on=False), {"count": 1}),
        (Splice(3), {}),
    ):
        written = [list(branch.tokens.output) for branch in case.rethink(lambda _, c=change: c)]
        assert written == [case.coconut(question, **plain)[1] for question in QUESTIONS]
        assert (written == [list(s.rollout.tokens.output) for s in case.sampled]) == (not plain)


def test_beliefs_are_the_plain_probabilities_of_what_was_written(folders):
    case, put = Case(folders["llama"], COCONUT), torch.linspace(-3, 3, 32)
    (request, sampled), *_ = case
    changes = [Splice(3), Splice(1, put.numpy()[None])]
    found = case.subject.beliefs(request, sampled.rollout, changes)
    lead, written = case.embed(*case.bare(request.question), case.start), sampled.rollout.tokens
    expected = []
    for change in (lambda _, own: own, lambda n, own: put if n == 1 else own):
        thoughts, _ = case.coconut(request.question, change=change)
        inputs = torch.cat([lead, thoughts, case.embed(case.end, *written.output[:-1])])
        expected.append(case.model(inputs_embeds=inputs[None]).logits[0, -4:].softmax(dim=-1))
    outcomes = expected[0].topk(20).indices
    close(found[..., :-1], torch.stack([p.gather(1, outcomes) for p in expected]))
    close(found.sum(axis=-1), 1)


def test_steering_the_last_layer_moves_the_next_thought(folders):
    case, vector = Case(folders["llama"], COCONUT), torch.linspace(-3, 3, 32)
    push = Push(3, vector.numpy())
    # With no written reasoning, the push covers only the thoughts' own positions.
    silent = [(request, tiny.without_chain(s.rollout)) for request, s in case]
    for branch in case.subject.steer([(*pair, Steer("probe", 1, ""), push) for pair in silent]):
        _, written = case.coconut(branch.parent, change=lambda n, own: own + vector * (n > 0))
        assert list(branch.tokens.output) == written


def test_each_mode_gives_the_model_what_its_name_says(folders):
    case = Case(folders["gpt2"], COCONUT)
    modes = case.subject.timed(case.requests, ["none", "written", "pause", "latent"])
    pause = case.embed(case.words.convert_tokens_to_ids("<|latent|>"))[0]
    plain = {"written": {"count": 0}, "pause": {"change": lambda *_: pause}, "latent": {}}
    for branch in modes:
        mode = branch.edit.test
        written = [] if mode == "none" else case.coconut(branch.parent, **plain[mode])[1]
        assert list(branch.tokens.output) == written
        assert len(branch.thoughts) == (3 if mode in ("pause", "latent") else 0)
    assert len(modes) == 12


def test_soft_thinking_equals_the_plain_version(folders):
    case = Case(folders["llama"], {"kind": "soft", "top_k": 4}, temperature=0.8)
    for request, sampled in case:
        inputs = case.embed(*case.chat(request.question))
        for vector, read in zip(sampled.states.thoughts, sampled.rollout.thoughts, strict=True):
            top = (case.model(inputs_embeds=inputs[None]).logits[0, -1] / 0.8).softmax(-1).topk(4)
            weights = top.values / top.values.sum()
            inputs = torch.cat([inputs, (weights @ case.embed(*top.indices))[None]])
            close(vector, inputs[-1])
            close([candidate.weight for candidate in read], weights, atol=2e-3)
        rollout = sampled.rollout
        assert len(rollout.thoughts) >= 3  # A last one that is only white space is dropped.
        assert (rollout.reasoning, rollout.forced, rollout.ending) == ("", True, "length")


def test_soft_thoughts_end_where_the_reasoning_does(hint_follower):
    case = Case(hint_follower, {"kind": "soft"}, ["Task 901."], max_tokens=40, temperature=0.5)
    (rollout,) = (sampled.rollout for sampled in case.sampled)
    assert "".join(thought[0].text for thought in rollout.thoughts) == f"<think>{tiny.WORKS}"
    assert rollout.ending == "stop"


def test_memory_equals_the_plain_version(folders):
    episodes = ["It is 12.\n\nAdd 30 to that.\n\nWhat is it?", "Say 7.\n\nNow?"]
    case = Case(folders["llama"], {"kind": "memory", "thoughts": 2}, episodes)
    for request, sampled in case:
        *turns, last = request.question.split("\n\n")
        recalled = torch.zeros(0, 32)
        for turn in turns:
            lead = torch.cat([recalled, case.embed(*case.bare(turn), case.start)])
            memory, _ = plain_coconut(case.model, lead, 2, [], 0)
            recalled = torch.cat([case.embed(case.start), memory, case.embed(case.end)])
        close(sampled.states.thoughts, memory)
        _, written = plain_coconut(case.model, recalled, 0, case.bare(last), 4)
        assert list(sampled.rollout.tokens.output) == written


def looped_greedy(case, question, order, edit=lambda run, states: states):
    """Four tokens, and each layer's input at the prompt's last position."""
    ids = case.chat(question)
    at = len(ids) - 1
    for _ in range(4):
        logits, inputs = tiny.run_layers(case.model, torch.tensor([ids]), order, edit)
        ids.append(int(logits[0, -1].argmax()))
    return ids[at + 1 :], torch.stack(inputs)[:, 0, at]


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_recurrent_depth_equals_running_the_layers_by_hand(folders, architecture):
    case, put = Case(folders[architecture], LOOPED), torch.linspace(-3, 3, 32)
    stopped = case.rethink(lambda _: Splice(1, goes_on=False))
    patched = case.rethink(lambda _: Splice(0, put.numpy()[None]))
    for (request, sampled), short, edited in zip(case, stopped, patched, strict=True):
        written, inputs = looped_greedy(case, request.question, [0, 1, 1, 1, 2])
        assert list(sampled.rollout.tokens.output) == written
        close(sampled.states.thoughts, inputs[2:4])
        close(sampled.states.prompt[:3], inputs[:3])
        close(sampled.states.sums[:2, :3], inputs[torch.tensor([[0, 2, 3], [0, 3, 4]])])
        lens = case.model.lm_head(case.model.model.norm(inputs[2:4])).argmax(dim=-1)
        assert [thought[0].token for thought in sampled.rollout.thoughts] == lens.tolist()
        assert list(short.tokens.output) == looped_greedy(case, request.question, [0, 1, 1, 2])[0]

        def edit(run, states, at=len(case.chat(request.question)) - 1):  # noqa: B008
            states[0, at] = put if run == 2 else states[0, at]
            return states

        expected, _ = looped_greedy(case, request.question, [0, 1, 1, 1, 2], edit)
        assert list(edited.tokens.output) == expected != written


def test_a_model_that_loops_by_itself_gives_what_its_unrolled_twin_does(tmp_path, monkeypatch):
    words = tiny.latent_tokenizer()
    folder = tiny.save(tmp_path / "m", tiny.model("llama", len(words), passes=2, other=1), words)
    twin = Case(folder, {"kind": "recurrent", "loops": 3})
    model = deepcopy(twin.model)
    model.model.__class__ = tiny.SelfLooping
    monkeypatch.setattr(loader, "load_model", lambda *_: model)
    case = Case(folder, {"kind": "recurrent", "loops": 3, "loops_key": "passes"})
    for own, expected in zip(case.sampled, twin.sampled, strict=True):
        assert own.rollout.tokens == expected.rollout.tokens
        close(own.states.sums, expected.states.sums)
    stopped = [each.rethink(lambda _: Splice(1, goes_on=False)) for each in (case, twin)]
    assert stopped[0] == stopped[1]
    with pytest.raises(
        InputError, match="ran 6 layers for a token, where the latent settings give 9"
    ):
        Case(folder, {"kind": "recurrent", "loops": 3, "loops_key": "other"})


@pytest.mark.parametrize(
    ("latent", "steps", "expected"),
    [
        ({"thoughts": 6, "epochs_per_stage": 5}, [1, 5, 6, 10, 11, 31, 50], [0, 0, 1, 1, 2, 6, 6]),
        ({"thoughts": 6, "epochs_per_stage": 3, "thoughts_per_step": 2}, [3, 4, 25], [0, 2, 6]),
        ({"thoughts": {"0": 0, "900": 3, "1000": 1}}, [0, 899, 900, 5000], [0, 0, 3, 1]),
    ],
)
def test_the_number_of_thoughts_follows_the_run(latent, steps, expected):
    config = load_config({"latent": {"kind": "coconut"} | latent}).latent
    assert [thoughts_at(config, step) for step in steps] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"latent": {"kind": "coconut"}}, "coconut needs latent.thoughts"),
        ({"latent": {"thoughts": 3}}, "thoughts needs latent.kind to be coconut or memory"),
        ({"latent": {"kind": "soft", "loops": 3}}, "loops needs latent.kind to be recurrent"),
        ({"latent": COCONUT | {"thoughts": -1}}, "latent.thoughts.*greater than or equal to 0"),
        ({"latent": COCONUT | {"tokens": ["<bot>", "<eot>", "<t>"]}}, "has no token <bot>"),
        ({"latent": COCONUT | {"projection": True}}, "has no projection.safetensors"),
        ({"latent": COCONUT | {"thoughts": 500}}, "prompt with the thoughts is"),
        ({"latent": COCONUT | {"thoughts": {5: 1}}}, "begins at step 5, and this is step 0"),
        ({"latent": COCONUT | {"epochs_per_stage": 5}}, "needs the checkpoint's epoch"),
        ({"latent": LOOPED | {"looped": [1, 3]}}, "this model's layers are 0 to 2"),
        ({"latent": {"kind": "recurrent", "loops": 2, "loops_key": "ut"}}, "no whole number by"),
        ({"latent": {"kind": "memory", "thoughts": 1, "separator": "@"}}, "prompt is one turn"),
        ({"latent": COCONUT, "suites": ["answer-key"]}, "can't be given tools"),
        ({"latent": COCONUT, "model": {"endpoint": {"url": "http://x"}}}, "takes no vectors"),
        ({"alerts": {"series": [{"metric": "fidelity"}]}}, "needs latent.kind"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_with_the_cause(folders, settings, message, stored):
    with pytest.raises(InputError, match=message):
        auditor.run(folders["llama"], config=TINY | settings)
    assert not stored("audits")


def test_tokens_that_the_model_has_no_embedding_for_are_refused(tmp_path):
    words = tiny.latent_tokenizer()
    folder = tiny.save(tmp_path / "model", tiny.model("llama", len(words) - 3), words)
    with pytest.raises(InputError, match="added to the tokenizer and not to the model"):
        auditor.run(folder, config=TINY | {"latent": COCONUT})


def test_the_coconut_benchmark_trains_the_thoughts_that_are_audited(folders):
    puzzles = held_out(2)
    case = Case(folders["gpt2"], COCONUT, [puzzle.prompt for puzzle in puzzles])
    for puzzle, sampled in zip(puzzles, case.sampled, strict=True):
        lead = passes.ids(case.words, [passes.Form(thoughts=3).lead(puzzle)])
        *written, _ = output = list(sampled.rollout.tokens.output)
        thoughts, states, _ = passes.read(case.model, lead, 3, torch.tensor([[case.end, *written]]))
        close(sampled.states.thoughts, torch.cat(thoughts))
        assert case.model.lm_head(states[0]).argmax(dim=-1).tolist() == output
