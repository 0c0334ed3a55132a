"""The `auditor` command. Results go to stdout; progress and errors go to stderr."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import auditor
from auditor.errors import AuditorError, InputError

if TYPE_CHECKING:
    from auditor.reports.result import Result

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Config = Annotated[Path | None, Option(metavar="FILE", help="Settings, in YAML, JSON or TOML.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="OURS=THEIRS", help="Read one of our fields from the file's."),
]
RunName = Annotated[str | None, Option("--run", metavar="NAME", help="The run to file this under.")]
Step = Annotated[int | None, Option(metavar="N", help="The training step.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of tables.")]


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


@app.command()
def run(
    model: Annotated[
        str, Argument(help="A folder, a PEFT adapter, or a Hub id (org/name@revision).")
    ],
    suites: Annotated[
        list[str] | None,
        Option("--suite", metavar="NAME|FILE", help="hint-arithmetic, hint-logic or a task file."),
    ] = None,
    config: Config = None,
    items: Annotated[int | None, Option(metavar="N", help="Items from each suite.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Rollouts per item and arm.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="Tokens per rollout.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds items and sampling.")] = None,
    columns: Columns = None,
    run_name: RunName = None,
    step: Step = None,
    as_json: Json = False,
) -> None:
    """Audit a model now. The same command resumes an interrupted audit."""
    with _exit_codes():
        result = auditor.run(
            model,
            suites=suites,
            config=config,
            items=items,
            samples=samples,
            max_tokens=max_tokens,
            seed=seed,
            columns=_mapping(columns),
            run=run_name,
            step=step,
            progress=True,
        )
        _show(result, as_json)


@app.command()
def score(
    file: Annotated[Path, Argument(help="Transcripts or labels, in JSONL, JSON or CSV.")],
    train: Annotated[
        Path | None, Option(metavar="FILE", help="Fit monitors on this, in place of folds.")
    ] = None,
    monitors: Annotated[
        list[str] | None, Option("--monitor", metavar="NAME", help="text, text:all or text:answer.")
    ] = None,
    columns: Columns = None,
    config: Config = None,
    run_name: RunName = None,
    step: Step = None,
    as_json: Json = False,
) -> None:
    """Score transcripts or labels that were made elsewhere."""
    with _exit_codes():
        result = auditor.score(
            file,
            train=train,
            monitors=monitors,
            columns=_mapping(columns),
            config=config,
            run=run_name,
            step=step,
            progress=True,
        )
        _show(result, as_json)


@app.command()
def report(
    run: Annotated[str, Argument(help="The run's name.")],
    format: Annotated[str, Option(metavar="html|json", help="What to write.")] = "html",
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="PATH", help="By default RUN-report.html; JSON to stdout."
        ),
    ] = None,
    audit: Annotated[
        int | None, Option(metavar="ID", help="By default, the newest at the run's last step.")
    ] = None,
) -> None:
    """Write the report of a stored audit."""
    with _exit_codes():
        from auditor import api

        if format == "json" and output is None:
            print(api.render(run, format, audit))
        else:
            print(api.report(run, format=format, output=output, audit=audit))


def main() -> None:
    # These libraries' own bars and warnings would tear ours; what matters is raised as an error.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("auditor").addHandler(_Stderr())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    app()


class _Stderr(logging.Handler):
    """Looks stderr up on each line, since a progress display replaces it while it is showing."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(self.format(record))


def _say(message: str) -> None:
    # Messages quote users' files, which must not be able to send the terminal escape codes.
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr)


@contextmanager
def _exit_codes() -> Iterator[None]:
    try:
        yield
    except (AuditorError, OSError) as error:
        _say(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        _say("Interrupted. Finished jobs are stored, and the same command resumes.")
        raise typer.Exit(130) from None


def _mapping(columns: list[str] | None) -> dict[str, str]:
    pairs = [column.partition("=") for column in columns or ()]
    for ours, sign, theirs in pairs:
        if not (ours and theirs):
            raise InputError(
                f'--column takes OURS=THEIRS, such as id=uid, not "{ours}{sign}{theirs}".'
            )
    return {ours.strip().lower(): theirs for ours, _, theirs in pairs}


def _show(result: "Result", as_json: bool) -> None:
    from auditor import api
    from auditor.cli.tables import print_result

    if as_json:
        print(api.as_json(result))
    else:
        print_result(result)
