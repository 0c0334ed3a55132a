"""Times entries in turn, each time in a new process."""

import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from math import inf
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeVar

import psutil

from benchmarks.speed.contest import Entry, Missing, Target, Turn

T = TypeVar("T")
_OUTRUN = 1.5
"""A peer that takes this many times as long as another won't be the fastest, and stops."""
_PRELOADED = ["benchmarks.speed.models", "transformers.models.llama.modeling_llama"]


def take_turns(
    entries: Mapping[str, Entry], repeats: int, targets: Sequence[Target] = ()
) -> dict[str, list[Turn] | str]:
    """Each entry's turns, or why it has none."""
    taken: dict[str, list[Turn]] = {name: [] for name in entries}
    absent: dict[str, str] = {}
    for repeat in range(repeats):
        # Alternating the order keeps a machine that drifts from favouring anyone.
        going = [n for n in entries if n not in absent and not _is_outrun(n, targets, taken)]
        for name in going[:: (-1) ** repeat]:
            try:
                taken[name].append(turn := in_own_process(take_turn, entries[name]))
            except (Missing, ModuleNotFoundError) as error:
                absent[name] = f"is missing: {error}"
            except Exception as error:  # One broken peer shouldn't cost the whole run.
                absent[name] = f"failed: {error!r}"
            print(f"  {name}", absent.get(name) or f"{turn.seconds:.2f} s", file=sys.stderr)
    return taken | absent


def _is_outrun(name: str, targets: Sequence[Target], taken: Mapping[str, list[Turn]]) -> bool:
    firsts = {own: turns[0].seconds for own, turns in taken.items() if turns}
    rivals = [t.peers if name in t.peers else () for t in targets if name in (t.ours, *t.peers)]
    bests = [min((firsts[p] for p in peers if p in firsts), default=inf) for peers in rivals]
    return firsts.get(name, 0) > _OUTRUN * max(bests, default=inf)


def in_own_process(function: Callable[..., T], *arguments: object) -> T:
    is_preloaded = any(isinstance(given, Entry) and given.preloaded for given in arguments)
    context = get_context("forkserver" if is_preloaded else "spawn")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def take_turn(entry: Entry) -> Turn:
    with redirect_stdout(sys.stderr), resolve_name(entry.ready)(*entry.arguments) as do:
        warm_up = None if entry.warm_up is None else do(entry.warm_up)
        _forget_peak(entry.device)
        start = clock(entry.device)
        result = do(entry.task)
        seconds = clock(entry.device) - start - getattr(result, "importing", 0)
        return Turn(seconds, _peak(entry.device) / 1e6, result, warm_up)


def clock(device: str) -> float:
    if device != "cpu":
        import torch

        torch.cuda.synchronize()
    return time.perf_counter()


def _forget_peak(device: str) -> None:
    """Loading converts weights, and its peak would hide the work's."""
    if device != "cpu":
        import torch

        torch.cuda.reset_peak_memory_stats()
    for process in _family():
        (process / "clear_refs").write_text("5")


def _peak(device: str) -> int:
    if device != "cpu":
        import torch

        return torch.cuda.max_memory_allocated()
    statuses = "".join((process / "status").read_text() for process in _family())
    return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses)))


def _family() -> list[Path]:
    own = psutil.Process()
    return [Path(f"/proc/{process.pid}") for process in (own, *own.children(recursive=True))]
