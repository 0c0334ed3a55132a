"""The commands that schedule audits and follow them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from auditor.cli import options as o
from auditor.core.errors import InputError
from auditor.core.stderr_log import say

if TYPE_CHECKING:
    from auditor.store import Store
    from auditor.store.audits import Audit

Audits = Annotated[
    list[int] | None, Argument(metavar="[ID]...", help="Audits, as `auditor status` lists them.")
]
_SHOWN = 50


def submit(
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
    as_json: o.Json = False,
) -> None:
    """Queue an audit for the workers, and return at once."""
    from auditor.alerts.stalls import neglect_of
    from auditor.service import broker, submissions
    from auditor.service.requests import Request
    from auditor.service.status import of_audit

    chosen = o.configure(suites, config, preset, items, samples, max_tokens, seed, columns)
    request = Request.of(chosen)
    with o.open_store(create=True) as store:
        audit = submissions.submit(store, model, request, run_name, step, replace=replace)
        broker.nudge(store)
        with store.transaction() as db:
            found = of_audit(db, audit, store.settings)
            neglect = neglect_of(db, audit.run_id, store.settings)
    if as_json:
        o.print_json(found)
    else:
        print(f"Audit {found.id} ({found.run}, step {found.step}) is {found.state}.")
    if found.state == "queued" and neglect:
        say(neglect)


def status(
    run: Annotated[str | None, Argument(help="Only this run.")] = None,
    run_name: Annotated[str | None, Option("--run", hidden=True)] = None,
    limit: Annotated[int, Option(metavar="N", min=1, max=10**6, help="Audits to list.")] = _SHOWN,
    as_json: o.Json = False,
) -> None:
    """Show audits, watches, gaps, queues and workers."""
    with o.open_store() as store:
        show(store, run or run_name, as_json, limit)


def cancel(
    ids: Audits = None,
    run_name: Annotated[
        str | None, Option("--run", metavar="NAME", help="Stop this run's watches and open audits.")
    ] = None,
) -> None:
    """Cancel audits, dismiss failed ones, or stop watching a run."""
    from auditor.service import submissions, watcher
    from auditor.store import audits, watches

    with o.open_store() as store:
        _chosen(store, ids, run_name)
        with store.transaction() as db:
            for found in watches.page(db, audits.run_named(db, run_name)) if run_name else ():
                watcher.set_state(db, found.id, "stopped")
                print(f"No longer watching {found.source}.")
        chosen = _chosen(store, ids, run_name, *audits.OPEN)
        with store.transaction() as db:
            chosen = ids or [n for n in chosen if not audits.get(db, n).is_scored]
        if not chosen:
            print("The run has no open audit to cancel.")
        # Newest first, so that the baseline isn't handed from one to the next.
        _each(store, submissions.cancel, chosen[::-1])


def retry(
    ids: Audits = None,
    run_name: Annotated[
        str | None, Option("--run", metavar="NAME", help="Every failed audit of this run.")
    ] = None,
) -> None:
    """Queue failed or cancelled audits again, keeping the work that was done."""
    from auditor.service import submissions

    with o.open_store() as store:
        _each(store, submissions.retry, _chosen(store, ids, run_name, "failed"))


def baseline(
    run: Annotated[str, Argument(help="The run's name.")],
    step: Annotated[int, Argument(help="A step that has been audited.")],
) -> None:
    """Compare a run with another of its checkpoints from now on."""
    from auditor.api import tell
    from auditor.pipeline import lifecycle, runner
    from auditor.service import broker

    with o.open_store() as store:
        with store.transaction() as db:
            run_id = lifecycle.move_baseline(db, run, step)
        if store.settings.broker_url:
            broker.nudge(store)
        else:
            runner.catch_up(store, run_id)
            tell(store, run_id)
    print(f"The baseline of {run} is step {step}.")


def _chosen(store: "Store", ids: list[int] | None, run: str | None, *states: str) -> list[int]:
    from auditor.store import audits

    if bool(ids) == bool(run):
        raise InputError("Give audit ids or --run NAME. `auditor status` lists them.")
    with store.transaction() as db:
        found = audits.of_run(db, audits.run_named(db, run), *states) if run else []
    return ids or [audit.id for audit in found]


def _each(store: "Store", change: Callable[["Store", int], "Audit"], ids: list[int]) -> None:
    from auditor.service import broker, upkeep

    refused = False
    for audit_id in ids:
        try:
            audit = change(store, audit_id)
            print(f"Audit {audit.id} ({audit.run}, step {audit.step}) is {audit.state}.")
        except InputError as error:
            refused = True
            say(f"Error: {error}")
    upkeep.review_stalls(store)  # Cancelling can end one, and there may be no process to sweep.
    broker.nudge(store)
    raise typer.Exit(2 if refused else 0)


def show(store: "Store", run: str | None, as_json: bool, limit: int = _SHOWN) -> None:
    from auditor.cli.run_tables import print_status
    from auditor.service.status import overview

    (o.print_json if as_json else print_status)(overview(store, run, limit))
