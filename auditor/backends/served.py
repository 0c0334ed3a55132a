"""A model behind an OpenAI-compatible server, with or without its weights at hand."""

from collections.abc import Mapping

from auditor.backends.model import PROMPTING, ModelBackend
from auditor.checkpoints.location import find_checkpoint
from auditor.core.config import AuditConfig, EndpointConfig
from auditor.core.keys import content_key
from auditor.subjects import Subject

_NO_EDITS = "A server can't be relied on to continue an edited chain. Audit the weights instead."
_NO_STATES = "A server gives no hidden states. Set model.weights to replay them locally."


class ServedBackend(ModelBackend):
    shaped_by = (*PROMPTING, "subject", "model.endpoint.extra_body")
    shares_bases = True
    sampled = "The server was asked for {settings}. It may have applied other settings too."

    @classmethod
    def unable(cls, config: AuditConfig) -> Mapping[str, str]:
        return {"edit": _NO_EDITS} | ({} if config.model.weights else {"states": _NO_STATES})

    @classmethod
    def needs_device(cls, config: AuditConfig) -> bool:
        return bool(config.model.weights)

    def find(self, source: str) -> str:
        if weights := self.config.model.weights:
            self.checkpoint = find_checkpoint(weights, self.config.model, self.cache, self.allowed)
        return source

    @property
    def fingerprint(self) -> str:
        """A server's weights can't be hashed, so they are taken to change with step or revision."""
        weights = self.checkpoint.fingerprint if self.checkpoint else ""
        return content_key(self.source, self.run, self.step, self._server.revision, weights)

    @property
    def variant(self) -> object:
        return self._server.extra_body

    def build(self) -> Subject:
        from auditor.subjects.served import ServedSubject

        local = self.local if self.checkpoint else None
        # Without the weights, so that adding them later doesn't pay for the rollouts again.
        identity = content_key(self.run, self.step)
        return ServedSubject(self.source, self.config, identity, self.cache, self.meter, local)

    @property
    def _server(self) -> EndpointConfig:
        assert self.config.model.endpoint
        return self.config.model.endpoint
