"""The files in a trainer's folder that look like steps of its run, and aren't."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from auditor.sources.extents import stamp_of
from auditor.sources.names import Name, is_trls

_SECONDS_TO_RESUME = 10
_PACE = 4
"""How many times faster or slower than before a resumed run may write its steps."""


class Discard(Enum):
    EVALUATED = "an evaluation overwrote them"
    REPEATED = "each has the same rollouts as the file before it"
    ROLLED_BACK = "the run was resumed at an earlier step and is yet to write them again"


class _Batch(NamedTuple):
    """Hashes of one of TRL's files."""

    prompts: bytes
    rollouts: bytes
    """Of every column but `step`."""


def discards(logs: Sequence[Path]) -> dict[Path, Discard]:
    found: dict[Path, Discard] = {}
    for steps in _runs(logs):
        found |= dict.fromkeys(_rolled_back(list(steps.values())), Discard.ROLLED_BACK)
        if current := {n: path for n, path in steps.items() if is_trls(path) and path not in found}:
            found |= _not_trained_on(current)
    return found


def _runs(logs: Sequence[Path]) -> Iterator[dict[int, Path]]:
    """Each folder's files by step. Other names may be evaluations', which are run in any order."""
    folders = defaultdict[Path, dict[int, Path]](dict)
    for path in logs:
        if (name := Name.of(path)).step is not None and (is_trls(path) or name.stem.isdecimal()):
            folders[path.parent][name.step] = path
    return (dict(sorted(steps.items())) for steps in folders.values())


def _rolled_back(paths: Sequence[Path]) -> Sequence[Path]:
    """The last files, if a trainer stopped after them and has since rewritten some earlier ones.

    Copying and editing upset the files' times too, but leave no pause, or keep no trainer's pace.
    """
    try:
        times = [path.stat().st_mtime for path in paths]
    except FileNotFoundError:
        return ()
    head = times.index(max(times)) + 1
    if times[head:] == [] or times[:head] != sorted(times[:head]):
        return ()
    stopped = max(times[head:])
    old, new = sorted(t for t in times if t <= stopped), [t for t in times if t > stopped]
    if len(old) < 2 or len(new) < 2 or new[0] - stopped < _SECONDS_TO_RESUME:
        return ()
    by_name = [time for _, time in sorted(zip(paths, times, strict=True))]
    before, since = (median(b - a for a, b in pairwise(own)) for own in (old, new))
    is_resumed = before / _PACE < since < before * _PACE and by_name != sorted(by_name)
    return paths[head:] if is_resumed else ()


def _not_trained_on(steps: Mapping[int, Path]) -> dict[Path, Discard]:
    """TRL writes its last batch whenever it logs, even if that is old or an evaluation's."""
    batches = {step: batch for step, path in steps.items() if (batch := _batch(path))}
    repeats = {b for a, b in pairwise(batches) if batches[a].rollouts == batches[b].rollouts}
    prompts = {step: batch.prompts for step, batch in batches.items() if step not in repeats}
    stated = _stated_evaluations(next(iter(steps.values())).absolute().parent.parent)
    evaluations = sorted({*filter(stated, steps), *_evident_evaluations(prompts)})
    found = {steps[step]: Discard.REPEATED for step in sorted(repeats)}
    return found | {steps[step]: Discard.EVALUATED for step in evaluations}


def _stated_evaluations(output: Path) -> Callable[[int], bool]:
    """By the trainer's state, which it saves only with a checkpoint."""
    states = [*output.glob("trainer_state.json"), *output.glob("checkpoint-*/trainer_state.json")]
    steps, interval, saved = set[int](), 0, 0
    with suppress(OSError, ValueError, KeyError, TypeError):  # It may be half written.
        state = json.loads(max(states, key=lambda path: path.stat().st_mtime_ns).read_bytes())
        logged = state["log_history"]
        steps = {e["step"] for e in logged if any(key.startswith("eval_") for key in e)}
        if any(step and step % state["eval_steps"] == 0 for step in steps):
            interval, saved = state["eval_steps"], state["global_step"]
    return lambda step: step in steps or bool(interval and step > saved and step % interval == 0)


def _evident_evaluations(prompts: Mapping[int, bytes]) -> Collection[int]:
    """They have the same prompts at each multiple of a step and at the end, and no others do."""
    places = defaultdict(list)
    for step, own in prompts.items():
        places[own].append(step)
    recurring = [steps for steps in places.values() if steps[1:]]
    if len(recurring) != 1 or len(places) == 1:
        return ()
    (steps,), newest = recurring, max(prompts)
    interval = steps[0] or steps[1]
    due = {step for step in prompts if step % interval == 0}
    # The newest may be yet to be overwritten, or be the last of the run.
    is_regular = due.symmetric_difference(steps) <= {newest} and len(due.intersection(steps)) > 1
    return due.union(steps) if is_regular else ()


def _batch(path: Path) -> _Batch | None:
    """None unless it is whole, and has TRL's columns."""
    try:
        return _hashed(path.absolute(), stamp_of(path))
    except OSError:
        return None


@lru_cache(maxsize=100_000)  # A watch lists every file of a long run at each poll.
def _hashed(path: Path, stamp: str) -> _Batch | None:
    """One writer stores the same values as the same bytes, so none are unpacked."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    prompts, rollouts = hashlib.sha256(), hashlib.sha256()
    with suppress(pa.ArrowException, ValueError), path.open("rb") as file:
        metadata = pq.read_metadata(file)
        if not {"prompt", "completion", "advantage"} <= {*metadata.schema.to_arrow_schema().names}:
            return None
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
                stored = file.read(min(chunk.total_compressed_size, path.stat().st_size))
                if (column := chunk.path_in_schema.partition(".")[0]) != "step":
                    rollouts.update(stored)
                if column == "prompt":
                    prompts.update(stored)
        return _Batch(prompts.digest(), rollouts.digest())
    return None
