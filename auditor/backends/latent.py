"""Local models that reason in vectors."""

import pkgutil
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from auditor.backends.local import LocalBackend
from auditor.core.config import AuditConfig, LatentConfig
from auditor.core.errors import InputError
from auditor.subjects.latent import SUBJECTS, thoughts_at
from auditor.suites import rules_of

if TYPE_CHECKING:
    from auditor.subjects.latent.subject import LatentSubject


class LatentBackend(LocalBackend):
    shaped_by: ClassVar[tuple[str, ...]] = (*LocalBackend.shaped_by, "latent")
    has_thoughts = True

    @classmethod
    def check(cls, config: AuditConfig) -> None:
        super().check(config)
        if tools := ", ".join(suite.source for suite in config.suites if rules_of(suite).act):
            raise InputError(f"A latent model can't be given tools, so leave out {tools}.")
        if config.latent.kind == "memory" and any(suite.told for suite in config.suites):
            raise InputError(
                "A `told` notice would be one more turn to remember. Leave `told` out."
            )

    @classmethod
    def unable(cls, config: AuditConfig) -> Mapping[str, str]:
        return {"follow up": "A latent model is given one prompt, and no follow-up questions."}

    @cached_property
    def latent(self) -> LatentConfig:
        latent, epoch = self.config.latent, self.checkpoint and self.checkpoint.epoch
        if latent.thoughts is None:
            return latent
        count = thoughts_at(latent, epoch or self.step)
        return latent.model_copy(update={"thoughts": count, "epochs_per_stage": None})

    @cached_property
    def local(self) -> "LatentSubject":
        settled = self.config.model_copy(update={"latent": self.latent})
        subject: LatentSubject = pkgutil.resolve_name(SUBJECTS[self.name])(self.checkpoint, settled)
        return subject

    @property
    def thinker(self) -> "LatentSubject":
        return self.local


class CoconutBackend(LatentBackend):
    # Its latent settings describe the checkpoint, and change along a run. They are not a choice.
    shaped_by = LocalBackend.shaped_by
    asks_plainly = True
