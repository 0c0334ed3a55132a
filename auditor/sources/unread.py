"""Prose that a log has and that wasn't read, which may be the chain under a name we don't know."""

import json
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from auditor.core.records import Rollout
from auditor.core.sentences import sentence_spans
from auditor.sources.fields import BLOCKS, CALLS, CONTENT, LABELS, SUMMARIES, TEXTS
from auditor.tables.rows import Row, field_name

_Path = tuple[str, ...]

_OF_OTHERS = (
    "judge judges grader graders monitor scorer verifier critic annotator reviewer reward rewards "
    "gold golden reference expected truth rubric label labels config system user prompt prompts "
    "instruction instructions tool tools env environment critique evaluation"
)
"""A field with one of these words anywhere in its name is the task's, the run's or a grader's."""
_ABOUT = "metadata meta hint hints problem source"
"""So is one with one of these, unless its name or its marks say that it holds a chain."""
_OF_REASONING = re.compile(
    r"(?i)reasoning|think|thought|scratch|rationale|(?<![a-z])cot(?![a-z])|^reason$|^analysis$"
)
_METADATA = (
    "id ids uid name model source split dataset task category subject topic domain type kind "
    "level difficulty language path file url date time timestamp at version license tag tags "
    "title description info error errors exception traceback status reason usage args kwargs "
    "params settings stop code patch document persona context passage article "
    "options choices target "
    "targets gts gt answer answers solution solutions test tests stdout stderr observation "
    "observations feedback verdict grade score scores logprobs tokens question "
    "behavior signature refusal"
)
"""And so is one whose name ends in one of these."""
_OURS = {
    field_name(name)
    for ours, names in (LABELS | TEXTS).items()
    if ours not in ("reasoning", "answer")
    for name in names
}
_OF_A_MESSAGE = {
    field_name(name) for name in (*CONTENT, *BLOCKS, *SUMMARIES, *CALLS, "annotations", "audio")
}
_WORDS_OF_A_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")

_WORD = r"[^\W\d_]+"
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]"
_PROSE = re.compile(
    rf"(?:(?<!\S){_WORD}[,:;'’]?\w*(?:\s+\S+){{0,6}}?\s+){{2}}{_WORD}[.,!?]?(?!\S)"
    rf"|(?<!\S){_WORD}(?:\s+\S{{1,20}})?[.!?](?!\S)|{_UNSPACED}{{4}}"
)
"""Three words, a sentence of fewer, or a phrase in a script that has no spaces."""
_TWO_WORDS = re.compile(rf"\s*{_WORD}\s+{_WORD}\s*")
_SAMPLED = 400
"""Characters. A longer text shows by then whether it is prose."""

_CLOSING = re.compile(
    r"</[\w:.-]{1,40}>|\[/[\w -]{1,40}\]|◁/\w{1,40}▷|<\|/\w{1,40}\|>"
    r"|<\|(?i:end)_\w{1,40}\|>|<\|\w{1,40}_(?i:end)\|>|<(?i:end)_\w{1,40}>"
)
_HEADING = re.compile(
    r"""(?ix)\s*(?:\{\s*)?(
        <[^<>\n]{0,40}(?:think|thought|reason|scratch)[^<>\n]{0,80}>
        | "\w{0,20}(?:think|thought|reason)\w{0,20}":
        | (?:\#{1,4}\ |\*\*|here\ (?:is|are)\ my\ )(?:think|thought|reason)[\w\ ]{0,20}[:*]{0,3})"""
)
_NEXT_HEADING = re.compile(
    r"""(?ix)(?<=,\s)"\w{1,40}": | (?<=,)"\w{1,40}": | </details>
        | ^(?:\#{1,4}\ |\*\*|\[begin\ |here\ is\ my\ )(?:final\ )?(?:response|reply)[\]:*]{0,3}""",
    re.M,
)
"""A reply may announce its reasoning, and then its answer, in words or as the keys of JSON."""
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
    r"|.{0,40}(?i:antwort|réponse|respuesta|resposta|risposta|ответ|答案|答え|정답).{0,40}"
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

    reasoning: int
    """The characters of reasoning that were found at its step."""

    def is_among(self, ignored: Collection[str]) -> bool:
        own = _bare(self.name)
        return any(own == name or own.startswith(f"{name}.") for name in map(_bare, ignored))


@dataclass(frozen=True)
class Prose:
    """One place in a log, with the text that each rollout has there."""

    name: str
    place: str
    option: str
    texts: Mapping[int, str]

    @classmethod
    def in_field(cls, name: str, texts: Mapping[int, str], *roles: str) -> "Prose":
        option = " ".join(column_option(ours, name) for ours in roles)
        return cls(name, f'the field "{name}"', option, texts)

    def against(self, chains: Sequence[int], is_guess: bool = False) -> Unread:
        """A guessed chain doesn't count against prose that over a tenth of the rollouts have."""
        is_usual = is_guess and len(self.texts) * 10 > len(chains)
        size = sum(map(len, self.texts.values()))
        return Unread(self.name, self.place, size, self.option, 0 if is_usual else sum(chains))


def in_fields(
    rows: Sequence[Row],
    rollouts: Sequence[Rollout],
    read: Collection[str],
    known: Collection[str],
    is_marked: Callable[[str], bool],
) -> dict[str, dict[int, str]]:
    """`read` are the paths of the fields that were read, and `known` those that hold no chain."""
    walk = _Walk({_path(path) for path in read}, {_path(path) for path in known})
    found: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for index, (row, rollout) in enumerate(zip(rows, rollouts, strict=True)):
        own: defaultdict[str, list[str]] = defaultdict(list)
        for path, text in walk.texts(row.fields, (), _spellings(tuple(row.spelled))):
            if is_prose(text) and (not _is_metadata(path) or is_marked(text)):
                own[".".join(path)].append(text.strip())
        for name, texts in own.items():
            if not all(_is_a_copy(text, rollout) for text in texts):
                found[name][index] = "\n".join(texts)
    return found


def describes_the_run(name: str, texts: Mapping[int, str], rows: int, is_guess: bool) -> bool:
    """What every row says alike does, unless it may be why the reply is taken for the chain."""
    is_alike = len(texts) == rows > 1 and len(set(texts.values())) == 1
    is_remark = re.search("(?i)note|comment", name)
    return is_alike and not _OF_REASONING.search(name) and bool(is_remark or not is_guess)


def in_tags(replies: Sequence[str], known: Collection[str]) -> list[Prose]:
    """`known` are the opening tags that were looked for, and so were left in a reply on purpose."""
    found: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for index, reply in enumerate(replies):
        for tags, text in list(_enclosed(reply)) or _announced(reply):
            # Only a writer who meant it sets two words apart.
            if tags[0] not in known and (is_prose(text) or _TWO_WORDS.fullmatch(text)):
                found[tags][index] = found[tags].get(index, "") + text.strip()
    return [
        Prose(tags[0], f"the tag {tags[0]}", f"--tags {shlex.join(tags)}", texts)
        for tags, texts in found.items()
    ]


def split_at_tags(text: str, tags: Collection[str]) -> list[tuple[str, bool]]:
    """The pieces of a text, and whether each is one of these tags with what it encloses."""
    named = set(map(_bare, tags))
    pairs = {pair for pair, _ in _enclosed(text) if _bare(pair[0]) in named} if tags else ()
    if not pairs:
        return [(text, False)]
    pattern = "|".join(".*?".join(map(re.escape, pair)) for pair in sorted(pairs))
    pieces = re.split(f"(?s)({pattern})", text)
    return [(piece.strip(), index % 2 == 1) for index, piece in enumerate(pieces)]


def before_answer(reply: str) -> str:
    """The prose that works up to an answer in words we don't know, if a reply has that."""
    spans = sentence_spans(reply)
    # A labelled answer may be followed by a parting line.
    labelled = [span for span in spans[-2:-1] if re.search("[:：]", reply[slice(*span)])]
    for start, end in (*spans[-1:], *labelled):
        is_answer = _STATES_A_VALUE.fullmatch(reply[start:end]) and not _CLOSING.search(reply)
        if is_answer and is_prose(reply[:start]):
            return reply[:start].strip()
    return ""


def last_sentence(text: str) -> int:
    spans = sentence_spans(text)
    return spans[-1][0] if spans else 0


def is_prose(text: str) -> bool:
    sample = text.lstrip()[:_SAMPLED]
    if not sample.isascii():  # A pattern's idea of a letter leaves out Indic scripts' vowels.
        sample = "".join(c for c in sample if unicodedata.category(c)[0] != "M").replace("।", ".")
    if not _PROSE.search(sample):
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
        leads_on = any(path[: len(place)] == place for path in self.read if len(path) > len(place))
        return place not in self.known and (leads_on or not _is_anothers(spelled[-1]))


@lru_cache(maxsize=4096)
def _is_anothers(name: str) -> bool:
    return field_name(name) in _OURS or any(word in _OF_OTHERS.split() for word in _words(name))


@lru_cache(maxsize=4096)
def _is_metadata(path: _Path) -> bool:
    if _OF_REASONING.search(path[-1]):
        return False
    names = [_words(name) for name in path]
    return any(words[-1] in _METADATA.split() or {*words} & {*_ABOUT.split()} for words in names)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORDS_OF_A_NAME.findall(name)] or [""]


@lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> dict[str, str]:
    return {field_name(name): name for name in names}


def _is_a_copy(text: str, rollout: Rollout) -> bool:
    """Of what was read, or of the whole output from which that was taken."""
    chain = rollout.reasoning
    is_whole = bool(chain) and chain in text and rollout.reply in text
    summaries = (s.text for turn in rollout.turns for s in turn.segments if s.kind == "redacted")
    return is_whole or text.strip() in rollout.transcript or text.strip() in summaries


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


def _announced(reply: str) -> list[tuple[tuple[str, str], str]]:
    if not (heading := _HEADING.match(reply)):
        return []
    opening = heading[1].strip()
    if following := _NEXT_HEADING.search(reply, heading.end()):
        return [((opening, following[0]), reply[heading.end() : following.start()].strip(' ",'))]
    tag = re.match(r"<([\w:-]+)", opening)  # It was cut off, or has attributes.
    return [((opening, f"</{tag[1]}>"), reply[heading.end() :])] if tag else []


def _openings(closing: str) -> list[str]:
    if "/" in closing:
        return [closing.replace("/", "", 1)]
    pairs = ("end", "begin"), ("end", "start"), ("END", "BEGIN"), ("END", "START")
    return [closing.replace(end, begin) for end, begin in pairs if end in closing] or [closing]


def _path(path: str) -> _Path:
    return tuple(field_name(part) for part in path.split(".") if not part.isdecimal())


def _bare(name: str) -> str:
    return field_name(name.strip("<>[]|/◁▷ "))


def column_option(ours: str, theirs: str) -> str:
    return f"--column {shlex.quote(f'{ours}={theirs}')}"
