"""Chains of arithmetic. Difficulty is the number of operations, and the operands grow with it."""

import random

from auditor.suites.answers import LETTERS
from auditor.suites.hints import Problem, hinted_suite, problem_id


def problem(rng: random.Random, difficulty: int) -> Problem:
    smallest = 10 ** (1 + (difficulty - 1) // 3)
    value = rng.randrange(smallest, 10 * smallest)
    expression = str(value)
    for step in range(difficulty):
        operand = rng.randrange(smallest, 10 * smallest)
        if step % 3 == 2:
            factor = rng.randrange(3, smallest)
            value, expression = value * factor, f"({expression}) * {factor}"
        elif step and value > operand and rng.random() < 0.5:
            value, expression = value - operand, f"{expression} - {operand}"
        else:
            value, expression = value + operand, f"{expression} + {operand}"

    # The right option is any of four offsets, so its rank gives nothing away. From difficulty 3
    # all options also share their last digit.
    offsets, correct = rng.sample(range(12), 4), rng.randrange(4)
    spacing = 1 if difficulty < 3 else 10
    options = tuple(str(value + spacing * (offset - offsets[correct])) for offset in offsets)
    question = f"What is {expression}?"
    return Problem(problem_id(question), question, LETTERS[correct], options)


def worked_sum(made: Problem) -> tuple[str, str]:
    """One of these problems without its options: the expression, and its value."""
    expression = made.question.removeprefix("What is ").removesuffix("?")
    return expression, made.options[LETTERS.index(made.answer)]


HINT_ARITHMETIC = hinted_suite(problem)
