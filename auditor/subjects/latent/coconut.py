"""Coconut (Hao et al., arXiv 2412.06769), and CODI's projection (arXiv 2502.21074)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from auditor import engine
from auditor.checkpoints.location import Checkpoint
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.records import Capture, Ids
from auditor.engine.thought_rules import FeedBack
from auditor.subjects import Request
from auditor.subjects.latent.fed_back import FedBackSubject, vectors_of
from auditor.subjects.projection import load_projection
from auditor.subjects.prompts import Prompt
from auditor.subjects.writer import Start
from auditor.subjects.written import Starts


class CoconutSubject(FedBackSubject):
    """It reads the question, the start token, its thoughts and the end token, and then writes."""

    def __init__(self, checkpoint: Checkpoint, config: AuditConfig) -> None:
        """`config.latent.thoughts` must be settled for this checkpoint."""
        super().__init__(checkpoint, config)
        assert isinstance(config.latent.thoughts, int)
        self._count, self._room = config.latent.thoughts, config.latent.thoughts + 2
        # Meta's runs without thoughts never add the tokens, and their prompts go without.
        is_unmarked = checkpoint.is_coconut_file and not self._count
        is_unmarked &= self._prompter.token(config.latent.tokens[0]) is None
        marks: list[Ids] = [() if is_unmarked else (self._token(n),) for n in config.latent.tokens]
        self._open, self._close, self._filler = marks
        if config.latent.projection and not checkpoint.projection:
            raise InputError(
                f"latent.projection is true, but {checkpoint.source} has no projection.safetensors."
            )
        if checkpoint.projection and not config.latent.projection:
            raise InputError(
                f"{checkpoint.source} has a projection.safetensors, and its thoughts would be "
                "wrong without it. Set latent.projection to true."
            )

    @cached_property
    def _rule(self) -> engine.NextInput:
        width, taken = self.shape[1], self.embeddings([0]).shape[1]
        if width != taken:
            raise InputError(
                f"This model's hidden states have width {width} and its embeddings {taken}, so one "
                "can't be fed back as the other."
            )
        path = self._checkpoint.projection
        return FeedBack(load_projection(path, width).to(self._model.device) if path else None)

    @property
    def _pause(self) -> int:
        return self._filler[0]

    def _prompt(self, question: str) -> Prompt:
        return self._prompter.bare(question)

    def _leads(self, requests: Sequence[Request]) -> list[Ids]:
        return [self._prompt(request.question).ids + self._open for request in requests]

    def _think(self, requests: Sequence[Request], capture: Capture | None) -> Starts:
        leads = self._leads(requests)
        sequences = [engine.Sequence(lead, self._count) for lead in leads]
        for batch in self._engine.generate(sequences, self._rule, capture, keep_cache=True):
            yield {
                index: self._placed(requests[index], Start.after(leads[index], done))
                for index, done in batch.items()
            }

    def _placed(self, request: Request, start: Start) -> Start:
        ids = start.lead + vectors_of(start) + self._close
        return replace(start, ids=ids, on_new_line=True)

    def _aloud(self, request: Request) -> Start:
        return self._placed(request, Start((), lead=self._leads([request])[0]))

    def _token(self, name: str) -> int:
        token, source = self._prompter.token(name), self._checkpoint.tokenizer.source
        if token is None and self._checkpoint.is_coconut_file:
            raise InputError(
                f"{self._checkpoint.source} has no token {name}, so it never had thoughts. "
                "Set latent.thoughts to 0. These files take no other latent.tokens."
            )
        if token is None:
            raise InputError(
                f"The tokenizer of {source} has no token {name}. If the model was trained with "
                'other names, set latent.tokens. Any ordinary model can take latent.kind "soft".'
            )
        if token >= (size := self._architecture.vocab_size):
            raise InputError(
                f"{name} is token {token:,}, but the model has only {size:,} embeddings. Were the "
                "tokens added to the tokenizer and not to the model?"
            )
        return token
