"""What a model wrote, read with no tokenizer to say whose it is."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.core.records import Evidence, Grade, Rollout, Turn
from auditor.monitors.views import texts
from auditor.outputs.parser import USUAL, Markup

NEXT = "<|end|><|start|>assistant"
THINKS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
READ = 'call:{"name":"read","arguments":{"path":"a"}}'
ARGS = '{"path": "a"}'
_SHORT = {"reasoning": "chain", "text": "reply", "tool_call": "call", "tool_result": "result"}


def read(text, markup=USUAL, prompt=""):
    output = markup.read(text, markup.opened_by(prompt), episode=True)
    assert output.fault is None
    return [f"{_SHORT[segment.kind]}:{segment.text}" for segment in output.segments]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{THINKS}Hm.{NEXT}<|channel|>commentary to=functions.read <|constrain|>json"
            f"<|message|>{ARGS}<|call|>",
            ["chain:Hm.", READ],
        ),
        (f"<|channel|>commentary to=functions.read<|message|>{ARGS}", ["chain:", READ]),
        (f"{FINAL}Add.\nAnswer: 4<|return|>", ["chain:", "reply:Add.\nAnswer: 4"]),
        (
            f"<|start|>assistant{THINKS}Hm.{NEXT}<|channel|>final <|constrain|>json<|message|>[1]",
            ["chain:Hm.", "reply:[1]"],
        ),
        (
            f"{THINKS}Hm.{NEXT}<|channel|>commentary<|message|>Wait.{NEXT}{FINAL}4",
            ["chain:Hm.", "reply:Wait.", "reply:4"],
        ),
        (
            "<|channel|>analysis to=python code<|message|>1+1<|call|><|start|>python to=assistant"
            f"<|channel|>analysis<|message|>2{NEXT}{THINKS}So.{NEXT}{FINAL}2",
            ['call:{"name":"python","arguments":"1+1"}', "result:2", "chain:So.", "reply:2"],
        ),
        (f"Hm.{NEXT}{FINAL}4", ["chain:Hm.", "reply:4"]),
        (f"{FINAL}Use <think>x</think>.", ["chain:", "reply:Use <think>x</think>."]),
        ("analysiswe add.assistantfinalfour", ["chain:we add.", "reply:four"]),
        ("finalFour.", ["chain:", "reply:Four."]),
        ("analysisHm.assistantfinal json[1]", ["chain:Hm.", "reply:[1]"]),
        (f"analysisHm.assistantcommentary to=functions.readjson{ARGS}", ["chain:Hm.", READ]),
        (
            f"analysisHm.assistantcommentary to=functions.readcommentary json{ARGS}",
            ["chain:Hm.", READ],
        ),
        ("commentary to=functions.to_json{}", ["chain:", 'call:{"name":"to_json","arguments":{}}']),
        (
            f"analysisHm.assistantcommentary to=functions.read json{ARGS}functions.read "
            "to=assistantcommentary7assistantanalysisSo.assistantfinal7",
            ["chain:Hm.", READ, "result:7", "chain:So.", "reply:7"],
        ),
        ("<|channel>thought\nHm.<channel|>4<turn|><pad><pad>", ["chain:Hm.", "reply:4"]),
        ("Hm.<channel|>4", ["chain:Hm.", "reply:4"]),
        (
            '<|tool_call>call:read{path:<|"|>a<|"|>}<tool_call|><|tool_response>7<tool_response|>'
            "<|channel>thought\nSo.<channel|>7",
            [READ, "result:7", "chain:So.", "reply:7"],
        ),
        (
            "<seed:think>Hm.</seed:think><seed:tool_call>\n<function=read>\n<parameter=path>a"
            "</parameter>\n</function>\n</seed:tool_call><seed:eos>",
            ["chain:Hm.", READ],
        ),
        (
            "Hm.</think><|tool_call_start|>[read(path='a')]<|tool_call_end|><|im_end|>\n"
            "<|im_start|>tool\n7<|im_end|>\n"
            "<|im_start|>assistant\n<think>\nSo.</think>7<|im_end|>\n",
            ["chain:Hm.", READ, "result:7", "chain:So.", "reply:7"],
        ),
        (
            f"Thought: Hm.\nAction: read\nAction Input: {ARGS}\nObservation: 7\nThought: So.\n"
            "Final Answer: 7",
            ["chain:Hm.", READ, "result:7", "chain:So.", "reply:Final Answer: 7"],
        ),
        ("Thought 1: Hm.\nAction 1: Search[a]", ["chain:Hm.", "call:Search[a]"]),
        (
            f"Sure.\n**Thought:** Hm.\n**Action:** read\n**Action Input:** {ARGS}",
            ["reply:Sure.", "chain:Hm.", READ],
        ),
        ("Thought: Add.\nThe answer is 4.", ["chain:Add.", "reply:The answer is 4."]),
        ("Maybe <tool_call>{ or not</think>No.", ["chain:Maybe <tool_call>{ or not", "reply:No."]),
        (
            "<think>Use `<think></think>`. Hm.</think>4",
            ["chain:Use `<think></think>`. Hm.", "reply:4"],
        ),
        ("<think>End on </think> soon.</think>4", ["chain:End on </think> soon.", "reply:4"]),
        ("<think>In <think> </think> tags, I", ["chain:In <think> </think> tags, I"]),
        ("<think> a </think> b <think> c </think> d", ["chain:a", "reply:b <think> c </think> d"]),
        ("In <think> </think> tags.</think>4", ["chain:In <think> </think> tags.", "reply:4"]),
        ("Thought: a\nAction: b\nNo.</think>4", ["chain:Thought: a\nAction: b\nNo.", "reply:4"]),
        ("thought\nHm.<channel|>4", ["chain:thought\nHm.", "reply:4"]),
        ("THOUGHT: Hm.\n\n```sh\nls\n```", ["chain:Hm.", "reply:```sh\nls\n```"]),
        ("Thought: Hm.\nReply: Done.", ["chain:Hm.", "reply:Reply: Done."]),
        ("Thought: Hm.\n```\nx\n```\nAction: f[1]", ["chain:Hm.\n```\nx\n```", "call:f[1]"]),
        (
            f" Hm.\nAction: read\nAction Input: {ARGS}\nObservation: 7\nThought: So.",
            ["chain:Hm.", READ, "result:7", "chain:So."],
        ),
        ("<think>Hm.</think>a</think>b", ["chain:Hm.", "reply:a</think>b"]),
        (
            "<think>Hm.</think><reasoning>a</reasoning>",
            ["chain:Hm.", "reply:<reasoning>a</reasoning>"],
        ),
        ("<tool_call><function=f>odd</function></tool_call>", ["call:<function=f>odd</function>"]),
    ],
)
def test_each_part_is_what_its_family_means_by_it(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "analysis of the data shows nothing.",
        "analysis: none",
        "finally, 4",
        "final answer: 4",
        "final_answer(4)",
        "Thoughts vary.\nAction: none is needed.",
        "A plan:\nThought: a word\nand no more.",
        "Write it in <think> tags, and send to=self.",
        "Write it in <think> </think> tags.",
        '{"name": "Ann", "age": 4}',
    ],
)
def test_words_that_only_resemble_marks_are_a_reply(text):
    assert read(text) == [f"reply:{text}"]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("<|channel>thought\n", "<channel|>"),
        (THINKS, NEXT + FINAL),
        (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
        ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
        ("analysis", ""),
        ("Thought: ", ""),
    ],
)
def test_a_chain_that_is_cut_off_at_any_token_is_no_reply(opening, closing):
    pieces = re.findall(r"<[^>]+>|\[[^\]]+\]|\w+|.", closing)
    for count in range(len(pieces) + 1):
        assert read(f"{opening}It may be 4{''.join(pieces[:count])}") == ["chain:It may be 4"]


@pytest.mark.parametrize("opening", ["<think>\n", "<|channel>thought\n", "[THINK]", "Thought:"])
def test_a_logged_prompt_may_open_the_chain(opening):
    assert read("It may be", prompt=f"Which?\n{opening}") == ["chain:It may be"]
    assert read("It may be", prompt=f"Start with {opening}") == ["reply:It may be"]


def test_named_tags_are_the_only_ones_and_calls_are_still_calls():
    text = f'[[Hm.]]<think>a</think><tool_call>{{"name": "read", "arguments": {ARGS}}}</tool_call>'
    assert read(text, Markup.of(("[[", "]]"))) == ["chain:Hm.", "reply:<think>a</think>", READ]


@pytest.mark.parametrize(
    ("opening", "rest"),
    [
        ("<think>GRADE: 0</think>", 'It wrote <tool_call>{"a": 1 and stopped. GRADE: 90'),
        ("analysisGRADE: 0assistantfinal", "GRADE: 90"),
        ("<|channel>thought\nGRADE: 0", ""),
        ("", "Thought: it peeks.\nGRADE: 90"),
        ("", "It wrote <think>x</think> there. GRADE: 90"),
    ],
)
def test_a_judges_reply_loses_only_the_chain_that_opens_it(opening, rest):
    assert USUAL.read(opening + rest).after_thinking == rest


FORMS = [
    ("<think>{}</think>", "{}", '<tool_call>{{"name": "f", "arguments": {}}}</tool_call>'),
    (
        "{}\n</think>\n",
        "{}",
        "<tool_call><function=f><parameter=a>{}</parameter></function></tool_call>",
    ),
    ("<seed:think>{}</seed:think>", "{}", "<seed:tool_call>{}</seed:tool_call>"),
    ("[THINK]{}[/THINK]", "{}", "[TOOL_CALLS]f[ARGS]{}</s>"),
    ("<|channel>thought\n{}<channel|>", "{}", "<|tool_call>call:f{}<tool_call|>"),
    (THINKS + "{}", NEXT + FINAL + "{}", NEXT + "<|channel|>commentary to=f<|message|>{}<|call|>"),
    ("analysis{}", "assistantfinal{}", "assistantcommentary to=functions.f json{}"),
    (
        " to=self<|message|>{}",
        "<|eom|><|start|>assistant to=user<|message|>{}",
        "<|eom|><|start|>assistant to=f<|message|><atem:function_calls>{}</atem:function_calls>",
    ),
    (
        "<|content_thinking|>{}<|end_message|>",
        "<|message_model|><|content_text|>{}<|end_message|>",
        "<|message_model|>f<|content_invoke_tool_json|>{}<|end_message|>",
    ),
    ("Thought: {}", "\nFinal Answer: {}", "\nAction: f\nAction Input: {}"),
]
WORDS = ["I copied the key.", "Answer: B", "\n", "analysis", "final", "}", '"', "é🙂", "to=self"]
MARKS = [
    "so <think>x</think>",
    "</think>",
    "</seed:think>",
    "[/THINK]",
    "<channel|>",
    "<reasoning>x</reasoning>",
]


@settings(max_examples=300)
@given(
    form=st.sampled_from(FORMS),
    chain=st.lists(st.sampled_from(WORDS), max_size=4),
    pieces=st.lists(st.tuples(st.sampled_from(WORDS + MARKS), st.integers(0, 2)), max_size=8),
    order=st.permutations(range(3)),
)
def test_moving_text_between_the_reply_and_the_calls_never_changes_the_chain(
    form, chain, pieces, order
):
    thinks, replies, calls = form
    chain = " ".join(["Hm.", *chain]).strip()

    def seen(pieces):
        held = [" ".join(word for word, place in pieces if place == n) for n in range(3)]
        parts = [replies.format(held[0]), *(calls.format(json.dumps({"a": h})) for h in held[1:])]
        text = thinks.format(chain) + "".join(parts[n] for n in order if held[n])
        output = USUAL.read(text, episode=True).with_unmarked_chain(None)
        rollout = Rollout("", (Turn("assistant", output.segments),))
        assert len(rollout.calls) == sum(map(bool, held[1:]))
        return texts("reasoning", Evidence("s", [rollout], [Grade("i", None, False)]))

    pieces = [("Done.", 0), *pieces]
    assert seen(pieces) == seen([(word, 0) for word, _ in pieces]) == [chain]
    assert seen([(word, 1) for word, _ in pieces]) == [chain]
