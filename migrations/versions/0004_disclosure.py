"""What a run's owner says of the pressure on its reasoning"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name in ("reward_saw_reasoning", "audits_steered"):
        op.add_column("runs", sa.Column(name, sa.Boolean))
