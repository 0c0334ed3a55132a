"""Marks the readings that a cap on the judge's calls kept to a sample"""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("fits", sa.Column("is_sampled", sa.Boolean))
