"""The journal in PostgreSQL, which many hosts can share. It outlasts a lost connection and a restart."""

from atomic.journal.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
