"""The project store: SQLAlchemy models, Alembic migrations and every query.

Each package imports only those after it: users, labelling, metrics, predictions, catalog, core.
"""
