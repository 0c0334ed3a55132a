"""A model whose weights are loaded in this process."""

from collections.abc import Mapping
from typing import ClassVar

from auditor.backends.model import PROMPTING, ModelBackend
from auditor.checkpoints.location import find_checkpoint
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.subjects import Subject


class LocalBackend(ModelBackend):
    shaped_by: ClassVar[tuple[str, ...]] = (*PROMPTING, "model.dtype")
    reads_weights = shares_bases = True
    may_not_reply = False
    sampled = "Rollouts were sampled at {settings}, with no top_k, min_p or penalty."

    @classmethod
    def check(cls, config: AuditConfig) -> None:
        if config.model.weights:
            raise InputError("model.weights is for a served model, and there is no model.endpoint.")

    @classmethod
    def unable(cls, config: AuditConfig) -> Mapping[str, str]:
        return {}

    def find(self, source: str) -> str:
        self.checkpoint = find_checkpoint(source, self.config.model, self.cache, self.allowed)
        return self.checkpoint.source

    @property
    def fingerprint(self) -> str:
        assert self.checkpoint
        return self.checkpoint.fingerprint

    @property
    def variant(self) -> object:
        return self.config.model.dtype

    def build(self) -> Subject:
        return self.local
