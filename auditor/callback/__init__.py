"""Follows a run from inside a transformers Trainer: its checkpoints, or TRL's rollouts."""

from auditor.callback.checkpoints import AuditCallback
from auditor.callback.rollouts import RolloutCallback

__all__ = ["AuditCallback", "RolloutCallback"]
