"""DBOS, on SQLite in WAL mode or on PostgreSQL."""
