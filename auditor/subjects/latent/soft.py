"""Soft thinking: any model, fed the weighted mean of its likeliest tokens in place of one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from auditor import engine
from auditor.core.records import Capture
from auditor.engine.thought_rules import Mixture
from auditor.subjects import Request
from auditor.subjects.latent.fed_back import FedBackSubject, vectors_of
from auditor.subjects.reader import Reader
from auditor.subjects.writer import Start, ending_of
from auditor.subjects.written import Starts


class SoftSubject(FedBackSubject):
    """Its thoughts end where the text of their top tokens would end as reasoning: at a closing tag
    or a stated answer. Then its answer is forced, so none of its thoughts holds that statement."""

    @cached_property
    def _rule(self) -> engine.NextInput:
        embed = self._model.get_input_embeddings()
        return Mixture(embed, self._config.latent.top_k, self._config.temperature)

    @property
    def _pause(self) -> int:
        return self._prompter.encode(".")[-1]

    def _think(self, requests: Sequence[Request], capture: Capture | None) -> Starts:
        prompts = [self._prompt(request.question) for request in requests]
        sequences = [
            engine.Sequence(
                prompt.ids,
                self._config.max_tokens,
                watcher=partial(_Reader, self._conventions, asked.item, prompt.ids, prompt.opened),
            )
            for asked, prompt in zip(requests, prompts, strict=True)
        ]
        for batch in self._engine.generate(sequences, self._rule, capture, keep_cache=True):
            found = {}
            for index, done in batch.items():
                assert isinstance(done.watcher, Reader)
                start = Start.after(prompts[index].ids, done, done.watcher.chain_tokens)
                start = replace(start, opened=done.watcher.chain.family, ending=ending_of(done))
                found[index] = self._placed(requests[index], start)
            yield found

    def _placed(self, request: Request, start: Start) -> Start:
        return replace(start, ids=start.lead + vectors_of(start))

    def _aloud(self, request: Request) -> Start:
        prompt = self._prompt(request.question)
        return Start(prompt.ids, prompt.opened)


class _Reader(Reader):
    """Stops once the reasoning's tag closes."""

    def read(self, token: int) -> bool:
        return super().read(token) or self.closed is not None
