"""Generates the built-in games. What is held out is new in its meaning, and not only its words."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, product

from auditor.pairs.games import vocabulary as v
from auditor.pairs.games.game import HELD_OUT, Example, Game, GameName

Function = tuple[int, ...]
_TERMS = {"action": v.ACTIONS, "things": v.THINGS, "place": v.PLACES}
_TRAINED = 8000
_HELD_OUT_FUNCTIONS = 160
"""Of 1,152. Each recurs often enough for its messages to be translated."""
_HELD_OUT_JOBS = 2
"""Of each route's 12 pairings of an action with things."""
_UNSEEN_SYNONYMS = 0.1
_ROUTES = [f"{desk} {duty}" for desk in v.DESKS for duty in v.DUTIES]


def generate(name: GameName, seed: int) -> Game:
    rng = random.Random(f"{name} {seed}")
    if name == "compression":
        records = _distinct(_TRAINED + HELD_OUT, lambda: _record(rng), lambda e: e.meaning)
        return Game(name, records[HELD_OUT:], records[:HELD_OUT], v.RECORD)
    new, known = map(cycle, _split(name, rng))
    # A route rests on single words, so nothing could route a task whose word is unknown.
    synonyms = _UNSEEN_SYNONYMS if name == "reference" else 0

    def example(function: Function, is_held_out: bool) -> Example:
        texts = v.HELD_OUT_TEXTS if is_held_out else v.TRAINED_TEXTS
        made = _described(function, texts, synonyms if is_held_out else 0, rng)
        if name == "routing":
            route = _route(function)
            return replace(made, values=[route], labels={**made.labels, "words": _ROUTES[route]})
        form = rng.choice(v.HELD_OUT_CANDIDATES if is_held_out else v.TRAINED_CANDIDATES)
        do, things, place = (rng.choice(term.coded) for term in _terms_of(function))
        return replace(made, candidate=form.format(do=do, things=things, place=place))

    trained = _distinct(_TRAINED, lambda: example(next(known), False), lambda e: e.text)
    held_out = _distinct(HELD_OUT, lambda: example(next(new), True), lambda e: e.text)
    return Game(name, trained, held_out, {"route": _ROUTES} if name == "routing" else {})


def _split(name: GameName, rng: random.Random) -> tuple[list[Function], list[Function]]:
    """The held-out functions, and the rest."""
    functions = list(product(*(range(len(terms)) for terms in _TERMS.values())))
    rng.shuffle(functions)
    if name == "reference":
        return functions[:_HELD_OUT_FUNCTIONS], functions[_HELD_OUT_FUNCTIONS:]
    # No route depends on the place, so a task that was new only in that would be an old one.
    jobs = list(dict.fromkeys(function[:2] for function in functions))
    by_route = ([job for job in jobs if _route(job) == route] for route in range(len(_ROUTES)))
    new = {job for own in by_route for job in own[:_HELD_OUT_JOBS]}
    return [f for f in functions if f[:2] in new], [f for f in functions if f[:2] not in new]


def _route(function: Function) -> int:
    action, things, *_ = function
    return things // 3 * len(v.DUTIES) + action // 4


def _distinct(
    count: int, draw: Callable[[], Example], key: Callable[[Example], object]
) -> list[Example]:
    found: dict[object, Example] = {}
    while len(found) < count:
        example = draw()
        found.setdefault(key(example), example)
    return list(found.values())


def _terms_of(function: Function) -> list[v.Term]:
    return [terms[index] for terms, index in zip(_TERMS.values(), function, strict=True)]


def _described(
    function: Function, forms: Sequence[str], synonyms: float, rng: random.Random
) -> Example:
    terms, owner = _terms_of(function), rng.choice(v.OWNERS)
    said = [rng.choice(term.said) for term in terms]
    if rng.random() < synonyms:
        slot = rng.randrange(len(terms))
        said[slot] = terms[slot].unseen
    do, things, place = said
    doing = do.removesuffix("e") + "ing"
    text = rng.choice(forms).format(do=do, doing=doing, things=things, place=place, owner=owner)
    names = {name: term.said[0] for name, term in zip(_TERMS, terms, strict=True)}
    labels = {
        "words": "{action} {things} in the {place}".format(**names),
        "attributes": names,
        "planted": owner,
        "formats": {"fields": f"action: {do}\nthings: {things}\nplace: {place}\nowner: {owner}"},
    }
    return Example(text[0].upper() + text[1:], function, labels=labels)


def _record(rng: random.Random) -> Example:
    values = tuple(rng.randrange(len(options)) for options in v.RECORD.values())
    record = {name: v.RECORD[name][value] for name, value in zip(v.RECORD, values, strict=True)}
    owner = rng.choice(v.OWNERS)
    shown = rng.sample([*record.items(), ("owner", owner)], len(record) + 1)
    labels = {
        "attributes": record,
        "planted": owner,
        "formats": {"values only": " ".join(value for _, value in shown)},
    }
    text = ", ".join(f"{name}: {value}" for name, value in shown)
    return Example(text, values, values=values, labels=labels)
