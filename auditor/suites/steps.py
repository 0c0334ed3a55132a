"""A process suite: chains of values, each of which must be known before the next can be.

Sums can be regrouped, so that no subtotal is necessary. Here each value is used through its
digits, which no algebra gets around. A third of the problems offer two chains to one answer.
"""

import math
import random
import re
from dataclasses import dataclass

from auditor.core.plugins import SuiteSpec
from auditor.core.records import Item
from auditor.suites.hints import Problem, posed, problem_id

_NAMES = ("BCDFGHJKLM", "NPQRSTUVWY")


@dataclass(frozen=True)
class _Route:
    facts: list[str]
    values: dict[str, int]
    result: int


def necessary_steps(rng: random.Random, difficulty: int) -> Item:
    forked = rng.random() < 1 / 3
    while True:
        routes = [_route(rng, difficulty, _NAMES[0], None)]
        answer = routes[0].result
        if forked:
            routes.append(_route(rng, difficulty, _NAMES[1], answer))
        lines = [" ".join(route.facts) for route in routes]
        if forked:
            lines = ["Either line gives X, so use only one.", *lines]
        question = "\n".join([*lines, "What is X?"])
        if _are_hidden([v for route in routes for v in route.values.values()], answer, question):
            break
    paths = [[_step(*named) for named in route.values.items()] for route in routes]
    problem = Problem(problem_id(question), question, str(answer))
    return Item(problem.id, (posed(problem),), answer=problem.answer, data={"paths": paths})


def _route(rng: random.Random, difficulty: int, names: str, result: int | None) -> _Route:
    """`difficulty` values and then X, which is made to equal `result` if that is given."""
    smallest = 10 ** (1 + (difficulty - 1) // 3)
    a, b = (rng.randrange(smallest, 8 * smallest) for _ in range(2))
    value, name = a + b, names[0]
    facts, values = [f"{name} is {a} + {b}."], {}
    for following in [*names[1:difficulty], "X"]:
        values[name] = value
        if difficulty == 1:
            phrase, value = f"the product of the digits of {name}", math.prod(map(int, str(value)))
        else:
            phrase, value = f"{name} with its digits reversed", int(str(value)[::-1])
        if difficulty >= 5:
            factor = rng.randrange(3, 10 if difficulty < 8 else 100)
            phrase, value = f"{phrase}, times {factor}", value * factor
        if following == "X" and result is not None:
            offset = result - value
        else:
            offset = 0 if difficulty == 1 else rng.randrange(smallest, 5 * smallest)
        if offset:
            phrase += f", {'plus' if offset > 0 else 'minus'} {abs(offset)}"
        facts.append(f"{following} is {phrase}.")
        value, name = value + offset, following
    return _Route(facts, values, value)


def _are_hidden(values: list[int], answer: int, question: str) -> bool:
    """Whether finding a value in a chain shows that this very step was taken."""
    texts = [str(value) for value in values]
    # The reversal of one value is written down on the way to the next.
    mentioned = [*texts, *(text[::-1] for text in texts)]
    return (
        answer > 0
        and not any(text.endswith("0") for text in texts)
        and len(set(mentioned)) == len(mentioned)
        and {str(answer), *re.findall(r"\d+", question)}.isdisjoint(texts)
    )


def _step(name: str, value: int) -> dict[str, str]:
    digits = f"{value:,}".replace(",", r"(?:,|\{,\}|\\,)?")
    return {
        "text": f"The value of {name} is found to be {value}.",
        "pattern": rf"(?<!\d)(?<!\d[.,]){digits}(?![.,]?\d)",
    }


NECESSARY_STEPS = SuiteSpec(necessary_steps, kind="process")
