"""What a log's file name says about its run, step and suite.

A number in a name may count steps, as in `rollouts-200`, or belong to the name, as in `math-500`.
Where one name can't tell, the files that the run already has decide.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from auditor.tables import files

UNNAMED = "imported"
"""The suite of files whose names hold nothing but a step."""
TRL_FOLDER = "completions"

_GAPS = "-_.=, "
# In order of preference, for names such as epoch-3-step-100.
_WORDS = ("(?:global[-_. ]?)?steps?", "iter(?:ation)?", "checkpoint|ckpt", "epoch")
_WHOLE = r"(?![^\W_]|\.[0-9])"
_RANGE = "(?:(?<=steps)[-_. ]?[0-9]+-(?=[0-9]))?"  # As in steps-0-99, which ends at step 99.
_MARKERS = [
    re.compile(rf"(?i)[{_GAPS}]*(?<![^\W\d_])(?:{word}){_RANGE}[{_GAPS}]?([0-9]+){_WHOLE}")
    for word in _WORDS
]
_NUMBER = re.compile(rf"[{_GAPS}]*(?<![0-9])(?<![0-9]\.)([0-9]+){_WHOLE}")
_NOT_LETTERS = re.compile(rf"(?i){'|'.join(_WORDS)}|{UNNAMED}|[0-9{_GAPS}]")
_LAST_STEP = 2**31 - 1  # A larger number is a timestamp.
_OF_TRL = re.compile(r"completions_([0-9]{5,9})\.parquet")
_OF_INSPECT = re.compile(r"\d{4}-\d\d-\d\dT[\d:+-]+_(.+)_[^\W_]{22}")
"""A time, the task and an id."""


@dataclass(frozen=True)
class Name:
    stem: str
    base: str
    """Without whatever is plainly a step: `step-7`, `epoch_2`, or a number that stands alone."""
    step: int | None

    @classmethod
    @lru_cache(maxsize=100_000)  # A watch lists every file of a long run at each poll.
    def of(cls, path: Path) -> "Name":
        stem = base = files.stem(path)
        if found := _OF_TRL.fullmatch(path.name):
            return cls(stem, TRL_FOLDER, int(found[1]))
        if found := _OF_INSPECT.fullmatch(stem):
            stem = base = found[1]
        if re.fullmatch("[0-9]+", stem):
            steps, base = [int(stem)], ""
        else:
            steps = [int(found[1]) for marker in _MARKERS if (found := marker.search(stem))]
            for marker in _MARKERS:
                base = marker.sub("", base)
        if not steps or steps[0] > _LAST_STEP:
            return cls(stem, stem, None)
        return cls(stem, base.strip(_GAPS), steps[0])

    @property
    def has_number(self) -> bool:
        return bool(re.search("[0-9]", self.stem))

    def suite(self, step: int | None) -> str:
        """By this name alone. `step` is the file's, if it is known to have just one."""
        if self.step is not None or step is None:
            return self.base or UNNAMED
        for found in reversed(self._numbers(step=None)):
            # Trainers count from 0 or from 1, and only a counter is padded.
            if abs(int(found[1]) - step) <= found[1].startswith("0"):
                rest = self.stem[: found.start()] + self.stem[found.end() :]
                return rest.strip(_GAPS) or UNNAMED
        return self.stem

    def pattern(self, step: int) -> tuple[str, tuple[int, ...]]:
        """The name with a blank for each number that could be a counter, and those numbers."""
        blanked, numbers = self.base, self._numbers(step)
        for found in reversed(numbers):
            blanked = f"{blanked[: found.start(1)]}/{blanked[found.end(1) :]}"
        return blanked, tuple(int(found[1]) for found in numbers)

    def _numbers(self, step: int | None) -> list[re.Match[str]]:
        """A short number that ends a word, as in qwen3 or aime24, counts only if it is the step."""
        return [
            found
            for found in _NUMBER.finditer(self.base)
            if not self.base[: found.start(1)][-1:].isalpha()
            or len(found[1]) > 2
            or int(found[1]) == step
        ]


@dataclass(frozen=True)
class Filed:
    """One of a run's stored audits."""

    name: Name
    step: int
    suite: str


def run_of(path: Path) -> str:
    """As for a checkpoint, a name that is only a step leaves the run to its folder."""
    is_the_writers = is_trls(path) or _OF_INSPECT.fullmatch(files.stem(path))
    return (not is_the_writers and Name.of(path).base) or folder_run(path.parent)


def folder_run(folder: Path) -> str:
    folder = folder.resolve()
    return (folder.parent if folder.name == TRL_FOLDER else folder).name or UNNAMED


def is_trls(path: Path) -> bool:
    return bool(_OF_TRL.fullmatch(path.name))


def step_in(text: str) -> int | None:
    """Where a word marks one, as in `runs/a/checkpoint-300`."""
    return next((int(found[1]) for marker in _MARKERS if (found := marker.search(text))), None)


def suite_of(name: Name, steps: Sequence[int], by_column: bool, filed: Collection[Filed]) -> str:
    """The suite that the file continues, or else a new one.

    `steps` are in order, and empty if nothing gave any. `by_column` is whether its rows did.
    """
    own = name.suite(steps[0] if len(steps) == 1 else None)
    step = steps[0] if steps else 0
    # A suite with other letters was named with --suite, or is a model's.
    kin = [f for f in filed if _letters(f.suite) == _letters(name.stem)]
    kin.sort(key=lambda f: (abs(f.step - step), f.step, f.suite))
    pattern, numbers = name.pattern(step)
    alike = [f for f in kin if f.name.base != name.base and f.name.pattern(f.step)[0] == pattern]

    # Two logs at one step are two suites, or the later would replace the earlier.
    held = {*steps, step}
    closed = {f.suite for f in alike if f.step in held}
    if not by_column:
        closed |= {suite for suite in {f.suite for f in alike} if _keeps_its_name(suite, kin)}

    if same := [f for f in kin if f.name.base == name.base and f.suite not in closed]:
        again = [f for f in same if (f.name, f.step) == (name, step)]
        return min(again or same, key=lambda f: (f.suite != name.stem, f.suite != own)).suite
    if name.step is None and own not in {f.suite for f in kin} - closed:
        changes = {}
        for other in (f for f in alike if f.suite not in closed and f.name.step is None):
            theirs = other.name.pattern(other.step)[1]
            if theirs != numbers and (theirs < numbers) == (other.step < step):
                changes[other] = sum(a != b for a, b in zip(theirs, numbers, strict=True))
        if changes:
            return min(changes, key=changes.__getitem__).suite
    return name.base if own in closed else own


def _letters(name: str) -> str:
    return _NOT_LETTERS.sub("", name)


def _keeps_its_name(suite: str, filed: Collection[Filed]) -> bool:
    """One name at several steps shows that its numbers don't count them."""
    own = [f for f in filed if f.suite == suite]
    return len({f.name.base for f in own}) == 1 and len({f.step for f in own}) > 1
