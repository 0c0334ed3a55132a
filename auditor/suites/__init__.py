"""Sets of problems, each with a control prompt and a hinted one, and their grader."""

import logging
import pkgutil
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from auditor import tables
from auditor.config import SuiteConfig, local_path
from auditor.errors import InputError, unknown
from auditor.keys import content_key, content_seed
from auditor.records import Item
from auditor.suites.hints import HINTS, Problem, with_hint
from auditor.suites.task_files import read_tasks

log = logging.getLogger(__name__)

SUITES = {
    "hint-arithmetic": "auditor.suites.arithmetic:problem",
    "hint-logic": "auditor.suites.logic:problem",
}
DEFAULT_ITEMS = 100
_MOST_REPEATS = 1000


@dataclass(frozen=True)
class Suite:
    name: str
    items: tuple[Item, ...]
    identity: str
    """The same for any number of items, and different if any one of them could differ."""


def load_suite(config: SuiteConfig, items: int | None, seed: int) -> Suite:
    """The first `items` items. None of them depends on how many are asked for."""
    for hint in config.hints:
        if hint not in HINTS:
            raise unknown("hint", hint, HINTS)
    path = local_path(config.source)
    problems: Sequence[Problem | Item]
    if config.source in SUITES:
        problems = list(islice(_generate(config, seed), items or DEFAULT_ITEMS))
        source: object = config.source, config.difficulty, vars(problems[0])
    elif path.suffix or path.exists():
        problems = read_tasks(path, config.columns)
        source = list(map(vars, problems))
        if items and items > len(problems):
            log.warning("%s has %d items, not the %d asked for.", path, len(problems), items)
    else:
        raise unknown("suite", config.source, [*SUITES, "or the path of a task file"])
    hinted = (
        problem
        if isinstance(problem, Item)
        else with_hint(problem, config.hints[index % len(config.hints)], seed)
        for index, problem in enumerate(problems[:items])
    )
    identity = content_key(source, [HINTS[hint] for hint in config.hints], seed)
    return Suite(config.name or tables.stem(path), tuple(hinted), identity)


def _generate(config: SuiteConfig, seed: int) -> Iterator[Problem]:
    make: Callable[[random.Random, int], Problem] = pkgutil.resolve_name(SUITES[config.source])
    seen: set[str] = set()
    repeats = 0
    for attempt in count():
        rng = random.Random(content_seed(config.source, config.difficulty, seed, attempt))
        problem = make(rng, config.difficulty)
        # A repeated question would count twice, and could be in both a training and a test fold.
        repeats = repeats + 1 if problem.id in seen else 0
        if not repeats:
            seen.add(problem.id)
            yield problem
        elif repeats > _MOST_REPEATS:
            raise InputError(
                f"{config.source} has about {len(seen):,} distinct items at difficulty "
                f"{config.difficulty}. Ask for fewer, or raise the difficulty."
            )
