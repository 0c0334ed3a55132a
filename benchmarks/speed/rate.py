"""The machine's best matrix-multiply rate, and the FLOPs that a job can't do without."""

import math
from collections.abc import Callable, Iterator

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.speed.jobs import Job
from benchmarks.speed.turns import clock

_SIZES = {"cpu": (1024, 2048), "cuda": (4096, 8192)}
_TRIES = 5


def multiply_rate(device: str, dtype: str) -> float:
    """FLOPs a second in the single best of several large products."""
    best = 0.0
    for size in _SIZES[device]:
        for multiply in _products(size, device, dtype):
            for _ in range(_TRIES):
                start = clock(device)
                multiply()
                best = max(best, 2 * size**3 / (clock(device) - start))
    return best


def _products(size: int, device: str, dtype: str) -> Iterator[Callable[[], object]]:
    """Torch's default library is not the fastest on every CPU."""
    a, b, out = torch.randn(3, size, size, device=device, dtype=getattr(torch, dtype))
    yield lambda: torch.mm(a, b, out=out)
    if device == "cpu":
        if torch.backends.mkldnn.is_available():
            packed = a.to_mkldnn(), b.to_mkldnn()
            yield lambda: torch.nn.functional.linear(*packed)
        if dtype == "float32":
            yield lambda: a.numpy().dot(b.numpy(), out=out.numpy())


def useful_flops(source: str, job: Job) -> float:
    """For a dense decoder. Padding, shared beginnings and unread logits count for nothing."""
    config = AutoConfig.from_pretrained(source)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    head = model.get_output_embeddings().weight
    tables = [head, *(m.weight for m in model.modules() if isinstance(m, torch.nn.Embedding))]
    matrices = [p for p in model.parameters() if p.ndim == 2 and all(p is not t for t in tables)]
    heads = config.num_attention_heads
    attended = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)

    # Each token that must be fed, as the number of positions that it attends to.
    fed = list(map(len, {p[: end + 1] for p in job.prompts for end in range(len(p))}))
    logits = len(set(job.prompts))
    for prompt, length in job.requests:
        fed += range(len(prompt) + 1, len(prompt) + length + bool(job.cuts))
        for cut in job.cuts:
            fed += [len(prompt) + min(cut, length) + n + 1 for n in range(len(job.cue))]
        logits += length - 1
    return (
        2 * len(fed) * sum(math.prod(matrix.shape) for matrix in matrices)
        + 4 * sum(fed) * config.num_hidden_layers * attended
        + 2 * logits * head.numel()
    )
