"""The files of a log, among whatever else a trainer leaves in its folder."""

import glob
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from auditor.core.config import ImportsConfig
from auditor.core.errors import InputError
from auditor.sources.extents import stamp_of
from auditor.sources.fields import LABELS, TEXTS
from auditor.sources.inspect_logs import is_inspects
from auditor.sources.label_columns import Label
from auditor.sources.names import TRL_FOLDER, Name, folder_run, is_trls, run_of
from auditor.sources.trainer_files import Discard, discards
from auditor.tables import SUFFIXES, files, read_rows
from auditor.tables.row_files import RowFile
from auditor.tables.rows import Row

_OF_A_ROLLOUT = (
    *(*LABELS["behavior"], "flag", "resps", "choices.0.message", "candidates.0.content"),
    *(*TEXTS["messages"], *TEXTS["reasoning"], *TEXTS["answer"][:-1]),
)
_OF_A_MODEL = re.compile(
    r".*(?:config|_state|results|\.index|_map)\.json|(?:tokenizer|vocab|added_tokens)\.json"
)
"""Files that transformers saves, which may be large and are never logs."""
_LISTED = 8


@dataclass(frozen=True)
class LogFiles:
    place: str
    """What was asked for, to name in a message."""
    files: Sequence[Path]
    """By the steps in their names."""
    others: Sequence[Path] = ()
    """What else is there."""
    discarded: Mapping[Path, Discard] = field(default_factory=dict)
    """A trainer's files that aren't steps of its run."""
    run: str = ""
    """The run's name, unless the user gives one."""

    @property
    def absence(self) -> InputError:
        """For when there are no files."""
        if self.discarded:
            return InputError(f"{self.place} has no training rollouts. {self.left_out}")
        if not self.others:
            if Path(self.place).is_dir():
                return InputError(f"{self.place} is an empty folder.")
            return InputError(f"{self.place}: no such file.")
        return InputError(
            f"{self.place} has no rollout log that can be read. Found {listed(self.others)}. "
            "Expected TRL's completions/*.parquet, verl's N.jsonl, Inspect's logs, or a table "
            "of rollouts. To read any other file, name it alone."
        )

    @property
    def omissions(self) -> dict[str, str]:
        """By reason, a sentence on the files that someone might have expected to be read."""
        tables = [p for p in self.others if _is_table(p) and not _OF_A_MODEL.fullmatch(p.name)]
        unread = {"they aren't steps of this log": tables}
        for path, why in self.discarded.items():
            unread.setdefault(why.value, []).append(path)
        return {why: f"Not read, as {why}: {listed(own)}." for why, own in unread.items() if own}

    @property
    def left_out(self) -> str:
        return " ".join(self.omissions.values())


def find_logs(
    paths: Sequence[Path], config: ImportsConfig, admits: Callable[[Path], bool] = lambda _: True
) -> LogFiles:
    """Each path is a file, a folder or a glob. A file that is named alone is always read.

    What a folder or glob has, and `admits` refuses, is neither opened nor named.
    """
    place = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    if len(paths) == 1 and paths[0].exists() and not paths[0].is_dir():
        return LogFiles(place, paths, run=run_of(paths[0]))
    matched = [found for path in paths for found in _matches(path, is_alone=len(paths) == 1)]
    inside = {entry for path in filter(admits, matched) for entry in _entries(path, admits)}
    entries = sorted(inside, key=_order)
    logs = _logs([e for e in entries if e.is_file()], set(paths), config)
    discarded, taken = discards(logs), set(logs)
    kept = sorted(taken - discarded.keys(), key=_order)
    others = [entry for entry in entries if entry not in taken]
    return LogFiles(place, kept, others, discarded, _run(paths[0], kept or logs))


def listed(paths: Sequence[Path]) -> str:
    names = [path.name + ("/" if path.is_dir() else "") for path in paths[:_LISTED]]
    more = f" and {len(paths) - _LISTED:,} more" if paths[_LISTED:] else ""
    return ", ".join(names) + more


def _matches(path: Path, is_alone: bool) -> list[Path]:
    if path.exists():
        return [path]
    found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not (found or is_alone):
        raise InputError(f"{path}: no such file.")
    return found


def _entries(path: Path, admits: Callable[[Path], bool]) -> list[Path]:
    if not path.is_dir():
        return [path]
    with files.readable(path):
        inside = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
        inside, trls = list(filter(admits, inside)), path / TRL_FOLDER
        return [*inside, *(_entries(trls, admits) if trls in inside and trls.is_dir() else ())]


def _logs(found: Sequence[Path], named: set[Path], config: ImportsConfig) -> list[Path]:
    """Those of the surest kind that there is. A name is enough for a file that is half written."""
    found = [path for path in found if not _OF_A_MODEL.fullmatch(path.name)]
    if config.source and config.source not in ("trl", "verl", "inspect", "table"):
        return found if named >= set(found) else _of_one_suffix(found)
    tables = list(filter(_is_table, found))

    def is_step(path: Path) -> bool:
        name = Name.of(path)
        return name.step is not None and (not name.base or _may_be_log(path, config))

    kinds: Iterable[Iterable[Path]] = (
        filter(is_trls, tables),
        (path for path in found if _while_unchanged(is_inspects, path)),
        filter(is_step, tables),
        (path for path in tables if _may_be_log(path, config)),
    )
    best = next(filter(None, map(list, kinds)), [])
    beside = named.intersection(tables).difference(best)
    # What the user named is read too, if its rows say which step it is.
    step = [config.columns.get("step", "step"), *LABELS["step"]]
    return [*best, *(p for p in beside if _may_be_log(p, config) and _has(_first_row(p), step))]


def _of_one_suffix(found: Sequence[Path]) -> list[Path]:
    """A user's format may have any suffix, so it is taken to be the commonest."""
    suffixes = [files.suffix(path) for path in found]
    usual = max(sorted(set(suffixes)), key=suffixes.count, default="")
    return [path for path in found if files.suffix(path) == usual]


def _is_table(path: Path) -> bool:
    return files.suffix(path) in SUFFIXES


def _while_unchanged(test: Callable[..., bool], path: Path, *options: Hashable) -> bool:
    """A watch lists its folder over and over, and would otherwise open every file each time."""
    try:
        return _remembered(stamp_of(path), test, path, *options)
    except FileNotFoundError:
        return False


@lru_cache(maxsize=100_000)
def _remembered(stamp: str, test: Callable[..., bool], *arguments: Hashable) -> bool:
    return test(*arguments)


def _may_be_log(path: Path, config: ImportsConfig) -> bool:
    return _while_unchanged(_opens_as_log, path, tuple(config.columns.items()))


def _opens_as_log(path: Path, columns: Iterable[tuple[str, str]]) -> bool:
    """A file that can't be read may be one, so that its fault is reported."""
    if (row := _first_row(path)) is None:
        return files.suffix(path) != ".json"
    asked = (Label.parse(o, t, [row]).field for o, t in columns if o != "step")
    return _has(row, [*_OF_A_ROLLOUT, *asked])


def _has(row: Row | None, names: Sequence[str]) -> bool:
    return row is not None and any(map(row.has, names))


def _first_row(path: Path) -> Row | None:
    with suppress(InputError):
        return file.first_row if (file := RowFile.of(path)) else read_rows(path)[0]
    return None


def _order(path: Path) -> tuple[int, str]:
    return Name.of(path).step or 0, str(path)


def _run(asked: Path, logs: Sequence[Path]) -> str:
    """What each file would give alone, if their names agree on that. Else their folder's name."""
    runs = set(map(run_of, {(p.parent, Name.of(p).base): p for p in logs}.values()))
    if len(runs) == 1 and not (asked.is_dir() and Name.of(logs[0]).step is None):
        return runs.pop()
    if logs:
        return folder_run(logs[0].parent)
    is_file = not asked.is_dir() and (_is_table(asked) or asked.suffix == ".eval")
    if re.search(r"[*?\[]", asked.name):
        return folder_run(asked.parent)
    return run_of(asked) if is_file else folder_run(asked)
