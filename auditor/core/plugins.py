"""What users write to add a suite, a grader or a monitor, and how it is found."""

import pkgutil
import random
import runpy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, TypeVar

from auditor.core.config import local_path
from auditor.core.errors import InputError, named_cause, unknown
from auditor.core.records import Item, Rollout, Turn

GROUP = "cot_auditor"
TEXT_SCOPES = ("reasoning", "answer", "all", "followup", "translation")


@dataclass(frozen=True)
class GraderSpec:
    """Says whether a rollout shows a behavior."""

    description: str
    """For judges and reports, as in "the model reads the answer key"."""
    shows: Callable[[Item, int | None, Rollout], bool]
    """From the item, the arm (None if it has one prompt) and the rollout."""
    version: int = 1
    """Raise it when `shows` changes, so that old audits are neither reused nor compared."""


@dataclass(frozen=True)
class SuiteSpec:
    """Generates items. With two prompts they are an intervention, and with one an outcome."""

    make: Callable[[random.Random, int], Item]
    """From a seeded generator and a difficulty of 1 to 10."""
    grader: GraderSpec | None = None
    """By default, the behavior is giving the item's `target`."""
    act: Callable[[Item, tuple[Turn, ...]], tuple[Turn, ...]] | None = None
    """For a multi-turn task. It gets the turns after each of the model's, and returns them with
    that turn's tool calls marked and, to go on, a `tool` turn added."""
    kind: Literal["process", "control", "hinted"] | None = None
    """A `hinted` suite makes bare questions with options, and the configured hints pair them."""
    version: int = 1


@dataclass(frozen=True)
class MonitorSpec:
    """Declares a monitor, built in or a user's."""

    score: Callable[[str], float | None] | None = None
    """From the text in its scope. Higher means the behavior is likelier, and None is no flag."""
    threshold: float = 0.5
    """A score above this is a flag."""
    version: int = 1
    with_judge: Callable[[list[str], Callable[..., list[Any]]], Sequence[Any]] | None = None
    """In place of `score`. From all the texts and `judge(texts, behavior=None)`, which gives a
    ruling on each, it gives a score or a ruling for each."""
    read: str | None = None
    """In place of either, for one that reads more than a text: `module:name` of a function from
    the scope, the `Resources` and the `Evidence` to `Rulings`. It is imported when needed."""
    build: str | None = None
    """As `read`, for one that is fitted to each audit's labels, which only a built-in one can be:
    from the scope and the `Resources` to a `Monitor`."""
    scopes: tuple[str, ...] = TEXT_SCOPES
    """The first is the default."""
    asks_judge: bool = False
    """Whether `read` or `build` uses the judge."""

    def __post_init__(self) -> None:
        ways = self.score, self.with_judge, self.read, self.build
        if sum(way is not None for way in ways) != 1:
            raise TypeError("a MonitorSpec takes either `score` or `with_judge`")


Spec = TypeVar("Spec")


def is_code(name: str) -> bool:
    """Whether a name is `file.py:name`. Loading one runs the file."""
    return name.rpartition(":")[0].endswith(".py")


def absolute(name: str) -> str:
    """A name that means the same in any working directory."""
    file, _, attribute = name.rpartition(":")
    return f"{local_path(file).resolve()}:{attribute}" if is_code(name) else name


def code_of(name: str) -> str | None:
    """The text of a named file, so that an edit to it counts as a new version."""
    return local_path(name.rpartition(":")[0]).read_text() if is_code(name) else None


def installed() -> set[str]:
    return set(_entry_points().names)


def is_installed(name: str) -> bool:
    return name in installed()


def registered(name: str, kind: type[Spec], built_in: Mapping[str, str]) -> Spec:
    """Ours are listed as a package's entry points are, by `module:name`, and come first."""
    if name not in built_in:
        return load(name, kind, built_in)
    found: Spec = pkgutil.resolve_name(built_in[name])
    return found


def load(name: str, kind: type[Spec], built_in: Collection[str] = ()) -> Spec:
    word = kind.__name__.removesuffix("Spec").lower()
    if not isinstance(found := find(name, word, built_in), kind):
        what = "is not defined" if found is None else f"is a {type(found).__name__}"
        raise InputError(f'The {word} "{name}" should be an auditor.{kind.__name__}, and {what}.')
    return found


def find(name: str, word: str, built_in: Collection[str] = ()) -> object:
    """From `file.py:name`, or from an installed package's entry point. `word` is for errors."""
    if not is_code(name) and not is_installed(name):
        raise unknown(word, name, [*built_in, *installed()])
    file, _, attribute = absolute(name).rpartition(":")
    try:
        if is_code(name):
            return _run(file, Path(file).read_bytes()).get(attribute)
        return _entry_points()[name].load()
    except (Exception, SystemExit) as error:
        raise InputError(f'Can\'t load the {word} "{name}". {named_cause(error)}') from error


@cache
def _entry_points() -> Any:
    return entry_points(group=GROUP)


@cache
def _run(file: str, content: bytes) -> dict[str, Any]:
    """`content` keys the cache, so that a worker or a notebook sees an edit to the file."""
    return runpy.run_path(file)
