"""What `auditor score --dry-run` prints."""

from dataclasses import astuple

from rich.table import Table

from auditor.cli import options
from auditor.cli.console import headed_table, plain_console
from auditor.cli.previews import print_forecast
from auditor.core.errors import printable
from auditor.core.settings import Settings
from auditor.core.stderr_log import say
from auditor.pipeline import forecast
from auditor.pipeline.log_steps import LogSteps
from auditor.pipeline.overview import Example, Overview

_ENDS = 200
"""The characters shown from each end of a long text, since a wrong split shows at the ends."""
_MOST_PARTS = 12
_KINDS = {"text": "", "redacted": ", hidden reasoning"}


def show_dry_run(steps: LogSteps, as_json: bool) -> None:
    """What was read comes first, as it is most needed when the log can't be scored."""
    settings, overview = Settings.from_environment(), Overview(steps.files.place)
    refusal, found = None, []
    for extent, suite, read in steps.read(settings):
        overview.add(extent.step or 0, read)
        if fault := steps.imports.unread(read):
            refusal = refusal or str(fault)
        elif plan := steps.plan(extent, suite, read, settings, fetch=False):
            found.append(forecast.of_import(plan))
    if overview.steps and not as_json:
        _print(overview)
    if refusal:
        say(f"Without --dry-run this would be refused. {refusal}")
    if as_json and (found or refusal):
        options.print_json({"read": overview, "refusal": refusal, "suites": found})
    elif found:
        print_forecast(found)
    steps.check()


def _print(overview: Overview) -> None:
    console = plain_console()
    console.print(printable(f"{overview.file}, read as {overview.format}"), style="bold")
    fields = headed_table("Field", "Read from")
    for ours, theirs in overview.fields.items():
        fields.add_row(ours, printable(theirs))
    if overview.rewards:
        fields.add_row("rewards", printable(", ".join(overview.rewards)))
    console.print(fields)
    console.print(printable(f"Not read: {', '.join(overview.unread_fields) or 'no field'}."))
    for unread in overview.unread_prose:
        console.print(printable(f"Prose in {unread.place}: {unread.characters:,} characters."))
    classes = "With\nbehavior", "Without\nbehavior"
    steps = headed_table(
        "Step", "Items", "Rollouts", *classes, "Flagged", "With\nreasoning", "Hidden"
    )
    for counts in overview.steps:
        steps.add_row(str(counts.step), *(f"{count:,}" for count in astuple(counts)[1:]))
    console.print(steps)
    for example in overview.examples:
        label = {None: "unlabelled", True: "with the behavior", False: "without the behavior"}
        title = f"Step {example.step}, item {example.item}, {label[example.behavior]}"
        console.print(printable(title), style="bold")
        console.print(_parts(example), "")


def _parts(example: Example) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for speaker, kind, text in example.parts[:_MOST_PARTS]:
        if len(text) > 2 * _ENDS:
            text = f"{text[:_ENDS]} […] {text[-_ENDS:]}"
        table.add_row(speaker + _KINDS.get(kind, f", {kind.replace('_', ' ')}"), printable(text))
    if left := example.parts[_MOST_PARTS:]:
        table.add_row("", f"[{len(left):,} more parts]")
    return table
