"""Schema 0002: accounts, leases, review, audits, gold images and the planner's data."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _required_columns(column_type: Any, *names: str, default: str | None = None) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False, server_default=default) for name in names]


def _optional_columns(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type) for name in names]


def _key_column(name: str, column_type: Any = sa.Integer) -> sa.Column[Any]:
    references = [sa.ForeignKey("images.id")] if name == "image_id" else []
    return sa.Column(name, column_type, *references, primary_key=True)


def upgrade() -> None:
    new_columns = {
        "classes": [
            *_required_columns(sa.Boolean, "is_retired", default="0"),
            *_optional_columns(sa.Integer, "merged_into"),
        ],
        "images": [
            *_optional_columns(sa.String, "author", "holder", "ask", "note", "returned_to"),
            *_required_columns(sa.Double, "priority", "held_until", default="0"),
            *_required_columns(sa.Boolean, "is_gold", default="0"),
            *_required_columns(sa.Integer, "inspected_change", "inspected_steps", default="0"),
            *_optional_columns(sa.Integer, "vouched_revision"),
        ],
        "revisions": [
            *_required_columns(sa.String, "purpose", default="labelling"),
            *_optional_columns(sa.String, "batch", "withdrawal"),
            *_optional_columns(sa.Text, "replaced_pseudo"),
        ],
        "drafts": [
            *_required_columns(sa.String, "token", default=""),
            *_required_columns(sa.Integer, "version", default="0"),
            *_optional_columns(sa.String, "author"),
        ],
        "curve_points": _optional_columns(sa.Double, "ap_low", "ap_high"),
    }
    for table, columns in new_columns.items():
        for column in columns:
            op.add_column(table, column)
    op.execute("UPDATE images SET author = (SELECT author FROM revisions WHERE revisions.id = images.revision_id)")
    # Mark these as stale, so that the worker computes each model's confidence interval and lists boxes for review.
    op.execute("UPDATE curve_points SET validation_set = '' WHERE validation_set IS NOT NULL")
    op.execute("UPDATE pseudo_labels SET steps = steps - 1")

    def scored_box_columns() -> list[sa.Column[Any]]:
        return [
            _key_column("image_id"),
            _key_column("place"),
            *_required_columns(sa.Integer, "class_id"),
            *_required_columns(sa.Double, "score"),
        ]

    op.create_table("proposals", *scored_box_columns())
    op.create_table("objections", *scored_box_columns(), *_required_columns(sa.Text, "disagreement"))
    op.create_table(
        "audited_images",
        _key_column("audit"),
        _key_column("image_id"),
        *_required_columns(sa.Integer, "steps"),
        *_required_columns(sa.Text, "label"),
        *_optional_columns(sa.Integer, "right", "shown", "objects"),
    )
    op.create_table("signatures", _key_column("image_id"), *_required_columns(sa.LargeBinary, "vector"))
    op.create_table(
        "accounts",
        _key_column("id"),
        sa.Column("name", sa.String, nullable=False, unique=True),
        *_required_columns(sa.String, "role", "password_hash"),
        *_required_columns(sa.Boolean, "is_active"),
    )
    op.create_table(
        "credentials",
        _key_column("id"),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("digest", sa.String, nullable=False, unique=True),
        *_optional_columns(sa.String, "name"),
        *_optional_columns(sa.Double, "expires"),
    )
    op.create_table(
        "gold_answers",
        _key_column("author", sa.String),
        _key_column("image_id"),
        *_required_columns(sa.Text, "evidence"),
        *_required_columns(sa.Double, "active_seconds"),
        *_required_columns(sa.Integer, "after_revision"),
        *_required_columns(sa.Boolean, "is_closed"),
        *_optional_columns(sa.Double, "agreement"),
    )

    op.drop_index("ix_images_state_is_validation_skips_lottery", "images")
    for table, *names in [
        ("images", "state", "is_validation", "skips", "priority", "lottery"),
        *(("images", name) for name in ("author", "holder", "note", "is_gold")),
        *(("revisions", name) for name in ("author", "batch", "withdrawal")),
        ("proposals", "class_id", "score"),
        ("objections", "score"),
        ("audited_images", "image_id"),
    ]:
        op.create_index("_".join(["ix", table, *names]), table, names)
