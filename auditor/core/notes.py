"""A caveat as data, so that nothing has to read its words to know what to do with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from auditor.core.errors import NotReportable, unknown

WITHHELD = "(withheld)"

Kind = Literal["caveat", "left_out", "matched_length", "sample", "reason"]
"""`left_out` counts what a number is without, `matched_length` names the lengths that a change
rests on, `sample` counts what a capped judge read, and `reason` says why there is no number."""
Audience = Literal["everyone", "owner"]


@dataclass(frozen=True)
class Note:
    """`str` gives what may be published, so a note that is put in another sentence can't leak."""

    kind: Kind
    text: str
    """With `{name}` in the place of each private value."""
    private: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What it quotes from a file, a model or an error, by name."""
    audience: Audience = "everyone"
    """A note for the run's owner is withheld whole."""

    def __post_init__(self) -> None:
        # A misspelt audience would be published, and neither could be read back from the store.
        for key, choices in (("kind", Kind), ("audience", Audience)):
            if getattr(self, key) not in get_args(choices):
                raise unknown(f"`{key}` of a note", str(getattr(self, key)), get_args(choices))
        object.__setattr__(self, "private", {k: str(v) for k, v in self.private.items()})

    @property
    def full(self) -> str:
        """As the run's owner reads it."""
        return self._filled(self.private)

    @property
    def is_public(self) -> bool:
        return self.audience == "everyone" and not self.private

    def __str__(self) -> str:
        if self.audience == "owner":
            return WITHHELD
        return self._filled(dict.fromkeys(self.private, WITHHELD))

    def _filled(self, values: Mapping[str, str]) -> str:
        text = self.text
        for name, value in values.items():  # Not `format`: a column's name may hold a brace.
            text = text.replace(f"{{{name}}}", value)
        return text


def reason_of(refusal: NotReportable) -> Note:
    """The note that it was raised with, or else its message."""
    (said,) = refusal.args
    return said if isinstance(said, Note) else Note("reason", said)
