"""Keeps each suite's pooled past and its frozen fits, and widens what stored watches look at"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_UNSET = {"suite": None, "monitor": None, "min_drop": None, "floor": None}
_OLD_SERIES = [{"metric": "gmean2", "fit": "refitted", **_UNSET}]
_NEW_SERIES = [{"metric": name, "fit": None, **_UNSET} for name in ("gmean2", "auroc")]


def upgrade() -> None:
    op.create_table(
        "courses",
        sa.Column("run_id", sa.Integer, nullable=False),
        sa.Column("suite", sa.Text, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("content", sa.Text),
        sa.Column("sight", sa.JSON),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_courses_run_id"),
        sa.PrimaryKeyConstraint("run_id", "suite", name="pk_courses"),
    )
    op.create_table(
        "frozen_fits",
        sa.Column("run_id", sa.Integer, nullable=False),
        sa.Column("audit_id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("suite", "monitor", "scope")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_frozen_fits_run_id"),
        sa.ForeignKeyConstraint(["audit_id"], ["audits.id"], name="fk_frozen_fits_audit_id"),
        sa.PrimaryKeyConstraint(
            "run_id", "audit_id", "suite", "monitor", "scope", name="pk_frozen_fits"
        ),
    )
    with op.batch_alter_table("looks") as looks:
        looks.drop_column("verdict")
        looks.drop_column("floor_verdict")
    _widen_watches()
    _mark_logs()


def _widen_watches() -> None:
    """A watch stored the default series as if they had been chosen."""
    db = op.get_bind()
    watches = sa.table("watches", sa.column("id"), sa.column("request", sa.JSON))
    for watch_id, request in db.execute(sa.select(watches)).all():
        if request["config"]["alerts"]["series"] == _OLD_SERIES:
            request["config"]["alerts"]["series"] = _NEW_SERIES
            db.execute(watches.update().where(watches.c.id == watch_id).values(request=request))


def _mark_logs() -> None:
    """So that no stored alert names a file of rollouts as a checkpoint."""
    db = op.get_bind()
    alerts = sa.table("alerts", sa.column("id"), sa.column("content", sa.JSON))
    audits = sa.table("audits", sa.column("id"), sa.column("recipe", sa.JSON))
    for alert_id, content in db.execute(sa.select(alerts)).all():
        if good := content["last_good"]:
            recipe = db.scalar(sa.select(audits.c.recipe).where(audits.c.id == good["audit"]))
            good["is_log"] = bool(recipe) and recipe["subject"] == "imported"
            db.execute(alerts.update().where(alerts.c.id == alert_id).values(content=content))
