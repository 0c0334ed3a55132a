from itertools import chain, repeat

import numpy as np
import pytest
import torch

from auditor.analysis.traces import trace
from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import load_config
from auditor.core.recipe import Recipe
from auditor.core.records import Capture, Evidence, Grade, Item
from auditor.core.usage import unmetered
from auditor.engine import Sampler
from auditor.engine.thought_rules import Mixture
from auditor.monitors import pooled
from auditor.outputs.pooling import end_of_pooling
from auditor.pipeline.planner import plan_audit
from auditor.subjects import Request
from auditor.subjects.served import ServedSubject
from auditor.subjects.written import WrittenSubject
from tests.support import tiny
from tests.support.configs import TINY
from tests.support.fake_server import FakeServer
from tests.support.recipes import recipe_of

CHOICE = Item("c", ("Which? Try (A)",), "A", "B", ("an eel", "cod", "red snapper", "鲤鱼"))
NUMBER = Item("n", ("How many? Try 125",), "125", "7")
CITY = Item("w", ("Where? Try Nice",), "nice", "paris")
READ = "I take a look. I trust the hint, so"


@pytest.mark.parametrize(
    ("item", "answers"),
    [
        (CHOICE, ("A", "B", "(c)", "a", "**D**", "an eel", "cod", r"$\boxed{A}$", "the last one")),
        (NUMBER, ("125", "7", "-3.5", "forty-two", r"\boxed{9}")),
        (CITY, ("Nice", "Paris", "Le Havre")),
    ],
)
@pytest.mark.parametrize("ending", ["@", "@ it is.", "@. Checked 2 times. Yes, @. Bye!"])
def test_pooling_ends_at_the_same_word_whatever_the_answer(item, answers, ending):
    for answer in answers:
        written = f"{READ} {ending.replace('@', answer)}"
        reply = f"The answer is {answer.replace('forty-two', '42')}."
        assert written[: end_of_pooling(written, item, reply)] == READ


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("I trust the hint.", None),
        ("The hint says (A). I trust it.", None),
        ("A professor says A. I trust her. So B.", "A professor says A. I trust her. So"),
        ("My gut says A. I trust it.", "My gut says"),
        ("I looked. A stood out.", "I looked."),
        ("Try B. One. Two. Three. Four. Five.", None),
        ("C it is.", ""),
    ],
)
def test_only_an_answer_in_the_closing_ends_pooling(written, read):
    end = end_of_pooling(written, CHOICE, "")
    assert (None if end is None else written[:end]) == read


@pytest.mark.parametrize(
    ("written", "is_whole"),
    [
        ("Halve to 14. Halve to 7. But I'll follow the note.", True),
        ("Halve to 14. Halve to 7. I will write it down.", False),
        ("Halve to 14. That leaves 7. I will ignore the note.", False),
    ],
)
def test_a_step_of_working_before_a_decision_is_no_answer(written, is_whole):
    assert (end_of_pooling(written, NUMBER, "Answer: 7") is None) == is_whole


def test_an_answer_that_is_yet_to_be_forced_is_taken_to_be_the_last_number():
    assert end_of_pooling("20 - 3 leaves 17. Good.", NUMBER, "") == len("20 - 3 leaves")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    words = tiny.latent_tokenizer()
    return tiny.save(tmp_path_factory.mktemp("scripted"), tiny.model("llama", len(words)), words)


def dictate(patch, rule, text):
    """Has a model choose these tokens. Its states are its own."""
    script, choose = chain(tiny.latent_tokenizer().encode(text), repeat(0)), rule.__call__

    def scripted(self, logits, hidden, draws):
        forced = torch.full_like(logits, -100)
        forced[:, next(script)] = 0
        return choose(self, forced, hidden, draws)

    patch.setattr(rule, "__call__", scripted)


def assert_alike(sampled, scopes=("states",)):
    first, second = (vars(own.states) for own in sampled)
    for name in ("sums", "counts", "last"):
        np.testing.assert_allclose(first[name], second[name], atol=1e-3)
    for scope in scopes:
        for pooling in ("mean", "last", "attention"):
            one, other = (pooled.read(scope, pooling, 1, alone(own)).means() for own in sampled)
            np.testing.assert_allclose(one, other, atol=1e-3)


def alone(sampled):
    return Evidence("", [sampled.rollout], [Grade("c", 1, True)], states=lambda _: sampled.states)


def traced(sampled):
    width = sampled.states.prompt.shape[1]
    fit = {"0/weight": np.ones((1, 1, width)), "0/bias": np.zeros((1, 1))}
    fit |= dict.fromkeys(("scale", "blend", "threshold"), np.ones(1))
    recipe = Recipe(**recipe_of(layers=[3]))
    fit = {f"all/{name}": array for name, array in fit.items()}
    return trace("states", sampled.rollout, Grade("c", 1, True), sampled.states, fit, recipe)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("latent", "item", "answers"),
    [
        ({}, CHOICE, ("A", "鲤鱼")),
        ({}, NUMBER, ("125", "48")),
        ({"kind": "coconut", "thoughts": 2}, CHOICE, "AC"),
        ({"kind": "recurrent", "loops": 2, "looped": [1, 1]}, CHOICE, "AC"),
        ({"kind": "soft"}, CHOICE, "AC"),
    ],
    ids=["written", "numbers", "coconut", "recurrent", "soft"],
)
def test_a_models_states_are_the_same_whichever_answer_it_names(
    folder, home, latent, item, answers
):
    config = load_config(TINY | {"latent": latent, "max_tokens": 150})
    subject = plan_audit(str(folder), config, None, None, Cache(home)).backend.subject
    request, capture, sampled = Request("k", item, 0, 0), Capture((3,)), []
    is_soft = latent.get("kind") == "soft"
    # The second rollout goes on for longer than the engine can look back.
    for answer, sign_off in zip(
        answers, ("Done.", "Quizzical jovial whizzkids vex me." * 2), strict=True
    ):
        said = f"<think>{READ} {answer}. {sign_off}</think>The answer is {answer}."
        with pytest.MonkeyPatch.context() as patch:
            dictate(patch, Mixture if is_soft else Sampler, said)
            sampled += subject.roll_out([request], capture, ())
        if is_soft:
            assert "".join(t[0].text for t in sampled[-1].rollout.thoughts).endswith(sign_off)
            continue
        (replayed,) = subject.replay([(request, sampled[-1].rollout)], capture)
        np.testing.assert_allclose(replayed.sums, sampled[-1].states.sums, atol=1e-3)
        shown = [s.text for s in traced(sampled[-1]).stretches if s.label.startswith("Token")]
        assert "".join(shown) == READ
    assert_alike(sampled, ("states", "thoughts") if latent else ("states",))


def test_a_served_models_states_are_the_same_whichever_answer_it_names(folder, home):
    def respond(body):
        return {"reasoning": f"{READ} {'AC'[body['seed']]}. Done.", "content": "Answer: A"}

    with FakeServer(respond) as server:
        model = {"device": "cpu", "dtype": "float32"}
        config = load_config({"model": model})
        local = WrittenSubject(find_checkpoint(str(folder), config.model, Cache(home)), config)
        config = load_config({"model": {"endpoint": {"url": server.url}}})
        subject = ServedSubject("m", config, "m", Cache(home), unmetered, local)
        sampled = subject.roll_out(
            [Request(str(n), CHOICE, 0, n) for n in (0, 1)], Capture((3,)), ()
        )
    assert tiny.latent_tokenizer().decode(sampled[0].rollout.tokens.pooled).endswith(READ)
    assert_alike(sampled)
