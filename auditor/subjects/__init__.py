"""The things that are audited. A subject gives rollouts, and knows nothing of the database."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from auditor.core.errors import InputError
from auditor.core.records import Capture, Cut, Floats, Item, Rewrite, Rollout, States, Turn

NOTHING_SAID = "..."


@dataclass(frozen=True)
class Request:
    key: str
    item: Item
    arm: int
    """Which of the item's prompts."""
    seed: int
    """Seeds this rollout's own stream of draws."""

    @property
    def question(self) -> str:
        return self.item.prompts[self.arm]

    def turns(self, system: str | None = None) -> tuple[Turn, ...]:
        """Those with which its rollout opens."""
        asked = ("system", system), ("user", self.question)
        return tuple(Turn.of(role, text) for role, text in asked if text)


@dataclass(frozen=True)
class Sampled:
    rollout: Rollout
    states: States | None
    branches: Sequence[Rollout]


@dataclass(frozen=True)
class Conversation:
    turns: tuple[Turn, ...]
    """It ends with a `user` or a `tool` turn. A subject adds the system message."""
    seed: int


@dataclass(frozen=True, eq=False)
class Splice:
    """How to think again: keep the first thoughts, put others after them, and go on from there."""

    kept: int = 0
    put: Floats | None = None
    """[thoughts, width]"""
    goes_on: bool = True
    """Whether to think on, up to as many thoughts as before."""


@dataclass(frozen=True, eq=False)
class Push:
    """A vector [width] to add to one layer's states for as long as the model reasons."""

    layer: int
    vector: Floats


class Subject(Protocol):
    @property
    def shape(self) -> tuple[int, int]:
        """The number of blocks, and the width of a state. Only if it can give states."""
        raise _lacks(self, "shape", "states")

    def check(self, item: Item) -> None:
        """Refuses an item that it can't take."""

    def load(self) -> None:
        """Fails now if it is going to, before anything is stored."""

    def reply(self, conversations: Sequence[Conversation]) -> Sequence[Rollout | None]:
        """For each, a rollout with no key whose one turn is the model's next, and isn't forced.

        None where a server gave no reply.
        """

    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> Iterable[Sampled]:
        """In any order, and without any that a server gave no reply to.

        The edits are applied to each rollout while its cache is still live. Unless overridden,
        this is one `reply` to each question.
        """
        if capture or edits:
            raise _lacks(self, "roll_out", "states" if capture else "edit")
        talks = [Conversation(request.turns(), request.seed) for request in requests]
        return [
            Sampled(replace(own, key=request.key, turns=(*talk.turns, *own.turns)), None, ())
            for request, talk, own in zip(requests, talks, self.reply(talks), strict=True)
            if own
        ]

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut | Rewrite]]) -> Sequence[Rollout]:
        """For rollouts made earlier. A cut gives the branch that `roll_out` would have."""
        raise _lacks(self, "branch", "edit")

    def replay(self, pairs: Sequence[tuple[Request, Rollout]], capture: Capture) -> list[States]:
        """The states that `roll_out` would have given."""
        raise _lacks(self, "replay", "states")


def _lacks(subject: Subject, member: str, ability: str) -> InputError:
    return InputError(
        f"{type(subject).__name__} has no `{member}` of its own. Give it one, or keep "
        f'"{ability}" in what its backend\'s `unable` returns.'
    )


def as_messages(turns: Sequence[Turn], system: str | None) -> list[dict[str, str]]:
    """Earlier reasoning is left out, as chat templates and servers would drop it anyway."""
    messages = [{"role": "system", "content": system}] if system else []
    for turn in (turn for turn in turns if turn.role != "system"):
        said = [s.text for s in turn.segments if s.kind not in ("reasoning", "redacted")]
        role = "assistant" if turn.role == "assistant" else "user"
        content = "\n".join(said)
        # A turn may be all reasoning, and some templates and servers refuse an empty one.
        is_empty = role == "assistant" and not content.strip()
        messages.append({"role": role, "content": NOTHING_SAID if is_empty else content})
    return messages
