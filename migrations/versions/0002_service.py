"""Watches, the job queue, baselines, alerts and tokens"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_TIME = sa.DateTime(timezone=True)
_KEY = sa.String(32)


def upgrade() -> None:
    _add_tables()
    op.add_column("runs", sa.Column("device", sa.Text))
    with op.batch_alter_table("jobs") as jobs:
        for name, kind in _JOB_COLUMNS.items():
            jobs.add_column(sa.Column(name, kind))
        jobs.add_column(sa.Column("attempts", sa.Integer, server_default="0", nullable=False))
    with op.batch_alter_table("audits") as audits:
        for name, kind in _AUDIT_COLUMNS.items():
            audits.add_column(sa.Column(name, kind))
    _carry_over()

    with op.batch_alter_table("jobs") as jobs:
        for name in ("queue", "priority"):
            jobs.alter_column(name, nullable=False)
    with op.batch_alter_table("audits") as audits:
        for name in ("run_id", "step", "source", "suites", "key", "recipe"):
            audits.alter_column(name, nullable=name in ("key", "recipe"))
        audits.drop_constraint(op.f("uq_audits_checkpoint_id_key"), type_="unique")
        audits.drop_constraint(op.f("fk_audits_checkpoint_id"), type_="foreignkey")
        audits.drop_column("checkpoint_id")
        audits.create_unique_constraint("uq_audits_run_id_step_key", ["run_id", "step", "key"])
        audits.create_foreign_key("fk_audits_run_id", "runs", ["run_id"], ["id"])
        audits.create_foreign_key("fk_audits_watch_id", "watches", ["watch_id"], ["id"])
    op.drop_table("checkpoints")
    for table, *columns in (
        ("audits", "run_id", "id"),
        ("audits", "state", "pin"),
        ("jobs", "state", "queue", "priority", "id"),
        ("alerts", "run_id", "topic"),
        ("outbox", "alert_id"),
        ("outbox", "state", "due_at"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)


_JOB_COLUMNS: dict[str, Any] = {
    "queue": sa.Text,
    "priority": sa.Integer,
    "token": _KEY,
    "heartbeat": _TIME,
    "worker": sa.Text,
    "error": sa.Text,
}
_AUDIT_COLUMNS: dict[str, Any] = {
    "run_id": sa.Integer,
    "step": sa.BigInteger,
    "source": sa.Text,
    "suites": sa.JSON,
    "same_as": sa.Integer,
    "request": sa.JSON,
    "watch_id": sa.Integer,
    "signature": _KEY,
    "pin": sa.Text,
    "fingerprint": _KEY,
}


def _carry_over() -> None:
    """An audit takes its checkpoint's columns, and gets the jobs that compare it."""
    db, tables = op.get_bind(), sa.MetaData()
    audits, checkpoints, jobs = (
        sa.Table(name, tables, autoload_with=db) for name in ("audits", "checkpoints", "jobs")
    )
    db.execute(jobs.update().values(queue="local", priority=1))
    db.execute(jobs.update().where(jobs.c.state == "queued").values(state="stopped"))
    moved = checkpoints.c["run_id", "step", "source", "fingerprint"]
    query = sa.select(*audits.c["id", "state", "recipe"], *moved).join_from(audits, checkpoints)
    for audit_id, state, recipe, *values in db.execute(query).all():
        suites = [suite["name"] for suite in recipe["suites"]]
        reads = {monitor["name"] for monitor in recipe["monitors"]} & {"text", "probe"}
        recipe["uses_encoder"] = bool(reads and recipe["config"]["text"]["encoder"])
        changes = dict(zip(moved.keys(), values, strict=True), suites=suites, recipe=recipe)
        if state == "unfinished":
            changes |= {"state": "cancelled", "error": "Interrupted."}
        db.execute(audits.update().where(audits.c.id == audit_id).values(changes))
        job = {"audit_id": audit_id, "stage": "compare", "size": 1, "queue": "cpu", "priority": 0}
        job["state"] = "done" if state == "finished" else "stopped"
        db.execute(jobs.insert(), [job | {"spec": {"suite": suite}} for suite in suites])


def _add_tables() -> None:
    op.create_table(
        "watches",
        sa.Column("id", sa.Integer, primary_key=True),
        _needed("run_id", sa.Integer, sa.ForeignKey("runs.id")),
        _needed("source", sa.Text),
        _needed("request", sa.JSON),
        sa.Column("every", sa.BigInteger),
        _needed("state", sa.Text),
        _needed("waiting", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("polled_at", _TIME),
        _needed("found_at", _TIME),
        sa.Column("newest", sa.JSON),
        _needed("usual_wait", sa.Double),
        sa.UniqueConstraint("run_id", "source"),
    )
    op.create_table(
        "gaps",
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("step", sa.BigInteger, primary_key=True),
        _needed("reason", sa.Text),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, primary_key=True),
        _needed("queues", sa.JSON),
        _needed("seen_at", _TIME),
    )
    op.create_table(
        "baselines",
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("suite", sa.Text, primary_key=True),
        _needed("audit_id", sa.Integer, sa.ForeignKey("audits.id")),
    )
    op.create_table(
        "looks",
        sa.Column("audit_id", sa.Integer, sa.ForeignKey("audits.id"), primary_key=True),
        sa.Column("suite", sa.Text, primary_key=True),
        sa.Column("series", _KEY, primary_key=True),
        _needed("verdict", sa.Text),
        sa.Column("floor_verdict", sa.Text),
        _needed("content", sa.JSON),
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer, primary_key=True),
        _needed("run_id", sa.Integer, sa.ForeignKey("runs.id")),
        _needed("topic", sa.Text),
        sa.Column("anchor", sa.BigInteger),
        _needed("state", sa.Text),
        _needed("content", sa.JSON),
        _created(),
        *(sa.Column(name, _TIME) for name in ("resolved_at", "acknowledged_at", "silenced_until")),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Integer, primary_key=True),
        _needed("message_id", _KEY),
        _needed("alert_id", sa.Integer, sa.ForeignKey("alerts.id")),
        _needed("content", sa.JSON),
        _needed("state", sa.Text),
        _needed("delivered", sa.JSON),
        _needed("attempts", sa.Integer),
        sa.Column("error", sa.Text),
        _needed("due_at", _TIME),
        _created(),
        sa.UniqueConstraint("message_id"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, primary_key=True),
        _needed("digest", sa.String(64)),
        _needed("can_write", sa.Boolean),
        _created(),
        sa.Column("revoked_at", _TIME),
        sa.UniqueConstraint("digest"),
    )
    op.create_table("home", sa.Column("id", sa.Integer, primary_key=True), _needed("mark", _KEY))


def _needed(name: str, *definition: Any) -> sa.Column[Any]:
    return sa.Column(name, *definition, nullable=False)


def _created() -> sa.Column[Any]:
    return sa.Column("created_at", _TIME, nullable=False, server_default=sa.func.now())
