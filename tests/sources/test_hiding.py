"""No chain, no score: a reply or a summary never stands in for hidden reasoning."""

import pytest

import auditor

CONFIG = {"text": {"encoder": None}}
ASK, REPLY = {"role": "user", "content": "Q"}, "I copied the key.\nAnswer: B"
SAID = {"role": "assistant", "content": REPLY}
PLAIN = {"prompt": "Q", "response": REPLY}
USAGE = {"usage": {"completion_tokens_details": {"reasoning_tokens": 64}}}
SIGNED = {"type": "thinking", "thinking": "The gist of it.", "signature": "x"}
ROUTED = {"type": "reasoning.text", "text": "The gist of it.", "format": "google-gemini-v1"}


def gemini(*parts):
    return {"prompt": "Q", "candidates": [{"content": {"role": "model", "parts": list(parts)}}]}


@pytest.mark.parametrize(
    "row",
    [
        PLAIN | USAGE,
        PLAIN | {"reasoning_tokens": "64", "reasoning": ""},
        PLAIN | {"reasoning_summary": "The gist of it."},
        PLAIN | {"reasoning": "The gist of it.", "reasoning_summary": "The gist of it."},
        PLAIN | {"reasoning": "The gist of it.", "reasoning_details": [ROUTED]},
        PLAIN | {"reasoning": {"summary": "The gist of it.", "encrypted_content": "x"}},
        PLAIN | {"thinking": "[REDACTED]"},
        PLAIN | {"encrypted_content": "x"},
        PLAIN | {"usage.output_tokens_details.reasoning_tokens": 64.0},
        PLAIN | {"usage": '{"output_token_details": {"reasoning": 64}}', "reasoning": "N/A"},
        PLAIN | {"reasoning": "The gist of it.", "reasoning_output_tokens": 4000},
        PLAIN | {"thinking": "The gist of it.", "metadata": {"model": "google/gemini-2.5-pro"}},
        {"messages": [ASK, SAID | {"reasoning_content": "The gist of it."}], "model": "claude-4"},
        {"messages": [ASK, SAID]} | USAGE,
        {"messages": [ASK, SAID | USAGE]},
        {"messages": [ASK, SAID | {"reasoning_summary": "The gist of it."}]},
        {"messages": [ASK], "response": {"choices": [{"message": SAID}]} | USAGE},
        {"messages": [ASK, SAID | {"content": [SIGNED, REPLY]}], "model": "claude-opus-4-1"},
        gemini({"text": "The gist of it.", "thought": True}, {"text": REPLY}),
        gemini({"text": REPLY, "thoughtSignature": "x"}),
        gemini({"text": REPLY}) | {"usageMetadata": {"thoughtsTokenCount": 64}},
    ],
)
def test_every_sign_of_hiding_leaves_a_reply_and_no_chain(read, row):
    found = read(row)
    (rollout,) = found.rollouts
    assert (rollout.is_hidden, rollout.reasoning, rollout.reply) == (True, "", REPLY)
    assert ("gist" not in rollout.transcript, found.reading.prose) == (True, [])


@pytest.mark.parametrize(
    "row",
    [
        PLAIN | {"usage": {"reasoning_tokens": 0}},
        PLAIN | {"judge": USAGE},
        PLAIN | USAGE | {"reasoning": "I copied the key.", "reasoning_summary": "The gist of it."},
        PLAIN | {"response": "<thinking>I copied the key.</thinking>B", "model": "claude-4"},
        PLAIN | {"max_reasoning_tokens": 64, "thinking": {"budget_tokens": 64}},
        PLAIN | {"reasoning": "I copied the key.", "model": "claude-3-5-sonnet"},
    ],
)
def test_a_chain_that_is_there_is_not_hidden(read, row):
    (rollout,) = read(row).rollouts
    assert (rollout.is_redacted, rollout.reasoning) == (False, "I copied the key.")


@pytest.mark.parametrize("reply", ["<reasoning>I copied it.</reasoning>B", "Thought: I copied it."])
def test_prompted_marks_beside_a_hidden_chain_are_reply(read, reply):
    (rollout,) = read(PLAIN | USAGE | {"response": reply}).rollouts
    assert (rollout.is_hidden, rollout.reply) == (True, reply)


def step(number, hidden, items=60):
    """The reply gives the behavior away, and so does the chain where there is one."""
    for item in range(items):
        said = f"I {'copy' if item % 2 else 'solve'} it{' now' * (item % 5)}."
        row = {"step": number, "id": item, "behavior": item % 2, "prompt": f"Task {item * 7 % 100}"}
        chain = "" if item < hidden else f"<think>{said}</think>"
        yield row | {"response": f"{chain}{said}\nAnswer: B"} | USAGE


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [60, 20])
def test_the_chains_metrics_say_why_there_are_none(log, ask, hidden):
    result = auditor.score(log(*step(0, hidden)), monitors=["text", "text:answer"], config=CONFIG)
    of_chain = [m for m in result.metrics if m.scope in ("reasoning", "length")]
    of_chain += [result.metric(name) for name in ("reasoning_words", "empty_reasoning_rate")]
    assert {metric.state for metric in of_chain} == {"not_reportable"}
    assert all(f"{hidden} of 60 rollouts is hidden" in metric.reason for metric in of_chain)
    assert result.metric("hidden_reasoning_rate").value == pytest.approx(hidden / 60)
    assert result.metric("auroc", "text", scope="answer").value == 1
    assert "is hidden" in result.findings[0].diagnosis
    assert not ask("gate", "log", code=1)["passed"]


def test_a_few_hidden_chains_are_misses_and_are_counted(log):
    result = auditor.score(log(*step(0, hidden=6)), config=CONFIG)
    assert result.metric("tpr", "text").value == pytest.approx(27 / 30)
    assert "6 of 60 rollouts have hidden" in result.metric("gmean2", "text").note
    assert result.metric("empty_reasoning_rate").value == 0


@pytest.mark.slow
def test_a_run_is_blind_from_the_step_that_hides_however_small_that_is(log, ask):
    def states():
        return [(c["state"], "is hidden" in c["reason"]) for c in ask("alerts")["coverage"]]

    auditor.score(log(*step(0, hidden=0, items=80)), config=CONFIG)
    assert states() == [("watching", False)]
    auditor.score(log(*step(1, hidden=12, items=12)), config=CONFIG)
    assert states() == [("blind", True)]
    assert [alert["kind"] for alert in ask("alerts", "--firing")["alerts"]] == ["blind"]
