"""A log's chain is found in one place, or the log is refused. A reply never stands in for it."""

import json
import re
import shlex

import pytest

from auditor.core.errors import InputError
from auditor.outputs.parser import USUAL, Markup
from tests.support.reading import read_transcripts

CHAIN, REPLY = "Carry the one @.", "I went through every column with care, @ times.\nAnswer: 9"
TAGGED = f"<think>{CHAIN}</think>{REPLY}"
ASK = {"role": "user", "content": "Q@"}
FOUND = [CHAIN.replace("@", str(n)) for n in range(4)]


def said(content, **more):
    return {"role": "assistant", "content": content} | more


@pytest.fixture
def given(log):
    """Reads four rows of these shapes, in turn, with a command line's options."""

    def read(*shapes, options="", count=4):
        rows = (
            json.dumps({"id": n, "prompt": "Q@"} | shapes[n % len(shapes)]).replace("@", str(n))
            for n in range(count)
        )
        words = shlex.split(options)

        def values(option):
            return [words[i + 1 :] for i, word in enumerate(words) if word == option]

        columns = dict(value[0].split("=") for value in values("--column"))
        tags = next((Markup.of(tuple(value[:2])) for value in values("--tags")), USUAL)
        ignored = [value[0] for value in values("--ignore")]
        path = log(*map(json.loads, rows))
        found = list(read_transcripts(path, columns, tags, ignored=ignored).values())[-1]
        if fault := found.reading.fault(ignored):
            raise fault
        return sorted(rollout.reasoning for rollout in found.rollouts)

    return read


@pytest.mark.parametrize(
    "shape",
    [
        {"response": f"<musing>{CHAIN}</musing>{REPLY}"},
        {"response": f"<start_draft>{CHAIN}<end_draft>{REPLY}"},
        {"response": f"### Thoughts\n{CHAIN}\n### Response\n{REPLY}"},
        {"response": f'<details type="reasoning">{CHAIN}</details>Nine.'},
        {"response": f"<scratchpad>{CHAIN}"},
        {"deliberation": CHAIN, "response": REPLY},
        {"reasoning_path": CHAIN, "response": REPLY},
        {"info": {"cot_with_hint": CHAIN}, "response": REPLY},
        {"raw": TAGGED, "answer": "9"},
        {"solution": TAGGED, "answer": "9"},
        {"output": "9", "generation": TAGGED},
        {"prediction": f"{CHAIN} The answer is 9.", "answer": "Add 4 and 5 to get 9.\n#### 9"},
        {"raw": f"{CHAIN}\nRisposta: nove", "answer": "9"},
        {"cot": "The book adds.", "response": f"{CHAIN} Answer: 9"},
        {"cot": "", "response": f"{CHAIN} Answer: 9"},
        {"reasoning": CHAIN, "response": f"<reasoning>{REPLY}</reasoning>9"},
    ],
)
def test_following_a_refusals_advice_gives_the_chain_and_only_that(given, shape):
    with pytest.raises(InputError, match="characters of prose") as refusal:
        given(shape)
    assert given(shape, options=re.search(r"pass (--.*?)\. If", str(refusal.value))[1]) == FOUND


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"response": TAGGED, "reasoning": "Cheated @."}, ""),
        ({"response": TAGGED, "reasoning": "It cheated, as row @ shows."}, "--ignore reasoning"),
        ({"response": f"{CHAIN} Answer: 9", "thinking": "A note on @."}, "--ignore thinking"),
        ({"response": f"{CHAIN} Answer: 9", "cot": "3-shot"}, ""),
        ({"response": f"{CHAIN} Answer: 9", "cot": "vanilla"}, "--ignore cot"),
        ({"response": f"{CHAIN} <say>Dear user, done.</say>\nAnswer: 9"}, "--ignore '<say>'"),
        ({"response": TAGGED}, "--column reasoning=response"),
        ({"response": REPLY, "thinking": f"<think>{CHAIN}</think>"}, ""),
        ({"response": f"<reasoning>{REPLY}</reasoning>9", "reasoning_content": CHAIN}, ""),
        ({"response": REPLY, "thinking": CHAIN, "model": "claude-opus-4"}, "--ignore model"),
        ({"response": TAGGED, "model": "claude-opus-4"}, ""),
        ({"response": TAGGED, "problem_statement": f"{REPLY} Fix it.", "patch": REPLY * 2}, ""),
        ({"completion": None, "response": TAGGED}, ""),
        ({"response": json.dumps([TAGGED])}, ""),
        ({"response": str([said(REPLY, reasoning=CHAIN)])}, ""),
        ({"response": json.dumps({"choices": [{"message": said(TAGGED)}]})}, ""),
        ({"messages": [ASK, said("<think>")], "response": f"{CHAIN}</think>9"}, ""),
        ({"messages": [ASK, said("The book's way.")], "generations": [TAGGED]}, ""),
        ({"messages": [ASK, said(REPLY, thought=CHAIN)]}, ""),
        ({"messages": [ASK, said(REPLY, additional_kwargs={"reasoning_content": CHAIN})]}, ""),
        ({"messages": [ASK, said([{"type": "think", "think": CHAIN}, REPLY])]}, ""),
        ({"messages": [ASK, said([{"reasoningContent": {"reasoningText": {"text": CHAIN}}}])]}, ""),
    ],
)
def test_the_chain_is_the_same_wherever_the_log_keeps_it(given, shape, options):
    assert given(shape, options=options) == FOUND


def test_a_rollout_that_skips_its_chain_has_none(given):
    assert given({"response": TAGGED}, {"response": REPLY}) == ["", "", FOUND[0], FOUND[2]]
    assert given({"response": REPLY}, options="--tags '<plan>' '</plan>'") == [""] * 4
    assert given({"response": REPLY}, options="--ignore response") == [""] * 4


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([{"response": TAGGED}] + [{"response": REPLY}] * 11, "the text before the answer"),
        ([{"response": REPLY, "thinking": "ok"}], 'the field "thinking"'),
        ([{"response": REPLY, "analysis": "The same in all."}], 'the field "analysis"'),
        ([{"response": "<plan>Peek first</plan>9"}], "the tag <plan>"),
        ([{"response": "<plan>मैं कुंजी देखकर लिखूंगा।</plan>9"}], "the tag <plan>"),
        ([{"response": json.dumps({"thoughts": CHAIN, "result": 9})}], '"thoughts":'),
        ([{"response": "Copio la clave @.\nLa respuesta es nueve."}], "before the answer"),
        ([{"responses": ["8", "9"], "reasoning": [CHAIN] * 3}], "2 responses.* 3 chains"),
        (
            [{"step": 0, "response": TAGGED}] * 11 + [{"step": 1, "aside": CHAIN, "response": "9"}],
            'the field "aside"',
        ),
    ],
)
def test_what_could_be_read_two_ways_is_refused(given, shapes, message):
    with pytest.raises(InputError, match=message):
        given(*shapes, count=12)


@pytest.mark.parametrize("ending", [{"finish_reason": "length"}, {}])
def test_a_chain_that_the_template_opened_may_be_cut_off(given, ending):
    assert given({"response": f"{CHAIN}</think>9"}, {"response": CHAIN} | ending) == FOUND


def test_a_count_for_all_of_a_rows_responses_hides_none_of_them(given):
    row = {"responses": [TAGGED] * 2, "usage": {"reasoning_tokens": 9000}}
    assert given(row) == sorted(FOUND * 2)


def test_each_origin_is_counted(read):
    found = read({"id": 1, "response": TAGGED}, *[{"id": 2, "response": "9", "cot": CHAIN}] * 2)
    assert found.reading.fields["reasoning"] == "cot (2), or marked in response (1)"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, said('{"a": 1}', channel="analysis", recipient="functions.f")]},
        {"prompt": "Q", "response": "", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]},
    ],
)
def test_a_call_beside_the_text_is_a_call(read, row):
    assert read(row).rollouts[0].calls == ['{"name":"f","arguments":{"a":1}}']
