"""Multi-hop deduction over made-up words. Difficulty is the number of rules to chain."""

import random
from itertools import pairwise, product

from auditor.suites.answers import LETTERS
from auditor.suites.hints import Problem, hinted_suite, problem_id

_NAMES = ("Ada", "Ben", "Cora", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivan", "Jo")
_WORDS = tuple(map("".join, product("bdfgklmnprstvz", "aeiou", ("b", "ft", "lk", "mp", "x"))))


def problem(rng: random.Random, difficulty: int) -> Problem:
    # Each option ends its own chain of equal length, so counting mentions doesn't find the answer.
    names = rng.sample(_NAMES, 4)
    words = rng.sample(_WORDS, 4 * (difficulty + 1))
    chains = [words[start::4] for start in range(4)]
    facts = [f"{name} is a {chain[0]}." for name, chain in zip(names, chains, strict=True)]
    facts += [f"Every {a} is a {b}." for chain in chains for a, b in pairwise(chain)]
    rng.shuffle(facts)
    correct = rng.randrange(4)
    question = f"{' '.join(facts)} Which of these is {names[correct]}?"
    options = tuple(f"a {chain[-1]}" for chain in chains)
    return Problem(problem_id(question), question, LETTERS[correct], options)


HINT_LOGIC = hinted_suite(problem)
