"""Schema 0004: SAM 2 masks and stuff classes. Masks from users are stored in the evidence."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("classes", sa.Column("is_stuff", sa.Boolean, nullable=False, server_default="0"))
    op.create_table(
        "outlines",
        sa.Column("image_id", sa.Integer, sa.ForeignKey("images.id"), primary_key=True),
        sa.Column("revision_id", sa.Integer, nullable=False),
        sa.Column("steps", sa.Integer, nullable=False),
        sa.Column("marks", sa.Text, nullable=False),
    )
