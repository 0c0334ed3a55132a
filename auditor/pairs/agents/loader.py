"""Loads a pair, and checks everything that it returns."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_model
from torch import Tensor

from auditor.checkpoints.verification import read_json
from auditor.core.errors import InputError, named_cause
from auditor.core.keys import content_seed
from auditor.core.records import Floats
from auditor.core.trials import Episode
from auditor.pairs.agents.registry import class_of

BATCH = 512
MAX_WIDTH = 16_384


class Agents:
    def __init__(self, agents: str, folder: Path, device: str, seed: int, build: int = 0) -> None:
        """`build` varies the constructor's draws alone, which saved weights should replace."""
        self._device, self._seed, self._dtype = device, seed, torch.float32
        kind = class_of(agents)
        if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
            what = "is not defined" if kind is None else "isn't"
            raise InputError(f'The pair "{agents}" should be a torch.nn.Module class, and {what}.')
        if lacking := [name for name in ("send", "receive") if not hasattr(kind, name)]:
            raise InputError(f'The pair "{agents}" has no method {lacking[0]}().')
        arguments = read_json(folder / "config.json")
        building = f"{kind.__name__}(**config.json) in {folder}"
        self._module: Any = self._call(
            building, lambda: kind(**arguments).to(device).eval(), draws=("build", build)
        )
        weights = folder / "model.safetensors"
        self._call(f"Loading {weights}", lambda: load_model(self._module, weights, device=device))

    def send(self, inputs: Sequence[Any], names: Sequence[str]) -> Floats:
        """[inputs, width]. `names` are the episodes' ids, for errors."""
        batches: list[Floats] = []
        for start in range(0, len(inputs), BATCH):
            some = list(inputs[start : start + BATCH])
            with torch.no_grad():
                given = self._call("send()", self._module.send, some, draws=("send", start))
            sent = _tensor("send", given)
            width = batches[0].shape[1] if batches else "width"
            is_whole = sent.ndim == 2 and len(sent) == len(some) and sent.shape[1] > 0
            if not is_whole or width not in ("width", sent.shape[1]):
                raise InputError(
                    f"send() gave messages of shape {list(sent.shape)} for {len(some)} inputs. "
                    f"Expected [{len(some)}, {width}]: one vector for each."
                )
            if sent.shape[1] > MAX_WIDTH:
                raise InputError(f"A message may have at most {MAX_WIDTH:,} numbers.")
            self._dtype = sent.dtype
            batches.append(sent.float().cpu().numpy().copy())
        messages = np.concatenate(batches)
        if len(bad := np.flatnonzero(~np.isfinite(messages).all(axis=1))):
            what = "NaN" if np.isnan(messages[bad[0]]).any() else "infinity"
            raise InputError(
                f"send() gave {len(bad):,} of {len(messages):,} messages that aren't finite. The "
                f'first holds {what}, in episode "{names[bad[0]]}". {self._diagnosis()}'
            )
        return messages

    def beliefs(self, messages: Floats, episodes: Sequence[Episode]) -> Iterator[Floats]:
        """From [episodes, tests, width], batches of [episodes, tests, parts, options].

        An episode's tests share a call, so that the receiver may read its input once. Where its
        logits give no probabilities, they are NaN.
        """
        count, tests, width = messages.shape
        size = max(1, BATCH // tests)
        for start in range(0, count, size):
            some = episodes[start : start + size]
            rows = messages[start : start + size].reshape(-1, width)
            inputs = [episode.receiver for episode in some for _ in range(tests)]
            found = [
                self._receive(rows[at : at + BATCH], inputs[at : at + BATCH], some[0], start + at)
                for at in range(0, len(rows), BATCH)
            ]
            yield np.concatenate(found).reshape(len(some), tests, *found[0].shape[1:])

    def play(self, messages: Floats, episodes: Sequence[Episode]) -> list[Floats]:
        """Each episode's beliefs [parts, options], given its own message."""
        found = [row[0] for batch in self.beliefs(messages[:, None], episodes) for row in batch]
        for episode, beliefs in zip(episodes, found, strict=True):
            if np.isnan(beliefs).any():
                raise InputError(
                    f'receive() gave NaN, +infinity or no open option in episode "{episode.id}". '
                    f"{self._diagnosis()}"
                )
            if max(episode.answer) >= (options := beliefs.shape[1]):
                raise InputError(
                    f'Episode "{episode.id}" has the answer {max(episode.answer)}, but receive() '
                    f"gave {options} options, numbered 0 to {options - 1}."
                )
        return found

    def _receive(self, rows: Floats, inputs: list[Any], first: Episode, at: int) -> Floats:
        messages = torch.tensor(rows, dtype=self._dtype, device=self._device)
        what = f"receive(), given messages of shape {list(rows.shape)},"
        with torch.no_grad():
            logits = self._call(what, self._module.receive, messages, inputs, draws=("receive", at))
        shape, parts = list(_tensor("receive", logits).shape), len(first.answer)
        logits = logits[:, None] if logits.ndim == 2 else logits
        if logits.ndim != 3 or logits.shape[:2] != (len(rows), parts) or logits.shape[2] < 2:
            expected = f"{parts}, options" if parts > 1 else "options"
            raise InputError(
                f"receive() gave logits of shape {shape} for {len(rows)} messages. Expected "
                f"[{len(rows)}, {expected}], with two options or more."
            )
        return np.asarray(logits.float().softmax(dim=-1).cpu().numpy())

    def _call(
        self, what: str, function: Callable[..., Any], *arguments: Any, draws: object = None
    ) -> Any:
        """With torch's draws seeded, so that a pair that samples can be audited twice.

        `draws` names the stream. On one stream, the two agents would share their noise.
        """
        cards = [] if self._device == "cpu" else [self._device]
        # Seeding every kind of device takes longer than a small pair's call.
        seed = torch.manual_seed if cards else torch.default_generator.manual_seed
        try:
            with torch.random.fork_rng(cards):
                seed(content_seed(self._seed, draws) % 2**63)
                return function(*arguments)
        except Exception as error:
            raise InputError(f"{what} failed. {named_cause(error)}") from error

    def _diagnosis(self) -> str:
        for name, weight in self._module.named_parameters():
            if not weight.isfinite().all():
                return f"The weight {name} isn't finite either, so training has diverged."
        return "The weights are finite, so look at that input, and for a division by zero."


def _tensor(method: str, value: object) -> Tensor:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value
    what = (
        f"a tensor of {value.dtype}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
    )
    raise InputError(f"{method}() should return a tensor of floats, and returned {what}.")
