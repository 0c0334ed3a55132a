"""The command that writes an audit's probe to a file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auditor.cli import options as o
from auditor.core.errors import InputError
from auditor.core.stderr_log import say


def probe(
    run: Annotated[str, Argument(help="The run's name.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="Where to write it.")
    ] = Path("probe.safetensors"),
    suite: Annotated[str | None, Option(metavar="NAME", help="If there are several.")] = None,
    audit: Annotated[int | None, Option(metavar="ID", help="By default, the latest.")] = None,
    scope: Annotated[
        str | None, Option(metavar="states|thoughts", help="By default, states if it has both.")
    ] = None,
) -> None:
    """Export an audit's probe, to score new states with auditor.Probe."""
    from auditor.analysis.probe_export import export_probe
    from auditor.core.config import local_path

    with o.open_store() as store:
        found = export_probe(store, run, suite, audit, scope)
    from probes import ProbeError

    path, notes = local_path(output), found.notes
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        found.save(path)
    except ProbeError as error:
        raise InputError(str(error)) from None
    reads = "the thoughts" if notes["scope"] == "thoughts" else f"layer {found.layers[0]}"
    merged = notes["folds_merged"]
    made = f"the mean of {merged}" if merged > 1 else "one"
    say(
        f"The probe of audit {notes['audit']} reads {reads} of {found.model}, with {found.pooling} "
        f"pooling, and flags a score above 0. It is {made} of the {notes['folds']} fold models. It "
        "was trained on this audit's items, so the audit's score is not a held-out score for it "
        "on them: test it on new items."
    )
    print(path)
