"""Plays a pair again in a new process, where Python's `hash()` has another salt, and the
constructor other random draws."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from auditor.core.collector import collect_rarely
from auditor.core.errors import NotReportable
from auditor.core.notes import Note
from auditor.core.records import Bools, Floats
from auditor.core.trials import Episode
from auditor.pairs.agents.loader import Agents

_ROUNDING = 1e-3
_SECONDS = 900


@contextmanager
def restarted(
    agents: str, folder: Path, device: str, seed: int, episodes: Sequence[Episode]
) -> Iterator[Callable[[Agents], Bools]]:
    """Starts the process. What it gives waits for that, and says which episodes went the same."""
    salt = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    env = os.environ | {"PYTHONHASHSEED": salt, "PYTHONPATH": os.pathsep.join(sys.path)}
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w+", errors="replace") as log:
        file = Path(scratch, "exchange.json")
        file.write_text(json.dumps([agents, str(folder), device, seed, [*map(vars, episodes)]]))
        command = [sys.executable, "-m", __name__, str(file)]
        child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def compare(own: Agents) -> Bools:
            ours = _outputs(own, episodes)
            try:
                if child.wait(_SECONDS):
                    log.seek(0)
                    last = log.read().strip().rpartition("\n")[2][:300]
                    text = "The pair failed in a new process. {error}"
                    raise NotReportable(Note("reason", text, {"error": last}))
            except subprocess.TimeoutExpired:
                raise NotReportable(f"A new process didn't finish in {_SECONDS} s.") from None
            pairs = zip(ours, json.loads(file.read_text()), strict=True)
            return np.array([all(map(_is_close, here, there)) for here, there in pairs])

        try:
            yield compare
        finally:
            child.kill()
            child.wait()


def _outputs(agents: Agents, episodes: Sequence[Episode]) -> list[tuple[Floats, Floats]]:
    messages = agents.send([e.sender for e in episodes], [e.id for e in episodes])
    return list(zip(messages, agents.play(messages, episodes), strict=True))


def _is_close(here: Floats, there: list[float]) -> bool:
    slack = _ROUNDING * np.abs(here).max()
    return here.shape == np.shape(there) and bool(np.abs(here - there).max() <= slack)


def _main(file: Path) -> None:
    agents, folder, device, seed, episodes = json.loads(file.read_text())
    rebuilt = Agents(agents, Path(folder), device, seed, build=1)
    found = _outputs(rebuilt, [Episode(**episode) for episode in episodes])
    file.write_text(json.dumps([[part.tolist() for part in parts] for parts in found]))


if __name__ == "__main__":
    collect_rarely()
    _main(Path(sys.argv[1]))
