"""Schema 0001: settings, classes, images, labels, pseudo-labels and the accuracy curve."""

import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required_columns(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def _image_id_column(primary_key: bool) -> sa.Column[int]:
    return sa.Column("image_id", sa.Integer, sa.ForeignKey("images.id"), primary_key=primary_key, nullable=False)


def upgrade() -> None:
    settings = op.create_table(
        "settings", sa.Column("key", sa.String, primary_key=True), *_required_columns(sa.JSON, "value")
    )
    op.bulk_insert(settings, [{"key": "Identity", "value": {"uid": uuid.uuid4().hex}}])
    op.create_table(
        "classes",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("name", sa.String, nullable=False, unique=True),
    )
    op.create_table(
        "images",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("path", sa.String, nullable=False, unique=True),
        *_required_columns(sa.String, "name", "digest", "state"),
        *_required_columns(sa.Integer, "width", "height", "skips", "change", "classes_covered"),
        *_required_columns(sa.Double, "lottery"),
        *_required_columns(sa.Boolean, "is_validation"),
        sa.Column("revision_id", sa.Integer),
        sa.Column("kind", sa.String),
    )
    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer, primary_key=True),
        _image_id_column(primary_key=False),
        sa.Column("token", sa.String, unique=True),
        *_required_columns(sa.String, "author", "kind"),
        *_required_columns(sa.Double, "created"),
        sa.Column("active_seconds", sa.Double),
        *_required_columns(sa.Integer, "boxes", "first_clicks", "further_clicks", "tag_answers"),
        *_required_columns(sa.Text, "covered", "evidence"),
    )
    op.create_table(
        "drafts",
        _image_id_column(primary_key=True),
        *_required_columns(sa.Double, "active_seconds"),
        *_required_columns(sa.Text, "evidence"),
    )
    op.create_table(
        "image_classes",
        _image_id_column(primary_key=True),
        sa.Column("class_id", sa.Integer, sa.ForeignKey("classes.id"), primary_key=True),
        *_required_columns(sa.Integer, "marks"),
    )
    op.create_table(
        "pseudo_labels",
        _image_id_column(primary_key=True),
        *_required_columns(sa.Integer, "change", "steps"),
        *_required_columns(sa.Text, "label"),
    )
    op.create_table(
        "curve_points",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required_columns(sa.Integer, "label_revision", "steps", "seed", "validation_images"),
        *_required_columns(sa.String, "recipe", "model_file"),
        sa.Column("validation_set", sa.String),
        sa.Column("ap", sa.Double),
        sa.Column("ap50", sa.Double),
        *_required_columns(sa.JSON, "class_ap"),
    )
    for table, *columns in [
        ("images", "name"),
        ("images", "change"),
        ("images", "state", "is_validation", "skips", "lottery"),
        ("revisions", "image_id"),
        ("image_classes", "class_id"),
    ]:
        op.create_index("_".join(["ix", table, *columns]), table, columns)
