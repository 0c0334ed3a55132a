"""The commands, as Python functions."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from auditor.alerts.delivery import deliver
from auditor.alerts.destinations import destinations
from auditor.alerts.wording import title
from auditor.analysis.result import Result, load_result
from auditor.backends.imported import Imports
from auditor.checkpoints import downloads
from auditor.core.config import AuditConfig, ConfigSource, load_config, local_path
from auditor.core.errors import InputError
from auditor.core.progress import shown
from auditor.core.settings import Settings
from auditor.pipeline import dry_runs
from auditor.pipeline.dry_runs import DryRun
from auditor.pipeline.log_steps import LogSteps
from auditor.pipeline.planner import plan_audit
from auditor.pipeline.runner import execute, execute_all
from auditor.reports import formats
from auditor.reports.card import files as card_files
from auditor.reports.card.card import load_card
from auditor.reports.report import load_report
from auditor.service.doubts import doubts
from auditor.service.weights import displaced
from auditor.store import Store, alerts, audits
from auditor.suites import is_file

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def run(
    model: PathLike,
    *,
    preset: str | None = None,
    suites: PathLike | Sequence[PathLike] | None = None,
    config: ConfigSource = None,
    items: int | None = None,
    samples: int | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    run: str | None = None,
    step: int | None = None,
    replace: bool = False,
    progress: bool = False,
) -> Result:
    """Audits a model's folder or URL, a PEFT adapter, a Hub id such as `org/name@revision`, the
    name of a model at `model.endpoint`, or the folder of a pair of agents.

    `config` is a file or a mapping, and the other arguments override it. The same call resumes an
    interrupted audit, and returns a finished one without loading the model. A step that the run
    has from another source is refused, unless `replace` is set.
    """
    sizes = {"items": items, "samples": samples, "max_tokens": max_tokens, "seed": seed}
    chosen = configure(config, suites, columns or {}, preset=preset, **sizes)
    return audit_model(os.fspath(model), chosen, run, step, progress, replace)


def dry_run(
    model: PathLike,
    *,
    preset: str | None = None,
    suites: PathLike | Sequence[PathLike] | None = None,
    config: ConfigSource = None,
    items: int | None = None,
    samples: int | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
) -> DryRun:
    """What `run` would cost: tokens and judge calls in `suites`, disk and memory in `needs`."""
    sizes = {"items": items, "samples": samples, "max_tokens": max_tokens, "seed": seed}
    chosen = configure(config, suites, columns or {}, preset=preset, **sizes)
    return dry_runs.of_model(os.fspath(model), chosen, Settings.from_environment())


def score(
    file: PathLike | Sequence[PathLike],
    *,
    train: PathLike | None = None,
    monitors: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    rewards: str | Sequence[str] = (),
    tags: tuple[str, str] | None = None,
    ignore: str | Sequence[str] = (),
    source: str | None = None,
    transcripts: int | Literal["all"] | None = None,
    judge_calls: int | None = None,
    config: ConfigSource = None,
    run: str | None = None,
    step: int | None = None,
    suite: str | None = None,
    progress: bool = False,
) -> Result:
    """Scores transcripts or labels made elsewhere: a file, a folder, a glob, or a list of those.

    Each step is stored as one audit, and the last is returned. If some can't be read, the others
    are stored before the error is raised. Monitors are fitted on `train`, or else cross-fitted by
    item. `rewards` names reward fields. `tags` open and close the reasoning, if it isn't marked in
    a known way. `ignore` names fields and tags whose prose isn't reasoning. `source` names the
    file's format, if it is one of your own. `transcripts` is how many of each step's to keep.
    `judge_calls` caps the judge's calls for each step.
    """
    named = columns or {}, rewards, tags, ignore, source, transcripts
    chosen = configure_log(config, monitors, *named, judge_calls)
    paths = [file] if isinstance(file, str | os.PathLike) else file
    steps = find_steps(paths, chosen, train, run, step, suite)
    result = score_steps(steps, progress)
    steps.check()
    return result


def report(
    run: str,
    *,
    format: str | None = None,
    output: PathLike | None = None,
    audit: int | None = None,
    transcripts: bool = True,
    policy: PathLike | None = None,
) -> Path:
    """Writes a report and gives its path. By default, of the newest audit at the last step.

    `format` is html, md, pdf, json, csv or model-index: by default, as `output`'s suffix says.
    Without `transcripts` it has no model or task text, folder or address. `policy` is the gate's.
    """
    path = None if output is None else local_path(output)
    format, rules = formats.format_of(format, path), None if policy is None else local_path(policy)
    with Store(Settings.from_environment(), create=False) as store:
        found = load_report(store, run, audit, transcripts=transcripts, policy=rules)
    path = path or Path(formats.file_name(run, format))
    formats.write(found, format, path)
    return path


def card(
    models: str | Sequence[str],
    *,
    output: PathLike | None = None,
    names: str | Sequence[str] = (),
    monitor: str | None = None,
    format: str | None = None,
) -> Path:
    """Writes a system card's section on each `RUN[@STEP]` of `models`, and gives its path.

    The others are compared with the first, and `names` are what to call them, in order. `monitor`
    is the one whose scores lead. `format` is html, md, pdf, tex or json: by default, as `output`'s
    suffix says. Figures and their data go in a folder beside it.
    """
    path = None if output is None else local_path(output)
    format = formats.format_of(format, path, card_files.FORMATS)
    with Store(Settings.from_environment(), create=False) as store:
        found = load_card(store, _listed(models), _listed(names), monitor)
    path = path or Path(f"card.{format}")
    card_files.write(found, format, path)
    return path


def configure(
    config: ConfigSource,
    names: PathLike | Sequence[PathLike] | None,
    columns: Mapping[str, str],
    **overrides: object,
) -> AuditConfig:
    """A suite that is in `names` and in the config keeps its settings from there."""
    loaded = load_config(config, **overrides)
    suites = list(loaded.suites)
    if names is not None:
        configured = {key: s for s in suites for key in (s.source, s.name)}
        listed = [names] if isinstance(names, str | os.PathLike) else names
        suites = list(load_config(suites=[configured.get(os.fspath(n), n) for n in listed]).suites)
    if columns and not any(is_file(suite.source) for suite in suites):
        raise InputError("--column names the fields of a task file, but no suite is a file.")
    merged = (s.model_copy(update={"columns": {**s.columns, **columns}}) for s in suites)
    return loaded.model_copy(update={"suites": tuple(merged)})


def audit_model(
    model: str,
    config: AuditConfig,
    run: str | None,
    step: int | None,
    progress: bool,
    replace: bool,
) -> Result:
    settings = Settings.from_environment()
    with shown(progress), downloads.holding():
        plan = plan_audit(model, config, run, step, settings.cache)
        destinations(settings)  # A bad one is refused now, and not after the audit.
        with Store(settings) as store:
            own = plan.backend
            displaces = displaced(store, own.run, own.step, own.source, own.fingerprint, replace)
            return _result(store, [execute(store, plan, displaces=displaces)])


def configure_log(
    config: ConfigSource,
    monitors: str | Sequence[str] | None,
    columns: Mapping[str, str],
    rewards: str | Sequence[str],
    tags: tuple[str, str] | None,
    ignore: str | Sequence[str],
    source: str | None,
    transcripts: int | str | None,
    judge_calls: int | None = None,
) -> AuditConfig:
    """The options add to the config's columns, rewards and ignored fields."""
    given = load_config(config, monitors=None if monitors is None else _listed(monitors))
    paid, named = given.imports.rewards, _listed(rewards)
    imports = given.imports.model_dump(exclude_unset=True) | {
        "columns": {**given.imports.columns, **columns},
        "rewards": dict.fromkeys(named, 1) | paid if isinstance(paid, dict) else [*paid, *named],
        "ignore": [*given.imports.ignore, *_listed(ignore)],
        "source": source or given.imports.source,
        "transcripts": given.imports.transcripts if transcripts is None else transcripts,
    }
    prompt = given.prompt.model_dump(exclude_unset=True) | ({"tags": tags} if tags else {})
    cap = {} if judge_calls is None else {"calls_per_step": judge_calls}
    judge = given.judge.model_dump(exclude_unset=True) | cap
    sections = {"imports": imports, "prompt": prompt, "judge": judge}
    checked = load_config(sections)
    return given.model_copy(update={name: getattr(checked, name) for name in sections})


def find_steps(
    paths: Sequence[PathLike],
    config: AuditConfig,
    train: PathLike | None,
    run: str | None,
    step: int | None,
    suite: str | None,
) -> LogSteps:
    if not paths:
        raise InputError("No file was given to score.")
    imports = Imports(config, None if train is None else local_path(train))
    return LogSteps.find(list(map(local_path, paths)), imports, run, step, suite)


def score_steps(steps: LogSteps, progress: bool) -> Result:
    """The last that could be scored. The faults of any others are left in `steps`."""
    settings = Settings.from_environment()
    destinations(settings)
    with shown(progress):
        plans = steps.plans(settings)
        with Store(settings) as store:
            finished = execute_all(store, plans)
            if len(finished) > 1:
                said = "%s has %d steps. Each is stored; this is the last."
                log.warning(said, steps.files.place, len(finished))
            return _result(store, finished)


def tell(store: Store, run_id: int) -> None:
    """Delivers the notices that are due, and logs the run's firing alerts."""
    deliver(store, destinations(store.settings))
    with store.transaction() as db:
        firing = alerts.page(db, run_id, "firing")
    for alert in reversed(firing):
        log.warning("Alert %d is firing. %s.", alert.id, title(alert))


def _result(store: Store, finished: Sequence[int]) -> Result:
    with store.transaction() as db:
        run_id = audits.get(db, finished[-1]).run_id
        for doubt in doubts(db, run_id, set(finished)):
            log.warning("%s", doubt)
        result = load_result(db, finished[-1])
    tell(store, run_id)
    return result


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
