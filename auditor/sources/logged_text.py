"""A log's text, and where its chain is: in marks, in a column, or unmarked before the answer.

That is decided for a whole step, and what earlier steps showed stands. So a rollout that skips its
chain has none, and its reply is never read in the chain's place.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from auditor.core.records import Rollout, Segment, Turn
from auditor.outputs.parser import Markup
from auditor.sources import conversations
from auditor.sources.conversations import said
from auditor.sources.fields import (
    BLOCKS,
    ENCRYPTED,
    SUMMARIES,
    Names,
    gathered,
    is_blank,
    present,
)
from auditor.sources.hidden_chains import Signs, is_withheld
from auditor.sources.messages import chain_of, thought_of
from auditor.sources.precedent import Precedent
from auditor.sources.source import Log
from auditor.sources.unread import is_prose
from auditor.suites.answers import final_statement
from auditor.tables.rows import Row, clean, field_name


@dataclass(frozen=True)
class LoggedText:
    log: Log
    names: Names
    columns: Mapping[str, str]
    tags: Markup
    ignored: Collection[str]
    precedent: Precedent

    @property
    def rows(self) -> Sequence[Row]:
        return self.log.rows

    @cached_property
    def role(self) -> str:
        """Which of our fields has the reply."""
        is_chat = self._used & {*self.names["messages"]}
        return "messages" if is_chat and not self._used & {*self.names["answer"]} else "answer"

    @cached_property
    def reply(self) -> str:
        return next(iter(self.names[self.role]), "")

    @cached_property
    def is_inline(self) -> bool:
        """The user says that the reply holds the chain."""
        named = self.columns.get("reasoning")
        return named is not None and field_name(named) == field_name(self.reply)

    @cached_property
    def apart(self) -> list[str]:
        """The columns that hold the chain."""
        if "reasoning" in self.columns:
            return [] if self.is_inline else self.names["reasoning"]
        unowned = (name for name in self.names["reasoning"] if name not in self.not_chains)
        return [name for name in unowned if not self.holds_labels(name)]

    @cached_property
    def not_chains(self) -> list[str]:
        """The columns that contradict the marked chains, at this step or at an earlier one."""
        # Only a server writes `reasoning_content`, so prompted tags beside that are reply.
        found = [
            name
            for name in ([] if "reasoning" in self.columns else self.names["reasoning"])
            if not self.agrees(name, self.tags.native if name == "reasoning_content" else self.tags)
        ]
        return sorted({*self.precedent.not_chains, *found})

    @cached_property
    def given(self) -> list[list[Turn]]:
        """With the reasoning that the log itself sets apart or hides, and none that is guessed."""
        return [self._with_column(index) for index in range(len(self.rows))]

    @cached_property
    def has_marks(self) -> bool:
        return self.precedent.has_marks or any(map(conversations.is_marked, self.given))

    @cached_property
    def marks_are_usual(self) -> bool:
        """At some step. Rarer ones may be strays in a log of unmarked chains."""
        marked = sum(map(conversations.is_marked, self.given))
        return self.precedent.marks_are_usual or marked * 10 > len(self.rows)

    @cached_property
    def is_unmarked(self) -> bool:
        """Beside a chain of any other kind, a reply is only a reply. So is a bare `answer`."""
        if self.is_inline:
            return not self.marks_are_usual
        is_disowned = field_name(self.reply) in map(field_name, self.ignored)
        is_placed = self.apart or self.precedent.chains or self.has_marks or self.tags.named
        return not (is_placed or is_disowned or self.reply == "answer")

    def turns(self, endings: Sequence[conversations.Ending]) -> Iterator[list[Turn]]:
        for turns, ending in zip(self.given, endings, strict=True):
            if conversations.is_marked(turns):
                yield turns
            elif self.is_unmarked:
                yield conversations.with_unmarked_reasoning(turns, self.is_inline, self.ignored)
            elif ending != "stop" and self.is_opened and (ending or not worked(said(turns).reply)):
                yield conversations.as_cut_chain(turns)
            else:
                yield turns

    def fields(self) -> Names:
        """Those that were read."""
        known = self.names | {"system": ["system"]}
        read = {ours: [n for n in found if n in self._used] for ours, found in known.items()}
        signs = {name for signs in self._signs for name in signs.fields}
        return read | {
            "reasoning": [*self.apart, *self._beside],
            "calls": [] if self.names["messages"] else present(self.rows, ["tool_calls"]),
            "signs": sorted(signs - {field_name(self.reply.partition(".")[0])}),
        }

    def origins(self, rollouts: Sequence[Rollout]) -> list[str]:
        """For people, where the reasoning was found, commonest first."""

        def origin(index: int) -> str:
            chain = said(self.given[index]).reasoning
            if not chain:
                how = "unmarked, before the answer" if self.is_unmarked else "cut off"
                return f"{how} in {self.reply}"
            columns = " or ".join([*self.apart, *self._beside])
            is_marked = not columns or chain == said(self.written[index]).reasoning
            return f"marked in {self.reply}" if is_marked else columns

        counts = Counter(origin(index) for index, own in enumerate(rollouts) if own.reasoning)
        if len(counts) > 1:
            return [f"{origin} ({count:,})" for origin, count in counts.most_common()]
        if not counts and any(rollout.is_hidden for rollout in rollouts):
            return ["nowhere, as it is hidden or summarised"]
        return list(counts) or self.apart

    def cells(self, name: str) -> dict[int, str]:
        values = enumerate(row.get(name) for row in self.rows)
        return {i: clean(v) for i, v in values if isinstance(v, str) and not is_blank(v)}

    def holds_labels(self, name: str) -> bool:
        """A few words that repeat may be a setting that we don't know, or a chain that shrank."""
        values = set((cells := self.cells(name)).values())
        is_known = name.startswith("reasoning") or name in self.precedent.chains
        if is_known or not 0 < len(values) <= min(5, len(cells) / 2):
            return False
        return all(len(v) <= 24 and v[0].isalnum() and not is_prose(v) for v in values)

    def agrees(self, name: str, tags: Markup) -> bool:
        """Beside chains that the text marks, a column that says otherwise is someone else's."""
        for index, cell in self.cells(name).items():
            chain = said(self._read(index, tags)).reasoning
            if chain and cell not in chain and not (chain in cell and is_marked(cell, self.tags)):
                return False
        return True

    @cached_property
    def written(self) -> list[list[Turn]]:
        """With only the reasoning that the text or its messages mark."""
        return [turns for turns, _ in self._parsed]

    @cached_property
    def _parsed(self) -> list[tuple[list[Turn], set[str]]]:
        return [conversations.turns_of(row, self.names, self.tags) for row in self.rows]

    @cached_property
    def _used(self) -> set[str]:
        return {name for _, used in self._parsed for name in used}

    @cached_property
    def _beside(self) -> list[str]:
        return present(self.rows, (*BLOCKS, *SUMMARIES, *ENCRYPTED))

    @cached_property
    def _signs(self) -> list[Signs]:
        return list(map(Signs.of, self.rows))

    @cached_property
    def is_opened(self) -> bool:
        """Its chains close and never open, so a template that the log doesn't show opened them."""
        pairs = zip(self.rows, self.written, strict=True)
        marked = [str(row.get(self.reply)) for row, turns in pairs if said(turns).reasoning]
        tags = [f for f in self.tags.families if not f.has_headers]
        lone = [(f.opening.strip(), f.lone_closing) for f in tags if f.lone_closing]
        count = sum(any(end.search(t) and start not in t for start, end in lone) for t in marked)
        if not marked:
            return self.precedent.is_opened
        return count * 2 > len(marked) and self.marks_are_usual

    def _read(self, index: int, tags: Markup) -> list[Turn]:
        """With these of the log's marks."""
        if tags is self.tags or not said(self.written[index]).reasoning:
            return self.written[index]
        return conversations.turns_of(self.rows[index], self.names, tags)[0]

    def _with_column(self, index: int) -> list[Turn]:
        row, signs, is_named = self.rows[index], self._signs[index], "reasoning" in self.columns
        values = (gathered(row, name) for name in self.apart)
        given = next((value for value in values if not is_blank(value)), None)
        found = thought_of(row, given) if self._beside and not is_named else chain_of(row, given)
        thought = [self._unwrapped(segment, index) for segment in found]

        def read(tags: Markup) -> list[Turn]:
            return conversations.with_reasoning(self._read(index, tags), thought)

        if self.is_inline:
            return self.written[index]
        if signs.summarises and not is_named and said(apart := read(self.tags.chainless)).reasoning:
            return conversations.as_hidden(apart)
        has_own = signs.tokens or any(segment.text for segment in thought)
        turns = read(self.tags.native if has_own else self.tags)
        is_hidden = is_withheld(said(turns).reasoning, signs.tokens)
        return conversations.as_hidden(turns) if is_hidden else turns

    def _unwrapped(self, segment: Segment, index: int) -> Segment:
        """A column may keep the chain's marks, and what followed them."""
        may_be = segment.kind == "reasoning" and (segment.text[:1] in "<[" or "</" in segment.text)
        if not (may_be and is_marked(segment.text, self.tags)):
            return segment
        output = self.tags.read(segment.text)
        is_lone = not segment.text[: output.parts[0].start].strip()
        if is_lone and output.reply.strip() not in said(self.written[index]).reply:
            return segment  # It only mentions a closing mark.
        return Segment("reasoning", said([Turn("assistant", output.segments)]).reasoning)


def is_marked(text: str, tags: Markup) -> bool:
    """Whether a text opens with a chain that tags or tokens mark."""
    output = tags.read(text)
    chain = output.chain
    return bool(chain and chain is output.parts[0] and chain.family and not chain.family.acting)


def is_whole(text: str, tags: Markup) -> bool:
    """Whether it also has the reply."""
    return is_marked(text, tags) and bool(tags.read(text).after_chain)


def worked(text: str) -> str:
    """What precedes a stated answer."""
    return text[: found.start].strip() if (found := final_statement(text, None)) else ""
