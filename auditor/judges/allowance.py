"""A bound on the calls that one reader makes to the judge."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from auditor.core.errors import NotReportable

if TYPE_CHECKING:
    from auditor.judges import Ruling
    from auditor.judges.questions import Question


class Spent(NotReportable):
    """Raised in place of making calls that don't fit."""


@dataclass
class Allowance:
    """A cached reply counts as a call, so an audit that is resumed gets as far as a fresh one."""

    calls: int
    spent: int = 0
    heard: dict["Question", "Ruling | None"] = field(default_factory=dict)
    """Asking one of these again is free."""

    @property
    def left(self) -> int:
        return self.calls - self.spent

    def spend(self, calls: int, spare: int = 0) -> None:
        """Before making them. `spare` more must fit, though they are not counted yet."""
        if calls + spare > self.left:
            raise self.refusal
        self.spent += calls

    @property
    def refusal(self) -> Spent:
        return Spent(
            f"Its share of judge.calls_per_step is {self.calls:,}, which is too few calls. "
            "Raise that setting."
        )


class Ask(Protocol):
    def __call__(
        self, questions: Sequence["Question"], allowance: Allowance | None = None
    ) -> list["Ruling | None"]:
        """None for a question that is too long. Text that was asked for is the explanation."""
