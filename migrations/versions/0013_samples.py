"""Records which of a log's rows keep their text"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    kept = sa.Column("is_kept", sa.Boolean, nullable=False, server_default=sa.true())
    op.add_column("grades", kept)
    op.add_column("audits", sa.Column("whole_size", sa.BigInteger))
