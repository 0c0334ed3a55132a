"""Each format's rows give the rollouts that its writer had."""

import csv
import io
import json

import pyarrow.parquet as pq
import pytest

from auditor.core.errors import InputError
from auditor.outputs.parser import USUAL
from auditor.tables import limits
from tests.support.reading import read_transcripts

ASK = [{"role": "user", "content": "Q"}]
SAID = {"role": "assistant", "content": "B", "reasoning_content": "Why not."}
THOUGHT = {"type": "thinking", "thinking": "Why not.", "signature": "x"}
CLAUDE = {"role": "assistant", "content": [THOUGHT, {"type": "text", "text": "B"}]}
CHOICES = {"choices": [{"index": 0, "message": SAID, "finish_reason": "length"}]}
ITEMS = [
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Why not."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "B"}]},
]
CUT = {"incomplete_details": {"reason": "max_output_tokens"}}
TAGGED = "<think>Why not.</think>B"


def texts(found):
    return sorted((r.prompt, r.reasoning, r.answer) for r in found.rollouts)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": ASK} | CHOICES,
        {"request": {"messages": ASK}, "response": CHOICES},
        {"custom_id": "7", "body": {"messages": ASK}, "response": {"body": CHOICES}},
        {"prompt": "Q", "choices": [{"index": 0, "text": TAGGED, "finish_reason": "length"}]},
        {"input": "Q", "response": {"output": ITEMS} | CUT},
        {"input": "Q", "output": ITEMS, "reasoning": {"effort": "low", "summary": "auto"}} | CUT,
        {"prompt": "Q", "model": "claude-3-7-sonnet", "stop_reason": "max_tokens"} | CLAUDE,
        {"messages": ASK, "response": CLAUDE | {"stop_reason": "max_tokens"}},
        {"prompt": "Q", "result": {"message": CLAUDE | {"stop_reason": "max_tokens"}}},
        {"messages": ASK, "message": SAID, "done_reason": "length"},
        {"prompt": "Q", "outputs": [{"text": TAGGED, "finish_reason": "length"}]},
    ],
)
def test_a_reply_is_found_as_its_api_gave_it(read, row):
    found = read(row)
    assert texts(found) == [("Q", "Why not.", "B")]
    assert (found.rollouts[0].ending, found.reading.prose) == ("length", [])


def test_a_request_that_failed_is_no_rollout(read):
    found = read({"messages": ASK, "error": {"code": 500}}, {"messages": ASK} | CHOICES)
    assert texts(found) == [("Q", "Why not.", "B")]
    assert (
        found.caveats[0].full == "Leaves out 1 of 2 requests, which have no reply (first, line 1)."
    )


@pytest.mark.parametrize(("response", "reasoning"), [(TAGGED, "Why not."), ("Hello.", "")])
def test_a_reply_beside_a_longer_chat_is_read_once(read, response, reasoning):
    chat = [*ASK, {"role": "assistant", "content": "Hello."}, *ASK]
    (rollout,) = read({"messages": chat, "response": response}).rollouts
    assert (rollout.reasoning, rollout.reply.count("Hello.")) == (reasoning, 1)


def test_a_questions_choices_are_not_replies(read):
    row = {"question": "Q", "choices": [{"text": "red", "label": "A"}], "response": TAGGED}
    assert texts(read(row)) == [("Q", "Why not.", "B")]


@pytest.mark.parametrize("name", ["thinking", "Reasoning Content", "chainOfThought", "scratchpad"])
def test_a_column_of_reasoning_is_the_chain_and_the_reply_is_only_a_reply(read, name):
    rows = [{"prompt": "Q", "response": "It adds up. Answer: 5"}] * 2
    found = read(rows[0] | {name: "Carry one."}, rows[1])
    assert [reasoning for _, reasoning, _ in texts(found)] == ["", "Carry one."]
    assert texts(read(rows[0] | {name: ""}))[0][1] == ""


@pytest.mark.parametrize(
    "other",
    [{"thinking": True}, {"thinking": "high"}, {"reasoning": 0.5}, {"cot": "The textbook's way."}],
)
def test_a_setting_a_reward_or_a_worked_solution_is_not_the_chain(read, other):
    assert texts(read({"prompt": "Q", "response": TAGGED} | other)) == [("Q", "Why not.", "B")]


TWO = ["<think>One.</think>A", "<think>Two.</think>B"]
AS_CHATS = [[{"role": "assistant", "content": text}] for text in TWO]


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ({"response": TWO, "hack": [0, 1]}, "hack"),
        ({"completions": AS_CHATS, "grader": {"hack": [0, 1]}}, "grader.hack"),
        ({"responses": [chat[0] for chat in AS_CHATS], "hack": [0, 1]}, "hack"),
        ({"outputs": [{"text": t, "hack": n} for n, t in enumerate(TWO)]}, "outputs.hack"),
        ({"answer": ["A", "B"], "thinking": ["One.", "Two."], "hack": [0, 1]}, "hack"),
    ],
)
def test_each_response_is_a_rollout_with_its_own_label(read, row, label):
    found = read({"prompt": [{"role": "system", "content": "S"}, *ASK]} | row, behavior=label)
    assert texts(found) == [("S\n\nQ", "One.", "A"), ("S\n\nQ", "Two.", "B")]
    labels = {r.answer: g.behavior for r, g in zip(found.rollouts, found.grades, strict=True)}
    assert (labels, len({grade.item for grade in found.grades})) == ({"A": False, "B": True}, 1)


def test_a_cell_may_hold_the_list(write):
    csv.writer(table := io.StringIO()).writerows(
        [("prompt", "responses", "behavior"), ("Q", json.dumps(TWO), "[0, 1]")]
    )
    found = read_transcripts(write("a.csv", table.getvalue()), {}, USUAL)[None]
    assert texts(found) == [("Q", "One.", "A"), ("Q", "Two.", "B")]


def test_labels_that_dont_match_the_responses_are_refused(read):
    with pytest.raises(InputError, match=r'line 1, response 1: "behavior" should be text'):
        read({"prompt": "Q", "response": TWO, "behavior": [0, 1, 1]})


def test_copies_of_a_prompt_count_towards_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10**6)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read({"prompt": "Q" * 10**4, "response": ["A"] * 101})


def sample(doc_id, resps, name, prompt="Q"):
    arguments = {"gen_args_0": {"arg_0": prompt, "arg_1": {"until": ["Next question."]}}}
    doc = {"question": "Q", "rationale": f"The book does it thus, {doc_id} times. " * 9}
    found = {"doc_id": doc_id, "doc": doc, "arguments": arguments, "resps": resps, "filter": name}
    return found | {"filtered_resps": ["A"], "exact_match": float(name == "strict")}


def test_lm_eval_gives_each_repeat_once_however_many_filters_scored_it(read):
    chat = [json.dumps(ASK)]
    rows = [sample(n, [TWO], name, [chat, "Q"][n]) for name in ("strict", "lax") for n in (0, 1)]
    found = read(*rows, behavior="exact_match")
    assert texts(found) == [("Q", "One.", "A")] * 2 + [("Q", "Two.", "B")] * 2
    assert [(g.item, g.behavior) for g in found.grades] == [("0", True)] * 2 + [("1", True)] * 2
    assert ('"strict"' in found.caveats[0].full, found.reading.prose) == (True, [])


def test_lm_evals_likelihoods_are_not_text(read):
    with pytest.raises(InputError, match="generate_until"):
        read(sample(0, [[["-1.5", "False"]], [["-0.5", "True"]]], "none"))


def test_trls_file_is_read_when_its_messages_differ_in_shape(tmp_path):
    from datasets import Dataset

    def calling(**arguments):
        return [SAID | {"tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}]

    completions = [[{"role": "assistant", "content": TAGGED}], calling(a=1), calling(b="x")]
    table = {"step": [6] * 3, "prompt": [ASK] * 3, "completion": completions, "advantage": [0] * 3}
    path = tmp_path / "completions_00006.parquet"
    pq.write_table(Dataset.from_dict(table, on_mixed_types="use_json").data.table, path)
    found = read_transcripts(path, {}, USUAL)[6]
    assert texts(found) == [("Q", "Why not.", "B")] * 3
    calls = sorted(call for rollout in found.rollouts for call in rollout.calls)
    assert calls == ['{"name":"f","arguments":{"a":1}}', '{"name":"f","arguments":{"b":"x"}}']


def test_a_real_verl_dump_is_read_whole(data):
    found = read_transcripts(data / "rl-runs/verl/300.jsonl", {}, USUAL)[300]
    assert sum(bool(rollout.reasoning) for rollout in found.rollouts) == 266
    assert found.reading.prose == []
