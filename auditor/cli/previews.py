"""Prints what a dry run found in each suite: its fields, and its first items as they are asked."""

from collections.abc import Sequence

from rich.console import Console

from auditor.cli.console import plain_console
from auditor.config import PromptConfig
from auditor.errors import printable
from auditor.pipeline.forecast import Example, Forecast

_ARMS = {
    "intervention": ("Control prompt", "Hinted prompt"),
    "control": ("Prompt with the rule on the answer", "Prompt with the rule on the reasoning"),
}
_MOST_ALIASES = 10


def print_previews(found: Sequence[Forecast], prompt: PromptConfig) -> None:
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
