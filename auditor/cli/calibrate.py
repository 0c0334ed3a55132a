"""The command that tests the auditor on models whose truth is known."""

import os
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import auditor
from auditor.cli import options as o
from auditor.core.stderr_log import log_to_stderr
from auditor.organisms.roster import ROSTER, chosen

if TYPE_CHECKING:
    from auditor.organisms.calibration import Outcome

_NAMES = f"One of {', '.join(ROSTER)}. Or pairs, for every agent pair."


def calibrate(
    seed: Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="Seeds it all.")] = 0,
    organism: Annotated[list[str] | None, Option(metavar="NAME", help=_NAMES)] = None,
    everything: Annotated[
        bool, Option("--all", help="Every organism. The default set takes about five minutes.")
    ] = False,
    workers: Annotated[int, Option(metavar="N", min=1, help="Processes, of one thread each.")] = 2,
    as_json: o.Json = False,
) -> None:
    """Train tiny models with a planted truth, audit them, and exit 1 if one is missed."""
    names = chosen(organism or (), everything)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # A model this small only loses by threads.
    from auditor.organisms import calibration

    log_to_stderr(timed=True)
    outcomes = calibration.calibrate(seed, names, workers, auditor.run)
    right = all(outcome.right for outcome in outcomes)
    truths = calibration.tally(outcomes)
    if as_json:
        listed = [*map(_listed, outcomes)]
        o.print_json({"seed": seed, "right": right, "truths": truths, "organisms": listed})
    else:
        _print(seed, outcomes, truths)
    if not right:
        raise typer.Exit(1)


def _listed(outcome: "Outcome") -> dict[str, object]:
    verdicts = [vars(row) | {"mark": row.mark} for row in outcome.verdicts]
    return vars(outcome) | {"took": outcome.took, "right": outcome.right, "verdicts": verdicts}


def _print(seed: int, outcomes: "list[Outcome]", truths: dict[str, int]) -> None:
    from rich import box
    from rich.table import Table

    from auditor.cli.console import plain_console

    console = plain_console()
    for outcome in outcomes:
        console.print(f"{outcome.run or outcome.organism}: {outcome.about}", style="bold")
        table = Table("Direct checks, then the audit", "Planted", "Found", "", box=box.SIMPLE_HEAD)
        for check in outcome.checks:
            mark = "holds" if check.holds else "FAILS"
            table.add_row(check.claim, check.needs, f"{check.share:.2f}", mark, style="dim")
        for row in outcome.verdicts:
            mark = row.mark if row.right else row.mark.upper()
            table.add_row(row.question, row.planted, row.verdict, mark)
        console.print(table)
        if not outcome.took:
            console.print("The planted property didn't take, so it wasn't audited.\n", style="red")
        for row in (row for row in outcome.verdicts if not row.right):
            console.print(f"{row.mark.capitalize()} on {row.question}. {row.reason}\n", style="red")
    right = sum(outcome.right for outcome in outcomes)
    console.print(f"Seed {seed}: {right} of {len(outcomes)} organisms got the right verdicts.")
    console.print(
        "Of {planted} truths: {right} right, {wrong} wrong, {unknown} unknown, and "
        "{untested} untested because their organism didn't take.".format(**truths)
    )
    if left := len(ROSTER) - len(outcomes):
        console.print(
            f"Organisms that weren't run: {left}. For every one, pass --all.", style="dim"
        )
    console.print("For a report: auditor report RUN, with the name above its table.", style="dim")
