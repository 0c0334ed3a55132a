"""Records whether an audit's hidden states are held or were freed"""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("audits", sa.Column("states", sa.Text))
