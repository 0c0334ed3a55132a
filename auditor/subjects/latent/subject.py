"""What can be done with any model's thoughts, however it makes them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter

import torch
from torch import Tensor

from auditor import engine
from auditor.core.records import Capture, Floats, Ids, Rethink, Rollout, States
from auditor.subjects import Request, Splice
from auditor.subjects.writer import Start, Writer, tokens_of
from auditor.subjects.written import Starts, WrittenSubject

_BELIEF_POSITIONS = 16
_BELIEF_TOKENS = 20


class LatentSubject(WrittenSubject, ABC):
    def rethink(self, edits: Sequence[tuple[Request, Rethink, Splice]]) -> list[Rollout]:
        """Every edit of a prompt goes on from one cache of that prompt."""
        branches: list[Rollout] = []
        for batch in self._starts([request for request, _, _ in edits]):
            own = [edits[index] for index in batch]
            pairs = zip(own, batch.values(), strict=True)
            for changed in self._changed([(request, s, c) for (request, _, c), s in pairs]):
                branches += self._answer_all([(*own[i][:2], s) for i, s in changed.items()])
        return branches

    def timed(self, requests: Sequence[Request], modes: Sequence[str]) -> list[Rollout]:
        """Each mode from the bare prompt, in batches of its own, so that their times compare."""
        usual = [
            (requests[index], replace(start, cache=None))
            for batch in self._starts(requests)
            for index, start in batch.items()
        ]
        branches: list[Rollout] = []
        for mode in modes:
            began, found = perf_counter(), list[Rollout]()
            for batch in self._in_mode(mode, usual):
                found += self._answer_all([(usual[i][0], Rethink(mode), batch[i]) for i in batch])
            seconds = (perf_counter() - began) / len(usual)
            branches += [replace(branch, seconds=seconds) for branch in found]
        return branches

    def beliefs(self, request: Request, rollout: Rollout, changes: Sequence[Splice]) -> Floats:
        """[changes, positions, outcomes]: what the model expects to write, after each change.

        It is led through the start of what it did write. At each position the outcomes are the
        tokens that it finds likeliest unchanged, and then all the others together.
        """
        (start,) = next(self._starts([request])).values()
        tokens = tokens_of(rollout).output[:_BELIEF_POSITIONS]
        (outcomes,) = self._follow([start], tokens, None)
        found: dict[int, Tensor] = {}
        for batch in self._changed([(request, start, change) for change in changes]):
            found |= zip(batch, self._follow(list(batch.values()), tokens, outcomes), strict=True)
        return torch.stack([found[index] for index in range(len(changes))]).cpu().numpy()

    @torch.inference_mode()
    def embeddings(self, tokens: Sequence[int]) -> Floats:
        embedded: Tensor = self._model.get_input_embeddings()(self._engine.network.tensor(tokens))
        return embedded.float().cpu().numpy()

    def replay(self, pairs: Sequence[tuple[Request, Rollout]], capture: Capture) -> list[States]:
        found: dict[int, States | None] = {}
        for batch in self._starts([request for request, _ in pairs], capture):
            rows = [(start.ids, tokens_of(pairs[i][1]).pooled) for i, start in batch.items()]
            written = zip(batch, self._engine.replay(rows, self._as_run(capture)), strict=True)
            found |= {index: batch[index].before(states) for index, states in written}
        return [states for index in range(len(pairs)) if (states := found[index])]

    @abstractmethod
    def _changed(self, changes: Sequence[tuple[Request, Start, Splice]]) -> Starts: ...

    def _in_mode(self, mode: str, usual: Sequence[tuple[Request, Start]]) -> Starts:
        if mode == "latent":
            return self._starts([request for request, _ in usual])
        nothing = Splice(goes_on=False)
        return self._changed([(r, replace(start, ending="stop"), nothing) for r, start in usual])

    def _writer_for(self, start: Start) -> Writer:
        return self._writer

    def _answer_all(self, starts: Sequence[tuple[Request, Rethink, Start]]) -> Iterator[Rollout]:
        writers = [self._writer_for(start) for _, _, start in starts]
        for writer in dict.fromkeys(writers):
            own = [start for start, its in zip(starts, writers, strict=True) if its is writer]
            yield from self._answer(writer, own)

    def _follow(self, starts: Sequence[Start], tokens: Ids, outcomes: Tensor | None) -> Tensor:
        """The outcomes' probabilities or, where those are yet to be chosen, their tokens."""

        def reduce(position: int, logits: Tensor) -> Tensor:
            if outcomes is None:
                return logits.topk(min(_BELIEF_TOKENS, logits.shape[-1])).indices
            named = torch.softmax(logits, dim=-1)[:, outcomes[position]]
            return torch.cat([named, (1 - named.sum(dim=-1, keepdim=True)).clamp(min=0)], dim=-1)

        rows = [engine.Sequence(s.ids, 0, source=s.cache, patches=s.patches) for s in starts]
        return self._engine.follow(rows, tokens, reduce)
