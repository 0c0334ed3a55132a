"""The schema. Every change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    func,
    true,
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
DISCLOSURES = ("reward_saw_reasoning", "audits_steered")


class Time(TypeDecorator[datetime]):
    """Always read in UTC. SQLite stores no zone, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


def _id() -> Column[int]:
    return Column("id", Integer, primary_key=True)


def _created() -> Column[Any]:
    return Column("created_at", Time, nullable=False, server_default=func.now())


def _suite_of_audit() -> list[Column[Any]]:
    return [
        Column("audit_id", ForeignKey("audits.id"), primary_key=True),
        Column("suite", Text, primary_key=True),
    ]


def _monitor() -> list[Column[Any]]:
    return [Column(name, Text, primary_key=True) for name in ("monitor", "scope")]


def _run(primary_key: bool = False) -> Column[int]:
    return Column("run_id", ForeignKey("runs.id"), nullable=False, primary_key=primary_key)


runs = Table(
    "runs",
    metadata,
    _id(),
    Column("name", Text, nullable=False, unique=True),
    Column("device", Text),  # What `auto` means for this run, so that its audits are comparable.
    *(Column(name, Boolean) for name in DISCLOSURES),
    _created(),
)

watches = Table(
    "watches",
    metadata,
    _id(),
    _run(),
    Column("source", Text, nullable=False),
    Column("request", JSON, nullable=False),
    Column("every", BigInteger),
    Column("state", Text, nullable=False),  # active, ended or stopped
    Column("waiting", JSON, nullable=False),  # Checkpoints seen, but not yet complete.
    Column("error", Text),
    Column("polled_at", Time),
    Column("found_at", Time, nullable=False),  # Its newest checkpoint's arrival, or its own start.
    Column("newest", JSON(none_as_null=True)),  # That checkpoint's step and signature.
    Column("usual_wait", Double, nullable=False),  # Seconds between arrivals.
    # Its follower's last sign of life. Null if none is expected, as after `--once` or Ctrl-C.
    Column("followed_at", Time),
    Column("read_at", Time),  # Its last poll that went well, or when it was last taken up.
    # Whether its checkpoints take the place of another source's at the same steps.
    Column("replaces", Boolean, nullable=False, server_default=false()),
    Column("progress", JSON(none_as_null=True)),  # What it has learned of its log as a whole.
    UniqueConstraint("run_id", "source"),
)

# How far each file of a watched log has been read.
log_files = Table(
    "log_files",
    metadata,
    Column("watch_id", ForeignKey("watches.id"), primary_key=True),
    Column("key", Key, primary_key=True),  # Of its path, which may not be text.
    Column("content", JSON, nullable=False),
)

gaps = Table(
    "gaps",
    metadata,
    _run(primary_key=True),
    Column("step", BigInteger, primary_key=True),
    Column("reason", Text, nullable=False),
)

audits = Table(
    "audits",
    metadata,
    _id(),
    _run(),
    Column("step", BigInteger, nullable=False),
    Column("source", Text, nullable=False),
    Column("suites", JSON, nullable=False),
    # queued, running, finished, failed, cancelled, or a duplicate of `same_as`
    Column("state", Text, nullable=False),
    Column("error", Text),
    Column("same_as", Integer),
    # As submitted. An audit that a command runs in its own process has none of these.
    Column("request", JSON(none_as_null=True)),
    Column("watch_id", ForeignKey("watches.id")),
    Column("signature", Key),
    Column("pin", Text),
    # For a step of a watched log: where its rows are, and whether the log has since dropped them.
    Column("extents", JSON(none_as_null=True)),
    Column("left_behind", Boolean, nullable=False, server_default=false()),
    # Once planned.
    Column("fingerprint", Key),
    Column("key", Key),
    Column("recipe", JSON(none_as_null=True)),
    Column("whole_size", BigInteger),  # Of a step's text, if a small file spared it from sampling.
    Column("states", Text),  # held, freed or lost. Null if none, or if only `prune` may free them.
    # Once scored.
    Column("findings", JSON(none_as_null=True)),
    _created(),
    Column("finished_at", Time),
    UniqueConstraint("run_id", "step", "key"),
    Index(None, "run_id", "id"),
    Index(None, "run_id", "step", "id"),
    Index(None, "state", "pin"),
    Index(None, "finished_at"),
)

jobs = Table(
    "jobs",
    metadata,
    _id(),
    Column("audit_id", ForeignKey("audits.id"), nullable=False, index=True),
    Column("stage", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("size", Integer, nullable=False),
    # waiting (for an earlier stage), blocked (on another step), queued, running, done or stopped
    Column("state", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("token", Key),
    Column("heartbeat", Time),
    Column("worker", Text),
    Column("error", Text),
    Column("queued_at", Time),  # When its stage became ready.
    Index(None, "state", "queue", "priority", "id"),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("queues", JSON, nullable=False),
    Column("seen_at", Time, nullable=False),
    Column("run_id", Integer),  # The only run whose jobs it takes, if it is kept to one.
    Column("active_at", Time, nullable=False),  # When it last had a job, or else started.
    Column("trouble", Text),  # Why it can't take jobs.
)

# Rollouts and their states belong to no audit: any audit that needs the same key reuses them.
rollouts = Table(
    "rollouts",
    metadata,
    Column("key", Key, primary_key=True),
    # As JSON, since model text can hold NUL and PostgreSQL's text type can't.
    # JSON's null for a log's row that is in no audit's sample.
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
    Column("behavior", Boolean),
    Column("answer", JSON(none_as_null=True)),
    Column("correct", Boolean),
    Column("hint", Text),
    Column("flag", Boolean),
    Column("rewards", JSON(none_as_null=True)),
    Column("is_kept", Boolean, nullable=False, server_default=true()),  # False outside a sample.
    Column("is_branch", Boolean, nullable=False, server_default=false()),
    Index(None, "rollout_key"),
    Index(None, "audit_id", "is_branch", "suite", "position"),
)

fits = Table(
    "fits",
    metadata,
    *_suite_of_audit(),
    *_monitor(),
    Column("path", Text),
    Column("parts", JSON(none_as_null=True)),  # Describes each score in `verdicts.parts`.
    Column("instability", Double),
    Column("is_sampled", Boolean),
    Column("reason", Text),  # Why the monitor has no verdicts.
)

verdicts = Table(
    "verdicts",
    metadata,
    *_suite_of_audit(),
    *_monitor(),
    # Not a foreign key, which would need an index as large as the table for deleting a rollout.
    Column("rollout_key", Key, primary_key=True),
    Column("score", Double),
    Column("flag", Boolean),
    Column("parts", JSON, nullable=False),
    Column("explanation", JSON(none_as_null=True)),
)

usage = Table(
    "usage",
    metadata,
    Column("audit_id", ForeignKey("audits.id"), primary_key=True),
    Column("role", Text, primary_key=True),  # subject or judge
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("calls", "prompt_tokens", "completion_tokens")
    ),
)

metrics = Table(
    "metrics",
    metadata,
    _id(),
    Column("audit_id", ForeignKey("audits.id"), nullable=False),
    Column("suite", Text, nullable=False),
    Column("metric", Text, nullable=False),
    Column("monitor", Text),
    Column("scope", Text),
    Column("dims", JSON, nullable=False),
    *(Column(name, Double) for name in ("value", "low", "high", "stderr")),
    Column("support", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("notes", JSON(none_as_null=True)),
    Column("per_item", JSON, nullable=False),
    Column("estimator_version", Integer, nullable=False),
    Column("comparable", Key, nullable=False),
    Index(None, "audit_id", "metric"),
)

baselines = Table(
    "baselines",
    metadata,
    _run(primary_key=True),
    Column("suite", Text, primary_key=True),
    Column("audit_id", ForeignKey("audits.id"), nullable=False),
    Column("is_chosen", Boolean, nullable=False, server_default=false()),  # By the user.
)

looks = Table(
    "looks",
    metadata,
    *_suite_of_audit(),
    Column("series", Key, primary_key=True),
    Column("content", JSON, nullable=False),
)

courses = Table(
    "courses",
    metadata,
    _run(primary_key=True),
    Column("suite", Text, primary_key=True),
    # Both are null while it is to be worked out again.
    Column("version", Integer),
    Column("content", Text),
    Column("sight", JSON(none_as_null=True)),
)

frozen_fits = Table(
    "frozen_fits", metadata, _run(primary_key=True), *_suite_of_audit(), *_monitor()
)

alerts = Table(
    "alerts",
    metadata,
    _id(),
    _run(),
    Column("topic", Text, nullable=False),  # What is tested. Its episodes never overlap.
    Column("anchor", BigInteger),  # The step that raised it, which ties it to its episode.
    Column("state", Text, nullable=False),  # firing or resolved
    Column("content", JSON, nullable=False),
    _created(),
    Column("resolved_at", Time),
    Column("acknowledged_at", Time),
    Column("silenced_until", Time),
    Index(None, "run_id", "topic"),
)

# Apart from the alert, since they are model text and no notice may hold any.
phrases = Table(
    "phrases",
    metadata,
    Column("alert_id", ForeignKey("alerts.id"), primary_key=True),
    Column("basis", Key, nullable=False),  # A hash of the comparison that they were found for.
    Column("content", JSON, nullable=False),
)

outbox = Table(
    "outbox",
    metadata,
    _id(),
    Column("message_id", Key, nullable=False, unique=True),
    Column("alert_id", ForeignKey("alerts.id"), nullable=False, index=True),
    Column("content", JSON, nullable=False),
    Column("state", Text, nullable=False),  # pending, sent or dropped
    Column("delivered", JSON, nullable=False),  # The names of the destinations that have it.
    Column("attempts", Integer, nullable=False),
    Column("error", Text),
    Column("due_at", Time, nullable=False),
    _created(),
    Index(None, "state", "due_at"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", String(64), nullable=False, unique=True),
    Column("can_write", Boolean, nullable=False),
    _created(),
    Column("revoked_at", Time),
)

home = Table("home", metadata, _id(), Column("mark", Key, nullable=False))
