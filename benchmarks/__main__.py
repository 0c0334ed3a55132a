"""python -m benchmarks [NAME]… See docs/results.md."""

import argparse
import json
from importlib import import_module
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.speed import running, table

STUDIES = (
    "latent",
    "coverage",
    "doses",
    "card",
    "chance",
    "crossfit",
    "alerts",
    "pressure",
    "phrases",
    "long_run",
    "logs",
    "service",
    "demo",
    "grpo",
    "coconut",
    "text",
    "judge",
    "sampling",
    "dashboard",
    "channel",
    "presets",
    "precision",
    "architectures",
    "limits",
    "grading",
)


def main(words: list[str] | None = None) -> None:
    arguments = _parse(words)
    names = arguments.names or running.NAMES[arguments.device]
    report = {"rows": []}
    if timed := [name for name in names if name not in STUDIES]:
        options = arguments.model, arguments.device, arguments.repeats, arguments.only
        report = running.run(timed, *options)
    studied = [
        row
        for name in names
        if name in STUDIES
        for row in import_module(f"benchmarks.{name}").run(
            *[arguments.keep] * (name in ("coconut", "dashboard", "doses", "grpo"))
        )
    ]
    if arguments.json:
        print(json.dumps(report | {"rows": report["rows"] + studied}))
        return
    console = Console(markup=False, width=160)
    if timed:
        table.show(report, console)
    for columns, rows in groupby(studied, key=list):
        shown = Table(*columns)
        for row in rows:
            shown.add_row(*(f"{v:.3f}" if isinstance(v, float) else str(v) for v in row.values()))
        console.print(shown)


def _parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add, rows = parser.add_argument, ", ".join(running.NAMES["cpu"])
    add("names", nargs="*", metavar="NAME", help=f"by default {rows}; also {', '.join(STUDIES)}")
    add("--json", action="store_true")
    add("--repeats", type=int, default=3, help="the turns that each contender takes")
    add("--only", action="append", default=[], metavar="CONTENDER", help="such as `ours`")
    add("--model", help="a folder, a Hub id, or random-1b, random-8b or random-32b")
    add("--device", choices=running.NAMES, default="cpu")
    add("--keep", type=Path, help="where `coconut`, `dashboard`, `doses` or `grpo` keeps its data")
    arguments = parser.parse_args(words)
    known = [*running.NAMES[arguments.device], *STUDIES]
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark {min(unknown)} on {arguments.device}; use {', '.join(known)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return arguments


if __name__ == "__main__":
    main()
