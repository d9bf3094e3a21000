"""Schema 0006: standard names, explicit workflow state, and storage for what reverts and edit conflicts replace.

- Renames tables and columns, their indexes and, on PostgreSQL, their constraints. SQLite keeps the old constraint
  names, which it could change only by rebuilding the tables. The triggers of 0005 use none of the renamed columns.
- Moves the workflow state that `images.note` encoded to `requeue_reason` and `auditor`.
- Adds `drafts.sequence`, `conflict_versions` and `revert_snapshots`.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# Schema 0005 stored these sentences in `images.note` as workflow state.
SENTINEL_NOTES = {
    "audit": "This image audits the model. Fix every wrong box and add every missed one.",
    "rejected": "The model's box for a click was rejected. Replace each click that is left with a drawn box.",
    "default": "Look at this image again.",
}

RENAMED_TABLES = {"outlines": "masks", "objections": "disagreements", "signatures": "image_embeddings"}
RENAMED_COLUMNS = {
    "images": {
        "lottery": "random_key",
        "skips": "skip_count",
        "change": "change_sequence",
        "answer_steps": "pseudo_label_steps",
        "fault": "read_error",
        "holder": "lease_owner",
        "held_until": "lease_expires",
        "ask": "task_type",
        "vouched_revision": "confirmed_revision",
    },
    "revisions": {"withdrawal": "revert_id", "replaced_pseudo": "replaced_pseudo_label"},
    "pseudo_labels": {"change": "change_sequence"},
    "proposals": {"place": "box_index"},
    "disagreements": {"place": "box_index"},
    "audited_images": {
        "audit": "audit_id",
        "right": "true_positive_count",
        "shown": "prediction_count",
        "objects": "object_count",
    },
}


def _execute_with_notes(statement: str) -> None:
    op.get_bind().execute(sa.text(statement), SENTINEL_NOTES)


def _create_partial_index(table: str, name: str, non_null_column: str, key: str) -> None:
    is_set = sa.text(f"{non_null_column} IS NOT NULL")
    op.create_index(f"ix_{table}_{name}", table, [key], sqlite_where=is_set, postgresql_where=is_set)


def _separate_notes() -> None:
    for name in ("requeue_reason", "auditor"):
        op.add_column("images", sa.Column(name, sa.String))
        _create_partial_index("images", name, name, name)
    # Includes the images that lost the audit's note without being scored. A lead who resumes the audit replaces ''.
    _execute_with_notes(
        "UPDATE images SET auditor = coalesce((SELECT max(returned_to) FROM images WHERE note = :audit), '')"
        " WHERE id IN (SELECT image_id FROM audited_images WHERE true_positive_count IS NULL)"
    )
    _execute_with_notes("UPDATE images SET note = NULL, returned_to = NULL WHERE note = :audit")
    _execute_with_notes(
        "UPDATE images SET requeue_reason = CASE WHEN note = :rejected THEN 'rejected_box' ELSE 'sent_back' END"
        " WHERE note IS NOT NULL"
    )
    _execute_with_notes("UPDATE images SET note = NULL WHERE note IN (:rejected, :default)")
    op.drop_index("ix_images_note", "images")


def _rename_tables_and_columns() -> None:
    for old_name, new_name in RENAMED_TABLES.items():
        op.rename_table(old_name, new_name)
    for table, columns in RENAMED_COLUMNS.items():
        for old_name, new_name in columns.items():
            op.execute(f'ALTER TABLE {table} RENAME COLUMN "{old_name}" TO {new_name}')
    # SQLite cannot rename an index.
    for table, old_name in [("images", "holder"), ("images", "fault"), ("revisions", "withdrawal")]:
        op.drop_index(f"ix_{table}_{old_name}", table)
        new_name = RENAMED_COLUMNS[table][old_name]
        _create_partial_index(table, new_name, new_name, new_name)
    for old_name, new_name, table, keys in [
        ("images_change", "images_change_sequence", "images", ["change_sequence"]),
        ("images_answers", "images_pseudo_labels", "images", ["pseudo_label_steps", "state", "change_sequence"]),
        ("objections_score", "disagreements_score", "disagreements", ["score"]),
    ]:
        op.drop_index(f"ix_{old_name}", table)
        op.create_index(f"ix_{new_name}", table, keys)


def _rename_postgresql_constraints() -> None:
    for old_name, table in RENAMED_TABLES.items():
        op.execute(f"ALTER TABLE {table} RENAME CONSTRAINT pk_{old_name} TO pk_{table}")
        op.execute(f"ALTER TABLE {table} RENAME CONSTRAINT fk_{old_name}_image_id TO fk_{table}_image_id")


def upgrade() -> None:
    _rename_tables_and_columns()
    if op.get_bind().dialect.name == "postgresql":
        _rename_postgresql_constraints()
    _separate_notes()
    _create_partial_index("revisions", "review", "batch", "id")
    op.add_column("drafts", sa.Column("sequence", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "conflict_versions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("image_id", sa.Integer, sa.ForeignKey("images.id"), nullable=False, index=True),
        sa.Column("author", sa.String),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("evidence", sa.Text, nullable=False),
    )
    op.create_table(
        "revert_snapshots",
        sa.Column("author", sa.String, primary_key=True),
        sa.Column("image_id", sa.Integer, sa.ForeignKey("images.id"), primary_key=True),
        sa.Column("last_revision_id", sa.Integer, nullable=False),
        sa.Column("draft", sa.Text),
        sa.Column("draft_seconds", sa.Double, nullable=False),
        sa.Column("draft_version", sa.Integer, nullable=False),
        *(sa.Column(name, sa.String) for name in ("requeue_reason", "note", "returned_to")),
        sa.Column("is_gold", sa.Boolean, nullable=False),
    )
