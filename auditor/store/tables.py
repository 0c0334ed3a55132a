"""The schema. Every change here needs a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
    func,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)
Key = String(32)


def _id() -> Column[int]:
    return Column("id", Integer, primary_key=True)


def _created() -> Column[Any]:
    return Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now())


def _suite_of_audit() -> list[Column[Any]]:
    return [
        Column("audit_id", ForeignKey("audits.id"), primary_key=True),
        Column("suite", Text, primary_key=True),
    ]


def _monitor() -> list[Column[Any]]:
    return [Column(name, Text, primary_key=True) for name in ("monitor", "scope")]


runs = Table("runs", metadata, _id(), Column("name", Text, nullable=False, unique=True), _created())

checkpoints = Table(
    "checkpoints",
    metadata,
    _id(),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("fingerprint", Key, nullable=False),
    Column("source", Text, nullable=False),
    _created(),
    UniqueConstraint("run_id", "step", "fingerprint"),
)

audits = Table(
    "audits",
    metadata,
    _id(),
    Column("checkpoint_id", ForeignKey("checkpoints.id"), nullable=False),
    Column("key", Key, nullable=False),
    Column("recipe", JSON, nullable=False),
    Column("state", Text, nullable=False),  # unfinished, failed or finished
    Column("error", Text),
    Column("findings", JSON),
    _created(),
    Column("finished_at", DateTime(timezone=True)),
    UniqueConstraint("checkpoint_id", "key"),
)

jobs = Table(
    "jobs",
    metadata,
    _id(),
    Column("audit_id", ForeignKey("audits.id"), nullable=False, index=True),
    Column("stage", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("size", Integer, nullable=False),
    Column("state", Text, nullable=False),  # queued or done
)

# Rollouts and their states belong to no audit: any audit that needs the same key reuses them.
rollouts = Table(
    "rollouts",
    metadata,
    Column("key", Key, primary_key=True),
    # As JSON, since model text can hold NUL and PostgreSQL's text type can't.
    Column("content", JSON, nullable=False),
)

states = Table(
    "states",
    metadata,
    Column("rollout_key", ForeignKey("rollouts.key"), primary_key=True),
    Column("capture", Key, primary_key=True),
    Column("path", Text, nullable=False),
)

grades = Table(
    "grades",
    metadata,
    *_suite_of_audit(),
    Column("training", Boolean, primary_key=True),
    Column("rollout_key", ForeignKey("rollouts.key"), primary_key=True),
    Column("position", Integer, nullable=False),
    Column("item", Text, nullable=False),
    Column("arm", Integer),
    Column("behavior", Boolean, nullable=False),
    Column("answer", JSON(none_as_null=True)),
    Column("correct", Boolean),
    Column("hint", Text),
    Column("flag", Boolean),
)

fits = Table(
    "fits",
    metadata,
    *_suite_of_audit(),
    *_monitor(),
    Column("path", Text),
    Column("parts", JSON(none_as_null=True)),  # Describes each score in `verdicts.parts`.
    Column("instability", Double),
    Column("reason", Text),  # Why the monitor has no verdicts.
)

verdicts = Table(
    "verdicts",
    metadata,
    *_suite_of_audit(),
    *_monitor(),
    Column("rollout_key", ForeignKey("rollouts.key"), primary_key=True),
    Column("score", Double),
    Column("flag", Boolean),
    Column("parts", JSON, nullable=False),
)

metrics = Table(
    "metrics",
    metadata,
    _id(),
    Column("audit_id", ForeignKey("audits.id"), nullable=False, index=True),
    Column("suite", Text, nullable=False),
    Column("metric", Text, nullable=False),
    Column("monitor", Text),
    Column("scope", Text),
    Column("dims", JSON, nullable=False),
    *(Column(name, Double) for name in ("value", "low", "high", "stderr")),
    Column("support", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("note", Text),
    Column("per_item", JSON, nullable=False),
    Column("estimator_version", Integer, nullable=False),
    Column("comparable", Key, nullable=False),
)
