"""Queries on which of a log's rows keep their text.

Every row has its grade and verdicts. One whose text no audit keeps has null for its content.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, Text, case, cast, exists, func, select, true
from sqlalchemy.dialects import postgresql, sqlite

from auditor.core.records import Rollout
from auditor.store.database import insert_new
from auditor.store.rollouts import KEYS_PER_QUERY, ROLLOUT
from auditor.store.tables import audits, grades, rollouts


@dataclass(frozen=True)
class Sample:
    kept: int
    rows: int

    @property
    def sentence(self) -> str:
        if not self.kept:
            return f"A sample of this step’s {self.rows:,} transcripts is kept once it is scored."
        return (
            f"The text of {self.kept:,} of this step’s {self.rows:,} rollouts is kept. That sample "
            "favours misses, so count nothing from it. Scores use every rollout."
        )


def of_audit(db: Connection, audit_id: int) -> Sample | None:
    """None if it has the text of every row."""
    query = select(func.count(case((grades.c.is_kept, 1))), func.count())
    own = grades.c.audit_id == audit_id, ~grades.c.training, ~grades.c.is_branch
    sample = Sample(*db.execute(query.where(*own)).one())
    return sample if sample.kept < sample.rows else None


def add_texts(db: Connection, new: Sequence[Rollout]) -> None:
    """A log's keys follow from its content, so a text that is already there is the same."""
    insert = (postgresql if db.dialect.name == "postgresql" else sqlite).insert(rollouts)
    upsert = insert.on_conflict_do_update(
        index_elements=[rollouts.c.key],
        set_={"content": insert.excluded.content},
        where=cast(rollouts.c.content, Text) == "null",
    )
    ordered = sorted(new, key=lambda rollout: rollout.key)  # So that two audits can't deadlock.
    rows = [{"key": r.key, "content": ROLLOUT.dump_python(r, mode="json")} for r in ordered]
    db.execute(upsert, rows)


def add_keys(db: Connection, keys: Collection[str]) -> None:
    insert_new(db, rollouts, [{"key": key, "content": None} for key in sorted(keys)])


def keep(db: Connection, audit_id: int, suite: str, chosen: Sequence[Rollout]) -> None:
    add_texts(db, chosen)
    own = grades.update().filter_by(audit_id=audit_id, suite=suite, training=False)
    for start in range(0, len(chosen), KEYS_PER_QUERY):
        keys = [rollout.key for rollout in chosen[start : start + KEYS_PER_QUERY]]
        db.execute(own.where(grades.c.rollout_key.in_(keys)).values(is_kept=True))


def drop_texts(db: Connection, audit_id: int) -> None:
    """Those that only this audit keeps, though another may have the same rows."""
    other = grades.alias()
    theirs = other.c.rollout_key == grades.c.rollout_key, other.c.audit_id != audit_id
    own = select(grades.c.rollout_key).filter_by(audit_id=audit_id, is_kept=true())
    own = own.where(exists().where(*theirs), ~exists().where(*theirs, other.c.is_kept))
    db.execute(rollouts.update().where(rollouts.c.key.in_(own)).values(content=None))


def whole_steps(db: Connection, run_id: int) -> dict[str, int]:
    """By fingerprint, the size of each step that a run keeps whole for coming from a small log."""
    query = select(audits.c.fingerprint, audits.c.whole_size).filter_by(run_id=run_id)
    return dict(db.execute(query.where(audits.c.whole_size.is_not(None))).all())
