"""Records that the user chose a baseline, and that a watch may replace other checkpoints"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table, name in (("baselines", "is_chosen"), ("watches", "replaces")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    _keep_choices()


def _keep_choices() -> None:
    """A baseline that is not its suite's first scored audit may have been chosen, so it stays."""
    db = op.get_bind()
    baselines = sa.table("baselines", *map(sa.column, ("run_id", "suite", "audit_id", "is_chosen")))
    plain = "id", "run_id", "step", "findings"
    audits = sa.table("audits", *map(sa.column, plain), sa.column("suites", sa.JSON))
    scored = sa.select(*audits.c["id", "suites"]).where(audits.c.findings.is_not(None))
    for run_id, suite, audit_id, _ in db.execute(sa.select(baselines)).all():
        rows = db.execute(scored.filter_by(run_id=run_id).order_by(*audits.c["step", "id"]))
        if audit_id in [row.id for row in rows if suite in row.suites][1:]:
            own = baselines.update().filter_by(run_id=run_id, suite=suite)
            db.execute(own.values(is_chosen=sa.true()))
