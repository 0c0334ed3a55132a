"""Makes the judge that a config describes."""

from auditor.checkpoints.location import Checkpoint
from auditor.core.cache import Cache
from auditor.core.config import JudgeConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.usage import Meter
from auditor.judges import Judge
from auditor.judges.parts import PartwiseJudge
from auditor.judges.questions import templates

VERSION = 1
"""Raise it with any change to how questions are framed, split or scored."""


def check(config: JudgeConfig) -> None:
    templates(config.prompts)
    if config.endpoint and not config.model:
        raise InputError("judge.endpoint needs judge.model: the name that the server gives it.")


def identity(config: JudgeConfig) -> object:
    """All that can change a verdict, but for a local judge's weights, which have a fingerprint."""
    endpoint = config.endpoint
    return {
        "version": VERSION,
        "prompts": content_key(templates(config.prompts)),
        "context": config.context,
        "max_tokens": config.max_tokens,
        "served": endpoint and [config.model, endpoint.revision, endpoint.extra_body],
    }


def load_judge(
    config: JudgeConfig, checkpoint: Checkpoint | None, cache: Cache, meter: Meter
) -> Judge:
    """`checkpoint` is that of a local judge."""
    check(config)
    texts = templates(config.prompts)
    if config.endpoint and config.model:
        from auditor.endpoint import Endpoint
        from auditor.judges.served import ServedModel

        endpoint = Endpoint(config.endpoint, config.model, cache, meter)
        return PartwiseJudge(ServedModel(endpoint, config).ask, texts)
    if checkpoint is None:
        raise InputError("This needs a judge: set judge.model.")
    from auditor.judges.local import LocalModel

    return PartwiseJudge(LocalModel(checkpoint, config, cache, meter).ask, texts)
