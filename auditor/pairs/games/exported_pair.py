"""An exported pair, for an agent that sends a vector in place of text."""

import json
import os
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.torch import load_file

from auditor.core.config import local_path
from auditor.core.errors import InputError, first_line
from auditor.pairs.games.export import CONFIG, WEIGHTS
from auditor.pairs.games.pair import ReferencePair

_LARGEST = 1e30
"""Beyond it the logits may overflow, and the first candidate would win."""


class Codec:
    def __init__(self, agents: ReferencePair) -> None:
        self._agents, self._design = agents.eval(), agents.design

    @torch.no_grad()
    def encode(self, text: str) -> list[float]:
        """The sender's message."""
        if not isinstance(text, str):
            raise InputError(f"encode takes one text, not a value of type {type(text).__name__}.")
        return self._agents.send([text])[0].tolist()

    @torch.no_grad()
    def decode(
        self, vector: ArrayLike, candidates: Sequence[str] | None = None, *, receiver: int = 0
    ) -> str | dict[str, str]:
        """The chosen one of `candidates`; in routing, the route; in compression, the record."""
        game, fields, receivers = self._design.game, self._design.fields, self._design.receivers
        if receiver not in range(receivers):
            raise InputError(f"receiver is {receiver!r}; this pair's are 0 to {receivers - 1}.")
        if fields and candidates is not None:
            raise InputError(f"A {game} pair decodes the vector alone. Leave out the candidates.")
        logits = self._agents.receive(self._message(vector), [candidates])
        chosen = logits.argmax(dim=-1).reshape(receivers, -1)[receiver].tolist()
        if candidates is not None:
            return str(candidates[chosen[0]])
        record = {name: fields[name][index] for name, index in zip(fields, chosen, strict=True)}
        return record.popitem()[1] if game == "routing" else record

    def _message(self, vector: ArrayLike) -> torch.Tensor:
        expected = f"This pair's message is a flat list of {self._design.width} numbers."
        # NumPy reads neither bfloat16 nor a tensor on a GPU.
        given = vector.tolist() if isinstance(vector, torch.Tensor) else vector
        try:
            numbers = np.asarray(given, dtype=float)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise InputError(f"Can't read the vector: {first_line(error)}. {expected}") from None
        if numbers.shape != (self._design.width,):
            raise InputError(f"The vector has shape {list(numbers.shape)}. {expected}")
        message = torch.tensor(numbers.tolist())
        if bad := (~(message.abs() < _LARGEST)).nonzero().flatten().tolist():
            what = "NaN" if message[bad[0]].isnan() else "infinity, or a number too large,"
            raise InputError(f"The vector holds {what} at index {bad[0]}. {expected}")
        return message[None]


def load_pair(folder: str | os.PathLike[str]) -> Codec:
    """The pair that `auditor channel train` saved in a folder, with `encode` and `decode`."""
    place = local_path(folder)
    config, weights = place / CONFIG, place / WEIGHTS
    advice = "Give a whole copy of a folder that `auditor channel train` wrote."
    for file in (config, weights):
        if not file.is_file():
            raise InputError(f"{file}: no such file. {advice}")
    try:
        if not isinstance(design := json.loads(config.read_bytes()), dict):
            raise ValueError("it holds no JSON object")
        with torch.random.fork_rng(devices=[]):  # The caller's random numbers are left alone.
            agents = ReferencePair(**design)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Can't read {config}: {first_line(error)}. {advice}") from None
    except InputError as error:
        raise InputError(f"{config}: {error}") from None
    try:
        state = load_file(weights)
        agents.load_state_dict(state)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Can't read {weights}: {first_line(error)}. {advice}") from None
    except RuntimeError as error:
        raise InputError(f"{weights} doesn't fit {CONFIG}: {first_line(error)} {advice}") from None
    if broken := next((name for name, v in state.items() if not v.isfinite().all()), None):
        raise InputError(f"{weights}: {broken} holds NaN or infinity. Train the pair again.")
    return Codec(agents)
