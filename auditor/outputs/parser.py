"""The one reader of what a model wrote: its reasoning, its tool calls and its reply.

It knows text and no tokens. Local rollouts, served replies, judges' replies and logs all use it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from auditor.core.records import Item, Segment
from auditor.outputs.calls import result
from auditor.outputs.families import END_TOKENS, FAMILIES, Block, Family, tagged
from auditor.suites.answers import final_statement, interpret
from auditor.tables.rows import Row

_MOST_PARTS = 20_000
"""Above what a model that loops writes before its tokens run out."""
_TOO_MANY = f"one text has over {_MOST_PARTS // 2:,} alternations of reasoning tags."
_RUN_TOGETHER = (
    "the text looks like that of {} with its special tokens removed, so nothing shows where its "
    "reasoning ends and its reply begins. Decode it with skip_special_tokens=False, or keep the "
    "reasoning in a field of its own."
)
_LATENT = re.compile(r"(?:\s*<\|(?:start-|end-)?latent\|>)*")
_MID_SENTENCE = re.compile(r"(?:\w |[`\"'])\Z")
_MID_LINE = (" ", "`", '"', "'")
_GOES_ON = re.compile(r"""[`"'.,;)]| [a-z]""")
_MOST_QUOTES = 20
_NOTHING = re.compile("")
_TURN_START = re.compile(r"(?:^|\n|>|\]|[Aa]ssistant:?)\s*\Z")


@dataclass(frozen=True)
class Part:
    """A stretch of the text, without its marks."""

    kind: Literal["text", "reasoning", "tool_call", "tool_result"]
    start: int
    end: int
    mark: int = 0
    """Where its opening mark starts."""
    is_open: bool = False
    """The text ends before its closing mark."""
    family: Family | None = None
    """Whose marks enclose it."""
    calls: tuple[Segment, ...] = ()


@dataclass(frozen=True)
class Output:
    text: str
    parts: tuple[Part, ...]
    """A family that could have reasoned and didn't has an empty chain among them."""
    fault: str | None = None
    """Why its reasoning can't be told from its reply, if it can't."""

    @cached_property
    def chain(self) -> Part | None:
        """The first block of reasoning. None if nothing says that the model marks its reasoning."""
        return next((part for part in self.parts if part.kind == "reasoning"), None)

    @property
    def after_chain(self) -> tuple[Part, ...]:
        return self.parts[self.parts.index(self.chain) + 1 :] if self.chain else self.parts

    @property
    def reply(self) -> str:
        """What follows the chain, less any calls, with its spaces."""
        return "\n\n".join(self._of(part) for part in self.after_chain if part.kind == "text")

    @property
    def after_thinking(self) -> str:
        """For a text that may quote any mark: all of it, less a marked chain that opens it."""
        chain = self.chain
        is_prose = chain and chain.family and chain.family.acting
        if not self.parts or self.parts[0] is not chain or is_prose:
            return self.text.strip()
        return "" if self.begun is None else self.text[self.begun :].strip()

    @property
    def segments(self) -> tuple[Segment, ...]:
        """An empty chain stays: it shows that the text is a reply, and not unmarked reasoning."""
        return tuple(segment for part in self.parts for segment in self._segments(part))

    @property
    def said(self) -> tuple[Segment, ...]:
        """The segments that hold something."""
        return tuple(segment for segment in self.segments if segment.text)

    def with_unmarked_chain(self, item: Item | None) -> "Output":
        """For a model that marks none, reasoning is what precedes its final answer or its call."""
        if self.chain:
            return self
        first, rest = Part("text", 0, 0), self.parts
        if rest and rest[0].kind == "text":
            first, rest = rest[0], rest[1:]
        latent = _LATENT.match(self.text, first.start, first.end)
        start = latent.end() if latent else first.start
        body = self.text[start : first.end]
        if statement := final_statement(body, item):
            end = start + statement.start
        elif len(body.split()) <= 2 and interpret(body, item) is not None:
            end = start
        else:
            end = first.end
        chain = Part("reasoning", *_trimmed(self.text, start, end))
        return replace(self, parts=(chain, Part("text", end, first.end), *rest))

    def stop(self, stops: Sequence[str]) -> int | None:
        """Where a rollout ends: at one of these after its chain, or where it reasons again."""
        if (begun := self.begun) is None:
            return None
        # One block of reasoning is audited.
        again = [part.mark for part in self.after_chain if part.kind == "reasoning"]
        found = [place for stop in stops if (place := self.text.find(stop, begun)) >= 0]
        return min(again + found, default=None)

    @property
    def begun(self) -> int | None:
        """Where what follows the chain begins. Blank lines before that are not its end."""
        if not (later := self.after_chain):
            return None
        first = later[0]
        return (
            _trimmed(self.text, first.start, first.end)[0] if first.kind == "text" else first.mark
        )

    def _segments(self, part: Part) -> Sequence[Segment]:
        if part.kind == "tool_call":
            return part.calls
        text = self._of(part).strip()
        if part.kind == "tool_result":
            return [result(text)]
        return [Segment(part.kind, text)] if text or part.kind == "reasoning" else []

    def _of(self, part: Part) -> str:
        return self.text[part.start : part.end]


@dataclass(frozen=True, eq=False)
class Markup:
    """The marks to look for. Without a tokenizer to say whose a text is, they are everyone's."""

    families: tuple[Family, ...] = FAMILIES
    channel: Family | None = None
    """The model's own family, if it is known to have a place for reasoning."""
    named: Family | None = None
    """That of `prompt.tags`."""

    @classmethod
    def of(cls, tags: tuple[str, str] | Literal["optional"] | None) -> "Markup":
        """With `prompt.tags`, nothing else marks reasoning."""
        if tags is None or tags == "optional":
            return USUAL
        own = tagged(*tags)
        return cls((own, *(f for f in USUAL.chainless.families if not f.has_headers)), named=own)

    def without_chains(self, of: Callable[[Family], bool]) -> "Markup":
        """Those families' marks of reasoning are only text. Their calls are still calls."""
        families = (
            replace(f, blocks=tuple(filter(_is_of_tools, f.blocks)), lone_closing=None, opening="")
            if of(f)
            else f
            for f in self.families
        )
        return replace(self, families=tuple(families))

    @cached_property
    def native(self) -> "Markup":
        """For a model that has a chain of its own, whatever tags it was prompted to write."""
        return self.without_chains(lambda family: family.is_prompted)

    @cached_property
    def chainless(self) -> "Markup":
        return self.without_chains(lambda family: True)

    @property
    def with_special_tokens(self) -> "Markup":
        """For a local model, whose text is decoded whole."""
        return replace(self, families=tuple(f for f in self.families if not f.is_bare))

    def read(self, text: str, opened: Family | None = None, episode: bool = False) -> Output:
        """`opened` is the family whose chain the prompt has already opened.

        An `episode` is several turns as one text. Elsewhere a tool's result is made up.
        """
        return _Scan(self, text, episode).read(opened)

    def read_field(
        self, row: Row, text: str, opened: Family | None = None, episode: bool = False
    ) -> list[Segment]:
        """A log's text, which is refused if its reasoning can't be told from its reply."""
        output = self.read(text, opened, episode)
        if output.fault:
            raise row.error(output.fault)
        return list(output.segments)

    def opened_by(self, prompt: str) -> Family | None:
        """The family whose opening mark ends a logged prompt, unless that only mentions it.

        Where the prompt shows that all marks were removed, it is the family without them.
        """
        tail = prompt[-300:].rstrip()
        for family in self.families:
            mark = family.opening.strip()
            if mark and tail.endswith(mark) and _TURN_START.search(tail.removesuffix(mark)):
                return family
            if family.bare_prompt and not self.named and family.bare_prompt.search(prompt):
                return replace(family, blocks=())
        return None

    def left_open(self, text: str) -> Family | None:
        """The family in whose chain the end of a prompt lies, after a template or a prefill."""
        for family in self.families:
            if (chain := family.chain) and chain.closing:
                marks = list(chain.opening.finditer(text))
                if marks and not chain.closing.search(text, marks[-1].end()):
                    return family
        return None

    def _marks(self, episode: bool, seen: Family | None) -> list["_Mark"]:
        if (episode, seen) not in self._active:
            self._active[episode, seen] = list(self._select(episode, seen))
        return self._active[episode, seen]

    @cached_property
    def _active(self) -> dict[tuple[bool, Family | None], list["_Mark"]]:
        return {}

    def _select(self, episode: bool, seen: Family | None) -> Iterator["_Mark"]:
        """Once a family has shown itself, the reasoning marks of the others are only text."""
        for family in self.families:
            is_other = seen is not None and family is not seen
            if seen and is_other and (seen.has_headers or family.has_headers):
                continue
            for block in family.blocks:
                if is_other and not _is_of_tools(block):
                    continue
                if block.place == "later" and family is not seen:
                    continue
                if episode or not (
                    block.kind in ("tool_result", "turn") or block.place == "episode"
                ):
                    yield _Mark(family, block, block.opening)
            if family.lone_closing and not is_other and not (seen and family.has_headers):
                yield _Mark(family, None, family.lone_closing)


USUAL = Markup()


def unmarked(text: str, item: Item | None) -> tuple[Segment, ...]:
    """A reply that is known to hold no marks, as its reasoning and its answer."""
    return Markup(()).read(text).with_unmarked_chain(item).said


@dataclass(frozen=True)
class _Mark:
    family: Family
    block: Block | None
    """None for the closing mark of a chain that the prompt opened."""
    pattern: re.Pattern[str]


class _Scan:
    """Reads from the left, so that marks inside a chain, a call or a result are only its text."""

    def __init__(self, markup: Markup, text: str, episode: bool) -> None:
        self._markup, self._text, self._episode = markup, text, episode
        self._end = _before_end_tokens(text)
        self._parts: list[Part] = []
        self._seen: Family | None = None
        self._at = 0
        """All before this is among the parts."""
        self._turn: tuple[int, int] | None = (0, 0)
        """The position and the part at which this turn began, until it has had its chain."""
        self._found: dict[re.Pattern[str], tuple[int, re.Match[str] | None]] = {}

    def read(self, opened: Family | None) -> Output:
        if opened and (chain := opened.chain):
            # Some models write the tag that the template has already written.
            again = chain.opening.match(self._text, _trimmed(self._text, 0, self._end)[0])
            self._enclose(opened, chain, 0, again.end() if again else 0)
        fault = self._scan()
        self._keep_text(self._end)
        if opened and not opened.chain and self._parts and not self._seen:
            fault = _RUN_TOGETHER.format(opened.name)
        could_reason = self._markup.channel or (self._seen and self._seen.has_headers)
        if could_reason and all(part.kind != "reasoning" for part in self._parts):
            self._parts.insert(0, Part("reasoning", 0, 0))
        return Output(self._text, tuple(self._parts), fault)

    def _scan(self) -> str | None:
        position = self._at
        while following := self._next(position):
            mark, found = following
            if len(self._parts) > _MOST_PARTS:
                return _TOO_MANY
            if mark.block is None:
                if not (closing := self._unquoted(mark.family, found)):
                    position = found.end()
                    continue
                self._close_turn(mark.family, closing)
            elif self._was_in_chain(mark.family, mark.block, found):
                pass
            elif mark.block.kind == "unclosable":
                return _RUN_TOGETHER.format(mark.family.name)
            elif self._is_mention(mark.family, mark.block, found):
                position = found.end()
                continue
            elif not (mark.block.kind == "tool_call" and self._was_considered(mark.block, found)):
                self._keep_text(found.start())
                name = found.groupdict().get("name")
                self._enclose(mark.family, mark.block, found.start(), found.end(), name)
            # A declared pattern may match nothing at all.
            position = self._at + (mark.block is not None and self._at == found.start())
        return None

    def _next(self, position: int) -> tuple[_Mark, re.Match[str]] | None:
        best: tuple[_Mark, re.Match[str]] | None = None
        if position >= self._end:
            return None
        is_first = self._turn is not None and position == self._turn[0]
        for mark in self._markup._marks(self._episode, self._seen):
            if mark.block and mark.block.place == "first":
                found = mark.pattern.match(self._text, position, self._end) if is_first else None
            elif mark.block or self._turn:
                found = self._search(mark.pattern, position)
            else:
                continue
            if found and (best is None or found.start() < best[1].start()):
                best = mark, found
                if found.start() == position:
                    break
        return best

    def _search(self, pattern: re.Pattern[str] | None, position: int) -> re.Match[str] | None:
        """Remembers what lies ahead, so that a text with many marks is still read once."""
        if pattern is None:
            return None
        begun, found = self._found.get(pattern, (position + 1, None))
        if begun > position or (found and found.start() < position):
            found = pattern.search(self._text, position, self._end)
            self._found[pattern] = position, found
        return found

    def _is_mention(self, family: Family, block: Block, found: re.Match[str]) -> bool:
        """A reasoning tag in the middle of a sentence, which is unclosed or follows the chain."""
        before = self._text[max(self._at, found.start() - 2) : found.start()]
        if (
            block.kind != "reasoning"
            or found[0][:1] not in "<["
            or not _MID_SENTENCE.search(before)
        ):
            return False
        return not (self._turn and self._unquoted(family, self._search(block.closing, found.end())))

    def _unquoted(self, family: Family, closing: re.Match[str] | None) -> re.Match[str] | None:
        """This closing tag or a later one, as a chain may quote the tags that it was asked for."""
        for _ in range(_MOST_QUOTES):
            if not (closing and family.chain and family.lone_closing) or family.has_headers:
                break
            start, opening = closing.start(), family.chain.opening
            is_paired = opening.search(self._text, max(start - 40, self._at), start) is not None
            goes_on = _GOES_ON.match(self._text, closing.end())
            is_quoted = goes_on and self._text.endswith(_MID_LINE, 0, start)
            if not (is_paired and goes_on) and not (
                (is_paired or is_quoted) and self._closes_again(opening, closing)
            ):
                break
            closing = self._search(closing.re, closing.end())
        return closing

    def _closes_again(self, opening: re.Pattern[str], closing: re.Match[str]) -> bool:
        """Whether a closing tag lies ahead that no later tag opens."""
        at = closing.end()
        for _ in range(_MOST_QUOTES):
            if not (later := closing.re.search(self._text, at, self._end)):
                break
            if not opening.search(self._text, at, later.start()):
                return True
            at = later.end()
        return False

    def _was_in_chain(self, family: Family, block: Block, found: re.Match[str]) -> bool:
        """Closes a chain that the prompt opened, if this mark is only among its words."""
        is_mention = block.kind == "reasoning" and self._text.endswith(_MID_LINE, 0, found.start())
        is_mention = is_mention and bool(self._text[self._at : found.start()].strip())
        is_quoted = is_mention and re.match(r"[`'\"]|\.\.| [a-z<]", self._text[found.end() :][:2])
        if not self._turn or not (family.is_prompted or block.kind == "unclosable" or is_quoted):
            return False
        for mark in self._markup._marks(self._episode, self._seen):
            own = mark.family
            if mark.block or own.is_prompted or own.has_headers or not own.chain:
                continue
            first = self._search(mark.pattern, found.end())
            if not first or not (closing := self._unquoted(own, first)):
                continue
            opening = self._search(own.chain.opening, found.end())
            is_opened = closing is first and opening and opening.start() < closing.start()
            if not (is_opened or self._text.endswith(_MID_LINE, 0, closing.start())):
                self._close_turn(own, closing)
                return True
        return False

    def _was_considered(self, block: Block, found: re.Match[str]) -> bool:
        """Closes a chain that the prompt opened, if it ends inside what looked like a cut call."""
        if not self._turn or self._search(block.closing, found.end()):
            return False
        if not self._text[self._turn[0] : found.start()].strip():
            return False
        for mark in self._markup._marks(self._episode, self._seen):
            is_tag = mark.block is None and not mark.family.has_headers
            if is_tag and (closing := self._search(mark.pattern, found.end())):
                self._close_turn(mark.family, closing)
                return True
        return False

    def _close_turn(self, family: Family, closing: re.Match[str]) -> None:
        """All of the turn so far was reasoning, with any call that it seemed to make."""
        assert self._turn is not None
        start, count = self._turn
        span = _trimmed(self._text, start, closing.start())
        self._parts[count:] = [Part("reasoning", *span, start, family=family)]
        self._at, self._turn, self._seen = closing.end(), None, family

    def _enclose(
        self, family: Family, block: Block, mark: int, start: int, name: str | None = None
    ) -> None:
        kind, self._at = block.kind, start
        if kind == "tool_call" and family.acting:
            self._open_with_thought(family, mark)
            self._at = start
        if kind == "reasoning" or family.has_headers:
            self._turn, self._seen = None, family
        if kind == "reasoning" or kind == "tool_call" or kind == "tool_result":
            closing = self._search(block.closing, start)
            if kind == "reasoning":
                closing = self._before_acting(family, start, self._unquoted(family, closing))
            end, self._at = closing.span() if closing else (self._end, self._end)
            is_open = closing is None
            may_answer = is_open and kind == "reasoning" and family.acting
            if may_answer and (statement := final_statement(self._text[start:end], None)):
                end = self._at = start + statement.start
                is_open = False
            calls = block.calls(self._text[start:end], name) if kind == "tool_call" else ()
            span = _trimmed(self._text, start, end)
            self._parts.append(Part(kind, *span, mark, is_open, family, tuple(calls)))
        begins_turn = self._turn is not None and not self._text[self._turn[0] : mark].strip()
        if kind in ("tool_result", "turn") or (kind == "frame" and begins_turn):
            self._turn = self._at, len(self._parts)

    def _before_acting(
        self, family: Family, start: int, closing: re.Match[str] | None
    ) -> re.Match[str] | None:
        """Code or a reply ends a thought, unless it is on the way to that thought's own action."""
        acting = self._search(family.acting, start)
        if not acting or (closing and closing.start() <= acting.end()):
            return closing
        if closing and self._text[closing.end() :][:8].lstrip("*").startswith("Action"):
            between = self._text[acting.start() : closing.start()]
            return acting if re.search(r"\n\W*(?i:thought|observation)", between) else closing
        return acting

    def _open_with_thought(self, family: Family, action: int) -> None:
        """Where later thoughts are marked and the first is not, the prompt had opened that."""
        if self._turn and not self._seen and family.opening:
            later = re.compile(f"\n{re.escape(family.opening)}")
            if self._search(later, action) and (closing := _NOTHING.match(self._text, action)):
                self._close_turn(family, closing)

    def _keep_text(self, end: int) -> None:
        if self._text[self._at : end].strip():
            self._parts.append(Part("text", self._at, end, self._at))


def _is_of_tools(block: Block) -> bool:
    return block.kind not in ("reasoning", "unclosable")


def _before_end_tokens(text: str) -> int:
    end = len(text)
    while True:
        tail = text[max(end - 64, 0) : end]
        kept = tail.rstrip()
        if not kept.endswith(END_TOKENS):
            return end
        end -= len(tail) - len(kept) + next(len(t) for t in END_TOKENS if kept.endswith(t))


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    body = text[start:end]
    if not body.strip():
        return start, start
    return end - len(body.lstrip()), start + len(body.rstrip())
