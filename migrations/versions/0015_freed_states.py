"""Records whether an audit's hidden states are held or were freed"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("audits", sa.Column("states", sa.Text))
