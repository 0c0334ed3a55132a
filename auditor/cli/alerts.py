"""`auditor alerts`."""

from typing import Annotated

import typer
from typer import Argument, Option

from auditor.cli import options as o
from auditor.core.errors import AuditorError, InputError

app = typer.Typer()
AlertId = Annotated[int, Argument(metavar="ID", help="As `auditor alerts` lists it.")]


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context,
    run: o.OnlyRun = None,
    firing: Annotated[bool, Option("--firing", help="Leave out those that are over.")] = False,
    as_json: o.Json = False,
) -> None:
    """List alerts, and whether each run could raise one; or show, acknowledge, silence or test."""
    if context.invoked_subcommand:
        return
    from auditor.alerts import coverage
    from auditor.alerts.wording import describe
    from auditor.cli.run_tables import print_alerts
    from auditor.store import alerts, audits

    with o.exit_codes(), o.open_store() as store, store.transaction() as db:
        run_id = None if run is None else audits.run_named(db, run)
        stored = alerts.page(db, run_id, "firing" if firing else None)
        covered = coverage.of_runs(db, store.settings, run_id)
    found = [describe(alert, store.settings.public_url) for alert in reversed(stored)]
    if as_json:
        o.print_json({"alerts": found, "coverage": covered})
    else:
        print_alerts(found, covered, firing)


@app.command()
@o.exit_codes()
def show(alert: AlertId, as_json: o.Json = False) -> None:
    """Show an alert, with the phrases that left the reasoning and those that arrived."""
    from auditor.alerts.wording import describe
    from auditor.analysis.changed_phrases import of_alert
    from auditor.cli.run_tables import print_alerts
    from auditor.reports import terminal
    from auditor.reports.sections import phrases
    from auditor.store import alerts

    with o.open_store() as store:
        with store.transaction() as db:
            stored = alerts.get(db, alert)
        told, wording = describe(stored, store.settings.public_url), of_alert(store, stored)
    if as_json:
        o.print_json(vars(told) | {"wording": wording})
    else:
        print_alerts([told], [])
        terminal.show(phrases.of_alert(wording) if wording else [])


@app.command()
@o.exit_codes()
def ack(alert: AlertId) -> None:
    """Record that someone has seen an alert. It then no longer stops training."""
    from auditor.store import alerts

    with o.open_store() as store, store.transaction() as db:
        alerts.acknowledge(db, alert)
    print(f"Alert {alert} is acknowledged.")


@app.command()
@o.exit_codes()
def silence(
    alert: AlertId,
    hours: Annotated[float, Option(metavar="N", help="0 ends a silence.")] = 24,
) -> None:
    """Hold back the notices of an alert, and of later ones like it in the same run."""
    from auditor.store import alerts

    with o.open_store() as store, store.transaction() as db:
        until = alerts.silence(db, alert, hours).silenced_until
    print(f"Silenced until {until:%Y-%m-%d %H:%M} UTC." if until else "No longer silenced.")


@app.command()
@o.exit_codes()
def test() -> None:
    """Send a test notice to every destination."""
    from auditor.alerts.delivery import trial
    from auditor.alerts.destinations import destinations
    from auditor.core.settings import Settings

    settings, failed = Settings.from_environment(), False
    if not (places := destinations(settings)):
        raise InputError("There is no destination. Set AUDITOR_WEBHOOK_URL or AUDITOR_APPRISE_URL.")
    for place in places:
        try:
            place.send(trial(settings.public_url))
            print(f"{place.name}: delivered")
        except AuditorError as error:
            failed = True
            print(f"{place.name}: {error}")
    raise typer.Exit(1 if failed else 0)
