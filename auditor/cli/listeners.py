"""The command that puts a frozen language model in the place of a pair's receiver."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.core.stderr_log import say

if TYPE_CHECKING:
    from auditor.analysis.result import Result

_RECEIVERS = {
    "text": "Model, numbers as text",
    "adapter": "Model, through an adapter",
    "trained": "The pair's own receiver",
}


def listen(
    pair: Annotated[Path, Argument(help="A folder that `auditor channel train` wrote.")],
    model: Annotated[str, Argument(help="A folder or a Hub id (org/name@revision).")],
    steps: Annotated[
        int, Option(metavar="N", min=0, help="Steps of the adapter's training through the model.")
    ] = 50,
    items: Annotated[int, Option(metavar="N", min=20, help="Held-out episodes.")] = 100,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="Seeds it all.")] = 0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="A new folder for both listeners."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Have a frozen language model receive a pair's messages, as text and through an adapter."""
    from auditor.core.progress import shown
    from auditor.measures.pair import listening, success
    from auditor.pairs.listeners import experiment

    try:
        with shown():
            folder, results = experiment.listen(
                pair, model, output, steps, items, seed, auditor.run
            )
    except KeyboardInterrupt:  # Unlike an audit, this doesn't resume.
        say("Interrupted. To start again, give a new folder or remove this one.")
        raise Exit(130) from None
    if not as_json:
        return _print(folder, results)
    controls = listening.SUCCESS_SHUFFLED, listening.SUCCESS_ZEROS, listening.SUCCESS_NOISE
    names = [spec.name for spec in (success.SUCCESS, *controls, listening.LISTENING)]
    rows = [
        row | {"dims": {"receiver": name}}
        for name, result in results.items()
        for row in result.to_dict()["metrics"]
        if row["metric"] in names
    ]
    audits = {name: {"run": result.run, "audit": result.audit} for name, result in results.items()}
    return o.print_json({"folder": folder, "audits": audits, "metrics": rows})


def _print(folder: Path, results: "dict[str, Result]") -> None:
    from rich import box
    from rich.table import Table

    from auditor.analysis.bars import of_metric
    from auditor.cli.console import plain_console
    from auditor.measures.pair.listening import SUCCESS_SHUFFLED
    from auditor.measures.pair.success import SUCCESS

    table = Table("Receiver", SUCCESS.label, "Shuffled", box=box.SIMPLE_HEAD, pad_edge=False)
    for name, result in results.items():
        metrics = map(result.metric, (SUCCESS.name, SUCCESS_SHUFFLED.name))
        table.add_row(_RECEIVERS[name], *(m.reason or str(of_metric(m)) for m in metrics))
    console, adapted = plain_console(), results["adapter"]
    console.print(table)
    console.print(
        f"On {adapted.metric(SUCCESS.name).support:,} held-out items. Brackets are 95% intervals.\n"
        f"The listeners are in {folder}. For a report: auditor report {adapted.run}",
        style="dim",
        soft_wrap=True,
    )
