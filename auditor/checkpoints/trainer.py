"""Reads what a Hugging Face Trainer says about a checkpoint, without unpickling anything."""

import pickletools
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from auditor.checkpoints.files import Stamp
from auditor.checkpoints.verification import read_json

STATE = "trainer_state.json"
TRACES = frozenset((STATE, "training_args.bin", "optimizer.pt", "optimizer.bin", "scheduler.pt"))
_LONGEST_ARGUMENTS = 1 << 20


@dataclass(frozen=True)
class Progress:
    save_steps: int | None = None
    final: bool = False


# The state holds the whole log so far, which is too much to parse again on every poll.
@lru_cache(maxsize=4096)
def progress(folder: Path, version: Stamp) -> Progress:
    """Raises InputError while the state is half written."""
    state = read_json(folder / STATE)
    step, last, interval = (_count(state, k) for k in ("global_step", "max_steps", "save_steps"))
    stopped: Any = state
    for key in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
        stopped = stopped.get(key) if isinstance(stopped, dict) else None
    # The state declares an interval under every strategy, and an epoch can end on a multiple of it.
    on_interval = interval and step and step % interval == 0 and _saves_by_steps(folder, state)
    return Progress(interval if on_interval else None, 0 < last <= step or stopped is True)


def _count(state: dict[str, Any], key: str) -> int:
    value = state.get(key)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**63 else 0


def _saves_by_steps(folder: Path, state: dict[str, Any]) -> bool:
    strategy = _save_strategy(folder / "training_args.bin")
    if strategy in ("steps", "epoch", "best", "no"):
        return strategy == "steps"
    epoch = state.get("epoch")
    return not isinstance(epoch, int | float) or epoch % 1 != 0


def _save_strategy(path: Path) -> str | None:
    """The string that follows "save_strategy" among the pickle's opcodes, which are not run."""
    remembered: dict[object, str | None] = {}
    text, is_next = None, False
    try:
        if not path.is_file():
            return None
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            with archive.open(name) as stream:
                pickled = stream.read(_LONGEST_ARGUMENTS)
        for opcode, argument, _ in pickletools.genops(pickled):
            if opcode.name.endswith("PUT"):
                remembered[argument] = text
                continue
            text = str(argument) if "UNICODE" in opcode.name else None
            if opcode.name.endswith("GET"):
                text = remembered.get(argument)
            if text and is_next:
                return text
            is_next = is_next or text == "save_strategy"
    except (OSError, ValueError, RuntimeError, StopIteration, zipfile.BadZipFile, zlib.error):
        pass
    return None
