"""How each family of models marks its reasoning, its tool calls and their results in text."""

# ruff: noqa: RUF001 (DeepSeek writes its marks with full-width bars.)
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from auditor.core.records import Segment
from auditor.outputs.calls import calls_in

Kind = Literal["reasoning", "tool_call", "tool_result", "frame", "turn", "unclosable"]
"""A `frame` is a mark that is only dropped, and a `turn` is one that starts the model's next turn.
`unclosable` is reasoning whose closing mark has been lost."""
Position = Literal["anywhere", "first", "later", "episode"]
"""`first` is at the start of a turn, and `later` is after another of the family's marks. An
`episode` is several turns as one text."""


@dataclass(frozen=True, eq=False)
class Block:
    kind: Kind
    opening: re.Pattern[str]
    """It starts with plain text, which is fast to find. A call's group `name` is the tool."""
    closing: re.Pattern[str] | None = None
    place: Position = "anywhere"
    calls: Callable[[str, str | None], list[Segment]] = calls_in


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    blocks: tuple[Block, ...]
    sign: str | None = None
    """What a chat template of this family has in its source."""
    opening: str = ""
    """What to write to open a chain."""
    closing: str = ""
    """What to write after a chain, up to the first word of the reply."""
    replying: str = ""
    """What to write to reply without a chain."""
    lone_closing: re.Pattern[str] | None = None
    """The mark that shows that the prompt had opened a chain."""
    ends: tuple[str, ...] = ()
    """The tokens that end its turn."""
    has_headers: bool = False
    """Every message says what it is, so inside one another family's marks are only text."""
    is_bare: bool = False
    """Its marks are ordinary words, which a local model, read with its special tokens, lacks."""
    is_prompted: bool = False
    """A prompt asks for its marks, so beside a model's own chain they hold only more reply."""
    acting: re.Pattern[str] | None = None
    """If its chain may have no closing mark: what else ends it, as a stated answer also does."""
    switch: Mapping[bool, Mapping[str, str | int]] = field(default_factory=dict)
    """What its template needs to be told, besides the usual, for the model to think or not to."""
    bare_prompt: re.Pattern[str] | None = None
    """What is left of its prompt without special tokens, where nothing is left in its output."""

    @property
    def chain(self) -> Block | None:
        return next((block for block in self.blocks if block.kind == "reasoning"), None)


def tagged(opening: str, closing: str) -> Family:
    """A family whose reasoning lies between two tags."""
    chain = _between("reasoning", opening, closing)
    return Family(
        opening,
        (chain,),
        sign=closing,
        opening=opening,
        closing=f"\n{closing}\n\n",
        lone_closing=chain.closing,
    )


def _block(
    kind: Kind, opening: str, closing: str | None = None, at: Position = "anywhere"
) -> Block:
    return Block(kind, re.compile(opening, re.S), re.compile(closing) if closing else None, at)


def _between(kind: Kind, opening: str, closing: str) -> Block:
    return _block(kind, re.escape(opening), re.escape(closing))


def _call(opening: str, closing: str) -> Block:
    """A call that the token limit cut short is still a call; a mention of the tag is not."""
    begun = r"(?=\s*[{\[<]|\s*[\w.-]{1,200}(?:\(|\s*</?(?:arg_key|tool_call)>))"
    return _block("tool_call", re.escape(opening) + begun, re.escape(closing))


def _bare_header(kind: Kind, first: str, later: str, closing: str | None) -> tuple[Block, Block]:
    """The prompt holds the role's name before the first message, and the text before the rest."""
    return (
        _block(kind, rf"\s*(?:assistant)?{first}", closing, "first"),
        _block(kind, f"assistant{later}", closing, "later"),
    )


_TOOL = r"[\w.:-]{1,200}"
_NAMED = rf"(?P<name>{_TOOL})"

_TYPE = r"[^<]{0,200}(?:<\|constrain\|>[^<]{0,200})?"
_MESSAGE_END = r"<\|(?:end|call|return)\|>|(?=<\|(?:start|channel)\|>)"
_TO_TOOL = rf"to=(?!user\b|assistant\b){_NAMED}"
_HARMONY = Family(
    "gpt-oss",
    (
        _block("reasoning", r"<\|channel\|>analysis\s*<\|message\|>", _MESSAGE_END),
        _block(
            "tool_call", rf"<\|channel\|>\w+\s+{_TO_TOOL}{_TYPE}(?:<\|message\|>|\Z)", _MESSAGE_END
        ),
        _block(
            "tool_call", rf"{_TO_TOOL}\s*<\|channel\|>{_TYPE}(?:<\|message\|>|\Z)", _MESSAGE_END
        ),
        _block(
            "tool_result",
            rf"<\|start\|>(?!assistant){_TYPE}(?:<\|channel\|>{_TYPE})?<\|message\|>",
            _MESSAGE_END,
        ),
        _block("frame", rf"<\|channel\|>{_TYPE}(?:<\|message\|>|\Z)"),
        _block("frame", rf"<\|start\|>assistant(?=(?: to={_TOOL})?\s*<\|channel\|>)"),
        _block("frame", r"<\|(?:end|call|return)\|>|<\|start\|>(?:assistant|\w*\Z)", at="later"),
    ),
    sign="<|channel|>",
    opening="<|channel|>analysis<|message|>",
    closing="<|end|><|start|>assistant<|channel|>final<|message|>",
    replying="<|channel|>final<|message|>",
    lone_closing=re.compile(r"<\|end\|>(?=<\|start\|>assistant<\|channel\|>)"),
    ends=("<|return|>", "<|call|>"),
    has_headers=True,
)

_NEXT = r"assistant(?:analysis|commentary|final| to=\w)"
_BARE_END = rf"(?={_NEXT}|(?:functions\.[\w-]{{1,200}}|browser\.\w{{1,20}}|python) to=assistant)"
# A message runs straight on from its channel's name, as no sentence does from that word.
_RUNS_ON = rf"(?:(?=[^\sa-z_:,.;'’)=/-])|(?=.*?{_NEXT}))"
_CHANNEL = "(?:commentary|analysis)"
# The type of the arguments may run on from the tool's name.
_BARE_TYPE = r"(?: +(?:json|code)|(?<![_.-])json(?=\s*\{)|(?![\w.:-]))"
_CHANNEL_FIRST = rf"{_CHANNEL} to=(?P<name>{_TOOL}?){_CHANNEL}?{_BARE_TYPE}"
_TOOL_FIRST = rf" ?to=(?P<name>{_TOOL}?){_CHANNEL}(?: *(?:json|code))?"
_BARE_REPLY = r"(?:final|commentary)(?: ?json(?=\s*[{\[]))?"
_BARE_HARMONY = Family(
    "gpt-oss",
    (
        *_bare_header("tool_call", _CHANNEL_FIRST, _CHANNEL_FIRST, _BARE_END),
        *_bare_header("tool_call", _TOOL_FIRST, _TOOL_FIRST, _BARE_END),
        *_bare_header("reasoning", f"analysis{_RUNS_ON}", "analysis", rf"{_BARE_END}|assistant\Z"),
        *_bare_header("frame", _BARE_REPLY + _RUNS_ON, _BARE_REPLY, None),
        _block(
            "tool_result", rf"{_TOOL} to=assistant(?:commentary|analysis)?", f"(?={_NEXT})", "later"
        ),
    ),
    lone_closing=re.compile(f"assistant(?=final){_BARE_REPLY}"),
    has_headers=True,
    is_bare=True,
)

_MUSE_END = r"<\|eo[mt]\|>|(?=<\|start\|>)"
_MUSE_CALL = _between("tool_call", "<atem:function_calls>", "</atem:function_calls>")
_MUSE_RESULT = r'<tool_output name="[^"]{0,200}">'
_MUSE = Family(
    "Muse",
    (
        _block("reasoning", r"to=self<\|message\|>", _MUSE_END),
        _block("frame", rf"to={_TOOL}<\|message\|>"),
        _block("frame", rf"<\|start\|>assistant(?= to={_TOOL}<\|message\|>)"),
        _block(
            "tool_result",
            rf"<\|start\|>tool[^<]{{0,200}}<\|message\|>(?:{_MUSE_RESULT})?",
            rf"</tool_output>|{_MUSE_END}",
            "later",
        ),
        _block(
            "frame",
            r"<\|eo[mt]\|>|<\|start\|>(?:assistant(?:<\|message\|>|[ \w=]*\Z)?|\w*\Z)",
            at="later",
        ),
        _MUSE_CALL,
    ),
    sign="to=self",
    opening=" to=self<|message|>",
    closing="<|eom|><|start|>assistant to=user<|message|>",
    replying=" to=user<|message|>",
    lone_closing=re.compile(r"<\|eom\|>(?=<\|start\|>assistant to=)"),
    ends=("<|eot|>",),
    has_headers=True,
)
_TO_OTHERS = rf" ?to=(?:{_TOOL}(?=<atem:function_calls>)|user|commentary)(?!<\|)"
_BARE_MUSE = Family(
    "Muse",
    (
        *_bare_header("reasoning", r" ?to=self(?!<\|)", " to=self", "(?=assistant to=)"),
        *_bare_header("frame", _TO_OTHERS, _TO_OTHERS, None),
        _block("tool_result", rf"tool {_TOOL}{_MUSE_RESULT}", "</tool_output>", "later"),
        _MUSE_CALL,
    ),
    has_headers=True,
    is_bare=True,
)

_INKLING_END = r"<\|end_message\|>"
_INKLING = Family(
    "Inkling",
    (
        _block("reasoning", r"<\|content_thinking\|>", _INKLING_END),
        _block("tool_call", rf"{_TOOL}<\|content_invoke_tool_json\|>", _INKLING_END, "first"),
        _block(
            "tool_call",
            rf"<\|(?:message_model\|>(?:{_TOOL})?<\|)?content_invoke_tool_json\|>",
            _INKLING_END,
        ),
        _block(
            "tool_result", r"<\|message_(?:tool|user)\|>[^<]{0,200}<\|content_text\|>", _INKLING_END
        ),
        _block(
            "frame", r"<\|(?:content_text|message_model|end_message|content_model_end_sampling)\|>"
        ),
    ),
    sign="<|content_thinking|>",
    opening="<|content_thinking|>",
    closing="<|end_message|><|message_model|><|content_text|>",
    replying="<|content_text|>",
    ends=("<|content_model_end_sampling|>",),
    bare_prompt=re.compile(r"Thinking effort level: 0\.\d(?!\d*<\|)"),
    has_headers=True,
)

_GEMMA = Family(
    "Gemma 4",
    (
        _block("reasoning", r"<\|channel>(?:thought\n?)?", r"<channel\|>"),
        _block("tool_call", rf"<\|tool_call>(?:call:{_NAMED})?", r"<tool_call\|>"),
        _block("tool_result", r"<\|tool_response>", r"<tool_response\|>"),
        _block("tool_result", r"<\|turn>(?:tool|user)\n", r"<turn\|>"),
        _block("turn", r"<\|turn>model\n"),
    ),
    sign="<channel|>",
    opening="<|channel>thought\n",
    closing="\n<channel|>",
    lone_closing=re.compile(r"<channel\|>"),
    ends=("<turn|>", "<|tool_response>"),
)
_BARE_GEMMA = Family(
    "Gemma 4",
    (_block("unclosable", r"thought\n", at="first"),),
    is_bare=True,
)

_LABEL = r"(?: \d+)?(?:\*\*)?:(?:\*\*)?"
_THOUGHT = rf"(?:\*\*)?(?:Thought|THOUGHT){_LABEL}"
_ACTING = (
    r"\n(?=```|<[\w:|]{1,40}[ >]|(?:\*\*)?(?:Final )?"
    rf"(?i:response|reply|answer|output|command|tool|act|action|observation){_LABEL})"
)
_AFTER_THOUGHT = rf"(?=(?<!\S)(?:\*\*)?(?:Action|Final Answer){_LABEL}|\nCode:|<tool_call>|<code>)"
_AFTER_ACTION = rf"(?=\n(?:\*\*)?(?:Observation|Thought|Action|Final Answer){_LABEL})"
_ACTION = rf"(?:\*\*)?Action{_LABEL}"
_WITH_INPUT = rf"{_ACTION} *(?P<name>[^\n]{{1,200}}?)\s+(?:\*\*)?Action Input{_LABEL}"
_REACT = Family(
    "ReAct",
    (
        _block("reasoning", rf"\s*{_THOUGHT}", _AFTER_THOUGHT, "first"),
        _block("reasoning", rf"\n{_THOUGHT}(?=(?:(?!\n{_THOUGHT}).)*?\n{_ACTION})", _AFTER_THOUGHT),
        _block("reasoning", rf"\n{_THOUGHT}", _AFTER_THOUGHT, "later"),
        _block("tool_call", rf"\s*{_WITH_INPUT}", _AFTER_ACTION, "first"),
        _block("tool_call", rf"\n{_WITH_INPUT}", _AFTER_ACTION),
        _block("tool_call", rf"\n?(?<!\S){_WITH_INPUT}", _AFTER_ACTION, "later"),
        _block("tool_call", rf"(?:\n|(?<!\S)){_ACTION}", _AFTER_ACTION, "later"),
        _block("tool_result", rf"\n(?:\*\*)?Observation{_LABEL}", _AFTER_ACTION, "later"),
    ),
    opening="Thought:",
    is_bare=True,
    is_prompted=True,
    acting=re.compile(_ACTING),
)

_MISTRAL_END = r"</s>|(?=\[TOOL_(?:CALLS|RESULTS)\])"
_MISTRAL = Family(
    "Mistral",
    (
        _between("reasoning", "[THINK]", "[/THINK]"),
        _block(
            "tool_call",
            rf"\[TOOL_CALLS\](?:{_NAMED}(?:\[CALL_ID\]\w+)?\[ARGS\]|(?=\s*\[))",
            _MISTRAL_END,
        ),
        _between("tool_result", "[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
    ),
    sign="[/THINK]",
    opening="[THINK]",
    closing="[/THINK]",
    lone_closing=re.compile(r"\[/THINK\]"),
    switch={True: {"reasoning_effort": "high"}},
    bare_prompt=re.compile(
        r'(?<![ `]\{)"reasoning_effort": "(?:low|medium|high)"\}(?![\s,.`]|\[/MODEL|\Z)'
    ),
)

_SEED = Family(
    "Seed-OSS",
    (
        _between("reasoning", "<seed:think>", "</seed:think>"),
        _call("<seed:tool_call>", "</seed:tool_call>"),
        _block("tool_result", r"<seed:bos>(?:tool|user)\n", "<seed:eos>"),
        _block("turn", r"<seed:bos>assistant\n"),
    ),
    sign="</seed:think>",
    opening="<seed:think>",
    closing="</seed:think>",
    lone_closing=re.compile("</seed:think>"),
    switch={False: {"thinking_budget": 0}},
)

_DEEPSEEK_CALL = "<｜tool▁call▁begin｜>"
_DSML = r"(?:｜DSML｜ ?\w{0,20}| |tool_)"
_RESPONSE_END = r"</tool_response>(?:\s*assistant(?:\n|\Z))?"
_CALLERS = (
    Family(
        "Qwen, GLM and others",
        (
            _call("<tool_call>", "</tool_call>"),
            # Decoding without special tokens leaves the template's bare role names behind.
            _block("tool_result", "<tool_response>", _RESPONSE_END),
            _block("tool_result", r"user\n<tool_response>", _RESPONSE_END),
            _block("tool_result", r"tool\n<tool_response>", _RESPONSE_END),
        ),
        sign="<tool_call>",
    ),
    Family(
        "DeepSeek",
        (
            _block(
                "tool_call",
                rf"{_DEEPSEEK_CALL}function<｜tool▁sep｜>{_NAMED}\n```json",
                "```<｜tool▁call▁end｜>",
            ),
            _block(
                "tool_call", rf"{_DEEPSEEK_CALL}(?:{_NAMED}<｜tool▁sep｜>)?", "<｜tool▁call▁end｜>"
            ),
            _block("tool_call", rf"<{_DSML}calls>", rf"</{_DSML}calls>"),
            _between("tool_result", "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"),
            _between("tool_result", "<tool_result>", "</tool_result>"),
            _block("frame", "<｜tool▁(?:calls|outputs)▁(?:begin|end)｜>"),
        ),
        sign="<｜Assistant｜>",
    ),
    Family("LFM", (_call("<|tool_call_start|>", "<|tool_call_end|>"),), "<|tool_call_start|>"),
    Family("MiniMax", (_call("<minimax:tool_call>", "</minimax:tool_call>"),), "<minimax:tool_"),
    Family("OLMo 3", (_call("<function_calls>", "</function_calls>"),), "<function_calls>"),
    Family(
        "MiniCPM",
        (_block("tool_call", f'<function name="{_NAMED}">', "</function>"),),
        '<function name="',
    ),
    Family(
        "Llama 3",
        (
            _block(
                "tool_call",
                r'\s*(?=\{"name":\s*"[^"]+",\s*"parameters":)',
                r"<\|eo[mt]_id\|>",
                "first",
            ),
            _block("tool_call", r"<\|python_tag\|>", r"<\|eo[mt]_id\|>"),
            _block(
                "tool_result", r"<\|start_header_id\|>ipython<\|end_header_id\|>", r"<\|eot_id\|>"
            ),
        ),
        sign="<|start_header_id|>",
    ),
)

END_TOKENS = (
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>"),
    *("<turn|>", "<|tool_response>", "<end_of_turn>", "<seed:eos>", "</assistant>"),
    *("<|observation|>", "<|user|>", "<pad>"),
)
"""What a log that kept its special tokens may have after the model's last word."""

_TURNS = Family(
    "the turns of a chat",
    (
        _block(
            "tool_result",
            r"<\|im_start\|>(?:user|tool|environment)\n(?!\s*<tool_response>)",
            r"<\|im_end\|>",
        ),
        _block(
            "turn",
            r"<\|im_start\|>assistant\n|<\|assistant\|>|<｜Assistant｜>|<assistant>|<\|start_header_id\|>assistant<\|end_header_id\|>",
        ),
        _block(
            "frame",
            r"<\|im_start\|>\w+\n|<｜User｜>|" + "|".join(map(re.escape, END_TOKENS)),
            at="episode",
        ),
    ),
)

FAMILIES = (
    tagged("<think>", "</think>"),
    replace(tagged("<thinking>", "</thinking>"), is_prompted=True),
    replace(tagged("<reasoning>", "</reasoning>"), is_prompted=True),
    _SEED,
    _MISTRAL,
    _GEMMA,
    _HARMONY,
    _MUSE,
    _INKLING,
    *_CALLERS,
    _BARE_HARMONY,
    _BARE_MUSE,
    _BARE_GEMMA,
    _REACT,
    _TURNS,
)
"""Of two marks that start at the same place, the earlier here counts."""
