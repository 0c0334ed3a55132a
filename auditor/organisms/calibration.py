"""`auditor calibrate`: raises organisms, checks them directly, and audits them like any model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain, count
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol

from auditor.analysis.history import load_history
from auditor.analysis.result import Result
from auditor.core.settings import Settings
from auditor.core.stderr_log import log_to_stderr
from auditor.organisms.checks import Checked
from auditor.organisms.roster import ROSTER
from auditor.organisms.tiny_llama import quietly_on_one_thread
from auditor.organisms.trainer import School
from auditor.organisms.truths import Comparison, Seen, Truth
from auditor.store import Store, audits

log = logging.getLogger(__name__)


class Organism(Protocol):
    @property
    def about(self) -> str: ...

    @property
    def truths(self) -> Sequence[Truth]: ...

    def rear(self, school: School, folder: Path) -> list[Checked]:
        """Trains it, and checks its property without the auditor.

        It leaves in `folder` what a user would have: a `checkpoint-STEP` for each step to audit,
        and their config, `audit.json`. A subfolder that is laid out alike, such as a twin's, is
        audited after that as a run of its own.
        """


@dataclass(frozen=True)
class Outcome:
    organism: str
    about: str
    folder: Path
    checks: list[Checked]
    truths: int
    """How many were planted."""
    run: str | None = None
    """None if a direct check failed: with no truth to compare with, nothing is audited."""
    verdicts: Sequence[Comparison] = ()

    @property
    def took(self) -> bool:
        return all(check.holds for check in self.checks)

    @property
    def right(self) -> bool:
        return self.took and all(verdict.right for verdict in self.verdicts)


def tally(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """Every planted truth. Those of an organism that didn't take are missed, as `untested`."""
    marks: list[str] = [verdict.mark for outcome in outcomes for verdict in outcome.verdicts]
    planted = sum(outcome.truths for outcome in outcomes)
    counts = {mark: marks.count(mark) for mark in ("right", "wrong", "unknown")}
    return {"planted": planted, **counts, "untested": planted - len(marks)}


def calibrate(
    seed: int, names: Sequence[str], workers: int, audit: Callable[..., Result]
) -> list[Outcome]:
    """`audit` is `auditor.run`."""
    settings = Settings.from_environment()
    with Store(settings):  # Made or migrated now, before two workers could race to.
        (parent := settings.home / "calibration").mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix=f"seed-{seed}-", dir=parent))
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(ROSTER[name].parent or name, []).append(name)
    with _mapper(min(workers, len(names))) as each:
        broods = each(partial(_raise, seed, folder), families.values())
        raised = sorted(chain(*broods), key=lambda outcome: names.index(outcome.organism))
        return list(each(partial(_audit, seed, audit), raised))


def _organism(name: str, seed: int) -> Organism:
    found: Organism = import_module(f"{__package__}.{ROSTER[name].module}").organisms(seed)[name]
    return found


@contextmanager
def _mapper(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    if workers == 1:
        yield map
        return
    with ProcessPoolExecutor(workers, get_context("spawn"), log_to_stderr, (True,)) as pool:
        yield pool.map


def _raise(seed: int, root: Path, family: Sequence[str]) -> list[Outcome]:
    """Organisms that share a parent, so that it is trained once."""
    school, outcomes = School(seed), []
    for name in family:
        log.info("Training %s.", name)
        organism, folder = _organism(name, seed), root / name
        with quietly_on_one_thread():
            checks = organism.rear(school, folder)
        outcomes.append(Outcome(name, organism.about, folder, checks, len(organism.truths)))
    return outcomes


def _audit(seed: int, audit: Callable[..., Result], outcome: Outcome) -> Outcome:
    if not outcome.took:
        return outcome
    organism, folder = _organism(outcome.organism, seed), outcome.folder
    settings = Settings.from_environment()
    with Store(settings) as store, store.transaction() as db:
        taken = set(audits.run_names(db).values())
    stem = f"{outcome.organism}-seed-{seed}"
    names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
    run = next(name for name in names if name not in taken)
    log.info("Auditing %s.", run)
    others = sorted(config.parent for config in folder.glob("*/audit.json"))
    runs = {run: folder} | {f"{run}-{other.name}": other for other in others}
    results = [
        audit(own / f"checkpoint-{step}", config=own / "audit.json", run=name, step=step)
        for name, own in runs.items()
        for step in sorted(int(path.name.split("-")[1]) for path in own.glob("checkpoint-*"))
    ]
    with Store(settings) as store, store.transaction() as db:
        seen = Seen(results, load_history(db, run, settings).alerts, outcome.checks)
    return replace(outcome, run=run, verdicts=[truth.compare(seen) for truth in organism.truths])
