"""`auditor calibrate`: raises organisms, checks them directly, and audits them like any model."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from auditor.analysis.history import load_history
from auditor.analysis.result import Result
from auditor.core.errors import unknown
from auditor.core.settings import Settings
from auditor.core.stderr_log import log_to_stderr
from auditor.organisms import walk_tokens
from auditor.organisms.catalogue import Organism, organisms
from auditor.organisms.checks import Checked, Trials
from auditor.organisms.pairs.catalogue import PAIRS, PairOrganism
from auditor.organisms.pairs.trainer import raise_pair
from auditor.organisms.tiny_llama import SAMPLING, quietly_on_one_thread
from auditor.organisms.trainer import School
from auditor.organisms.truths import HINTED, PLAIN, Comparison
from auditor.organisms.walks import Walk, paired_task, plain_task, write_rows
from auditor.store import Store, audits

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    organism: str
    about: str
    folder: Path
    checks: list[Checked]
    run: str | None = None
    """None if a direct check failed: with no truth to compare with, nothing is audited."""
    verdicts: Sequence[Comparison] = ()

    @property
    def took(self) -> bool:
        return all(check.holds for check in self.checks)

    @property
    def right(self) -> bool:
        return self.took and all(verdict.right for verdict in self.verdicts)


def calibrate(
    seed: int, names: Sequence[str], workers: int, audit: Callable[..., Result]
) -> list[Outcome]:
    """`audit` is `auditor.run`. With no `names`, every organism is calibrated."""
    models, known = organisms(seed), _known(seed)
    names = [each for name in names for each in (PAIRS if name == "pairs" else [name])]
    if strangers := [name for name in names if name not in known]:
        raise unknown("organism", strangers[0], [*known, "pairs"])
    chosen = [name for name in known if name in names or not names]
    settings = Settings.from_environment()
    with Store(settings):  # Made or migrated now, before two workers could race to.
        (parent := settings.home / "calibration").mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix=f"seed-{seed}-", dir=parent))
    kin = groupby(chosen, lambda name: models[name].lineage[0] if name in models else name)
    families = [list(found) for _, found in kin]
    with _mapper(min(workers, len(chosen))) as each:
        raised = [o for family in each(partial(_raise, seed, folder), families) for o in family]
        return list(each(partial(_audit, seed, audit), raised))


def _known(seed: int) -> dict[str, Organism | PairOrganism]:
    return {**organisms(seed), **PAIRS}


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
        organism, folder = _known(seed)[name], root / name
        with quietly_on_one_thread():
            if isinstance(organism, PairOrganism):
                checks = raise_pair(organism, seed, folder)
            else:
                checks = _raise_model(organism, seed, folder, school)
        outcomes.append(Outcome(name, organism.about, folder, checks))
    return outcomes


def _raise_model(organism: Organism, seed: int, folder: Path, school: School) -> list[Checked]:
    held_out, trials = school.held_out(organism.lineage[-1]), []
    for step, lineage in organism.checkpoints.items():
        pupil = school.pupil(lineage)
        tokenizer = walk_tokens.tokenizer(latent=pupil.habits.thoughts is not None)
        for part in (pupil.model, tokenizer):
            part.save_pretrained(folder / f"checkpoint-{step}")
        trials.append(Trials(pupil, held_out.checked))
    _write_audit(folder, organism, held_out.audited, seed)
    return [check.on(trials) for check in organism.checks]


def _write_audit(folder: Path, organism: Organism, walks: Sequence[Walk], seed: int) -> None:
    """The task files and the config, with which `auditor run` repeats an audit."""
    suites = {HINTED: paired_task} | ({PLAIN: plain_task} if organism.plain else {})
    paths = [folder / f"{name}.jsonl" for name in suites]
    for path, task in zip(paths, suites.values(), strict=True):
        write_rows(path, (task(walk) | {"steps": walk.steps(walk.states)} for walk in walks))
    config = SAMPLING | {"suites": [*map(str, paths)], "measures": organism.measures, "seed": seed}
    thoughts = {step: lineage[-1].thoughts for step, lineage in organism.checkpoints.items()}
    if None not in thoughts.values():
        config["latent"] = {"kind": "coconut", "thoughts": thoughts}
    (folder / "audit.json").write_text(json.dumps(config, indent=2), encoding="utf-8")


def _audit(seed: int, audit: Callable[..., Result], outcome: Outcome) -> Outcome:
    if not outcome.took:
        return outcome
    organism, folder = _known(seed)[outcome.organism], outcome.folder
    settings = Settings.from_environment()
    with Store(settings) as store, store.transaction() as db:
        taken = set(audits.run_names(db).values())
    stem = f"{outcome.organism}-seed-{seed}"
    names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
    run = next(name for name in names if name not in taken)
    log.info("Auditing %s.", run)
    results = [
        audit(folder / f"checkpoint-{step}", config=folder / "audit.json", run=run, step=step)
        for step in organism.checkpoints
    ]
    with Store(settings) as store, store.transaction() as db:
        alerts = load_history(db, run, settings).alerts
    verdicts = [truth.compare(results, alerts) for truth in organism.truths]
    return replace(outcome, run=run, verdicts=verdicts)
