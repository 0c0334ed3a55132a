"""`auditor compare`."""

import re
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from auditor.cli import options as o
from auditor.core.errors import InputError, printable

if TYPE_CHECKING:
    from collections.abc import Sequence

    from sqlalchemy import Connection

    from auditor.analysis.comparison import Comparison
    from auditor.store.audits import Audit

Side = Annotated[str, Argument(metavar="RUN[@STEP]", show_default=False)]


def compare(
    before: Side,
    after: Side,
    by_id: Annotated[bool, Option("--audits", help="The arguments are two audits' ids.")] = False,
    as_json: o.Json = False,
) -> None:
    """Compare two checkpoints or two runs, paired by item.

    Without a step it takes the run's last. Add a bare @ to a name that ends in @ or @NUMBER.
    """
    from auditor.analysis import comparison

    with o.open_store() as store, store.transaction() as db:
        if by_id:
            found = comparison.compare(db, _as_id(before), _as_id(after))
        else:
            found = comparison.compare_steps(db, _audits(db, before), _audits(db, after))
    if as_json:
        o.print_json(found)
    else:
        _show(found)


def _as_id(side: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", side):
        raise InputError(f'--audits takes two ids, which `auditor status` lists, not "{side}".')
    return int(side)


def _audits(db: "Connection", side: str) -> "Sequence[Audit]":
    from auditor.analysis.places import split
    from auditor.analysis.standing import Steps, choose
    from auditor.store import audits

    run, step = split(side)
    newest = choose(audits.scored(db, run), step=step)
    return Steps(db, newest.run_id).beside(newest)


def _show(found: "Comparison") -> None:
    from rich import box
    from rich.table import Column, Table

    from auditor.cli.console import plain_console
    from auditor.core.directions import NO_CLEAR_CHANGE
    from auditor.core.rounding import alone, rounded

    console = plain_console()
    sides = (f"{s.run}, step {s.step} (audit {s.audit})" for s in (found.before, found.after))
    console.print("From {} to {}".format(*sides), style="bold")
    for suite, group in groupby(found.differences, lambda d: d.series.suite):
        rows = list(group)
        numbers = (Column(h, justify="right", no_wrap=True) for h in ("Before", "After", "Change"))
        columns = Column(suite, overflow="fold"), *numbers, Column("95% interval", no_wrap=True)
        table = Table(*columns, "", box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
        for d in rows:
            shown = rounded(d.difference, d.low, d.high, [0])
            values = alone(d.before), alone(d.after), shown.value, shown.interval
            word = {True: "worse", False: "better", None: d.direction}[d.worse]
            style = "dim" if word == "unclear" else "red" if d.worse else None
            table.add_row(d.name, *values, word.replace("unclear", NO_CLEAR_CHANGE), style=style)
        console.print(table)
        readings = [d.reading for d in rows if d.direction != "unclear"]
        said = next(own for own in found.conclusions if own.suite == suite)
        if (said.before, said.after) != (found.before.audit, found.after.audit):
            readings.append(f"This suite is from audits {said.before} and {said.after}.")
        console.print(printable(said.claim), style="bold")
        console.print("\n".join([printable(said.grounds), *readings]), end="\n\n")
    by_reason: dict[tuple[str, str], list[str]] = {}
    for entry in found.not_compared:
        by_reason.setdefault((entry.series.suite, entry.reason), []).append(entry.name)
    for (suite, reason), names in by_reason.items():
        listed = ", ".join(names) if len(names) <= 12 else f"{len(names)} scores"
        console.print(printable(f"Not compared on {suite}: {listed}. {reason}"), style="yellow")
    for note in found.notes:
        console.print(note)
