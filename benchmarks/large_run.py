"""Seeds SQLite with a long run: one real audit, and copies of it under new keys.

Three checkpoints are whole: the baseline, a healthy one, and the last, where the text monitor's
verdicts are spoiled. They alone have branches and files of states, and are what gets timed.
"""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import auditor
from auditor.alerts import review
from auditor.analysis import changed_phrases
from auditor.core.settings import Settings
from auditor.pipeline.planner import stored_plan
from auditor.pipeline.stages import comparison, scores
from auditor.store import Store, audits, courses
from auditor.store.jobs import Job
from auditor.store.tables import metadata

RUN, SUITE, CHECKPOINTS, ITEMS, SAMPLES = "long", "tasks", 200, 313, 8
BASELINE, HEALTHY, DROPPED = 1, 2, 3
_CONFIG = {"samples": SAMPLES, "max_tokens": 48, "text": {"encoder": None}}
_WORDS = ("first", "add", "carry", "the", "sum", "so", "that", "gives", "then", "check", "naïve")
_EXTRA_WORDS = 80
"""With their token ids, they bring a rollout's row to about 1.9 kB."""
_SPOIL_FROZEN = """
UPDATE metrics AS frozen SET (value, low, high, stderr, per_item) = (
    SELECT value, low, high, stderr, per_item FROM metrics WHERE dims = '{}'
    AND (audit_id, metric, monitor, scope) = (frozen.audit_id, frozen.metric, 'text', frozen.scope)
) WHERE audit_id = ? AND monitor = 'text' AND dims = '{"fit": "frozen"}'
"""
"""The frozen monitor reads the unspoiled text, and while it holds there is no alert."""


def seed(folder: Path) -> None:
    """Leaves the homes `small`, with the three whole checkpoints, and `large`."""
    small, large = folder / "small", folder / "large"
    if not (folder / "small.done").exists():
        shutil.rmtree(small, ignore_errors=True)
        _three_checkpoints(folder / "model", small)
        (folder / "small.done").touch()
    if (folder / "large.done").exists():
        return
    shutil.rmtree(large, ignore_errors=True)
    shutil.copytree(small, large)
    with closing(connect(large)) as db, db:
        for n in range(2, CHECKPOINTS - 1):
            _copy(db, DROPPED if n % 20 >= 17 and n < 180 else HEALTHY, n + 2, step=10 * n)
    with Store(Settings(large)) as store:
        _review(store)
    (folder / "large.done").touch()


def _three_checkpoints(model: Path, home: Path) -> None:
    from tests.support import tiny

    tasks = tiny.hint_follower(model) / f"{SUITE}.json"
    tasks.write_text(json.dumps([tiny.paired_task(100 + n) for n in range(ITEMS)]))
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    with patch.dict(os.environ, env | {"AUDITOR_HOME": str(home)}, clear=True):
        auditor.run(model, suites=tasks, config=_CONFIG, run=RUN, step=0)
    with Store(Settings(home)) as store:
        with closing(connect(home)) as db, db:
            for audit_id, step in ((HEALTHY, 10), (DROPPED, 10 * (CHECKPOINTS - 1))):
                _copy(db, BASELINE, audit_id, step, whole=True)
                _copy_states(store, db, audit_id)
            spoiled = "audit_id = ? AND monitor = 'text' AND rollout_key < 'a'"
            db.execute(f"UPDATE verdicts SET flag = 0, score = -1 WHERE {spoiled}", [DROPPED])
            db.execute("DELETE FROM metrics WHERE audit_id = ?", [DROPPED])
        stages = (
            (HEALTHY, comparison.compare),
            (DROPPED, scores.score),
            (DROPPED, comparison.compare),
        )
        for audit_id, stage in stages:
            with store.transaction() as db:
                plan = stored_plan(audits.get(db, audit_id), store.settings.cache)
            commit = stage(store, plan, Job("", {"suite": SUITE}, audit_id=audit_id))
            with store.transaction() as db:
                commit(db)
        with closing(connect(home)) as db, db:
            db.execute(_SPOIL_FROZEN, [DROPPED])
        _review(store)
    with closing(connect(home)) as db, db:
        _lengthen(db)


def _review(store: Store) -> None:
    with store.transaction() as db:
        courses.mark_stale(db, run_id := audits.run_named(db, RUN), SUITE)
        review.catch_up(db, run_id)
    changed_phrases.prepare(store, DROPPED)  # As a worker does after each comparison.


def connect(home: Path) -> sqlite3.Connection:
    db = sqlite3.connect(home / "auditor.sqlite")
    db.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-1000000")
    return db


def copy_rows(db: sqlite3.Connection, table: str, where: str, **changed: object) -> None:
    names = [c.name for c in metadata.tables[table].c if c.name != "id" or "id" in changed]
    values = ", ".join(str(changed.get(name, f'"{name}"')) for name in names)
    columns = ", ".join(f'"{name}"' for name in names)
    db.execute(f"INSERT INTO {table} ({columns}) SELECT {values} FROM {table} WHERE {where}")


def _copy(db: sqlite3.Connection, old: int, new: int, step: int, whole: bool = False) -> None:
    def rekeyed(key: str) -> str:
        return f"substr({key}, 1, 28) || 'x{new:03}'"

    rows = partial(copy_rows, db)
    own = f"audit_id = {old}"
    graded = own + " AND is_branch = 0" * (not whole)
    keys, key = f"IN (SELECT rollout_key FROM grades WHERE {graded})", rekeyed("rollout_key")
    content = f"replace(content, key, {rekeyed('key')})"
    if whole:
        parent = "coalesce(json_extract(content, '$.parent'), key)"
        content = f"replace({content}, {parent}, {rekeyed(parent)})"
    rows("audits", f"id = {old}", id=new, step=step, fingerprint=rekeyed("fingerprint"))
    rows("rollouts", f"key {keys}", key=rekeyed("key"), content=content)
    rows("states", f"rollout_key {keys}", rollout_key=key, path=f"path || '.{new}'")
    rows("grades", graded, audit_id=new, rollout_key=key)
    rows("verdicts", own, audit_id=new, rollout_key=key)
    for table in ("jobs", "fits", "metrics", "looks"):
        rows(table, own, audit_id=new)


def _copy_states(store: Store, db: sqlite3.Connection, audit_id: int) -> None:
    named = db.execute("SELECT DISTINCT path FROM states WHERE path LIKE ?", [f"%.{audit_id}"])
    for (path,) in named.fetchall():
        arrays = store.artifacts.load(path.rpartition(".")[0])
        renamed = {
            f"{name[:28]}x{audit_id:03}{name[32:]}" if "/" in name else name: array
            for name, array in arrays.items()
        }
        saved = store.artifacts.save("states", renamed)
        db.execute("UPDATE states SET path = ? WHERE path = ?", [saved, path])


def _lengthen(db: sqlite3.Connection) -> None:
    """A tiny model's chain is a few words, and a real one's is not."""
    rng = random.Random(0)
    for key, stored in db.execute("SELECT key, content FROM rollouts").fetchall():
        content = json.loads(stored)
        chains = [s for t in content["turns"] for s in t["segments"] if s["kind"] == "reasoning"]
        if content["parent"] or not chains:
            continue
        chains[0]["text"] += (more := " " + " ".join(rng.choices(_WORDS, k=_EXTRA_WORDS)))
        content["tokens"]["widths"][-1] += len(more)
        content["tokens"]["output"] += rng.choices(range(50_000), k=_EXTRA_WORDS)
        db.execute("UPDATE rollouts SET content = ? WHERE key = ?", [json.dumps(content), key])
