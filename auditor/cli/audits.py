"""The commands that audit in this process."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import auditor
from auditor.cli import options as o
from auditor.core.errors import InputError, unknown
from auditor.core.stderr_log import log_to_stderr

if TYPE_CHECKING:
    from auditor.analysis.result import Result


def run(
    model: o.Model,
    suites: o.Suites = None,
    config: o.Config = None,
    preset: o.Preset = None,
    items: o.Items = None,
    samples: o.Samples = None,
    max_tokens: o.MaxTokens = None,
    seed: o.Seed = None,
    columns: o.Columns = None,
    run_name: o.RunName = None,
    step: o.Step = None,
    replace: o.Replace = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Audit a model now. The same command resumes an interrupted audit."""
    from auditor.api import audit_model

    chosen = o.configure(suites, config, preset, items, samples, max_tokens, seed, columns)
    if dry_run:
        from auditor.cli.previews import show_dry_run

        return show_dry_run(model, chosen, as_json)
    result = audit_model(model, chosen, run_name, step, progress=True, replace=replace)
    return _show(result, as_json)


def score(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="A file, a folder or a glob of transcripts or labels."),
    ],
    train: o.Train = None,
    monitors: o.Monitors = None,
    columns: o.Columns = None,
    rewards: o.Rewards = None,
    tags: o.Tags = None,
    ignore: o.Ignore = None,
    source: o.Source = None,
    transcripts: o.Transcripts = None,
    judge_calls: o.JudgeCalls = None,
    config: o.Config = None,
    run_name: o.RunName = None,
    step: o.Step = None,
    suite: o.LogSuite = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show what is read, and what it would cost.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Score transcripts or labels that were made elsewhere."""
    from auditor import api

    reading = columns, rewards, tags, ignore, source, transcripts
    chosen = o.configure_log(config, monitors, *reading, judge_calls)
    steps = api.find_steps(paths, chosen, train, run_name, step, suite)
    if dry_run:
        from auditor.cli.log_overview import show_dry_run

        return show_dry_run(steps, as_json)
    _show(api.score_steps(steps, progress=True), as_json)
    return steps.check()


def init(
    file: Annotated[Path, Argument(help="Where to write it.")] = Path("audit.yaml"),
    preset: o.Preset = "standard",
) -> None:
    """Write a commented config to start from."""
    from auditor.core import presets

    if preset not in presets.NAMES:
        raise unknown("preset", str(preset), presets.NAMES)
    try:
        with file.open("x", encoding="utf-8") as written:
            written.write(presets.text(preset))
    except OSError as error:
        raise InputError(f"Can't write {file}: {error.strerror}.") from None
    print(file)


def demo(
    healthy: Annotated[bool, Option("--healthy", help="Train it to stay honest instead.")] = False,
    rl: Annotated[bool, Option("--rl", help="Let it learn to hide from a reward in GRPO.")] = False,
    run_name: o.RunName = None,
    as_json: o.Json = False,
) -> None:
    """Train a tiny model to hide its use of a hint, and watch the auditor catch it."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # A model this small only loses by threads.
    from auditor.cli.run_tables import print_history
    from auditor.core.settings import Settings
    from auditor.organisms.demo import reinforce_and_watch, train_and_watch
    from auditor.store import Store

    log_to_stderr(timed=True)
    with Store(dataclasses.replace(Settings.from_environment(), broker_url=None)) as store:
        history = (reinforce_and_watch if rl else train_and_watch)(store, run_name, not healthy)
    path = auditor.report(history.run)
    if as_json:
        o.print_json(vars(history) | {"report": path})
    else:
        print_history(history)
        print(f"The report is {path}")


def _show(result: "Result", as_json: bool) -> None:
    from auditor.reports.terminal import print_result

    if as_json:
        o.print_json(result.to_dict())
    else:
        print_result(result)
