"""The commands, as Python functions."""

import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from auditor.cache import Cache
from auditor.config import AuditConfig, ConfigSource, load_config, local_path
from auditor.errors import InputError, unknown
from auditor.pipeline.import_plan import plan_imports
from auditor.pipeline.model_plan import plan_model
from auditor.pipeline.plan import Plan
from auditor.pipeline.runner import execute
from auditor.progress import shown
from auditor.reports.result import Result, load_result
from auditor.settings import Settings
from auditor.store import Store, audits
from auditor.suites import SUITES

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
FORMATS = ("html", "json")


def run(
    model: PathLike,
    *,
    suites: PathLike | Sequence[PathLike] | None = None,
    config: ConfigSource = None,
    items: int | None = None,
    samples: int | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    run: str | None = None,
    step: int | None = None,
    progress: bool = False,
) -> Result:
    """Audits a model folder, a PEFT adapter, or a Hub id such as `org/name@revision`.

    `config` is a file or a mapping, and the other arguments override it. The same call resumes an
    interrupted audit, and returns a finished one without loading the model.
    """
    settings = Settings.from_environment()
    chosen = load_config(config, items=items, samples=samples, max_tokens=max_tokens, seed=seed)
    chosen = _with_suites(chosen, suites, columns or {})
    with shown(progress):
        plan = plan_model(os.fspath(model), chosen, run, step, Cache(settings.home))
        return _finish(settings, [plan])


def score(
    file: PathLike,
    *,
    train: PathLike | None = None,
    monitors: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    config: ConfigSource = None,
    run: str | None = None,
    step: int | None = None,
    progress: bool = False,
) -> Result:
    """Scores transcripts or labels made elsewhere.

    Monitors are fitted on `train`, or else cross-fitted by item. A file with several steps is
    stored as one audit for each, and the last is returned.
    """
    settings = Settings.from_environment()
    chosen = load_config(config, monitors=[monitors] if isinstance(monitors, str) else monitors)
    files = local_path(file), None if train is None else local_path(train)
    with shown(progress):
        plans = plan_imports(*files, columns or {}, chosen, run, step, Cache(settings.home))
        if len(plans) > 1:
            log.warning("%s has %d steps. Each is stored; this is the last.", file, len(plans))
        return _finish(settings, plans)


def report(
    run: str, *, format: str = "html", output: PathLike | None = None, audit: int | None = None
) -> Path:
    """Writes a report and gives its path. By default, of the newest audit at the last step."""
    text = render(run, format, audit)
    safe_name = re.sub(r"[^\w.-]+", "-", run).strip(".-")[:60] or "audit"
    path = local_path(f"{safe_name}-report.{format}" if output is None else output)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}.") from None
    return path


def render(run: str, format: str, audit: int | None) -> str:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    with Store(Settings.from_environment(), create=False) as store, store.transaction() as db:
        known = [found.id for found in audits.finished(db, run)]
        if audit is not None and audit not in known:
            raise unknown(f"audit of {run}", str(audit), map(str, known))
        result = load_result(db, known[-1] if audit is None else audit)
        if format == "json":
            return as_json(result)
        from auditor.reports import page  # Altair takes a second to import.

        return page.render(db, result)


def as_json(result: Result) -> str:
    return json.dumps(result.to_dict(), indent=2, allow_nan=False)


def _finish(settings: Settings, plans: Sequence[Plan]) -> Result:
    with Store(settings) as store:
        finished = [execute(store, plan) for plan in plans]
        with store.transaction() as db:
            return load_result(db, finished[-1])


def _with_suites(
    config: AuditConfig, names: PathLike | Sequence[PathLike] | None, columns: Mapping[str, str]
) -> AuditConfig:
    """A suite that is named here and in the config keeps its settings from there."""
    suites = list(config.suites)
    if names is not None:
        configured = {key: s for s in suites for key in (s.source, s.name)}
        listed = [names] if isinstance(names, str | os.PathLike) else names
        suites = list(load_config(suites=[configured.get(os.fspath(n), n) for n in listed]).suites)
    if columns and all(suite.source in SUITES for suite in suites):
        raise InputError("--column names the fields of a task file, but no suite is a file.")
    merged = (s.model_copy(update={"columns": {**s.columns, **columns}}) for s in suites)
    return config.model_copy(update={"suites": tuple(merged)})
