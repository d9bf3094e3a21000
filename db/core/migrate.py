"""Reading and upgrading the schema version of a database."""

from pathlib import Path

from sqlalchemy import Connection, inspect

MIGRATIONS_DIRECTORY = Path(__file__).parents[1] / "migrations"
VERSION = max(path.name[:4] for path in (MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))


def get_version(connection: Connection) -> str | None:
    """Return the schema version, or None for an empty database."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    version: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return version


def upgrade_schema(connection: Connection, target_version: str = VERSION) -> None:
    """Run the migrations up to `target_version` in the current transaction of `connection`."""
    from alembic import command, config  # slow to import

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(alembic_config, target_version)
