"""A model on a server that takes token ids, with more or less of its checkpoint at hand."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from auditor.backends.local import LocalBackend
from auditor.backends.model import PROMPTING
from auditor.checkpoints.location import find_tokenizer
from auditor.core.config import AuditConfig, ServerConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.subjects import Subject

if TYPE_CHECKING:
    from auditor.endpoint.lease import Lease

_SAMPLED = "A server sampled the rollouts at {settings}, with no top_k, min_p or penalty."
_COPY = ("model.server.tolerance", "model.server.revision")
"""A quantised copy gets in by the first and is named by the second, and isn't the checkpoint."""


class TokenBackend(LocalBackend):
    """The server samples. The weights are loaded here too, to check it and to give states."""

    shaped_by: ClassVar[tuple[str, ...]] = (*PROMPTING, "subject", "model.dtype", *_COPY)
    sampled = f"{_SAMPLED} Its probabilities were checked against the weights."
    _lease: "Lease | None" = None

    @classmethod
    def check(cls, config: AuditConfig) -> None:
        if config.model.weights:
            raise InputError("With model.server, audit the checkpoint itself, not model.weights.")

    def find(self, source: str) -> str:
        source = super().find(source)
        assert self.checkpoint
        if self.checkpoint.is_coconut_file or self.checkpoint.is_distributed:
            raise InputError(f"A server can't load {source}. Save Hugging Face weights for it.")
        return source

    @property
    def variant(self) -> object:
        server = _server(self.config)
        return self.name, self.config.model.dtype, server.tolerance, server.revision

    @property
    def served_name(self) -> str | None:
        return _server(self.config).name

    @property
    def holds_server(self) -> bool:
        return self._lease is not None

    def build(self) -> Subject:
        from auditor.subjects.served_tokens import TokenSubject
        from auditor.subjects.server_check import Identity

        assert self.checkpoint
        local = None if "states" in self.unable(self.config) else self.local
        identity = Identity(self.fingerprint, self.run, self.step)
        subject = TokenSubject(
            self.checkpoint, self.config, self.served_name, identity, self.cache, self.meter, local
        )
        self._lease = subject.lease
        return subject

    def release(self) -> None:
        lease = self._lease
        vars(self).pop("subject", None)
        if lease:
            lease.end()  # A second caller waits for this, and so won't launch beside it.
        if self._lease is lease:
            self._lease = None


class UnloadedBackend(TokenBackend):
    """The checkpoint is only handed to the server, so that no memory is needed for it here."""

    shaped_by: ClassVar[tuple[str, ...]] = (*PROMPTING, "subject", "model.server.revision")
    shares_bases = False
    sampled = f"{_SAMPLED} It was given the checkpoint, but was not checked against the weights."

    @classmethod
    def unable(cls, config: AuditConfig) -> Mapping[str, str]:
        return {"states": "A server gives no hidden states, and the weights were not loaded."}

    @classmethod
    def needs_device(cls, config: AuditConfig) -> bool:
        return _server(config).url is None

    def find(self, source: str) -> str:
        source = super().find(source)
        assert self.checkpoint
        if (server := _server(self.config)).url and not self.checkpoint.adapter:
            raise InputError(
                f"Nothing would show that {server.url} holds {source}. Leave out model.server.url "
                "to launch a server for it, or model.server.weights to check the one that runs."
            )
        return source

    @property
    def variant(self) -> object:
        return self.name, _server(self.config).revision


class WeightlessBackend(UnloadedBackend):
    """Only a name on a server, and a tokenizer."""

    shaped_by = (*PROMPTING, "subject")
    reads_weights = False
    sampled = f"{_SAMPLED} Nothing checked which weights it held."

    @classmethod
    def check(cls, config: AuditConfig) -> None:
        server, model = _server(config), config.model
        if not (server.url and model.tokenizer) or server.name or model.weights:
            raise InputError(
                "Without weights, audit the model's name on the server, and set model.server.url "
                "and model.tokenizer, but neither model.server.name nor model.weights."
            )

    def find(self, source: str) -> str:
        self.checkpoint = find_tokenizer(self.config.model, self.cache)
        return source

    @property
    def fingerprint(self) -> str:
        revision = _server(self.config).revision
        return content_key(self.source, self.run, self.step, revision, super().fingerprint)

    @property
    def variant(self) -> object:
        return self.name

    @property
    def served_name(self) -> str:
        return self.source


def _server(config: AuditConfig) -> ServerConfig:
    assert config.model.server
    return config.model.server
