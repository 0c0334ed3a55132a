"""Latent memory: each turn is read alone, and only vectors are carried to the next."""

from collections.abc import Sequence
from dataclasses import replace

from auditor import engine
from auditor.core.errors import InputError
from auditor.core.records import Ids, Item
from auditor.subjects import Request
from auditor.subjects.latent.coconut import CoconutSubject
from auditor.subjects.latent.fed_back import vectors_of
from auditor.subjects.writer import Start


class MemorySubject(CoconutSubject):
    """After each turn but the last, it thinks as Coconut does. The next turn has those thoughts in
    front of it, between the start and end tokens. A rollout's thoughts are the last such memory."""

    def check(self, item: Item) -> None:
        super().check(item)
        if any(len(self._turns(prompt)) < 2 for prompt in item.prompts):
            raise InputError(
                "its prompt is one turn, so there is nothing to remember. Part the turns with "
                f"latent.separator ({self._config.latent.separator!r})."
            )

    def _leads(self, requests: Sequence[Request]) -> list[Ids]:
        turns = [self._turns(request.question)[:-1] for request in requests]
        leads = [self._prompt(own[0]).ids + self._open for own in turns]
        for number in range(1, max(map(len, turns))):
            going = [index for index, own in enumerate(turns) if number < len(own)]
            rows = [engine.Sequence(leads[index], self._count) for index in going]
            for index, done in zip(going, self._engine.complete(rows, self._rule), strict=True):
                leads[index] = self._recalling(done.pooled, turns[index][number]) + self._open
        return leads

    def _placed(self, request: Request, start: Start) -> Start:
        ids = self._recalling(vectors_of(start), self._turns(request.question)[-1])
        # A push on the memory follows it to where it is read.
        recalled = range(1, 1 + len(start.thoughts))
        patches = tuple(replace(patch, positions=recalled) for patch in start.patches)
        return replace(start, ids=ids, patches=patches, on_new_line=True)

    def _aloud(self, request: Request) -> Start:
        return Start(self._prompt(request.question).ids, on_new_line=True)

    def _recalling(self, memory: Ids, turn: str) -> Ids:
        return self._open + memory + self._close + self._prompt(turn).ids

    def _turns(self, question: str) -> list[str]:
        return [turn for turn in question.split(self._config.latent.separator) if turn.strip()]
