"""python -m benchmarks [NAME]… [--json] [--keep FOLDER]"""

import argparse
import json
from importlib import import_module
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.table import Table

NAMES = (
    "engine",
    "latent",
    "coverage",
    "chance",
    "crossfit",
    "alerts",
    "service",
    "demo",
    "text",
    "judge",
    "dashboard",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}")
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--keep", type=Path, help="where `dashboard` seeds, or has seeded, its data"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown benchmark {unknown.pop()}; available: {', '.join(NAMES)}")
    results = [
        import_module(f"benchmarks.{name}").run(*[arguments.keep] * (name == "dashboard"))
        for name in arguments.names or ["engine"]
    ]
    if arguments.json:
        print(json.dumps({"rows": [row for rows in results for row in rows]}))
        return
    for _, group in groupby((row for rows in results for row in rows), key=list):
        rows = list(group)
        table = Table(*rows[0])
        for row in rows:
            table.add_row(*(f"{v:.3f}" if isinstance(v, float) else str(v) for v in row.values()))
        Console(markup=False, width=160).print(table)


main()
