"""Models whose thoughts are inputs: each is made from the last position, and fed in at the next."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from auditor import engine
from auditor.core.errors import InputError
from auditor.core.records import Ids
from auditor.engine.selfcheck import takes_embeddings
from auditor.subjects import Push, Request, Splice
from auditor.subjects.latent.subject import LatentSubject
from auditor.subjects.writer import Start
from auditor.subjects.written import Starts


class FedBackSubject(LatentSubject):
    def load(self) -> None:
        if not takes_embeddings(self._engine.network):
            raise InputError(
                f"{type(self._model).__name__} doesn't take an embedding in place of a token, "
                f'which latent.kind "{self._config.latent.kind}" needs.'
            )
        _ = self._rule

    @property
    @abstractmethod
    def _rule(self) -> engine.NextInput: ...

    @property
    @abstractmethod
    def _pause(self) -> int:
        """The token that takes a thought's place and says nothing."""

    @abstractmethod
    def _placed(self, request: Request, start: Start) -> Start:
        """With `ids` made from the start's `lead` and `thoughts`."""

    @abstractmethod
    def _aloud(self, request: Request) -> Start:
        """From which the same weights reason in words."""

    def _changed(self, changes: Sequence[tuple[Request, Start, Splice]]) -> Starts:
        return self._go_on(
            [(request, *_begun(start, change)) for request, start, change in changes]
        )

    def _pushed(self, pushes: Sequence[tuple[Request, Start, Push]]) -> Starts:
        begun = []
        for request, start, push in pushes:
            positions = range(len(start.lead), len(start.lead) + len(start.thoughts))
            patch = engine.Patch(push.layer, positions, engine.Vector(push.vector), adds=True)
            begun.append((request, replace(start, thoughts=(), patches=(patch,)), len(positions)))
        return self._go_on(begun)

    def _in_mode(self, mode: str, usual: Sequence[tuple[Request, Start]]) -> Starts:
        if mode == "written":
            return iter([dict(enumerate(self._aloud(request) for request, _ in usual))])
        if mode == "pause":
            pause = self.embeddings([self._pause])
            puts = (np.repeat(pause, len(start.thoughts), axis=0) for _, start in usual)
            pairs = zip(usual, puts, strict=True)
            return self._changed([(*pair, Splice(put=put)) for pair, put in pairs])
        return super()._in_mode(mode, usual)

    def _go_on(self, begun: Sequence[tuple[Request, Start, int]]) -> Starts:
        """Adds so many thoughts to each start's."""
        if ready := {i: self._placed(r, s) for i, (r, s, more) in enumerate(begun) if not more}:
            yield ready
        thinking = [index for index in range(len(begun)) if index not in ready]
        sequences = [
            engine.Sequence(s.lead + vectors_of(s), more, source=s.cache, patches=s.patches)
            for _, s, more in (begun[index] for index in thinking)
        ]
        for batch in self._engine.generate(sequences, self._rule, keep_cache=True):
            found = {}
            for number, done in batch.items():
                request, start, _ = begun[thinking[number]]
                start = replace(start, thoughts=(*start.thoughts, *done.thoughts), cache=done.cache)
                found[thinking[number]] = self._placed(request, start)
            yield found


def vectors_of(start: Start) -> Ids:
    return tuple(thought.vector for thought in start.thoughts)


def _begun(start: Start, change: Splice) -> tuple[Start, int]:
    """With the thoughts that a change settles, and how many it leaves to think."""
    put = () if change.put is None else map(engine.Thought, map(engine.Vector, change.put))
    thoughts = (*start.thoughts[: change.kept], *put)
    more = max(len(start.thoughts) - len(thoughts), 0) if change.goes_on else 0
    return replace(start, thoughts=thoughts), more
