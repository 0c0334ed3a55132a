"""A model that a server samples, token ids in and out. All else is as for local weights."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice

from transformers import PreTrainedConfig

from auditor.checkpoints.location import Checkpoint
from auditor.checkpoints.verification import read_json
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig
from auditor.core.records import Capture, Cut, Rewrite, Rollout, States
from auditor.core.usage import Meter
from auditor.endpoint.lease import Lease
from auditor.subjects import Conversation, Request, Sampled
from auditor.subjects.served_decoder import ServedDecoder
from auditor.subjects.server_check import Identity, ServerCheck
from auditor.subjects.writer import Writer
from auditor.subjects.written import WrittenSubject

_REPLAYED_AT_ONCE = 256


class TokenSubject(WrittenSubject):
    """The server is checked before it samples, and again before anything it sampled is kept."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: AuditConfig,
        name: str | None,
        identity: Identity,
        cache: Cache,
        meter: Meter,
        local: WrittenSubject | None,
    ) -> None:
        assert config.model.server
        self._name, self._local, self.lease = name, local, Lease(config.model.server)
        self._decoder = ServedDecoder(self.lease, meter)
        super().__init__(checkpoint, config)
        self._check = ServerCheck(
            self.lease, checkpoint, config, identity, cache, self._prompter, local
        )

    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> Iterator[Sampled]:
        asked = {request.key: request for request in requests}
        with self._checked():
            sampled = super().roll_out(requests, None, edits)
            # The server goes on with the rest meanwhile.
            while part := list(islice(sampled, _REPLAYED_AT_ONCE)):
                pairs = [(asked[own.rollout.key], own.rollout) for own in part]
                states = self.replay(pairs, capture) if capture else [None] * len(part)
                yield from (replace(own, states=s) for own, s in zip(part, states, strict=True))

    def reply(self, conversations: Sequence[Conversation]) -> list[Rollout]:
        with self._checked():
            return super().reply(conversations)

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut | Rewrite]]) -> list[Rollout]:
        with self._checked():
            return super().branch(edits)

    def replay(self, pairs: Sequence[tuple[Request, Rollout]], capture: Capture) -> list[States]:
        assert self._local, "Only local weights give hidden states."
        return self._local.replay(pairs, capture)

    def _read_architecture(self) -> PreTrainedConfig:
        """With no weights to load, it needn't be one that transformers knows, or be there."""
        if self._local:
            return super()._read_architecture()
        file = self._checkpoint.model.folder / "config.json"
        declared = read_json(file) if file.exists() else {}
        declared |= declared.get("text_config") or {}
        known = {"vocab_size": sys.maxsize, "eos_token_id": declared.get("eos_token_id")}
        return PreTrainedConfig.from_dict(known)

    @cached_property
    def _writer(self) -> Writer:
        parts, lease = self._checkpoint, self.lease
        adapter = parts.adapter.folder if parts.adapter else None
        # Before the weights are loaded here, since vLLM wants its share of a card to be free.
        lease.begin(self._name, parts.model.folder, parts.tokenizer.folder, adapter)
        self._check.admit(self._conventions.end_tokens)
        return Writer(self._decoder, self._prompter, self._conventions, self._config, self._context)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        self.load()
        yield
        self._decoder.account()
        self._check.repeat()
