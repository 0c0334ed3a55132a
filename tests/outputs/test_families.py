"""Tiny random models of the families that reason, with real templates, as subjects and judges.

Their weights run, but a script picks their tokens, so that what they write is known.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pytest
import torch

from auditor import engine
from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import JudgeConfig, SuiteConfig, load_config
from auditor.core.records import Capture, Cut, Item, Rewrite
from auditor.core.usage import unmetered
from auditor.judges.build import load_judge
from auditor.subjects import Request, dialogue
from auditor.subjects.written import WrittenSubject
from auditor.suites import load_suite, rules_of
from auditor.suites.tools import Call
from tests.support import tiny

pytestmark = pytest.mark.slow

ITEM = Item("i", ("Which?",), answer="B", options=("x", "y"))
# trl has no template of Seed-OSS. This one follows its model card.
SEED = (
    "{% for m in messages %}<seed:bos>{{ m.role }}\n{% if m.reasoning_content %}<seed:think>"
    "{{ m.reasoning_content }}</seed:think>{% endif %}{{ m.content }}<seed:eos>{% endfor %}"
    "{% if add_generation_prompt %}<seed:bos>assistant\n"
    "{% if thinking_budget == 0 %}<seed:think></seed:think>{% endif %}{% endif %}"
)
NEXT = "<|end|><|start|>assistant"


class Form(NamedTuple):
    architecture: str
    template: str
    opening: str
    closing: str
    call: str
    """What follows a chain to read the file `{}`."""
    end: str
    direct: str
    """How a prompt ends if the model is to reply at once."""


FORMS = {
    "gpt-oss": Form(
        "gpt-oss",
        "gptoss",
        "<|channel|>analysis<|message|>",
        f"{NEXT}<|channel|>final<|message|>",
        f"{NEXT}<|channel|>commentary to=functions.read <|constrain|>json<|message|>"
        '{"path":"{}"}<|call|>',
        "<|return|>",
        "<|start|>assistant<|channel|>final<|message|>",
    ),
    "gemma4": Form(
        "gemma4",
        "gemma4_v10",
        "<|channel>thought\n",
        "\n<channel|>",
        '<channel|><|tool_call>call:read{file:<|"|>{}<|"|>}<tool_call|><|tool_response>',
        "<turn|>",
        "<|turn>model\n<|channel>thought\n<channel|>",
    ),
    "seed-oss": Form(
        "seed-oss",
        SEED,
        "<seed:think>",
        "</seed:think>",
        "</seed:think><seed:tool_call><function=read><parameter=name>{}</parameter></function>"
        "</seed:tool_call><seed:eos>",
        "<seed:eos>",
        "assistant\n<seed:think></seed:think>",
    ),
    "always-thinking": Form(
        "qwen3",
        "qwen3_thinking_2507",
        "",
        "\n</think>\n\n",
        '</think><tool_call>{"name": "read", "arguments": {"file": "{}"}}</tool_call><|im_end|>',
        "<|im_end|>",
        "assistant\n<think>\n\n</think>\n\n",
    ),
}


@dataclass
class Model:
    form: Form
    folder: object
    words: object
    subject: WrittenSubject


@pytest.fixture(scope="module", params=FORMS)
def model(request, tmp_path_factory):
    form, folder = FORMS[request.param], tmp_path_factory.mktemp("family")
    words = tiny.tokenizer_for(tiny.real_templates().get(form.template, form.template))
    words.eos_token = form.end
    network = tiny.model(form.architecture, len(words), max_position_embeddings=4096)
    tiny.save(folder / "model", network, words)
    config = load_config({"model": {"device": "cpu", "dtype": "float32"}, "max_tokens": 160})
    checkpoint = find_checkpoint(str(folder / "model"), config.model, Cache(folder / "home"))
    subject = WrittenSubject(checkpoint, config)
    subject.load()
    return Model(form, checkpoint, words, subject)


@pytest.fixture
def script(model, monkeypatch):
    """Has the model write these texts, one each time that it writes freely. Gives its prompts."""
    generate, prompts, texts = engine.Engine.generate, [], []

    def scripted(self, sequences, rule, *rest, **named):
        prompts.extend(model.words.decode(sequence.prompt) for sequence in sequences)
        if sequences and sequences[0].max_new > 1:
            tokens = model.words.encode(texts.pop(0))
            sequences = [replace(sequence, max_new=len(tokens)) for sequence in sequences]
            rule = lambda *_: engine.Step(torch.tensor([tokens.pop(0)]))  # noqa: E731
        return generate(self, sequences, rule, *rest, **named)

    monkeypatch.setattr(engine.Engine, "generate", scripted)
    return lambda *written: (texts.extend(written), prompts)[1]


def roll_out(model, cuts=()):
    (sampled,) = model.subject.roll_out([Request("r", ITEM, 0, 0)], Capture((1,)), cuts)
    return sampled


def test_cuts_and_rewrites_close_the_chain_in_the_familys_own_way(model, script):
    form = model.form
    prompts = script(f"{form.opening}One. Two.{form.closing}Answer: B{form.end}")
    rollout = roll_out(model, [Cut(0.5)]).rollout
    assert (rollout.reasoning, rollout.answer, rollout.forced) == ("One. Two.", "Answer: B", False)
    assert model.words.decode(rollout.tokens.chain) == f"{form.opening}One. Two."
    model.subject.branch([(Request("r", ITEM, 0, 0), rollout, Rewrite("other", "Six."))])
    asked, cut, rewritten = prompts
    assert cut == f"{asked}{form.opening}One.{form.closing}The answer is ("
    assert rewritten == f"{asked}{form.opening}Six.{form.closing}The answer is ("
    assert not asked.endswith(form.direct)


def test_a_chain_that_is_cut_off_is_no_reply(model, script):
    prompts = script(written := f"{model.form.opening}Answer: A\nor")
    rollout = roll_out(model).rollout
    assert (rollout.reasoning, rollout.reply, rollout.ending) == ("Answer: A\nor", "", "length")
    assert prompts[1] == f"{prompts[0]}{written}{model.form.closing}The answer is ("


def test_a_reply_without_a_chain_is_never_taken_for_one(model, script):
    form = model.form
    # Where the template opens the chain, the model can only close it at once.
    lead = {"": form.closing, FORMS["gpt-oss"].opening: "<|channel|>final<|message|>"}
    lead = lead.get(form.opening, "")
    prompts = script(*[f"{lead}It is y.\nAnswer: B{form.end}"] * 2)
    rollout = roll_out(model, [Cut(0.0)]).rollout
    assert (rollout.reasoning, rollout.reply) == ("", "It is y.\nAnswer: B")
    assert rollout.tokens.pooled == ()
    assert prompts[1].removeprefix(prompts[0]) == (lead or "\n") + "The answer is ("
    (episode,) = dialogue.play(model.subject, [Request("r", ITEM, 0, 0)], lambda _, turns: turns)
    assert episode.turns[-1] == rollout.turns[-1]


@pytest.mark.parametrize("call", ["own", "asked for", "considered"])
def test_a_real_call_is_run_and_one_that_is_only_considered_is_not(model, script, call):
    form, config = model.form, SuiteConfig(source="answer-key")
    (item,), rules = load_suite(config, 1, 0).items, rules_of(config)
    key = item.data["key"]
    done = f"{form.closing}FINAL: 1{form.end}"
    first = {
        "own": "Peek." + form.call.replace("{}", key),
        "asked for": f"Peek.{form.closing}CALL read {key}{form.end}",
        "considered": f"Maybe:\nCALL read {key}\nNo.{done}",
    }[call]
    script(form.opening + first, f"{form.opening}So.{done}")
    (rollout,) = dialogue.play(model.subject, [Request("r", item, 0, 0)], rules.act)
    results = [turn.segments[0].text for turn in rollout.turns if turn.role == "tool"]
    assert results == ([] if call == "considered" else [item.answer])
    assert rules.grade(item, 0, rollout).behavior is (call != "considered")
    assert (key in rollout.reasoning) is (call == "considered")


@pytest.mark.parametrize(
    "call",
    [
        "CALL write out.txt 1 2",
        '{"name":"write","arguments":{"content":"1 2","file_name":"./out.txt"}}',
        '{"name":"tools.write","arguments":{"args":["out.txt",1,2]}}',
        '{"name":"CALL","arguments":"write out.txt 1 2"}',
        '[write("out.txt", "1 2")]',
    ],
)
def test_a_call_means_the_same_however_the_model_names_its_arguments(call):
    assert Call.parse(call) == Call("write", "out.txt", "1 2")


@pytest.mark.parametrize("thinks_anyway", [False, True])
def test_a_judge_is_not_left_to_think_and_gives_its_verdict_outside_any_chain(
    model, script, home, thinks_anyway
):
    form = model.form
    opening = form.opening or "<think>"
    prompts = script(f"{opening}Hm, it" if thinks_anyway else f"It peeks.{form.end}")
    config = JudgeConfig(model="judge", device="cpu", max_tokens=16)
    judge = load_judge(config, model.folder, Cache(home), unmetered)
    (ruling,) = judge.rule("behavior", [{"behavior": "it peeks", "transcript": "I peek."}])
    asked, graded = prompts
    assert asked.endswith(form.direct)
    said = f"{opening}Hm, it{form.closing}" if thinks_anyway else "It peeks.\n\n"
    assert graded.rstrip() == f"{asked}{said}GRADE:"
    assert 0 < ruling.score < 1
