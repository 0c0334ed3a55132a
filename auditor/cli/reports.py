"""The commands that export a stored run, and `auditor disclose`, which adds to its reports."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import auditor
from auditor.cli import options as o
from auditor.core.errors import InputError, unknown
from auditor.core.stderr_log import say

_Run = Annotated[str, Argument(help="The run's name.")]
_ANSWERS = {"yes": True, "no": False, "unstated": None}
_ANSWER = "|".join(_ANSWERS)


def report(
    run: _Run,
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="html, md, pdf, json, csv or model-index. By default, as -o."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="By default RUN-report.html, .md or .pdf; the others go to stdout.",
        ),
    ] = None,
    audit: Annotated[
        int | None, Option(metavar="ID", help="By default, the newest at the run's last step.")
    ] = None,
    transcripts: Annotated[
        bool, Option(help="Without them, it has no model or task text, folder or address.")
    ] = True,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="The gate's policy, in place of the default.")
    ] = None,
) -> None:
    """Write the report of a run."""
    if format in ("json", "csv", "model-index") and output is None:
        from auditor.reports.formats import render

        with o.open_store() as store:
            print(render(store, run, format, audit, transcripts=transcripts, policy=policy), end="")
    else:
        path = auditor.report(
            run, format=format, output=output, audit=audit, transcripts=transcripts, policy=policy
        )
        print(path)


def card(
    models: Annotated[
        list[str],
        Argument(metavar="RUN[@STEP]...", help="The others are compared with the first."),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PATH", help="By default card.html, or as --format."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--name", metavar="TEXT", help="What to call a model. Give one for each, in order."),
    ] = None,
    monitor: Annotated[
        str | None,
        Option(metavar="NAME", help="Whose scores lead. By default, one that reads the reasoning."),
    ] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="html, md, pdf, tex or json. By default, as -o.")
    ] = None,
) -> None:
    """Write a system card's section on one or more models.

    Without a step it takes the run's last that has scores. Figures and their data go in a folder
    beside it.
    """
    print(auditor.card(models, output=output, names=names or (), monitor=monitor, format=format))


def disclose(
    run: _Run,
    reward_saw_reasoning: Annotated[
        str | None, Option(metavar=_ANSWER, help="Could any reward or loss see the reasoning?")
    ] = None,
    audits_steered: Annotated[
        str | None, Option(metavar=_ANSWER, help="Did audits steer training or checkpoint choice?")
    ] = None,
) -> None:
    """Record what put pressure on a run's reasoning, for its reports. Prints what is recorded."""
    from auditor.analysis.disclosure import statements
    from auditor.backends.terms import Terms
    from auditor.store import audits, disclosures

    given = {"reward_saw_reasoning": reward_saw_reasoning, "audits_steered": audits_steered}
    for word in given.values():
        if word is not None and word not in _ANSWERS:
            raise unknown("answer", word, _ANSWERS)
    with o.open_store() as store, store.transaction() as db:
        run_id = audits.run_named(db, run)
        disclosures.state(db, run_id, **{key: _ANSWERS[w] for key, w in given.items() if w})
        stated = statements(disclosures.stated(db, run_id), Terms())
    for statement in stated:
        print(f"{statement.question} {statement.answer.capitalize()}.")


def probe(
    run: _Run,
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
