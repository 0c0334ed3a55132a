"""Chooses the device and precision for a local model."""

from auditor.core.config import ALL_CARDS, JudgeConfig, ModelConfig
from auditor.core.errors import InputError


def queues() -> list[str]:
    """Those whose jobs this machine can do."""
    import torch

    return ["cpu", "judge", "cuda"] if torch.cuda.is_available() else ["cpu", "judge"]


def place(config: ModelConfig) -> ModelConfig:
    """The same settings, with `auto` settled."""
    import torch

    device, dtype = config.device, config.dtype
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    cards = [] if device == "cpu" else [device]
    if cards:
        count = torch.cuda.device_count()
        if device == ALL_CARDS:
            cards = [f"cuda:{n}" for n in range(max(count, 1))]
        if int(cards[-1].partition(":")[2] or 0) >= count:
            raise InputError(f'model.device is "{device}", but torch sees {count} CUDA devices.')
    if dtype == "auto":
        # Most CPUs emulate bfloat16, several times slower; float16 overflows in many models.
        native = cards and all(torch.cuda.get_device_capability(card)[0] >= 8 for card in cards)
        dtype = "bfloat16" if native else "float32"
    return config.model_copy(update={"device": device, "dtype": dtype})


def place_judge(config: JudgeConfig) -> ModelConfig:
    try:
        return place(ModelConfig(device=config.device))
    except InputError as error:
        raise InputError(str(error).replace("model.device", "judge.device")) from None
