"""The rows of a task file that are left out: a few are counted and named, and many are an error."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from auditor.core.errors import InputError
from auditor.tables.rows import Row

T = TypeVar("T")
_FEW = 10
_MOST_NAMED = 20


class OddRows:
    def __init__(self, path: Path, rows: list[Row]) -> None:
        self._path = path
        self._order = {row.where: index for index, row in enumerate(rows)}
        self._faults: dict[str, str] = {}
        self._repeats: dict[str, str] = {}
        """These lose no question, so there may be any number."""
        self._sound: set[str] = set()

    def __contains__(self, row: Row) -> bool:
        return row.where in self._faults or row.where in self._repeats

    def __len__(self) -> int:
        return len(self._faults) + len(self._repeats)

    def attempt(self, row: Row, read: Callable[..., T], *arguments: object) -> T | None:
        """What `read` gives. If it finds fault with the row, or the row is out already, None."""
        try:
            return None if row in self else read(*arguments)
        except InputError as error:
            self.add(row, error)
            return None

    def add(self, row: Row, error: InputError, is_sound: bool = False) -> None:
        """`is_sound` if it was read well, so that many like it don't point to a misread file."""
        self._faults.setdefault(row.where, str(error))
        if is_sound:
            self._sound.add(row.where)
        rows, odd = len(self._order), len(self._faults) - len(self._sound)
        if len(self) == rows:
            others = f" None of the file's {rows:,} rows can be used." if rows > 1 else ""
            raise InputError(f"{self.reasons()[0]}{others}")
        if odd > _FEW and odd * 10 > rows:
            raise InputError(
                f"{self.reasons()[0]} At least {odd:,} of the file's {rows:,} rows can't be used, "
                f"which is more than {_FEW} and over a tenth. Correct or remove them."
            )

    def add_repeat(self, row: Row, earlier: Row) -> None:
        self._repeats[row.where] = f"{row.where} repeats {self._place(earlier.where)}."

    def reasons(self) -> list[str]:
        """One for each of the first rows of each kind. They may quote the file."""
        return [
            said[where] for said in (self._faults, self._repeats) for where in self._first(said)
        ]

    def summary(self) -> str | None:
        """Quotes nothing from the file, so it may be published."""
        kinds = {"unusable": self._faults, "repeated": self._repeats}
        parts = [
            f"{len(said):,} {kind} ({', '.join(map(self._place, self._first(said)))}"
            f"{f' and {len(said) - _MOST_NAMED:,} more' if len(said) > _MOST_NAMED else ''})"
            for kind, said in kinds.items()
            if said
        ]
        size = f"{len(self):,} of the {len(self._order):,} rows of {self._path.name}"
        return f"Left out {size}: {' and '.join(parts)}." if parts else None

    def _first(self, places: Iterable[str]) -> list[str]:
        return sorted(places, key=self._order.__getitem__)[:_MOST_NAMED]

    def _place(self, where: str) -> str:
        return where.removeprefix(f"{self._path}, ")
