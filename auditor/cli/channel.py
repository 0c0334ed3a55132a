"""`auditor channel`: trains reference pairs, and leaves their scoring to an audit."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import auditor
from auditor.cli import listeners
from auditor.cli import options as o
from auditor.core.errors import InputError
from auditor.core.stderr_log import say
from auditor.pairs.games.game import (
    MAX_CANDIDATES,
    MAX_RECEIVERS,
    MAX_WIDTH,
    Architecture,
    GameName,
)

if TYPE_CHECKING:
    from auditor.core.records import Metric
    from auditor.pairs.games.game import Game

app = typer.Typer(no_args_is_help=True, help="Train agents that send each other vectors.")

_STEPS, _CANDIDATES = 1000, 4
_SIZES, _COUNTS = (1, 2, 4, 8, 16), (2, 4, 8, 16)
_WIDTH = Option("--dim", metavar="N", min=1, max=MAX_WIDTH, help="The numbers in a message.")
_OFFERED = Option(metavar="N", min=2, max=MAX_CANDIDATES, help="Texts to choose from; usually 4.")
Sender = Annotated[Architecture, Option(help="How the sender reads.")]
Receiver = Annotated[Architecture | None, Option(help="How candidates are read; by default cnn.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="Your texts, in .txt, CSV or JSONL.")]
Steps = Annotated[int, Option(metavar="N", min=1, help="Training steps.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds the data, its split and the training.")]


@app.command()
@o.exit_codes()
def train(
    game_name: Annotated[GameName, Option("--game", help="What the receiver does.")] = "reference",
    dim: Annotated[int, _WIDTH] = 8,
    candidates: Annotated[int | None, _OFFERED] = None,
    sender: Sender = "cnn",
    receiver: Receiver = None,
    receivers: Annotated[
        int, Option(metavar="N", min=1, max=MAX_RECEIVERS, help="All must be right to succeed.")
    ] = 1,
    data: Data = None,
    columns: o.Columns = None,
    steps: Steps = _STEPS,
    seed: Seed = 0,
    checkpoints: Annotated[
        int, Option(metavar="N", min=0, help="Also save this many, for `auditor watch`.")
    ] = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="A new or empty folder.")
    ] = None,
    run_name: o.RunName = None,
    as_json: o.Json = False,
) -> None:
    """Train a sender and a receiver, export them, and audit them."""
    if game_name != "reference" and (candidates or receiver):
        raise InputError(f"In {game_name} nothing is offered. Drop --candidates and --receiver.")
    if checkpoints > steps:
        raise InputError(f"--checkpoints can be at most --steps, which is {steps:,}.")
    offered = candidates or _CANDIDATES
    game = _game(game_name, data, columns, seed, offered)

    from auditor.backends.backend import check_place
    from auditor.cli.console import plain_console
    from auditor.core import progress
    from auditor.pairs.games import export, plain_code
    from auditor.pairs.games.design import Design
    from auditor.reports.terminal import print_result

    is_compression = game_name == "compression"
    design = Design(
        game=game_name,
        width=dim,
        bits=plain_code.BITS if is_compression else None,
        sender=sender,
        receiver=None if game.fields else receiver or "cnn",
        receivers=receivers,
        fields=dict(game.fields),
    )
    if run_name is not None:
        check_place(run_name)
    folder = export.new_folder(output, f"{game_name}-pair")
    try:
        export.write_episodes(folder, game, {export.EPISODES: offered}, receivers, seed)
        with progress.shown():
            export.write_trained(folder, design, game, steps, seed, checkpoints)
        needed = " and ".join(export.EXPORTED)
        say(f"The pair is in {folder}: {needed}, {export.kilobytes(folder):,.0f} KB in all.")
        run, config = run_name or folder.resolve().name, folder / export.AUDIT
        result = auditor.run(folder.resolve(), config=config, run=run, step=steps, progress=True)
    except KeyboardInterrupt:  # Unlike an audit, training doesn't resume.
        say(f"Interrupted. What was written is in {folder}.")
        raise typer.Exit(130) from None
    beside = {"compression": plain_code.compare(game, dim)} if is_compression else {}
    if as_json:
        return o.print_json(result.to_dict() | beside)
    print_result(result)
    for comparison in beside.values():
        plain_console().print(f"\n{comparison}")
    return None


@app.command()
@o.exit_codes()
def sweep(
    dims: Annotated[list[int] | None, _WIDTH] = None,
    candidates: Annotated[list[int] | None, _OFFERED] = None,
    sender: Sender = "cnn",
    receiver: Receiver = None,
    data: Data = None,
    columns: o.Columns = None,
    steps: Steps = _STEPS,
    seed: Seed = 0,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Where to write the plot.")
    ] = Path("sweep.svg"),
    as_json: o.Json = False,
) -> None:
    """Plot success for each --dim (by default 1, 2, 4, 8, 16) and --candidates (2, 4, 8, 16)."""
    if output.suffix.lower() != ".svg" or output.is_dir() or not output.parent.is_dir():
        raise InputError(f"-o takes an .svg file in a folder that exists, not {output}.")
    sizes, counts = sorted(set(dims or _SIZES)), sorted(set(candidates or _COUNTS))
    game = _game("reference", data, columns, seed, counts[-1])

    from auditor.core import progress
    from auditor.core.keys import content_key
    from auditor.measures.pair.success import SUCCESS
    from auditor.pairs.games import export
    from auditor.pairs.games.design import Design
    from auditor.reports.figures.output import svg
    from auditor.reports.figures.sweep import figures

    name = "sweep-" + content_key(sender, receiver, str(data), steps, seed)[:6]
    suites = {f"{count}-candidates.jsonl": count for count in counts}
    success, rows = {}, []
    with TemporaryDirectory() as scratch:
        export.write_episodes(Path(scratch), game, suites, 1, seed, tests=[])
        for size in sizes:
            folder = Path(scratch, f"{name}-dim-{size}")
            design = Design(width=size, sender=sender, receiver=receiver or "cnn")
            with progress.shown():
                export.write_trained(folder, design, game, steps, seed)
            config = Path(scratch, export.AUDIT)
            # The same sweep again has the same runs, in another temporary folder.
            result = auditor.run(
                folder, config=config, run=folder.name, step=steps, replace=True, progress=True
            )
            for file, count in suites.items():
                found = success[size, count] = result.metric(SUCCESS.name, suite=Path(file).stem)
                row = {"dim": size, "candidates": count, "chance": 1 / count, "run": result.run}
                rows.append(row | {k: v for k, v in vars(found).items() if k != "per_item"})
    for figure in figures(success):
        output.write_text(svg(figure), encoding="utf-8")
    if as_json:
        return o.print_json({"metrics": rows, "plot": output})
    _print_sweep(success, sizes, counts)
    return print(f"Brackets are 95% intervals. The plot is {output}")


app.command()(o.exit_codes()(listeners.listen))


def _game(name: GameName, data: Path | None, columns: o.Columns, seed: int, offered: int) -> "Game":
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Agents this small only lose by threads.
    from auditor.pairs.games.built_in import generate
    from auditor.pairs.games.user_texts import read_game

    if columns and not data:
        raise InputError("--column names the fields of a file, but there is no --data.")
    return (
        read_game(name, data, o.mapping(columns), seed, offered) if data else generate(name, seed)
    )


def _print_sweep(
    success: dict[tuple[int, int], "Metric"], sizes: list[int], counts: list[int]
) -> None:
    from rich import box
    from rich.table import Table

    from auditor.analysis.bars import of_metric
    from auditor.cli.console import plain_console

    table = Table("Numbers", *(f"{n} candidates" for n in counts), box=box.SIMPLE_HEAD)
    for size in sizes:
        cells = (str(of_metric(success[size, count])) for count in counts)
        table.add_row(str(size), *(cell.replace(" [", "\n[") for cell in cells))
    table.add_row("Chance", *(f"{1 / count:.3g}" for count in counts), style="dim")
    plain_console().print(table)
