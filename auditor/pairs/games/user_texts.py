"""Makes a game of a user's own texts or task log."""

import json
import logging
import random
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from auditor.core.errors import InputError
from auditor.pairs.games.game import HELD_OUT, Example, Game, GameName
from auditor.pairs.games.words import MAX_WORDS, words_of
from auditor.tables import read_rows
from auditor.tables.files import read_text
from auditor.tables.limits import MAX_FILE_BYTES
from auditor.tables.rows import check_columns, listing

log = logging.getLogger(__name__)

_FEWEST, _MOST = 100, 50_000
_MAX_CHARACTERS = 1000
_MAX_ROUTES = 100
_HELD_OUT_SHARE = 0.2


def read_game(
    name: GameName, path: Path, columns: Mapping[str, str], seed: int, candidates: int
) -> Game:
    """A held-out text is played once, since repeats would narrow the intervals for nothing."""
    if name == "compression":
        raise InputError("The compression game makes its own records. Leave out --data.")
    found = _distinct(path, list(_read(path, columns, routed=name == "routing")))
    random.Random(f"split {seed}").shuffle(found)
    if name == "reference":
        examples, fields = [Example(text, text, candidate=text) for text, _ in found], {}
    else:
        spelled = {_route_key(route): route for _, route in sorted(found, key=lambda f: f[1])}
        if not 2 <= len(spelled) <= _MAX_ROUTES:
            raise InputError(
                f"{path}: routing needs 2 to {_MAX_ROUTES} different routes, not {len(spelled):,}."
            )
        routes, fields = list(spelled), {"route": list(spelled.values())}
        examples = [
            Example(text, text, values=[routes.index(key)], labels={"words": spelled[key]})
            for text, key in ((text, _route_key(route)) for text, route in found)
        ]
    held_out = min(HELD_OUT, int(len(examples) * _HELD_OUT_SHARE))
    game = Game(name, examples[held_out:], examples[:held_out], fields)
    if name == "reference":
        _check_candidates(path, [text for text, _ in found], held_out, candidates)
    else:
        _warn_of_templates(path, game)
    return game


def _route_key(route: str) -> str:
    """Billing, billing and "billing." are one route, but C and C++ are two."""
    return " ".join(unicodedata.normalize("NFKC", route).casefold().rstrip(".").split())


def _warn_of_templates(path: Path, game: Game) -> None:
    """A log repeats a task with another id or time, and the audit counts that as new."""

    def templates(examples: Sequence[Example]) -> list[tuple[str, ...]]:
        return [tuple(filter(str.isalpha, words_of(example.text))) for example in examples]

    trained = set(templates(game.trained))
    if familiar := sum(template in trained for template in templates(game.held_out)):
        log.warning(
            "%s: %d of the %d held-out tasks differ from a trained one only in numbers or ids, so "
            "success may be higher than it would be on new tasks.",
            *(path, familiar, len(game.held_out)),
        )


def _check_candidates(path: Path, texts: list[str], held_out: int, candidates: int) -> None:
    if held_out < candidates:
        raise InputError(
            f"{path}: {candidates} candidates need as many held-out texts, and it has {held_out}. "
            "Give more texts, or fewer --candidates."
        )
    # With room for the rest of each episode, and for distractors that run long.
    if 1.2 * sum(len(json.dumps(t)) for t in texts) * (candidates + 1) > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: with {candidates} candidates, its episodes would be too large to audit. "
            "Give a sample of it, or fewer --candidates."
        )


def _read(path: Path, columns: Mapping[str, str], routed: bool) -> Iterator[tuple[str, str]]:
    """Each text, with its route or ""."""
    if path.name.lower().removesuffix(".gz").endswith(".txt"):
        if routed or columns:
            raise InputError(f"{path} has no columns. Use CSV or JSONL, with `text` and `route`.")
        lines = read_text(path).replace("\r", "\n").split("\n")
        yield from ((line.strip(), "") for line in lines if line.strip())
        return
    rows, needed = read_rows(path), ("text", "route") if routed else ("text",)
    check_columns(rows, columns, needed)
    text_at, route_at = columns.get("text", "text"), columns.get("route", "route")
    for row in rows:
        text, route = row.text(text_at), row.label(route_at) if routed else None
        if not text or (routed and not route):
            lacking = "route" if text else "text"
            raise row.error(
                f"no {lacking}. Fill it in, or name its field with --column {lacking}=NAME. "
                + listing(row)
            )
        yield text, route or ""


def _distinct(path: Path, rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Texts that the agents read alike are one, or a held-out text could be trained on."""
    first: dict[tuple[str, ...], tuple[str, str]] = {}
    for text, route in rows:
        first.setdefault(words_of(text[:_MAX_CHARACTERS]), (text[:_MAX_CHARACTERS], route))
        if len(first) > _MOST:
            raise InputError(f"{path} is over the limit of {_MOST:,} texts. Give a sample of it.")
    if len(first) < _FEWEST:
        counted = f"{len(first)} among its {len(rows):,}" if len(first) < len(rows) else len(first)
        raise InputError(
            f"{path}: training and testing need {_FEWEST} different texts, and it has {counted}."
        )
    if repeats := len(rows) - len(first):
        log.warning("%s: left out %d texts that have the words of an earlier one.", path, repeats)
    limits = f"{MAX_WORDS} words and {_MAX_CHARACTERS:,} characters"
    if full := sum(len(w) == MAX_WORDS or len(t) == _MAX_CHARACTERS for w, (t, _) in first.items()):
        log.warning("%s: only the first %s are read, which %d texts reach.", path, limits, full)
    return list(first.values())
