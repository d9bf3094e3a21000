"""Schema 0007: tasks and verdicts on single objects, and counters of the dataset's boxes.

- `proposals.score` becomes `expected_iou`. Existing rows keep their score until their pseudo-label is next written.
- Adds `proposals.status`, `images.manual_box_count`, `images.accepted_box_count` and `box_counts`, and fills them.
- Adds `object_tasks`, `object_verdicts` and `suggestion_candidates`.
- Adds `image_scores`, `quality_points` and the columns from which accuracy is estimated on newly labelled images.
- Adds `imports`, the `import_id` of revisions and pseudo-labels, and `classes.former_names`.
"""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

IOU_BIN_COUNT = 64


def _required_columns(column_type: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False, **options) for name in names]


def _create_partial_index(table: str, name: str, keys: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(f"ix_{table}_{name}", table, keys, sqlite_where=where, postgresql_where=where)


def _count_image_boxes() -> None:
    """Fill the new columns of `images`, and mark the proposals that only add a class to a user's box."""
    connection = op.get_bind()
    labels = sa.text("SELECT i.id, r.evidence FROM images i JOIN revisions r ON r.id = i.revision_id")
    count_rows, classless_rows = [], []
    for image_id, evidence in connection.execute(labels.execution_options(yield_per=2000)):
        boxes = {
            index: mark for index, mark in enumerate(json.loads(evidence).get("marks", ())) if len(mark["at"]) == 4
        }
        accepted_count = sum(mark.get("origin") == "accepted" for mark in boxes.values())
        if boxes:
            count_rows.append({"id": image_id, "manual": len(boxes) - accepted_count, "accepted": accepted_count})
        classless_rows += [
            {"id": image_id, "index": index} for index, mark in boxes.items() if not mark.get("class_id")
        ]
    for statement, rows in [
        ("UPDATE images SET manual_box_count = :manual, accepted_box_count = :accepted WHERE id = :id", count_rows),
        ("UPDATE proposals SET status = 'class_only' WHERE image_id = :id AND box_index = :index", classless_rows),
    ]:
        if rows:
            connection.execute(sa.text(statement), rows)


def _create_box_counts() -> None:
    op.create_table(
        "box_counts",
        *_required_columns(sa.String, "status", primary_key=True),
        *_required_columns(sa.Integer, "iou_bin", primary_key=True),
        *_required_columns(sa.Integer, "box_count"),
        *_required_columns(sa.Double, "expected_iou_sum"),
    )
    insert = "INSERT INTO box_counts (status, iou_bin, box_count, expected_iou_sum)"
    # SQLite's CAST truncates and PostgreSQL's rounds. Some builds of SQLite lack floor().
    scaled_iou = f"expected_iou * {IOU_BIN_COUNT}"
    iou_bin = f"CAST({scaled_iou} AS INTEGER)" if op.get_bind().dialect.name == "sqlite" else f"floor({scaled_iou})"
    op.execute(
        f"{insert} SELECT status, {iou_bin}, count(*), sum(expected_iou) FROM proposals"
        " WHERE status = 'pending' GROUP BY 1, 2"
    )
    for status in ("manual", "accepted"):
        op.execute(f"{insert} SELECT '{status}', 0, coalesce(sum({status}_box_count), 0), 0 FROM images")


def _create_object_tables() -> None:
    op.create_table(
        "object_tasks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("image_id", sa.Integer, sa.ForeignKey("images.id"), nullable=False, index=True),
        *_required_columns(sa.String, "kind", "lease_owner"),
        sa.Column("lease_expires", sa.Double),
        sa.Column("mark", sa.Text),
        *_required_columns(sa.Text, "detection"),
        *_required_columns(sa.Integer, "steps"),
    )
    _create_partial_index("object_tasks", "lease_expires", ["lease_expires"], "lease_expires IS NOT NULL")
    op.create_table(
        "object_verdicts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.Integer, sa.ForeignKey("object_tasks.id"), nullable=False, index=True),
        sa.Column("token", sa.String, nullable=False, unique=True),
        *_required_columns(sa.String, "author", "kind", "verdict"),
        *_required_columns(sa.Double, "created", "active_seconds", "expected_iou"),
        sa.Column("iou", sa.Double),
        sa.Column("mark", sa.Text),
        sa.Column("revision_id", sa.Integer, sa.ForeignKey("revisions.id")),
        *_required_columns(sa.Boolean, "is_undone"),
    )
    op.create_index("ix_object_verdicts_author_id", "object_verdicts", ["author", "id"])
    op.create_index("ix_object_verdicts_kind_id", "object_verdicts", ["kind", "id"])
    _create_partial_index("object_verdicts", "skips", ["kind", "active_seconds"], "revision_id IS NULL")


def _create_image_key() -> sa.Column[int]:
    return sa.Column("image_id", sa.Integer, sa.ForeignKey("images.id"), primary_key=True)


def _add_metrics_storage() -> None:
    op.add_column("images", sa.Column("first_label_change", sa.Integer))
    op.execute(
        "UPDATE images SET first_label_change = 0 WHERE state <> 'untouched' OR id IN (SELECT image_id FROM revisions)"
    )
    op.add_column("curve_points", sa.Column("change_sequence", sa.Integer))
    op.add_column("curve_points", sa.Column("validation_ap", sa.Double))
    op.add_column("curve_points", sa.Column("new_images", sa.Integer))
    op.create_table(
        "image_scores",
        sa.Column("point_id", sa.Integer, primary_key=True),
        _create_image_key(),
        *_required_columns(sa.Integer, "revision_id"),
        *_required_columns(sa.JSON, "proxy"),
        sa.Column("jackknife_ap", sa.Double),
    )
    op.create_table(
        "quality_points",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required_columns(sa.Integer, "label_revision"),
        *_required_columns(sa.JSON, "quality"),
        *_required_columns(sa.Double, "active_seconds", "boxes", "first_clicks", "further_clicks", "tag_answers"),
    )


def _add_import_storage() -> None:
    op.create_table(
        "imports",
        sa.Column("id", sa.String, primary_key=True),
        *_required_columns(sa.String, "title"),
        *_required_columns(sa.Double, "created"),
        *_required_columns(sa.Boolean, "is_undone"),
    )
    for table in ("revisions", "pseudo_labels"):
        op.add_column(table, sa.Column("import_id", sa.String))
        _create_partial_index(table, "import_id", ["import_id"], "import_id IS NOT NULL")
    op.add_column("classes", sa.Column("former_names", sa.JSON, nullable=False, server_default="[]"))


def upgrade() -> None:
    op.execute("ALTER TABLE proposals RENAME COLUMN score TO expected_iou")
    op.add_column("proposals", sa.Column("status", sa.String, nullable=False, server_default="pending"))
    for column in _required_columns(sa.Integer, "manual_box_count", "accepted_box_count", server_default="0"):
        op.add_column("images", column)
    _count_image_boxes()
    # The worker then rewrites these pseudo-labels with expected IoUs, even if it has nothing to train on.
    op.execute("UPDATE images SET pseudo_label_steps = 1 WHERE pseudo_label_steps > 1")
    op.create_index("ix_proposals_refine", "proposals", ["status", "expected_iou", "image_id", "box_index"])
    _create_partial_index("images", "accepted_boxes", ["random_key"], "accepted_box_count > 0")
    _create_box_counts()
    _create_object_tables()
    _add_metrics_storage()
    _add_import_storage()
    op.create_table(
        "suggestion_candidates",
        _create_image_key(),
        *_required_columns(sa.Integer, "after_revision"),
        *(sa.Column(name, sa.Text) for name in ("probe", "detector")),
    )
