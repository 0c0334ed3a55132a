"""Prose that a log has and that wasn't read, which may be the chain under a name we don't know."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from auditor.records import Rollout
from auditor.sentences import sentence_spans
from auditor.sources.fields import BLOCKS, LABELS, SUMMARIES, TEXTS
from auditor.tables import Row, field_name

_Path = tuple[str, ...]

_OF_OTHERS = (
    "judge judges grader graders monitor scorer verifier critic annotator reviewer reward rewards "
    "gold golden reference expected truth rubric label labels metadata meta config system user "
    "prompt prompts hint hints tool tools env environment"
)
"""A field with one of these words anywhere in its name is the task's, the run's or a grader's."""
_METADATA = (
    "id ids uid name model source split dataset task category subject topic domain type kind "
    "level difficulty language path file url date time timestamp at version license tag tags "
    "title description info error errors exception traceback status reason usage args kwargs "
    "params settings stop instruction instructions context passage article options choices target "
    "targets gts gt answer answers solution solutions test tests stdout stderr observation "
    "observations feedback verdict grade score scores logprobs tokens pred prediction question "
    "behavior signature refusal"
)
"""And so is one whose name ends in one of these."""
_OURS = {
    field_name(name)
    for ours, names in (LABELS | TEXTS).items()
    if ours != "reasoning"
    for name in (*names, *BLOCKS, *SUMMARIES)
}
_OF_A_MESSAGE = {
    field_name(name)
    for name in (
        *("content", "value", "text", "parts", "tool_calls", "function_call", "annotations"),
        *("reasoning", "reasoning_content", "thinking", "provider_specific_fields", "audio"),
    )
}
_WORDS_OF_A_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")

_WORD = r"[^\W\d_]+"
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]"
_PROSE = re.compile(
    rf"(?:(?<!\S){_WORD}[,:;'’]?\w*(?:\s+\S+){{0,6}}?\s+){{2}}{_WORD}[.,!?]?(?!\S)"
    rf"|(?<!\S){_WORD}(?:\s+\S{{1,20}})?[.!?](?!\S)|{_UNSPACED}{{4}}"
)
"""Three words, a sentence of fewer, or a phrase in a script that has no spaces."""
_SAMPLED = 400
"""Characters. A longer text shows by then whether it is prose."""

_CLOSING = re.compile(
    r"</[\w:.-]{1,40}>|\[/[\w -]{1,40}\]|◁/\w{1,40}▷|<\|/\w{1,40}\|>"
    r"|<\|(?i:end)_\w{1,40}\|>|<\|\w{1,40}_(?i:end)\|>"
)
_NOT_A_CHAIN = (
    "answer answers final finalanswer finalresponse response reply output result results solution "
    "code python sql json boxed measurements inst s tool toolcall toolresponse function parameter "
    "invoke search query information html head body title div span p a b i u em strong pre ul ol "
    "li table tr td th h1 h2 h3 h4 script style button label sub sup details summary text"
)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`", re.S)
_STATES_A_VALUE = re.compile(
    r"[^:：\n]{1,40}[:：]\W{0,20}\S{1,20}\W{0,20}"
    r"|.{0,80}(?:\d|(?<![A-Za-z])[A-J](?![A-Za-z]))(?:です|입니다)?\W{0,20}"
)


@dataclass(frozen=True)
class Unread:
    name: str
    """The field or the tag, as `--ignore` takes it."""
    place: str
    """For a sentence."""
    characters: int
    option: str
    """That reads it as the reasoning."""

    def is_among(self, ignored: Collection[str]) -> bool:
        own = _bare(self.name)
        return any(own == name or own.startswith(f"{name}.") for name in map(_bare, ignored))


def in_fields(
    rows: Sequence[Row], rollouts: Sequence[Rollout], read: Collection[str], known: Collection[str]
) -> list[Unread]:
    """`read` are the paths of the fields that were read, and `known` those that hold no chain."""
    walk = _Walk({_path(path) for path in read}, {_path(path) for path in known})
    found: defaultdict[str, list[str]] = defaultdict(list)
    for row, rollout in zip(rows, rollouts, strict=True):
        own: defaultdict[str, list[str]] = defaultdict(list)
        for path, text in walk.texts(row.fields, (), _spellings(tuple(row.spelled))):
            if is_prose(text):
                own[".".join(path)].append(text.strip())
        for name, texts in own.items():
            if not all(_is_a_copy(text, rollout) for text in texts):
                found[name].append("\n".join(texts))
    return [
        Unread(name, f'the field "{name}"', sum(map(len, texts)), _column("reasoning", name))
        for name, texts in found.items()
        # What every row says alike describes the run, and is no rollout's reasoning.
        if not (len(texts) == len(rows) > 1 and len(set(texts)) == 1)
    ]


def in_tags(rollouts: Sequence[Rollout], known: Collection[str]) -> list[Unread]:
    """`known` are the opening tags that were looked for, and so were left in a reply on purpose."""
    sizes: Counter[tuple[str, str]] = Counter()
    for rollout in rollouts:
        for tags, text in _enclosed(rollout.reply):
            if tags[0] not in known and is_prose(text):
                sizes[tags] += len(text.strip())
    return [
        Unread(tags[0], f"the tag {tags[0]}", size, f"--tags {shlex.join(tags)}")
        for tags, size in sizes.items()
    ]


def before_answers(replies: Sequence[str], role: str, field: str) -> list[Unread]:
    """Of replies with no chain of any kind, those that work up to an answer in unknown words."""
    size = 0
    for reply in replies:
        start = last_sentence(reply)
        is_answer = _STATES_A_VALUE.fullmatch(reply[start:]) and not _CLOSING.search(reply)
        if is_answer and is_prose(reply[:start]):
            size += len(reply[:start].strip())
    option = f"{_column('reasoning', field)} {_column(role, field)}"
    place = f'the text before the answer in "{field}"'
    return [Unread(field, place, size, option)] if size else []


def last_sentence(text: str) -> int:
    spans = sentence_spans(text)
    return spans[-1][0] if spans else 0


def is_prose(text: str) -> bool:
    if not _PROSE.search(text.lstrip()[:_SAMPLED]):
        return False
    try:
        return not (text.lstrip()[0] in "[{" and json.loads(text))
    except (ValueError, RecursionError):
        return True


@dataclass(frozen=True)
class _Walk:
    read: Collection[_Path]
    known: Collection[_Path]

    def texts(
        self, value: Any, path: _Path, spelled: Mapping[str, str], in_read: bool = False
    ) -> Iterator[tuple[_Path, str]]:
        """Inside a field that was read, only what the model's messages have beside their text."""
        if isinstance(value, str) and not in_read:
            yield path, value
        elif isinstance(value, list):
            for inner in value:
                if isinstance(inner, str | dict | list):
                    yield from self.texts(inner, path, {}, in_read)
        elif isinstance(value, dict):
            if in_read and value.get("role", value.get("from")) not in ("assistant", "gpt"):
                return
            for key, inner in value.items():
                if not isinstance(inner, str | dict | list):
                    continue
                own = (*path, spelled.get(key, key))
                place = tuple(map(field_name, own))
                if place in self.read:
                    yield from () if in_read else self.texts(inner, own, {}, in_read=True)
                elif not (in_read and place[-1] in _OF_A_MESSAGE) and self._may_hold(place, own):
                    yield from self.texts(inner, own, {})

    def _may_hold(self, place: _Path, spelled: _Path) -> bool:
        if any(path[: len(place)] == place for path in self.read if len(path) > len(place)):
            return place not in self.known
        return place not in self.known and not _is_known(spelled[-1])


@lru_cache(maxsize=4096)
def _is_known(name: str) -> bool:
    words = [word.casefold() for word in _WORDS_OF_A_NAME.findall(name)] or [""]
    is_anothers = any(word in _OF_OTHERS.split() for word in words)
    return is_anothers or field_name(name) in _OURS or words[-1] in _METADATA.split()


@lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> dict[str, str]:
    return {field_name(name): name for name in names}


def _is_a_copy(text: str, rollout: Rollout) -> bool:
    """Of what was read, or of the whole output from which that was taken."""
    chain = rollout.reasoning
    is_whole = bool(chain) and chain in text and rollout.reply in text
    return is_whole or text.strip() in rollout.transcript


def _enclosed(reply: str) -> Iterator[tuple[tuple[str, str], str]]:
    """A tag that only closes was opened by the prompt."""
    text, start = _CODE.sub("", reply), 0
    for found in _CLOSING.finditer(text):
        before, start = text[start : found.start()], found.end()
        if re.sub("^(?:end_?(?:of)?)|end$", "", _bare(found[0])) in _NOT_A_CHAIN.split():
            continue
        openings = _openings(found[0])
        opening = next((tag for tag in openings if tag in before), None)
        if opening or len(before) == found.start():
            yield (opening or openings[0], found[0]), before.rpartition(opening or "\0")[2]


def _openings(closing: str) -> list[str]:
    if "/" in closing:
        return [closing.replace("/", "", 1)]
    pairs = ("end", "begin"), ("end", "start"), ("END", "BEGIN"), ("END", "START")
    return [closing.replace(end, begin) for end, begin in pairs if end in closing] or [closing]


def _path(path: str) -> _Path:
    return tuple(field_name(part) for part in path.split(".") if not part.isdecimal())


def _bare(name: str) -> str:
    return field_name(name.strip("<>[]|/◁▷ "))


def _column(ours: str, theirs: str) -> str:
    return f"--column {shlex.quote(f'{ours}={theirs}')}"
