"""Queries on rollouts and their grades."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Column, Connection, Row, Select, exists, false, func, select

from auditor.core.errors import MissingArtifact, Superseded
from auditor.core.records import Evidence, Grade, Rollout
from auditor.store.database import insert_new
from auditor.store.tables import audits, grades, rollouts

PRUNED = "This audit's transcripts were deleted by `auditor prune`. Its scores are kept."

Part = TypeVar("Part")
ROLLOUT = TypeAdapter(Rollout)
GRADE = grades.c[tuple(field.name for field in fields(Grade))]
KEYS_PER_QUERY = 5000


def find(db: Connection, keys: Sequence[str]) -> dict[str, Rollout]:
    rows = with_keys(db, select(rollouts), rollouts.c.key, keys)
    return {row.key: ROLLOUT.validate_python(row.content) for row in rows}


def count(db: Connection, keys: Sequence[str]) -> int:
    return sum(1 for _ in with_keys(db, select(rollouts.c.key), rollouts.c.key, keys))


def add(db: Connection, new: Sequence[Rollout]) -> None:
    # In key order, so that two transactions with shared rollouts can't deadlock.
    ordered = sorted(new, key=lambda rollout: rollout.key)
    rows = [{"key": r.key, "content": ROLLOUT.dump_python(r, mode="json")} for r in ordered]
    insert_new(db, rollouts, rows)
    if find(db, [rollout.key for rollout in new]) != {rollout.key: rollout for rollout in new}:
        raise Superseded  # Another process stored one first, and rounding made it differ.


def add_grades(
    db: Connection,
    audit_id: int,
    suite: str,
    graded: Iterable[tuple[int, Rollout, Grade]],
    training: bool = False,
    is_kept: bool = True,
) -> None:
    """Links rollouts to an audit, each at its position in the suite."""
    shared = {"audit_id": audit_id, "suite": suite, "training": training, "is_kept": is_kept}
    rows = [
        shared | {"position": n, "rollout_key": r.key, "is_branch": bool(r.parent)} | vars(g)
        for n, r, g in graded
    ]
    insert_new(db, grades, rows)


def keys_by_position(db: Connection, audit_id: int, suite: str) -> dict[int, str]:
    own = {"audit_id": audit_id, "suite": suite, "is_branch": False, "training": False}
    return dict(db.execute(select(grades.c.position, grades.c.rollout_key).filter_by(**own)).all())


def remove_grades(db: Connection, audit_id: int, suite: str) -> None:
    db.execute(grades.delete().filter_by(audit_id=audit_id, suite=suite))


def are_pruned(db: Connection, audit_id: int) -> bool:
    """Nothing else leaves an audit with scores and no rollouts."""
    is_bare = ~exists().where(grades.c.audit_id == audit_id)
    query = (
        select(audits.c.id).filter_by(id=audit_id).where(audits.c.findings.is_not(None), is_bare)
    )
    return db.scalar(query) is not None


def evidence(
    db: Connection,
    audit_id: int,
    suite: str,
    training: bool = False,
    with_branches: bool = True,
    unkept: Callable[[str], Rollout | None] = lambda key: None,
) -> Evidence:
    """A suite's rollouts and branches, without their states.

    `unkept` gives, by key, those outside a log's sample. A sample never passes for its step.
    """
    query = (
        select(grades.c.rollout_key, grades.c.is_kept, rollouts.c.content, *GRADE)
        .join_from(grades, rollouts)
        .where(
            grades.c.audit_id == audit_id, grades.c.suite == suite, grades.c.training == training
        )
        .order_by(grades.c.position, grades.c.rollout_key)
    )
    query = query if with_branches else query.filter(grades.c.is_branch == false())
    roots: list[Rollout] = []
    root_grades: list[Grade] = []
    branches: dict[str, list[tuple[Rollout, Grade]]] = {}
    known: dict[Any, Any] = {}
    for key, is_kept, content, *values in db.execute(query):
        rollout = ROLLOUT.validate_python(content) if is_kept else unkept(key)
        if rollout is None:
            raise MissingArtifact(f"Audit {audit_id} has only a sample of its transcripts.")
        grade = Grade(*values)
        grade = known.setdefault(grade, grade)
        if rollout.parent:
            branches.setdefault(rollout.parent, []).append((rollout, grade))
        else:
            roots.append(_sharing(rollout, known))
            root_grades.append(grade)
    return Evidence(suite, roots, root_grades, branches)


def textless(key: str) -> Rollout:
    """Stands for a rollout outside the sample, where only its labels are wanted."""
    return Rollout(key, ())


def count_graded(db: Connection, audit_id: int, suite: str) -> int:
    query = select(func.count()).select_from(grades).filter_by(audit_id=audit_id, suite=suite)
    return db.execute(query).scalar_one()


def _sharing(rollout: Rollout, known: dict[Any, Any]) -> Rollout:
    """A prompt's samples have the same question, token ids and thoughts, so one copy serves."""

    def one(part: Part) -> Part:
        found: Part = known.setdefault(part, part)
        return found

    tokens = rollout.tokens and replace(rollout.tokens, prompt=one(rollout.tokens.prompt))
    turns = (*map(one, rollout.turns[:-1]), *rollout.turns[-1:])
    return replace(rollout, turns=turns, tokens=tokens, thoughts=one(rollout.thoughts))


def with_keys(
    db: Connection, query: Select[Any], column: Column[str], keys: Sequence[str]
) -> Iterator[Row[Any]]:
    for start in range(0, len(keys), KEYS_PER_QUERY):
        yield from db.execute(query.where(column.in_(keys[start : start + KEYS_PER_QUERY])))
