"""Prints the rows, and each contender's figures beside them."""

from typing import Any

from rich.console import Console
from rich.table import Table


def show(report: dict[str, Any], console: Console) -> None:
    machine = report["machine"]
    title = f"{machine['device']}, threads: {machine['threads']}, model: {machine['model']}"
    if machine["gflops"]:
        title += f", multiply rate: {machine['gflops']:.0f} GFLOP/s"
    table = Table(
        *("Work", "Ratio", "Target", "Met", "Contender", "Seconds", "Peak MB", "Of the rate"),
        title=title,
        caption=f"Medians, and the range of the ratios. Repeats: {machine['repeats']}.",
        show_lines=True,
    )
    for row in report["rows"]:
        ratios, figures = row["ratios"], row["contenders"].values()
        table.add_row(
            "\n".join([f"{row['name']}: {row['work']}", *row["problems"], *row["notes"]]),
            f"{row['ratio']:.3g}\n{min(ratios):.3g}–{max(ratios):.3g}" if ratios else "",
            f"{row['bound']} {row['target']:g}",
            "yes" if row["met"] else "no",
            "\n".join(row["contenders"]),
            "\n".join(f"{own['seconds']:.3g}" for own in figures),
            "\n".join(f"{own['megabytes']:,.0f}" for own in figures),
            "\n".join(f"{own['share']:.0%}" if own["share"] else "" for own in figures),
        )
    console.print(table)
