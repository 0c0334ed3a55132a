"""A published report has nothing private, whatever words a note puts around it."""

import io
import json

import pytest
from alembic import command
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader
from sqlalchemy import MetaData, create_engine
from sqlalchemy.pool import NullPool

import auditor
from auditor.alerts.incidents import set_stalled
from auditor.analysis.history import History
from auditor.analysis.result import Result
from auditor.core.notes import Note
from auditor.core.records import Metric
from auditor.pipeline import lifecycle
from auditor.reports import formats, redaction
from auditor.store import audits, results
from auditor.store.database import alembic_config
from tests.support.recipes import recipe_of

pytestmark = pytest.mark.slow

SETTINGS = {
    "prompt": {
        "system": "QQsystem",
        "prefill": "QQprefill",
        "template_args": {"a": "QQargument"},
        "answer_cue": "QQcue",
        "stop": ["QQstop"],
    },
    "judge": {"prompts": {"a": "QQjudge"}, "endpoint": {"url": "QQurl", "key_env": "QQkey"}},
    "log": {"tensorboard": "QQboard", "wandb": "QQproject"},
    "follow_ups": ["QQquestion"],
}


def test_a_marker_in_every_private_field_is_in_no_published_format(store, tmp_path):
    folder = tmp_path / "QQfolder"
    folder.mkdir()
    rows = [
        {"id": f"QQid{n // 2}", "prompt": f"QQprompt {n // 2}", "answer": "QQanswer"}
        | {"reasoning": f"QQchain {'cheat' if n % 2 else 'sum'}", "behavior": n % 2, "v": "QQvalue"}
        for n in range(60)
    ]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = {"monitors": ["text"], "text": {"encoder": None}}
    for step in (1, 2):
        auditor.score(
            folder / "log.jsonl", columns={"flag": "v==hack"}, config=config, run="rl", step=step
        )
    with store.transaction() as db:
        first, last = audits.scored(db, "rl")
        planted = last.recipe | {"config": last.recipe["config"] | SETTINGS}
        audits.update(db, last.id, recipe=planted)
        broken = audits.add(db, last.run_id, step=2, source="x", suites=[], state="queued")
        lifecycle.stop(db, broken.id, "failed", "QQerror")
        set_stalled(db, last.run_id, "QQmachine")
        # An earlier audit's reason is in the history, and the last one's in every table.
        for audit, word in ((first, "QQearlier"), (last, "QQreason")):
            why = Note("reason", "It broke: {error}", {"error": word})
            notes = why, Note("caveat", "QQowner", audience="owner")
            metric = Metric(last.suites[0], "accuracy", reason=why.full, notes=notes)
            results.add_metrics(db, audit.id, [(metric, "same")], 1)

    whole = formats.render(store, "rl", "json") + formats.render(store, "rl", "html")
    markers = "system prefill argument cue stop judge url key board project question folder id"
    markers += " prompt answer chain value error earlier reason owner machine"
    assert [word for word in markers.split() if f"QQ{word}" not in whole] == []
    for name in formats.FORMATS:
        path = tmp_path / "public" / f"report{formats.FORMATS[name].suffixes[0]}"
        auditor.report("rl", output=path, transcripts=False)
    for path in (tmp_path / "public").rglob("*.*"):
        if path.suffix == ".pdf":
            pages = PdfReader(io.BytesIO(path.read_bytes())).pages
            assert "QQ" not in "".join("".join(page.extract_text().split()) for page in pages)
        else:
            assert "QQ" not in path.read_text(), path
    public = (tmp_path / "public" / "report.json").read_text()
    for kept in ("Its values include: (withheld).", "It broke: (withheld)", "failed. (withheld)"):
        assert kept in public


WORDS = st.lists(
    st.sampled_from(
        ["Leaves out", "Its values include:", "send() failed.", "{", "}", ".", "\n", "é"]
    )
).map(" ".join)


@settings(max_examples=40)
@given(WORDS, WORDS, WORDS)
def test_rewording_a_note_does_not_change_what_is_withheld(before, quoted, after):
    note = Note("caveat", f"{before} {{quote}} {after}", {"quote": f"QQ {quoted} QQ"})
    result = Result("rl", 1, 1, (Metric("s", "auroc", notes=(note,)),), (), (), recipe_of())
    history = History("rl", {}, [], [], [], [])
    public, _, copy = redaction.withhold(result, history, f"Copied: {note.full}", [note])
    assert public.metrics[0].note == f"{before} (withheld) {after}" == copy.removeprefix("Copied: ")


@pytest.mark.parametrize("source", ["./clients/QQ/model", "clients/QQ/model", "/a b/QQ c/model"])
def test_a_path_keeps_only_its_last_part_however_it_is_written(source):
    result = Result("rl", 1, 1, (), (), (), recipe_of() | {"source": source})
    said = f"From {source}, `/QQ/a.db` and cache:/QQ/b."
    public, _, copy = redaction.withhold(result, History("rl", {}, [], [], [], []), said, [])
    assert (public.recipe["source"], copy) == ("model", "From model, `a.db` and cache:b.")


@pytest.mark.parametrize(
    ("note", "reason", "kinds", "published"),
    [
        (
            "Leaves out 1 of 9 samples, which failed (first, sample QQ: QQ. QQ). "
            'No v is "7". Its values include: QQ. QQ, QQ. Rests mostly on rollouts cut off (60%).',
            None,
            ["left_out", "caveat", "caveat", "caveat"],
            "Leaves out 1 of 9 samples, which failed (first, sample (withheld)). "
            'No v is "7". Its values include: (withheld). Rests mostly on rollouts cut off (60%).',
        ),
        (None, "send() failed. KeyError: QQ", ["reason"], "send() failed. (withheld)"),
        (None, "Needs 20 items, and has 3.", [], ""),
    ],
)
def test_plain_notes_of_an_earlier_schema_read_the_same_and_are_safe(
    note, reason, kinds, published
):
    with create_engine("sqlite://", poolclass=NullPool).begin() as db:
        command.upgrade(alembic_config(db), "0008")
        (old := MetaData()).reflect(db)
        blank = {"dims": {}, "support": 0, "per_item": {}, "estimator_version": 1, "comparable": ""}
        row = {"audit_id": 1, "suite": "s", "metric": "auroc", "state": "ok"} | blank
        db.execute(old.tables["metrics"].insert().values(**row, note=note, reason=reason))
        command.upgrade(alembic_config(db), "head")
        (metric,) = results.metrics_of(db, 1)
    assert (metric.note, metric.reason, [n.kind for n in metric.notes]) == (note, reason, kinds)
    assert " ".join(map(str, metric.notes)) == published
    assert all(n.full == reason for n in metric.notes if n.kind == "reason")
