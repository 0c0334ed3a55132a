"""Chooses the device and precision for a local model."""

from auditor.config import ModelConfig
from auditor.errors import InputError


def queues() -> list[str]:
    """Those whose jobs this machine can do."""
    import torch

    return ["cpu", "judge"] + ["cuda"] * torch.cuda.is_available()


def place(config: ModelConfig) -> ModelConfig:
    """The same settings, with `auto` settled."""
    import torch

    device, dtype = config.device, config.dtype
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(
            f'model.device is "{device}", but torch sees {torch.cuda.device_count()} CUDA devices.'
        )
    if dtype == "auto":
        # Most CPUs emulate bfloat16, several times slower; float16 overflows in many models.
        native = device != "cpu" and torch.cuda.get_device_capability(device)[0] >= 8
        dtype = "bfloat16" if native else "float32"
    return config.model_copy(update={"device": device, "dtype": dtype})
