"""What the commands share: their options, their exit codes and their JSON."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from auditor.core.errors import AuditorError, InputError
from auditor.core.stderr_log import say

if TYPE_CHECKING:
    from auditor.core.config import AuditConfig
    from auditor.store import Store

Model = Annotated[
    str, Argument(help="A folder, an s3:// URL, a Hub id (org/name@revision) or a served name.")
]
Suites = Annotated[
    list[str] | None,
    Option("--suite", metavar="NAME|FILE", help="A built-in suite, a plugin or a task file."),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings, in YAML, JSON or TOML.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="quick, standard or system-card.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what it would cost, need and detect.")]
Items = Annotated[int | None, Option(metavar="N", help="Items from each suite.")]
Samples = Annotated[int | None, Option(metavar="N", help="Rollouts per item and arm.")]
MaxTokens = Annotated[int | None, Option(metavar="N", help="Tokens per rollout.")]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds items and sampling.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="OURS=THEIRS", help="Read one of our fields from the file's."),
]
Train = Annotated[
    Path | None, Option(metavar="FILE", help="Fit monitors on this, in place of folds.")
]
Monitors = Annotated[
    list[str] | None,
    Option("--monitor", metavar="NAME", help="Such as text, judge or flag:reasoning."),
]
Rewards = Annotated[
    list[str] | None,
    Option("--reward", metavar="FIELD", help="A reward, beside those that are read unasked."),
]
Tags = Annotated[
    tuple[str, str] | None,
    Option(metavar="OPEN CLOSE", help="The tags around reasoning, if they are unusual."),
]
Ignore = Annotated[
    list[str] | None,
    Option(metavar="FIELD|TAG", help="A field not to read, or a tag of the reply."),
]
Source = Annotated[
    str | None, Option(metavar="NAME", help="The log's format, if it is one of your own.")
]
Transcripts = Annotated[
    str | None, Option(metavar="N|all", help="How many of each step's to keep. Scores use all.")
]
JudgeCalls = Annotated[
    int | None, Option(metavar="N", help="The most for each step. The judge then reads a sample.")
]
LogSuite = Annotated[
    str | None,
    Option("--suite", metavar="NAME", help="By default, the file's name without its step."),
]
RunName = Annotated[str | None, Option("--run", metavar="NAME", help="The run to file this under.")]
OnlyRun = Annotated[str | None, Option("--run", metavar="NAME", help="Only this run.")]
Step = Annotated[int | None, Option(metavar="N", help="The training step.")]
Replace = Annotated[
    bool, Option("--replace", help="Take the place of another source's checkpoint at a step.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of tables.")]


@contextmanager
def exit_codes() -> Iterator[None]:
    try:
        yield
    except (AuditorError, OSError) as error:
        say(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        say("Interrupted. Finished jobs are stored, and the same command resumes.")
        raise typer.Exit(130) from None


def open_store(create: bool = False, patience: float = 0) -> "Store":
    from auditor.core.settings import Settings
    from auditor.store import Store

    return Store(Settings.from_environment(), create, patience)


def configure(
    suites: Suites,
    config: Config,
    preset: Preset,
    items: Items,
    samples: Samples,
    max_tokens: MaxTokens,
    seed: Seed,
    columns: Columns,
) -> "AuditConfig":
    from auditor import api

    sizes = {"items": items, "samples": samples, "max_tokens": max_tokens, "seed": seed}
    return api.configure(config, suites, mapping(columns), preset=preset, **sizes)


def configure_log(
    config: Config,
    monitors: Monitors,
    columns: Columns,
    rewards: Rewards,
    tags: Tags,
    ignore: Ignore,
    source: Source,
    transcripts: Transcripts,
    judge_calls: JudgeCalls = None,
) -> "AuditConfig":
    from auditor import api

    named = mapping(columns), rewards or (), tags, ignore or (), source, transcripts
    return api.configure_log(config, monitors, *named, judge_calls)


def mapping(columns: list[str] | None) -> dict[str, str]:
    pairs = [column.partition("=") for column in columns or ()]
    for ours, sign, theirs in pairs:
        if not (ours and theirs):
            raise InputError(
                f'--column takes OURS=THEIRS, such as id=uid, not "{ours}{sign}{theirs}".'
            )
    return {ours.strip().lower(): theirs for ours, _, theirs in pairs}


def print_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2, ensure_ascii=True).decode())
