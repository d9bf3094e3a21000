"""Alembic's entry point. The store passes it a connection that is already in a transaction."""

from alembic import context

from db.tables import Base

context.configure(context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True)
context.run_migrations()
