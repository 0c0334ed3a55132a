"""Indexes what the dashboard reads of a long run"""

from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_index("ix_audits_run_id_step_id", "audits", ["run_id", "step", "id"])
    op.create_index("ix_audits_finished_at", "audits", ["finished_at"])
    op.drop_index("ix_metrics_audit_id", "metrics")
    op.create_index("ix_metrics_audit_id_metric", "metrics", ["audit_id", "metric"])
