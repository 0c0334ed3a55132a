"""The command that follows a training run, by its checkpoints or by its rollout logs."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from auditor.cli import options as o
from auditor.cli.schedule import show
from auditor.core.errors import InputError
from auditor.core.stderr_log import log_to_stderr, say

if TYPE_CHECKING:
    from auditor.service.requests import Request


def watch(
    path: Annotated[
        str | None,
        Argument(
            help="A run's output folder or its s3:// URL, a Hub repository, or a file, folder or "
            "quoted glob of rollout logs. By default, every stored watch."
        ),
    ] = None,
    run_name: o.RunName = None,
    every: Annotated[
        int | None, Option(metavar="N", help="Audit one step in every N steps.")
    ] = None,
    once: Annotated[bool, Option("--once", help="Take what is there now, then exit.")] = False,
    replace: o.Replace = False,
    suites: o.Suites = None,
    config: o.Config = None,
    preset: o.Preset = None,
    items: o.Items = None,
    samples: o.Samples = None,
    max_tokens: o.MaxTokens = None,
    seed: o.Seed = None,
    columns: o.Columns = None,
    train: o.Train = None,
    monitors: o.Monitors = None,
    rewards: o.Rewards = None,
    tags: o.Tags = None,
    ignore: o.Ignore = None,
    source: o.Source = None,
    transcripts: o.Transcripts = None,
    judge_calls: o.JudgeCalls = None,
    as_json: o.Json = False,
) -> None:
    """Audit each checkpoint or logged step as it appears. Without a broker, this process does."""
    from auditor.cli.announcements import announcing
    from auditor.core.config import local_path
    from auditor.service import scheduler, watched, watcher
    from auditor.service.requests import Request
    from auditor.service.worker import PATIENCE

    sizes = preset, items, samples, max_tokens, seed
    is_models = any(x is not None for x in sizes) or len(suites or ()) > 1
    is_logs = any([train, monitors, rewards, tags, ignore, source, transcripts, judge_calls])
    is_given = is_models or is_logs or any([suites, config, columns])

    def of_model() -> "Request":
        return Request.of(o.configure(suites, config, *sizes, columns))

    def of_log() -> "Request":
        reading = monitors, columns, rewards, tags, ignore, source, transcripts, judge_calls
        chosen = o.configure_log(config, *reading)
        return Request.of_log(chosen, train and local_path(train), suites[0] if suites else None)

    request = None
    if path is None:
        if is_given or run_name or every or replace:
            raise InputError("Give the folder or Hub repository that these settings are for.")
    elif is_logs or watched.names_a_log(path) or (columns and not _has_task_file(suites, config)):
        if is_models or replace:
            raise InputError(
                "A watch of logs runs no model, so it takes one --suite, and none of --preset, "
                "--items, --samples, --max-tokens, --seed and --replace. For checkpoints, give "
                "their folder, and --column only with a task file."
            )
        request = of_log()
    elif is_models or replace or columns or (suites and _has_task_file(suites, config)):
        request = of_model()
    else:
        if once:
            path = watched.rollouts_or_folder(path, of_log())
        request = watched.choose(path, of_model, of_log())

    log_to_stderr(timed=not once)
    with o.open_store(create=True, patience=0 if once else PATIENCE) as store:
        scheduler.check(store, path, once, request)
        found = None
        if path is not None:
            given = request if is_given else None
            found = watcher.start(store, path, run_name, given, every, request, replace)
            if once:
                say(watched.describe(found.source, Request.load(found.request)))
        stream = sys.stderr if as_json else sys.stdout
        with announcing(store, found.run_id if found else None, stream):
            failures = scheduler.follow(store, found, is_over=lambda: once)
        if found:
            scheduler.check_outcome(store, found)
        show(store, found.run if found else None, as_json)
    raise typer.Exit(1 if failures else 0)


def _has_task_file(suites: o.Suites, config: o.Config) -> bool:
    from auditor.core.config import load_config
    from auditor.suites import is_file

    return any(map(is_file, suites or [suite.source for suite in load_config(config).suites]))
