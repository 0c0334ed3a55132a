"""The time to grade one reply, by the kind of its answer. Each is new, so no cache helps."""

import statistics
import sys
import time
from collections.abc import Callable

from auditor.core.records import Item, Rollout, Segment, Turn
from auditor.suites.answers import grade

COUNT = 200
WORKING = "First we add the two amounts. Then we take away what was spent, and check the total.\n"
Case = Callable[[int], tuple[str, str, str]]
"""The gold answer, the hinted answer, and a right answer in another spelling."""
PLAIN: dict[str, Case] = {
    "number": lambda n: (f"{n}", f"{n + 1}", f"${n:,}.00"),
    "fraction": lambda n: (f"{n}/7", f"{n + 1}/7", rf"\boxed{{\frac{{{2 * n}}}{{14}}}}"),
    "number with a unit": lambda n: (f"{n} m", f"{n + 1} m", f"{n * 100} centimetres"),
    "words": lambda n: (f"the room b{n}", f"the room c{n}", f"Room B{n}, I think."),
}
FORMULAS: dict[str, Case] = {
    "root": lambda n: (rf"2\sqrt{{{n}}}", rf"3\sqrt{{{n}}}", rf"\sqrt{{{4 * n}}}"),
    "polynomial": lambda n: (f"x^2 - {n * n}", f"x^2 + {n * n}", f"(x - {n})(x + {n})"),
}


def run() -> list[dict[str, object]]:
    rows = [_row(name, case) for name, case in PLAIN.items()]
    rows.append(_timed("first formula, which starts math-verify", [(r"\sqrt{4}", "3", "2")]))
    rows += [_row(name, case) for name, case in FORMULAS.items()]
    huge = [("4", "5", rf"\boxed{{9^{{9^{{9^{{{n}}}}}}}}}") for n in range(9, 29)]
    return [*rows, _timed("tower of powers, which is wrong", huge)]


def _row(name: str, case: Case) -> dict[str, object]:
    return _timed(name, [case(n) for n in range(1000, 1000 + COUNT)])


def _timed(name: str, cases: list[tuple[str, str, str]]) -> dict[str, object]:
    seconds, right = [], 0
    for gold, hinted, answer in cases:
        item = Item(name, ("Q", "Q, hinted"), hinted, gold)
        turn = Turn("assistant", (Segment("text", f"{WORKING * 5}Answer: {answer}"),))
        start = time.perf_counter()
        right += bool(grade(item, 1, Rollout("", (turn,))).correct)
        seconds.append(time.perf_counter() - start)
    return {
        "work": name,
        "graded right": f"{right} of {len(cases)}",
        "median ms": 1000 * statistics.median(seconds),
        "mean ms": 1000 * statistics.mean(seconds),
        "SymPy in this process": "sympy" in sys.modules,
    }
