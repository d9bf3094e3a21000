"""Engines, migrations and write scheduling."""
