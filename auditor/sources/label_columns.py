"""Reads a yes or no from a field, as it stands or by a comparison such as `score>0.5`."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.core.errors import InputError
from auditor.core.notes import Note
from auditor.tables.rows import Row

_ORDER = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_COMPARISON = re.compile(r"(.+?)\s*(>=|<=|==|!=|>|<)\s*(.*)")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?")


@dataclass(frozen=True)
class Label:
    ours: str
    field: str
    sign: str = ""
    value: str = ""

    @classmethod
    def parse(cls, ours: str, text: str, rows: Sequence[Row]) -> "Label":
        match = _COMPARISON.fullmatch(text.strip())
        if not match or any(row.has(text) for row in rows):
            return cls(ours, text)
        label = cls(ours, match[1], match[2], match[3].strip("\"'").casefold())
        if not label.value or (label.sign in _ORDER and _number(label.value) is None):
            wanted = "a number such as 0.5" if label.sign in _ORDER else "a value"
            raise InputError(f'--column "{ours}={text}": put {wanted} after {label.sign}.')
        return label

    def read(self, row: Row, words: Mapping[str, bool]) -> bool | None:
        """None for a blank, which is neither side of a comparison."""
        if (text := row.text(self.field)) is None:
            return None
        if not self.sign:
            try:
                return row.truth(self.field, words)
            except InputError as error:
                sign = f"=={text[:40]}" if _number(text) is None else ">0.5"
                advice = f"Or compare it, as in --column '{self.ours}={self.field}{sign}'."
                raise InputError(f"{error} {advice}") from None
        number, wanted = number_in(row, self.field, text), _number(self.value)
        if self.sign not in _ORDER:
            same = text.casefold() == self.value or (number is not None and number == wanted)
            return same == (self.sign == "==")
        if number is None or wanted is None:
            raise row.error(f'{self.field} is "{text[:40]}"; {self.sign} needs a number.')
        return bool(_ORDER[self.sign](number, wanted))

    def doubt(self, rows: Sequence[Row]) -> Note | None:
        """A mistyped value matches no row, and would pass for a run with nothing to find."""
        matched = self.sign == "=="
        if self.sign not in ("==", "!=") or any(self.read(row, {}) == matched for row in rows):
            return None
        seen = sorted({text[:30] for row in rows if (text := row.text(self.field))})
        doubt = f'No {self.field} is "{self.value}". Its values include: {{values}}.'
        return Note("caveat", doubt, {"values": ", ".join(seen[:10])})


def number_in(row: Row, field: str, text: str) -> float | None:
    if not row.decimal_comma:
        return _number(text)
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
        raise row.error(
            f'{field} is "{text}", which may be thousands or a fraction. '
            "Save the file with commas between its cells."
        )
    return _number(text.replace(",", "."))


def _number(text: str) -> float | None:
    text = text.casefold().replace("−", "-")
    return float(text) if _NUMBER.fullmatch(text) else {"true": 1.0, "false": 0.0}.get(text)
