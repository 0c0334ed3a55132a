"""Records how long jobs have waited, who follows each watch, and what each worker can take"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("queued_at", _TIME))
    op.add_column("watches", sa.Column("followed_at", _TIME))
    op.add_column("watches", sa.Column("read_at", _TIME))
    # Every process is stopped for an upgrade, and announces itself when it starts.
    op.drop_table("workers")
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("queues", sa.JSON, nullable=False),
        sa.Column("seen_at", _TIME, nullable=False),
        sa.Column("run_id", sa.Integer),
        sa.Column("active_at", _TIME, nullable=False),
        sa.Column("trouble", sa.Text),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
