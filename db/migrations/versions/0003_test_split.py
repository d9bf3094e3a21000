"""Schema 0003: the test split, and an index for finding duplicate images."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("images", sa.Column("is_test", sa.Boolean, nullable=False, server_default="0"))
    op.create_index("ix_images_digest", "images", ["digest"])
