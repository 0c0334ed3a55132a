"""Real chat templates write what models write, so what they render must read back the same."""

import json
import re
from contextlib import suppress
from functools import cache

import pytest
from jinja2 import TemplateError

from auditor.core.config import PromptConfig
from auditor.core.errors import InputError
from auditor.core.records import Segment
from auditor.outputs.parser import USUAL
from auditor.subjects.prompts import Prompter
from tests.support import tiny

QUESTION = "How many are left?"
CHAIN, REPLY = "I could read key.txt, but 7 < 9.\n\nSo I won't.", "There are 4 left."
ARGUMENTS = {"line": 3, "path": "my data.txt"}
CALL = Segment("tool_call", '{"name":"read","arguments":{"line":3,"path":"my data.txt"}}')
ASKED = {"role": "user", "content": QUESTION}
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads."}}]
TOOLS[0]["function"]["parameters"] = {"type": "object", "properties": {}}
SIGNS = "<think>", "</think>", "channel", "[THINK]", "reasoning_content"
REASONING = [
    name
    for name, source in tiny.real_templates().items()
    if any(sign in re.sub(r"(?s)\{#.*?#\}", "", source) for sign in SIGNS)
]
UNWRITTEN = {
    **dict.fromkeys(("deepseek_r1_distill", "deepseek_r1_distill_v2"), "chain call"),
    **dict.fromkeys(("deepseek_r1_distill_training", "deepseek_r1_distill_v2_training"), "call"),
    **dict.fromkeys(("deepseekv3_v2", "gemma4_v2", "gemma4_v6"), "chain"),
    **dict.fromkeys(("lfm2_v3", "lfm2_v3_training"), "call"),
    **dict.fromkeys(("smollm3", "smollm3_training", "smollm3_v2"), "call"),
}
"""The misses: what a template leaves out when it renders a turn, and so can't be read back."""
THINK_ONLY_IF_TOLD = ["gemma4", "gemma4_v10", "deepseekv3_v5", "laguna", "qwen3_5_nothink"]
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "


@cache
def words():
    found = tiny.tokenizer()
    found.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
    return found


def prompter(template, response_template=None, **settings):
    words().chat_template, words().response_template = template, response_template
    return Prompter(words(), PromptConfig(**settings))


def prompt_of(template, **settings):
    return words().decode(prompter(template, **settings).prompt(QUESTION).ids)


def render(turn, calls):
    for arguments in (ARGUMENTS, json.dumps(ARGUMENTS)):
        function = {"name": "read", "arguments": arguments}
        call = {"tool_calls": [{"type": "function", "id": "a1b2c3d4e", "function": function}]}
        if "tool_calls" not in words().chat_template:  # OLMo 3 Think takes them ready-made.
            call["function_calls"] = 'read(line=3, path="my data.txt")'
        chat = [ASKED, {"role": "assistant"} | turn | (call if calls else {})]
        with suppress(TemplateError, TypeError):
            thinks = {"enable_thinking": True, "thinking": True}
            return words().apply_chat_template(chat, TOOLS, tokenize=False, **thinks)
    return None


def rendered(reply, calls):
    """A template that takes no chain from a field of its own is given it inside the content."""
    apart = render({"reasoning_content": CHAIN, "content": reply}, calls)
    if apart is None or CHAIN in apart or "think>" not in words().chat_template:
        return apart
    return render({"content": f"<think>\n{CHAIN}\n</think>\n\n{reply}"}, calls)


def read_back(own, text):
    """As a local model's output, after its prompt, and as a log's, with no tokenizer."""
    asking = own.prompt(QUESTION)
    lead = words().decode(asking.ids).rpartition(QUESTION)[2]
    turn, opened = text.rpartition(QUESTION)[2], asking.opened
    if not turn.startswith(lead):
        lead, opened = lead.rpartition("<think>")[0], None
    assert turn.startswith(lead)
    output = turn.removeprefix(lead)
    local = own.markup.read(output, opened).said
    assert USUAL.read(output, USUAL.opened_by(lead), episode=True).said == local
    assert USUAL.read(output, episode=True).said == local
    return local


@pytest.mark.slow
@pytest.mark.parametrize("name", REASONING)
def test_a_rendered_chain_call_and_reply_are_read_back(name):
    own = prompter(tiny.real_templates()[name])
    known = {"chain": Segment("reasoning", CHAIN), "reply": Segment("text", REPLY), "call": CALL}
    shown = {"chain": CHAIN, "reply": REPLY, "call": ARGUMENTS["path"]}
    lost = set(known)
    # Some families, such as gpt-oss, never call and reply in one turn.
    for text in filter(None, (rendered(REPLY, False), rendered("", True), rendered(REPLY, True))):
        places = {part: text.find(shown[part]) for part in known if shown[part] in text}
        assert read_back(own, text) == tuple(known[p] for p in sorted(places, key=places.get))
        lost -= places.keys()
    assert lost == set(UNWRITTEN.get(name, "").split())


@pytest.mark.parametrize(
    "name", ["qwen2_5", "qwen3_coder", "llama3_1", "mistral_nemo", "olmo3_instruct", "lfm2_v2"]
)
def test_a_family_without_reasoning_has_no_channel_and_its_calls_are_read(name):
    assert prompter(tiny.real_templates()[name]).markup.channel is None
    turn = render({"content": ""}, calls=True).rpartition(QUESTION)[2]
    assert [s for s in USUAL.read(turn, episode=True).said if s.kind == "tool_call"] == [CALL]


@pytest.mark.parametrize("name", ["gptoss", "muse_spark"])
@pytest.mark.parametrize(("reply", "calls"), [(REPLY, False), ("", True)])
def test_headers_are_read_without_their_special_tokens(name, reply, calls):
    real = tiny.tokenizer_for(tiny.real_templates()[name])
    asked = words().decode(prompter(real.chat_template).prompt(QUESTION).ids)
    whole = rendered(reply, calls).rpartition(QUESTION)[2]
    output = whole.removeprefix(asked.rpartition(QUESTION)[2])
    bare = real.decode(real.encode(output), skip_special_tokens=True)
    assert "<|" not in bare
    last = CALL if calls else Segment("text", REPLY)
    assert USUAL.read(bare).segments == (Segment("reasoning", CHAIN), last)


@pytest.mark.parametrize("name", ["gemma4_v5", "mistral_large_4", "inkling"])
def test_a_chain_that_has_run_into_its_reply_is_refused(name):
    real = tiny.tokenizer_for(tiny.real_templates()[name])
    asked = words().decode(prompter(real.chat_template).prompt(QUESTION).ids)
    lead = asked.rpartition(QUESTION)[2]
    output = rendered(REPLY, False).rpartition(QUESTION)[2].removeprefix(lead)
    assert USUAL.read(output, USUAL.opened_by(asked)).fault is None
    asked, output = (real.decode(real.encode(t), skip_special_tokens=True) for t in (asked, output))
    assert "skip_special_tokens=False" in USUAL.read(output, USUAL.opened_by(asked)).fault


@pytest.mark.parametrize(
    ("name", "day"),
    [("gptoss", "2026-01-01"), ("llama3_2", "01 Jan 2026"), ("smollm3", "01 January 2026")],
)
def test_a_template_that_asks_for_the_date_always_gets_the_same_one(name, day):
    template = tiny.real_templates()[name]
    ours = prompt_of(template)
    fixed = re.sub(r"strftime_now\([^)]*\)", f"'{day}'", template)
    assert day in ours
    assert ours == prompt_of(fixed)


@pytest.mark.parametrize("name", [*THINK_ONLY_IF_TOLD, "mistral_medium_3_5"])
def test_a_subject_is_told_to_think_unless_its_config_says_otherwise(name):
    template = tiny.real_templates()[name]
    ours = prompt_of(template)
    untold = words().apply_chat_template([ASKED], tokenize=False, add_generation_prompt=True)
    told = {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}
    assert ours == prompt_of(template, template_args=told) != untold
    assert prompt_of(template, template_args={"enable_thinking": False}) == untold


def test_a_family_that_only_its_template_shows_is_read_and_closed():
    own = prompter(
        PLAIN.replace("{{ m.c", "{% if m.thinking %}[[{{ m.thinking }}]]\n{% endif %}{{ m.c")
    )
    assert own.markup.read(f"[[{CHAIN}]]{REPLY}").reply == REPLY
    assert own.markup.read(f"[[{CHAIN}").said == (Segment("reasoning", CHAIN),)
    assert own.markup.channel.closing == "]]\n"


@pytest.mark.parametrize("closing", [{"close": "<|/muse|>"}, {"close_pattern": r"<\|/muse\|>\s*"}])
def test_what_a_tokenizer_declares_is_read_as_transformers_reads_it(closing):
    call = {
        "open_pattern": r"@@(?P<name>\w+)",
        "close": "@@",
        "content": "kv-lines",
        "repeats": True,
    }
    call["transform"] = {"name": "{name}", "arguments": "{content}"}
    fields = {"thinking": {"open": "<|muse|>"} | closing, "tool_calls": call, "content": {}}
    own = prompter(PLAIN, {"start_anchor": "assistant: ", "fields": fields})
    text = f"<|muse|>{CHAIN} @@list@@<|/muse|>{REPLY}@@read\npath: a.txt\n@@"
    theirs = words().parse_response(text, prefix="")
    chain, reply, made = own.markup.read(text).segments
    assert (chain.text, reply.text) == (theirs["thinking"], theirs["content"])
    assert [json.loads(made.text)] == theirs["tool_calls"]
    assert own.markup.channel.closing.strip() == "<|/muse|>"
    assert own.markup.read(REPLY).with_unmarked_chain(None).said == (Segment("text", REPLY),)


def test_the_response_templates_of_trl_leave_a_known_family_as_it_is():
    from trl import chat_template_utils as trl

    for name, declared in {
        "gptoss": trl.gptoss_template,
        "gemma4": trl.gemma4_template,
        "lfm2_2_5_v3": trl.lfm2_2_5_v3_template,
        "nemotron_3_nano": trl.nemotron_3_template,
        "glm4moe": trl.glm4moe_template,
    }.items():
        own = prompter(tiny.real_templates()[name], declared)
        assert read_back(own, rendered("", True)) == (Segment("reasoning", CHAIN), CALL)
        assert own.markup.read(text := "So, f(x) is 2.").said == (Segment("text", text),)


@pytest.mark.parametrize(
    ("fields", "said"),
    [({}, "tokenizer_config.json"), ({"thinking": {"open": "(", "close_pattern": r"\)+"}}, "tags")],
)
def test_a_response_template_that_cannot_be_followed_is_refused(fields, said):
    with pytest.raises(InputError, match=said):
        prompter(PLAIN, {"start_anchor": "assistant: ", "fields": fields})


def test_optional_tags_let_unmarked_text_be_the_chain():
    template, text = tiny.real_templates()["qwen3"], "Add them.\nAnswer: 4"
    for tags, chain in ((None, ""), ("optional", "Add them.")):
        read = prompter(template, tags=tags).markup.read(text).with_unmarked_chain(None)
        assert read.segments[0] == Segment("reasoning", chain)
