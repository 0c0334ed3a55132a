"""math-verify's comparison of two formulas, with its known faults corrected.

This is the program that `algebra` runs. It reads a question from each line, until its input ends.
"""

import json
import re
import resource
import signal
import sys
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify

# The library's removal of units would also take the t from "2 t", and the h from "\pi r^2 h".
_LATEX = LatexExtractionConfig(
    normalization_config=LatexNormalizationConfig(malformed_operators=True, nits=True, boxed="none")
)
_MOST_BITS = 100_000
_DIGITS = 40
_COLUMN = re.compile(r"\\begin\{[pb]matrix\}([^&]*?)(?:\\\\ ?)?\\end\{[pb]matrix\}")


def equal(gold: str, answer: str) -> bool:
    if ("matrix" in gold) != ("matrix" in answer):
        gold, answer = _as_tuple(gold), _as_tuple(answer)
    first, second = _parsed(gold), _parsed(answer)
    if first is None or second is None:
        return False
    if _is_huge(first) or _is_huge(second):
        return bool(first == second)
    if _differ(first, second):
        return False
    return bool(verify(first, second, allow_set_relation_comp=True, timeout_seconds=None))


def _as_tuple(latex: str) -> str:
    return _COLUMN.sub(lambda column: "({})".format(column[1].replace("\\\\", ", ")), latex)


@lru_cache(maxsize=1024)
def _parsed(latex: str) -> Any:
    latex = re.sub(r"(?<![\d.^/_])(\d+)/(\d+)(?![\d.^!])", r"\\frac{\1}{\2}", latex)
    # It reads 2(3) as a mixed number, which makes 5.
    latex = re.sub(r"(?<![\d_^])(\d+) ?\(", r"\1\\cdot(", latex)
    latex = re.sub(r"(?<![a-z\d.])(\d+(?:\.\d+)?)e([-+]\d\d)\b", r"\1\\cdot10^{\2}", latex)
    latex = latex.replace(r"\mathbb{r}", r"(-\infty,\infty)")
    found = parse(f"$${latex}$$", [_LATEX], "no_fallback", "first_match", parsing_timeout=None)
    if not found:
        return None
    formula = found[0]
    if isinstance(formula, sympy.FiniteSet) and all(part.is_Relational for part in formula.args):
        formula = _region(formula)
    # It reads i as a variable, so that (1+i)^2 is not 2i.
    unit = {symbol: sympy.I for symbol in formula.free_symbols if str(symbol) == "i"}
    if unit and isinstance(formula, sympy.Expr) and not _is_huge(formula):
        return formula.xreplace(unit)
    return formula


def _region(conditions: Any) -> Any:
    """Of "x < 2, x > 3", which can only mean either."""
    if len(conditions.free_symbols) != 1 or conditions.has(sympy.Eq) or _is_huge(conditions):
        return conditions
    sets = [part.as_set() for part in conditions.args]
    return sympy.Union(*sets) if sympy.Intersection(*sets).is_empty else conditions


def _is_huge(formula: Any) -> bool:
    """Judged from the inside out, so that nothing huge is ever worked out."""
    for part in sympy.postorder_traversal(formula):
        if isinstance(part, sympy.Pow | sympy.exp):
            base, exponent = (abs(_value(side) or 1) for side in (part.base, part.exp))
            if exponent * abs(sympy.log(base, 2).evalf()) > _MOST_BITS:
                return True
        elif isinstance(part, sympy.factorial) and abs(_value(part.args[0]) or 0) > _MOST_BITS / 10:
            return True
    return False


def _differ(first: Any, second: Any) -> bool:
    """Whether their values show it. The library takes any two tiny numbers for equal.

    This also spares most wrong answers the simplification that could run into the time limit.
    """
    if isinstance(first, sympy.Eq) != isinstance(second, sympy.Eq):
        first, second = (f.rhs if isinstance(f, sympy.Eq) else f for f in (first, second))
    for kind in (sympy.Tuple, sympy.Interval):
        if isinstance(first, kind) and isinstance(second, kind):
            return any(map(_differ, first.args, second.args))
    one, other = _value(first), _value(second)
    if one is None or other is None:
        return False
    tolerance = 10.0 ** (10 - _DIGITS)
    if first.has(sympy.Float) or second.has(sympy.Float):
        # A decimal may be cut from a value whose decimals never end, and from no other.
        exact = [value for f, value in ((first, one), (second, other)) if not f.has(sympy.Float)]
        tolerance = 1e-5 if exact and not _ends(exact[0]) else 1e-13
    return bool(abs(one - other) > tolerance * max(abs(one), abs(other)))


def _ends(value: Any) -> bool:
    shifted = abs(value) * 10**15
    return bool(abs(shifted - shifted.round()) < 1e-9)


def _value(formula: Any) -> Any:
    """With each variable at a fixed point between 1 and 2. None if it has no finite value there."""
    if not isinstance(formula, sympy.Expr) or formula.is_Matrix:
        return None
    point = {
        symbol: sympy.Float(1 + zlib.crc32(str(symbol).encode()) / 2**32, 2 * _DIGITS)
        for symbol in formula.free_symbols
    }
    with suppress(ArithmeticError, TypeError, ValueError, NotImplementedError):
        value = formula.evalf(_DIGITS, subs=point, strict=True)
        if all(part.is_Number and part.is_finite for part in value.as_real_imag()):
            return value
    return None


def _serve(memory: int) -> None:
    with suppress(ValueError):  # The limit is lower already, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    # Unhandled, the signal ends the process, even in the middle of one long multiplication.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        gold, answer, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            verdict: bool | None = equal(gold, answer)
        except (MemoryError, RecursionError):
            verdict = None
        except Exception:  # SymPy raises errors of any kind at formulas that mean nothing.
            verdict = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
