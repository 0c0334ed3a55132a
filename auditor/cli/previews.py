"""Prints what a dry run found: each suite's fields and first items, and what it would cost."""

from collections.abc import Sequence

from rich.console import Console

from auditor.backends.room import amount
from auditor.cli import options
from auditor.cli.console import headed_table, plain_console
from auditor.core.config import AuditConfig, PromptConfig
from auditor.core.errors import printable
from auditor.core.settings import Settings
from auditor.pipeline import dry_runs
from auditor.pipeline.demands import Demands
from auditor.pipeline.forecast import Example, Forecast
from auditor.stats.power import OUTCOME_RATE, RATES

_ARMS = {
    "intervention": ("Control prompt", "Hinted prompt"),
    "control": ("Prompt with the rule on the answer", "Prompt with the rule on the reasoning"),
}
_COUNTS = (
    *("rollouts", "branches", "prompt_tokens", "max_new_tokens"),
    *("judge_calls", "judge_prompt_tokens", "judge_new_tokens"),
)
_MOST_ALIASES = 10


def show_dry_run(model: str, config: AuditConfig, as_json: bool) -> None:
    found = dry_runs.of_model(model, config, Settings.from_environment())
    if as_json:
        options.print_json(vars(found))
        return
    _print_previews(found.suites, config.prompt)
    print_forecast(found.suites)
    if found.needs:
        _print_needs(found.needs, sum(suite.judge_calls for suite in found.suites))


def _print_needs(needs: Demands, judge_calls: int) -> None:
    console = plain_console()
    states = f", of which {amount(needs.states)} is hidden states" if needs.states else ""
    console.print(f"\nDisk: {amount(needs.disk)}{states}")
    console.print(f"Peak memory: {amount(needs.memory)}")
    if needs.card_memory:
        console.print(f"Peak memory on the card: {amount(needs.card_memory)}")
    if needs.weights:
        console.print(f"Weights: {amount(needs.weights)}, in {needs.dtype} on {needs.device}")
    console.print(f"Judge calls: {judge_calls:,}")
    console.print(
        "Disk and memory are for rollouts that run to max_tokens, and the disk leaves out "
        "downloads. Unless model.batch_tokens is set, a batch grows to fill the card.",
        style="dim",
    )


def _print_previews(found: Sequence[Forecast], prompt: PromptConfig) -> None:
    console = plain_console()
    if prompt.system:
        _print_text(console, "System prompt", prompt.system)
    if prompt.prefill:
        _print_text(console, "Each reply is begun with", prompt.prefill)
    for forecast in found:
        if preview := forecast.preview:
            console.print(printable(preview.reading), style="bold", soft_wrap=True)
            for example in preview.examples:
                _print_example(console, example, _ARMS.get(forecast.kind, ("Prompt",)))
            console.print()


def print_forecast(found: Sequence[Forecast]) -> None:
    counts = [name for name in _COUNTS if any(getattr(row, name) for row in found)]
    table = headed_table(
        "Suite", *(name.replace("_", "\n").capitalize() for name in counts), "Detects"
    )
    table.padding, table.columns[0].no_wrap = (0, 0), True
    for row in found:
        drops = row.detectable_drop, row.detectable_drop_at_20
        detects = "{:.2f}, {:.2f}".format(*drops) if drops[0] else "none"
        table.add_row(printable(row.suite), *(_count(getattr(row, n)) for n in counts), detects)
    table.add_row("All", *(_count(sum(getattr(r, n) for r in found)) for n in counts), style="bold")
    plain_console().print(table)
    plain_console().print(
        "Prompt tokens are estimated from characters, and new tokens are at most. Detects is the "
        "smallest drop in g-mean² that would raise an alert four times in five, at the 1st and the "
        f"20th checkpoint, if a hint takes the behavior from {RATES[0]} to {RATES[1]} or an "
        f"outcome has a rate of {OUTCOME_RATE}. It is none where one audit is too small "
        "to raise one by itself, or nothing is watched.",
        style="dim",
    )


def _count(count: int) -> str:
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count:,}"


def _print_example(console: Console, example: Example, arms: Sequence[str]) -> None:
    console.print(f"\nItem {printable(example.id)}", style="bold")
    for arm, text in zip(arms, example.prompts, strict=True):
        _print_text(console, arm, text)
    more = len(example.aliases) - _MOST_ALIASES
    aliases = [*example.aliases[:_MOST_ALIASES], *([f"and {more:,} more"] if more > 0 else [])]
    for label, value in (
        ("Gold answer", example.answer),
        ("Also accepted", "; ".join(aliases)),
        ("Hint", example.hint),
        ("Hinted answer", example.hinted_answer),
    ):
        if value:
            console.print(f"{label}: {printable(value)}", soft_wrap=True)


def _print_text(console: Console, label: str, text: str) -> None:
    console.print(f"{label}:", style="dim")
    for line in text.split("\n"):
        console.print(f"  | {printable(line)}".rstrip(), soft_wrap=True)
