"""Schema 0005: counter tables that triggers maintain, and the columns and indexes that a large project needs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

EFFORT_COLUMNS = ("boxes", "first_clicks", "further_clicks", "tag_answers")
COUNT_KEY = "state, kind, is_validation, is_test, classes_covered, author"
TIME_KEY = "author, kind, purpose, is_timed, is_validation"
TIME_TOTALS = ("labels", "images", "active_seconds", *EFFORT_COLUMNS)


def _build_count_key(row: str) -> str:
    """Return the SQL for the `image_counts` key of `row`, which is a table name, "old" or "new"."""
    return ", ".join(
        f"coalesce({row}.{column}, '')" if column in ("kind", "author") else f"{row}.{column}"
        for column in COUNT_KEY.split(", ")
    )


def _build_count_upsert(row: str, sign: int) -> str:
    """Return the SQL that adds `sign` to the image count of `row`."""
    return (
        f"INSERT INTO image_counts ({COUNT_KEY}, images) VALUES ({_build_count_key(row)}, {sign})"
        f" ON CONFLICT ({COUNT_KEY}) DO UPDATE SET images = image_counts.images + excluded.images;"
    )


def _build_time_upsert(query: str) -> str:
    """Return the SQL that adds the rows of `query` to `time_spent`."""
    additions = ", ".join(f"{name} = time_spent.{name} + excluded.{name}" for name in TIME_TOTALS)
    return (
        f"INSERT INTO time_spent ({TIME_KEY}, {', '.join(TIME_TOTALS)}) {query}"
        f" ON CONFLICT ({TIME_KEY}) DO UPDATE SET {additions};"
    )


def _build_time_totals_query(is_validation: str, sign: int, source: str) -> str:
    """Return the SQL that sums the revisions selected by `source` into `time_spent` rows, multiplied by `sign`."""
    sums = (
        "count(*)",
        "count(DISTINCT image_id)",
        "coalesce(sum(active_seconds), 0)",
        *(f"sum({column})" for column in EFFORT_COLUMNS),
    )
    return (
        f"SELECT r.author, r.kind, purpose, active_seconds IS NOT NULL, {is_validation},"
        f" {', '.join(f'{sign} * {total}' for total in sums)} FROM revisions r {source} GROUP BY 1, 2, 3, 4, 5"
    )


def _create_trigger(name: str, event: str, condition: str, body: str) -> None:
    head = f"CREATE TRIGGER {name} AFTER {event} FOR EACH ROW WHEN ({condition})"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{head} BEGIN {body} END")
    else:
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NULL; END $$")
        op.execute(f"{head} EXECUTE FUNCTION {name}()")


def _required_columns(column_type: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False, **options) for name in names]


def _create_counter_tables() -> None:
    op.create_table(
        "image_counts",
        *_required_columns(sa.String, "state", "kind", primary_key=True),
        *_required_columns(sa.Boolean, "is_validation", "is_test", primary_key=True),
        *_required_columns(sa.Integer, "classes_covered", primary_key=True),
        *_required_columns(sa.String, "author", primary_key=True),
        *_required_columns(sa.Integer, "images"),
    )
    op.create_table(
        "time_spent",
        *_required_columns(sa.String, "author", "kind", "purpose", primary_key=True),
        *_required_columns(sa.Boolean, "is_timed", "is_validation", primary_key=True),
        *_required_columns(sa.Integer, "labels", "images"),
        *_required_columns(sa.Double, "active_seconds", *EFFORT_COLUMNS),
    )
    counts_query = f"SELECT {_build_count_key('images')}, count(*) FROM images GROUP BY 1, 2, 3, 4, 5, 6"
    op.execute(f"INSERT INTO image_counts ({COUNT_KEY}, images) {counts_query}")
    op.execute(
        _build_time_upsert(
            _build_time_totals_query("i.is_validation", 1, "JOIN images i ON i.id = image_id WHERE true")
        )
    )

    _create_trigger("count_new_image", "INSERT ON images", "true", _build_count_upsert("new", 1))
    has_changed = f"({_build_count_key('old')}) <> ({_build_count_key('new')})"
    _create_trigger(
        "recount_image",
        f"UPDATE OF {COUNT_KEY} ON images",
        has_changed,
        _build_count_upsert("old", -1) + _build_count_upsert("new", 1),
    )
    is_first = (
        "NOT EXISTS (SELECT 1 FROM revisions r WHERE r.image_id = new.image_id AND r.id < new.id"
        " AND (r.author || '', r.kind, r.purpose) = (new.author, new.kind, new.purpose)"
        " AND (r.active_seconds IS NULL) = (new.active_seconds IS NULL))"
    )
    new_revision = (
        "SELECT new.author, new.kind, new.purpose, new.active_seconds IS NOT NULL, is_validation, 1,"
        f" CAST({is_first} AS INTEGER), coalesce(new.active_seconds, 0),"
        f" {', '.join(f'new.{column}' for column in EFFORT_COLUMNS)}"
        " FROM images WHERE id = new.image_id"
    )
    _create_trigger("count_revision", "INSERT ON revisions", "true", _build_time_upsert(new_revision))
    image_filter = "WHERE image_id = new.id"
    subtract_old = _build_time_upsert(_build_time_totals_query("old.is_validation", -1, image_filter))
    add_new = _build_time_upsert(_build_time_totals_query("new.is_validation", 1, image_filter))
    _create_trigger(
        "recount_revisions",
        "UPDATE OF is_validation ON images",
        "old.is_validation <> new.is_validation",
        subtract_old + add_new,
    )


def upgrade() -> None:
    op.add_column("images", sa.Column("answer_steps", sa.Integer))
    op.add_column("images", sa.Column("fault", sa.String))
    current_pseudo_label = "FROM pseudo_labels p WHERE p.image_id = images.id AND p.change = images.change"
    op.execute(
        f"UPDATE images SET answer_steps = coalesce((SELECT steps {current_pseudo_label}), -1)"
        " WHERE NOT is_validation AND coalesce(kind, '') NOT IN ('boxes', 'reviewed', 'empty')"
    )
    op.execute("DELETE FROM proposals WHERE image_id NOT IN (SELECT id FROM images WHERE answer_steps >= 0)")

    training_labels = (
        "revisions r JOIN images i ON i.id = r.image_id WHERE r.id <= label_revision AND NOT i.is_validation"
    )
    for column in _required_columns(sa.Double, "active_seconds", *EFFORT_COLUMNS, server_default="0"):
        op.add_column("curve_points", column)
        total = f"SELECT sum(r.{column.name}) FROM {training_labels}"
        op.execute(f"UPDATE curve_points SET {column.name} = coalesce(({total}), 0)")
    if op.get_bind().dialect.name != "sqlite":  # in SQLite, every integer has 64 bits
        op.alter_column("curve_points", "seed", type_=sa.BigInteger)

    for table, name in [("images", "holder"), ("images", "note"), ("revisions", "batch"), ("revisions", "withdrawal")]:
        op.drop_index(f"ix_{table}_{name}", table)
        _create_partial_index(table, name, name)
    _create_partial_index("images", "fault", "fault")
    _create_partial_index("revisions", "active_seconds", "id")
    op.drop_index("ix_images_state_is_validation_skips_priority_lottery", "images")
    op.drop_index("ix_proposals_class_id_score", "proposals")
    queue = ["state", "is_validation", "skips", "priority", "lottery", "classes_covered", "kind"]
    op.create_index("ix_images_queue", "images", queue)
    op.create_index("ix_images_answers", "images", ["answer_steps", "state", "change"])
    op.create_index("ix_proposals_grid", "proposals", ["class_id", "score", "image_id", "place"])
    _create_counter_tables()


def _create_partial_index(table: str, name: str, key: str) -> None:
    is_set = sa.text(f"{name} IS NOT NULL")
    op.create_index(f"ix_{table}_{name}", table, [key], sqlite_where=is_set, postgresql_where=is_set)
