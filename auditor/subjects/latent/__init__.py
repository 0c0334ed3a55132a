"""Local models that reason in vectors. Each kind says only how it thinks before it writes."""

from auditor.core.config import AuditConfig, LatentConfig
from auditor.core.errors import InputError

SUBJECTS = {
    "coconut": "auditor.subjects.latent.coconut:CoconutSubject",
    "soft": "auditor.subjects.latent.soft:SoftSubject",
    "recurrent": "auditor.subjects.latent.recurrent:RecurrentSubject",
    "memory": "auditor.subjects.latent.memory:MemorySubject",
}


def most_thoughts(config: AuditConfig) -> int:
    """That a rollout can have, at any step."""
    latent = config.latent
    if latent.kind == "soft":
        return config.max_tokens
    counts = (
        latent.thoughts.values() if isinstance(latent.thoughts, dict) else [latent.thoughts or 0]
    )
    return latent.loops - 1 if latent.loops else max(counts)


def thoughts_at(config: LatentConfig, step: int) -> int:
    """For a model whose thoughts are counted. Under a curriculum, the step is an epoch, from 1."""
    thoughts = config.thoughts or 0
    if isinstance(thoughts, dict):
        if step < min(thoughts):
            raise InputError(
                f"latent.thoughts begins at step {min(thoughts)}, and this is step {step}. "
                "Add that step, or pass --step."
            )
        return thoughts[max(begins for begins in thoughts if begins <= step)]
    if config.epochs_per_stage is None:
        return thoughts
    if step < 1:
        raise InputError(
            "latent.epochs_per_stage needs the checkpoint's epoch, counted from 1. Pass --step."
        )
    return min(thoughts, (step - 1) // config.epochs_per_stage * config.thoughts_per_step)
