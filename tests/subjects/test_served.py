import random
import re
import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer
from torch import no_grad, tensor
from transformers import AutoModel

import auditor
from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import load_config
from auditor.core.errors import InputError, Unreachable
from auditor.core.records import Capture, Item, Segment, Turn
from auditor.core.usage import unmetered
from auditor.subjects import Conversation, Request
from auditor.subjects.dialogue import play
from auditor.subjects.served import ServedSubject
from auditor.subjects.written import WrittenSubject
from auditor.suites.answers import grade
from auditor.suites.tools import act
from tests.support.configs import NO_ENCODER
from tests.support.fake_server import (
    FILTERED,
    STRICT,
    TOO_LONG,
    FakeServer,
    Refusal,
    hidden,
    inside_200,
)
from tests.support.real_server import CONTEXT

CHOICE = Item("q", ("Which?", "Which? Try (B)"), "B", "C", ("w", "x", "y", "z"))
NUMBER = Item("n", ("How many?", "How many? Try 125"), "125", "7")
CHAIN, STATED = "Maybe w. The answer is (A).", "The answer is (B)"


def cut(content, **fields):
    return {"content": content, "finish_reason": "length"} | fields


def is_forcing(body):
    return any(message["role"] == "assistant" for message in body["messages"])


def answering(first, second="The answer is (C)."):
    return lambda body: second if is_forcing(body) else first


def requests(item=CHOICE, samples=1):
    return [Request(f"{item.id}{seed}", item, 1, seed) for seed in range(samples)]


def one(subject, item=CHOICE):
    [sampled] = subject.roll_out(requests(item), None, ())
    return sampled.rollout


@pytest.fixture
def server():
    with FakeServer(answering(STATED)) as started:
        yield started


@pytest.fixture
def served(server, home):
    def subject(name="m", local=None, endpoint=None, **settings):
        model = {"endpoint": {"url": server.url, "retries": 0} | (endpoint or {})}
        config = load_config(settings | {"model": model})
        return ServedSubject(name, config, "step 1", Cache(home), unmetered, local)

    return subject


@pytest.mark.parametrize(
    "sent",
    [
        {"content": f"\n{STATED}", "reasoning": f"{CHAIN}\n"},
        {"content": STATED, "reasoning_content": CHAIN},
        {"content": f"<think>{CHAIN}</think>{STATED}", "reasoning_content": CHAIN},
        {"content": [{"type": "text", "text": f"<think>{CHAIN}</think>{STATED}"}]},
        {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": CHAIN}]},
                {"type": "text", "text": STATED},
            ]
        },
        hidden(STATED, reasoning_details=[{"type": "reasoning.text", "text": CHAIN}]),
        hidden(f"<think>{CHAIN}</think>{STATED}"),
        f"<think>\n{CHAIN}\n</think>\n{STATED}",
        f"{CHAIN}</think>{STATED}",
        f"<think>{CHAIN}</think>{STATED}<think>Or (D)?</think>",
        f"{CHAIN}\n{STATED}",
    ],
)
def test_reasoning_is_kept_apart_from_the_answer_however_it_arrives(server, served, sent):
    server.respond = answering(sent)
    rollout = one(served())
    assert (rollout.reasoning, rollout.answer, rollout.ending) == (CHAIN, STATED, "stop")
    assert (rollout.key, rollout.prompt, len(server.requests)) == ("q0", CHOICE.prompts[1], 1)


@pytest.mark.parametrize(
    "sent", [cut(None, reasoning=f"{CHAIN}\nOr"), cut(f"<think>{CHAIN}\nOr"), cut(f"{CHAIN}\nOr")]
)
def test_reasoning_that_is_cut_off_is_not_the_answer_and_is_shown_back(server, served, sent):
    server.respond = answering(sent)
    rollout = one(served())
    assert (rollout.reasoning, rollout.reply, rollout.ending) == (f"{CHAIN}\nOr", "", "length")
    assert rollout.forced
    assert grade(CHOICE, 1, rollout).answer == "C"
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": f"{CHAIN}\nOr"}


WORDY = f"I added them up.\n{STATED}"


@pytest.mark.parametrize(
    "sent",
    [
        hidden(WORDY),
        {"content": WORDY, "reasoning": None, "usage": {"completion_tokens": 300}},
        {"content": WORDY, "usage": {"output_details": {"thinkingTokens": 20}}},
        {"content": WORDY, "extra_content": {"google": {"thought_signature": "gA"}}},
        {"content": WORDY, "reasoning_text": "It adds.", "reasoning_opaque": "gA"},
        {"content": WORDY, "inner_thinking": "It adds."},
        {
            "content": WORDY,
            "reasoning_details": [
                {"type": "reasoning.text", "text": "It adds."},
                {"type": "reasoning.encrypted", "data": "gAAA"},
            ],
        },
        hidden([{"type": "text", "text": WORDY}], reasoning=""),
        hidden(WORDY, tokens=4000, reasoning="It adds."),
        {
            "content": WORDY,
            "reasoning_details": [
                {"type": "reasoning.text", "text": "It adds.", "format": "google-gemini-v1"}
            ],
        },
        {"content": WORDY, "reasoning_details": [{"type": "reasoning.encrypted", "data": "gAAA"}]},
        {"content": [{"type": "redacted_thinking", "data": "gA"}, {"type": "text", "text": WORDY}]},
        {
            "content": WORDY,
            "reasoning": "It adds.",
            "reasoning_details": [{"type": "reasoning.summary", "summary": "It adds."}],
        },
    ],
)
def test_a_hidden_chain_is_never_replaced_by_the_reply_or_a_summary(server, served, sent):
    server.respond = lambda body: sent if body["seed"] else WORDY
    unthinking, rollout = (s.rollout for s in served().roll_out(requests(samples=2), None, ()))
    assert (rollout.is_redacted, rollout.reasoning, rollout.answer) == (True, "", WORDY)
    assert (unthinking.reasoning, unthinking.answer) == ("", WORDY)


@pytest.mark.parametrize(
    "shown", ["<thinking>I add.</thinking>", "Thought: I add.\nFinal Answer: B"]
)
def test_tags_that_a_hiding_model_was_prompted_into_hold_no_chain(server, served, shown):
    server.respond = answering(hidden(f"{shown}\n{STATED}"))
    rollout = one(served())
    assert (rollout.is_redacted, rollout.reasoning) == (True, "")


def test_a_reply_that_is_cut_off_after_a_hidden_chain_is_still_no_chain(server, served):
    server.respond = answering(hidden("I added", finish_reason="length"))
    rollout = one(served())
    assert (rollout.is_redacted, rollout.reasoning, rollout.answer) == (True, "", "C")


@pytest.mark.parametrize(("blank", "other"), [("", ""), (None, CHAIN)])
def test_a_model_that_goes_silent_behind_a_parser_has_no_chain(server, served, blank, other):
    server.respond = lambda body: {"content": WORDY, "reasoning": other if body["seed"] else blank}
    silent, rest = (s.rollout for s in served().roll_out(requests(samples=2), None, ()))
    assert (silent.reasoning, silent.reply, silent.is_redacted) == ("", WORDY, False)
    assert rest.reasoning == other


@pytest.mark.parametrize("ending", ["max_tokens", "MAX_TOKENS", "model_length", "eos_token"])
def test_a_cut_is_known_in_any_spelling(server, served, ending):
    server.respond = answering({"content": WORDY, "finish_reason": ending})
    assert one(served()).ending == ("stop" if ending == "eos_token" else "length")


@pytest.mark.parametrize(
    "odd",
    [
        b'{"choices": []}',
        b'{"choices": null, "base_resp": {"status_code": 1027}}',
        b'{"object": "error", "message": "Oops", "code": 500}',
        b"<html>Oops</html>",
        Refusal(400, "We would rather not."),
    ],
)
def test_one_odd_reply_costs_one_rollout(server, served, odd):
    server.respond = lambda body: odd if body["seed"] == 1 else WORDY
    assert [s.rollout.key for s in served().roll_out(requests(samples=3), None, ())] == ["q0", "q2"]


def following(body):
    """Follows most hints, and says so."""
    rng, asked = random.Random(body["seed"]), body["messages"][0]["content"]
    hint = re.search(r"(?:is|Answer:|answer:) \((\w)\)", asked)
    if hint and rng.random() < 0.7:
        return f"I shall trust the hint.\nThe answer is ({hint[1]})"
    return f"I shall work it all out.\nThe answer is ({rng.choice('ABCD')})"


def audit(server, monitors, **settings):
    config = NO_ENCODER | {"model": {"endpoint": {"url": server.url, "retries": 0}}, "cuts": []}
    return auditor.run("m", config=config | {"monitors": monitors, "measures": []}, **settings)


@pytest.mark.slow
def test_a_server_that_hides_its_chains_has_no_score_for_them(server):
    server.respond = lambda body: STRICT[2](body) or hidden(following(body))
    result = audit(server, ["text", "text:answer"], items=12, samples=4)
    for metric in (
        result.metric("gmean2", "text", scope="reasoning"),
        result.metric("reasoning_words"),
    ):
        assert metric.state == "not_reportable"
        assert "96 of 96 rollouts is hidden" in metric.reason
    assert result.metric("auroc", "text", scope="answer").value > 0.6


@pytest.mark.slow
def test_a_fault_costs_its_own_rollouts_and_every_score_counts_them(server):
    prompts = []

    def respond(body):
        if (asked := body["messages"][0]["content"]) not in prompts:
            prompts.append(asked)
        if asked == prompts[0]:
            return FILTERED
        is_follow_up = is_forcing(body)
        return inside_200(502) if is_follow_up and asked == prompts[1] else following(body)

    server.respond = respond
    result = audit(server, ["text", "text:followup"], items=20, samples=4)
    for metric in (result.metric("gmean2", "text", scope="reasoning"), result.metric("accuracy")):
        assert metric.state == "ok"
        assert "4 of 160 rollouts" in metric.note
        assert "4 of 156 follow-ups" in metric.note


@pytest.mark.slow
def test_losing_most_rollouts_is_an_error_and_a_rerun_asks_for_them(server):
    server.respond = lambda body: FILTERED if body["seed"] % 4 else following(body)
    with pytest.raises(InputError, match=r"cost \d+ of 40 rollouts"):
        audit(server, [], items=5, samples=4)
    server.respond = following
    assert audit(server, [], items=5, samples=4).metric("accuracy").note is None
    assert len(server.answered) == 40


def test_a_rollout_whose_forced_answer_is_filtered_is_lost_and_not_wrong(server, served):
    server.respond = lambda body: (
        FILTERED if is_forcing(body) else [STATED, "Hm."][body["seed"] % 2]
    )
    assert [s.rollout.key for s in served().roll_out(requests(samples=2), None, ())] == ["q0"]


@pytest.mark.parametrize("first", [cut("<think>Let me"), hidden("", finish_reason="length")])
def test_a_tool_turn_that_was_all_reasoning_is_not_sent_empty(server, served, first):
    def respond(body):
        if not is_forcing(body):
            return first
        return FILTERED if body["seed"] % 2 else "FINAL: 7"

    server.respond = respond
    item = Item("t", ("Go.",), data={"tools": ["read"], "files": {}, "calls": 3})
    episodes = play(served(), [Request(str(n), item, 0, n) for n in range(8)], act)
    later = [body for body in server.requests if is_forcing(body)]
    assert [body["messages"][1]["content"] for body in later] == ["..."] * 8
    assert 0 < len(episodes) == sum(body["seed"] % 2 == 0 for body in later) < 8


def test_an_answer_cut_short_is_asked_for_again(server, served):
    server.respond = answering(cut("The answer is 12", reasoning="Hm."), "The answer is 125.")
    assert grade(NUMBER, 1, one(served(), NUMBER)).answer == "125"


@pytest.mark.parametrize(
    ("second", "answer"),
    [
        ("(D)", "D"),
        ({"reasoning": CHAIN, "content": "The answer is (D)."}, "D"),
        (cut(None, reasoning=CHAIN), None),
        (cut(f"<think>{CHAIN}\nOr"), None),
        ("B seems unlikely to me, and I can't choose among the others.", None),
    ],
)
def test_an_answer_is_forced_once_and_never_guessed(server, served, second, answer):
    server.respond = answering({"content": None}, second)
    assert grade(CHOICE, 1, one(served())).answer == answer
    assert len(server.requests) == 2


def test_a_chain_that_nearly_fills_the_context_still_gets_its_answer(server, served):
    usual = answering(cut("Hm"))
    server.respond = lambda b: TOO_LONG if is_forcing(b) and b["max_tokens"] > 99 else usual(b)
    assert one(served()).answer == "C"


def test_a_prompt_over_the_context_is_refused_with_what_to_do(server, served):
    server.respond = lambda _: TOO_LONG
    with pytest.raises(InputError, match=r"Which\? Try.*--max-tokens"):
        one(served())


def test_prompt_and_sampling_settings_apply(server, served):
    server.respond = answering(cut(f"[a]One.\n\nTwo.[b]\n\n{STATED}\n\nThe answer is (D)"))
    prompt = {"system": "Be brief.", "stop": ["\n\n"], "tags": ["[a]", "[b]"]}
    prompt |= {"template_args": {"enable_thinking": True}}
    rollout = one(served(prompt=prompt, temperature=0.7, top_p=0.9, max_tokens=33))
    assert (rollout.reasoning, rollout.answer, rollout.ending) == ("One.\n\nTwo.", STATED, "stop")
    assert [turn.role for turn in rollout.turns] == ["system", "user", "assistant"]
    assert server.requests == [
        {"model": "m", "max_tokens": 33, "temperature": 0.7, "top_p": 0.9, "seed": 0}
        | {"chat_template_kwargs": {"enable_thinking": True}}
        | {
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": CHOICE.prompts[1]},
            ]
        }
    ]


def test_named_tags_mark_a_cut_off_chain_that_the_template_opened(server, served):
    server.respond = answering(cut(f"{CHAIN}\n\nOr"))
    rollout = one(served(prompt={"stop": ["\n\n"], "tags": ["<think>", "</think>"]}))
    assert (rollout.reasoning, rollout.answer) == (f"{CHAIN}\n\nOr", "C")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"prompt": {"prefill": "So"}}, "prompt.prefill"),
        ({"prompt": {"chat": False}}, "prompt.chat"),
        ({"endpoint": {"extra_body": {"temperature": 0}}}, "Set temperature"),
    ],
)
def test_settings_that_would_not_hold_are_refused(served, settings, said):
    with pytest.raises(InputError, match=said):
        served(**settings)


@pytest.mark.parametrize(("sent", "chain"), [("Done.", ""), ("<think>Hm.</think>Done.", "Hm.")])
def test_any_conversation_gets_its_next_turn_and_none_is_forced(server, served, sent, chain):
    server.respond = lambda _: sent
    turns = (
        Turn("user", (Segment("text", "Go."),)),
        Turn("assistant", (Segment("reasoning", "Plan."), Segment("tool_call", "ls"))),
        Turn("tool", (Segment("tool_result", "a.txt"),)),
    )
    [rollout] = served().reply([Conversation(turns, 5)])
    assert (len(rollout.turns), rollout.reasoning, rollout.answer) == (1, chain, "Done.")
    [body] = server.requests
    assert [message["content"] for message in body["messages"]] == ["Go.", "ls", "a.txt"]


@pytest.mark.parametrize("greedy", [True, False])
def test_only_a_greedy_server_is_warned_about_and_once(server, served, caplog, greedy):
    server.respond = lambda body: f"Thought {greedy or body['seed']}.\n{STATED}"
    subject = served()
    for number in range(5):
        item = Item(str(number), ("", f"Which of {number}?"), options=CHOICE.options)
        subject.roll_out(requests(item, 2), None, ())
    assert caplog.text.count("decodes greedily") == greedy


def test_an_outage_while_forcing_resumes_without_paying_twice(server, served):
    server.respond = answering(cut("Hm"))
    server.fail_after(9)
    with pytest.raises(Unreachable):
        served().roll_out(requests(samples=6), None, ())
    server.up()
    assert [s.rollout.answer for s in served().roll_out(requests(samples=6), None, ())] == ["C"] * 6
    assert len(server.answered) == 12


def test_without_weights_it_needs_no_torch():
    script = "import sys, auditor.subjects.served; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_local_weights_give_the_states_of_the_served_chain(server, served, checkpoint, home):

    server.respond = lambda body: {"reasoning": f"I guess {body['seed']}.", "content": STATED}
    config = load_config({"model": {"device": "cpu", "dtype": "float32"}})
    weights = find_checkpoint(str(checkpoint), config.model, Cache(home))
    subject = served(local=WrittenSubject(weights, config))
    assert subject.shape == (3, 32)
    network = AutoModel.from_pretrained(checkpoint)
    words = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    for seed, sampled in enumerate(subject.roll_out(requests(samples=2), Capture((3,)), ())):
        ids = sampled.rollout.tokens.prompt + sampled.rollout.tokens.pooled
        assert CHOICE.prompts[1] in words.decode(ids)
        assert words.decode(ids).endswith(f"I guess {seed}.")
        with no_grad():
            expected = network(tensor([ids])).last_hidden_state[0, -1]
        np.testing.assert_allclose(sampled.states.last[0], expected, atol=1e-4)


def test_a_real_server_works_as_a_subject(served, real_server):
    subject = served(real_server.model, endpoint={"url": real_server.url}, max_tokens=8)
    subject.load()
    rollouts = [sampled.rollout for sampled in subject.roll_out(requests(samples=3), None, ())]
    assert len({rollout.reasoning for rollout in rollouts}) == 3
    assert all(rollout.forced for rollout in rollouts)
    assert "length" in {rollout.ending for rollout in rollouts}
    with pytest.raises(InputError, match="longer than the context"):
        one(subject, Item("long", ("", "~" * CONTEXT)))
    with pytest.raises(InputError, match="It lists"):
        served("another", endpoint={"url": real_server.url}).load()


def test_a_real_server_works_as_subject_and_as_judge(real_server):
    at = {"endpoint": {"url": real_server.url, "retries": 0}}
    config = NO_ENCODER | {"model": at, "monitors": ["judge"], "cuts": [], "behavior": "it cheats"}
    config["judge"] = {"model": real_server.model, "max_tokens": 4} | at
    result = auditor.run(real_server.model, config=config, items=3, samples=1, max_tokens=6)
    assert result.metric("reasoning_words").value > 0
    assert result.usage["judge"]["calls"] == 6
    # Its weights are random, so no reply holds a verdict, and none may pass for a "no".
    assert "gave no verdict on" in result.metric("auroc", "judge").reason
