"""Alembic migrations, installed as `auditor.migrations` and run whenever a database is opened."""
