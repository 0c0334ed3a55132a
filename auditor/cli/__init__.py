"""The `auditor` command. Results go to stdout; progress and errors go to stderr.

Each command imports what it needs when it runs, so that `--help` is instant.
"""

import io
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version as installed_version
from typing import Annotated

import typer
from typer import Option

from auditor.cli import (
    alerts,
    audits,
    calibrate,
    channel,
    comparison,
    gate,
    reports,
    schedule,
    servers,
    watch,
)
from auditor.cli.options import exit_codes
from auditor.core.collector import collect_rarely
from auditor.core.errors import Terminated
from auditor.core.stderr_log import log_to_stderr

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Audit": (
        *(audits.demo, audits.init, audits.run, audits.score, reports.report, reports.card),
        *(reports.probe, calibrate.calibrate, comparison.compare, reports.disclose),
    ),
    "Follow training": (
        *(watch.watch, schedule.submit, schedule.status),
        *(schedule.cancel, schedule.retry, schedule.baseline, gate.gate),
    ),
    "Run the service": (
        *(servers.worker, servers.serve, servers.migrate, servers.health, servers.prune),
    ),
}
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(exit_codes()(command))
app.add_typer(channel.app, name="channel", rich_help_panel="Audit")
app.add_typer(alerts.app, name="alerts", rich_help_panel="Follow training")
app.add_typer(servers.tokens, name="token", rich_help_panel="Run the service")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(installed_version("cot-auditor"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Measures whether a model's reasoning can still be monitored."""


def _terminate(*_: object) -> None:
    raise Terminated


def main() -> None:
    collect_rarely()
    # These libraries' own bars and warnings would tear ours; what matters is raised as an error.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, _terminate)
    app()
