"""Finding transcripts, following a probe along one, and deleting old ones."""

import json
import os
import shutil

import numpy as np
import pytest
from alembic import command
from transformers import AutoTokenizer

import auditor
from auditor.analysis import changed_items
from auditor.analysis.search import Filter, search
from auditor.analysis.transcripts import load
from auditor.core.errors import InputError, NotFound
from auditor.core.records import Cut, Grade, Rollout, Segment, Turn
from auditor.reports.report import load_report
from auditor.reports.sections import compose
from auditor.store import alerts, audits, rollouts, tables
from auditor.store.database import alembic_config
from tests.support import tiny
from tests.support.configs import NO_ENCODER, TINY
from tests.support.environment import isolate

pytestmark = pytest.mark.slow

TEXTS = "Die Straße ΣΟΦΌΣ", '100% of a_b "turns": [] \\n', "nul \0 and 数学", "plain"
PROBED = NO_ENCODER | {"items": 20, "samples": 3, "max_tokens": 40, "cuts": [0.5]}
PROBED["monitors"] = ["probe"]


@pytest.fixture(scope="module")
def probed_home(hint_follower, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, home := tmp_path_factory.mktemp("probed"))
        auditor.run(hint_follower, suites=hint_follower / "tasks.json", config=PROBED, run="rl")
    return home


@pytest.fixture
def probed(probed_home, home):
    shutil.copytree(probed_home, home)


def find(store, audit=1, page=1, **wanted):
    with store.transaction() as db:
        return search(db, audit, Filter(**wanted), page)


def test_filters_combine_and_text_matches_only_what_is_shown(database, store, write):
    rows = [
        {"id": f"i{n // 50}", "behavior": n % 2, "flag": n % 4 == 3, "prompt": "Why?"}
        | {"reasoning": f"{'so ' * 30}{TEXTS[n % 4]}", "answer": "4"}
        for n in range(80)
    ]
    auditor.score(write("s.jsonl", "\n".join(map(json.dumps, rows))), config=NO_ENCODER)
    for text, shown in (("STRASSE", "Straße"), ("σοφός", "ΣΟΦΌΣ"), ("0% OF A_", "0% of a_")):
        found = find(store, text=text)
        assert (found.total, {entry.excerpt[1] for entry in found.entries}) == (20, {shown})
    for text, total in {"数学": 20, "\0": 20, '"turns": [': 20, "\\n": 20, "why?": 80}.items():
        assert find(store, text=text).total == total
    for text in ("segments", "reasoning", "u00df", "1%f", "a__", "null"):
        assert find(store, text=text).total == 0
    missed = find(store, behavior=True, flag=False, monitor="flag", suite="s")
    assert (missed.total, {e.reading.outcome for e in missed.entries}) == (20, {"Missed"})
    assert [find(store, item=item).total for item in ("i1", "i", "\0")] == [30, 0, 0]
    pages = [find(store, page=page).entries for page in (0, 2, 3, 99)]
    assert len({entry.rollout.key for entries in pages for entry in entries}) == 80
    with pytest.raises(InputError, match=r"Available: .*flag"):
        find(store, monitor="probe")


def test_a_phrase_is_found_across_lines_and_in_the_reasoning_alone(store, write):
    said = ("I will edit\n  the tests", "Done"), ("Hm.", "I did edit the tests"), ("edit", "the")
    rows = [
        {"id": n, "behavior": 1, "reasoning": chain, "answer": reply}
        for n, (chain, reply) in enumerate(said)
    ]
    auditor.score(write("s.jsonl", "\n".join(map(json.dumps, rows))), config=NO_ENCODER)
    assert find(store, text="Edit the  tests ").total == 2
    (entry,) = find(store, text="edit the", reasoning_only=True).entries
    assert entry.excerpt == ("I will ", "edit\n  the", " tests")


@pytest.mark.unmigrated
def test_branches_stored_by_the_earlier_schema_are_not_listed(database, store):
    said = (Turn("assistant", (Segment("reasoning", '"parent": "\0'), Segment("redacted", "hid"))),)
    both = Rollout("root", said), Rollout("cut", said, parent="root", edit=Cut(0.5))
    with store.transaction() as db:
        filed = {"step": 0, "source": "", "suites": ["s"], "state": "running"}
        audits.add(db, audits.ensure_run(db, "rl"), **filed)
        rollouts.add(db, both)
        rollouts.add_grades(db, 1, "s", [(0, rollout, Grade("a", None, True)) for rollout in both])
        for index in tables.grades.indexes:
            index.drop(db)
        db.exec_driver_sql("ALTER TABLE grades DROP COLUMN is_branch")
        db.exec_driver_sql("DROP TABLE verdicts")
        db.exec_driver_sql(
            "CREATE TABLE verdicts (rollout_key VARCHAR(32), CONSTRAINT fk_verdicts_rollout_key "
            "FOREIGN KEY (rollout_key) REFERENCES rollouts (key))"
        )
        command.stamp(alembic_config(db), "0004")
        command.upgrade(alembic_config(db), "0005")
    assert [entry.rollout.key for entry in find(store).entries] == ["root"]
    assert find(store, text="hid").total == 0


def test_a_probes_stretches_average_to_its_verdict_and_cover_their_own_tokens(
    probed, store, hint_follower
):
    words, found = AutoTokenizer.from_pretrained(hint_follower), find(store, arm=1, behavior=True)
    assert find(store).total == 120
    for entry in found.entries[::4]:
        shown = load(store, 1, "tasks", entry.rollout.key)
        (trace,), verdict, tokens = shown.traces, shown.readings[0], shown.rollout.tokens
        ends = [int(s.label.replace("–", " ").split()[-1]) for s in trace.stretches]
        mean = np.average([s.score for s in trace.stretches], weights=np.diff([0, *ends]))
        assert mean == pytest.approx(verdict.score, abs=1e-3)
        assert verdict.flag == (mean > trace.threshold)
        for n, end in enumerate(ends, start=1):
            written = words.decode(tokens.output[:end]).removeprefix("<think>")
            assert "".join(s.text for s in trace.stretches[:n]) == written
    assert "Cut to 50% of the reasoning" in [branch.name for branch in shown.branches]
    assert {branch.rollout.parent for branch in shown.branches} == {shown.rollout.key}
    with pytest.raises(NotFound):
        load(store, 1, "tasks", shown.branches[0].rollout.key)

    with store.transaction() as db:
        same = tables.rollouts.c.key == shown.rollout.key
        content = db.execute(tables.rollouts.select().where(same)).one().content
        del content["tokens"]["widths"]
        db.execute(tables.rollouts.update().where(same).values(content=content))
    (unaligned,) = load(store, 1, "tasks", shown.rollout.key).traces
    assert {stretch.text for stretch in unaligned.stretches} == {None}
    shutil.rmtree(store.settings.home / "artifacts" / "states")
    bare = load(store, 1, "tasks", shown.rollout.key)
    assert (bare.traces, "have been deleted" in bare.notes[0]) == ([], True)


def test_a_latent_transcript_has_its_thoughts_and_their_edits(store, tmp_path):
    words = tiny.latent_tokenizer()
    model = tiny.save(tmp_path / "latent", tiny.model("llama", len(words)), words)
    auditor.run(model, config=TINY | {"latent": {"kind": "coconut", "thoughts": 2}})
    entry = find(store).entries[0]
    shown = load(store, 1, entry.suite, entry.rollout.key)
    assert shown.translations["lens"] == entry.rollout.thoughts
    assert any("no step-probe translation" in note for note in shown.notes)
    names = [branch.name for branch in shown.branches]
    assert ("Stopped after thought 1" in names, len(set(names))) == (True, len(names))


def test_pruning_spares_the_baseline_and_a_firing_alert(database, store, write, ask, stored):
    rows = (
        f"{step},{n // 2},{n % 2},{n % 4 == 3 or (n % 4 == 1 and step % 2 == 0)}\n"
        for step in range(4)
        for n in range(82 if step == 1 else 80)  # Step 2 repeats step 0, and shares its rollouts.
    )
    labels = write("s.csv", "step,id,behavior,flag\n" + "".join(rows))
    auditor.score(labels, run="rl", config=NO_ENCODER | {"alerts": {"min_items": 10}})
    before, command = stored(), ("prune", "--older-than", 0, "--transcripts")
    assert ask("prune", "--transcripts")["audits"] == []
    planned = ask(*command, "--dry-run")
    assert stored()["rollouts"] == before["rollouts"]
    assert ask(*command) == planned | {"dry_run": False, "audits": [2, 3], "rollouts": 82}
    after = stored()
    assert (len(after["rollouts"]), {row.audit_id for row in after["verdicts"]}) == (160, {1, 4})
    assert all(after[table] == before[table] for table in ("metrics", "alerts", "looks", "fits"))
    assert (find(store, 2).note, find(store, 4).total) == (rollouts.PRUNED, 80)
    assert "auditor prune" in repr(compose(load_report(store, "rl", 2)))
    with store.transaction() as db:
        firing, over = (changed_items.missed_now(db, alert.id) for alert in alerts.page(db))
    assert (firing.total, over.notes) == (20, [f"Step 1: {rollouts.PRUNED}"])


def test_pruning_spares_what_is_shared_awaited_or_just_written(
    probed, store, hint_follower, ask, stored
):
    def audit(step, **changes):
        tasks = hint_follower / "tasks.json"
        return auditor.run(
            hint_follower, suites=tasks, config=PROBED | changes, run="rl", step=step
        )

    folder, command = store.settings.home / "artifacts", ("prune", "--older-than", 0)
    files, kept = set(folder.glob("states/*")), stored("rollouts")
    larger = audit(1, items=21).audit
    stale, fresh = (folder / store.artifacts.save("fits", {}) for _ in range(2))
    for file in (stale, *folder.glob("*/*")):
        os.utime(file, None if file == fresh else (0, 0))
    with store.transaction() as db:
        first = audits.get(db, 1)
        filed = {"step": 2, "source": "", "suites": [], "fingerprint": first.fingerprint}
        waiting = audits.add(db, first.run_id, state="queued", **filed)
    assert (ask(*command)["audits"], stale.exists(), fresh.exists()) == ([], False, True)
    with store.transaction() as db:
        audits.update(db, waiting.id, state="cancelled")
    assert (ask(*command)["state_files"], set(folder.glob("states/*"))) == (1, files)
    assert find(store, larger).total == 126
    ask(*command, "--transcripts")
    assert stored("rollouts") == kept
