"""`auditor gate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from auditor.cli import options as o
from auditor.core.errors import InputError, printable

if TYPE_CHECKING:
    from auditor.analysis.gate import Decision

_COLOURS = {"pass": "green", "fail": "red", "untested": "yellow", "skip": None}


def gate(
    run: Annotated[str | None, Argument(help="The run's name.")] = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Requirements, in YAML, JSON or TOML.")
    ] = None,
    step: Annotated[int | None, Option(metavar="N", help="By default, the run's last.")] = None,
    print_policy: Annotated[
        bool, Option("--print-policy", help="Print the default policy, to start your own from.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Hold a run's last checkpoint to a policy. Exits 0 if it passes, and 1 if it doesn't."""
    from auditor.analysis import gate as gating
    from auditor.analysis.policy import default_text, load_policy

    # Printing exits 0, which beside a run would be taken for a pass.
    if print_policy and (run, policy, step, as_json) == (None, None, None, False):
        return print(default_text(), end="")
    if print_policy or run is None:
        raise InputError("Give either a run's name, or --print-policy alone.")
    wanted = load_policy(policy)
    with o.open_store() as store, store.transaction() as db:
        decision = gating.gate(db, run, wanted, step)
    if as_json:
        o.print_json(decision)
    else:
        _show(decision)
    raise typer.Exit(0 if decision.passed else 1)


def _show(decision: "Decision") -> None:
    width = max(len(check.label) for check in decision.checks)
    for check in decision.checks:
        outcome = typer.style(check.label.upper().ljust(width), fg=_COLOURS[check.label])
        place = f"{check.suite}, audit {check.audit}" if check.audit else check.suite or ""
        typer.echo(f"{outcome}  {printable(check.requirement)}{place and f' ({place})'}")
        typer.echo(f"{'':{width}}  {printable(check.reason)}")
    verb = "passes" if decision.passed else "fails"
    typer.secho(f"\n{decision.run}, step {decision.step} {verb}.", bold=True)
    if untested := dict.fromkeys(c.requirement for c in decision.checks if c.untested):
        typer.echo(f"Untested, which the policy allows: {printable('; '.join(untested))}.")
    latest = decision.latest_passing
    if latest is None:
        typer.echo("No checkpoint passes.")
    elif latest.source is None:
        typer.echo(f"The latest step that passes is step {latest.step}, as scored from a log.")
    else:
        source = printable(latest.source)
        typer.echo(f"The latest checkpoint that passes is step {latest.step}: {source}")
