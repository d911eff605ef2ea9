import contextlib

import psycopg
import pytest

from atomic.journal.schema import TABLES
from tests.postgres.server import Server


@pytest.fixture(scope="session")
def postgres(counterpart):
    with Server(counterpart("postgres/bin"), "-c", "fsync=off") as server:
        yield server


@pytest.fixture
def journal(postgres):
    """Empty. Making the tables anew would take longer than most tests do."""
    with contextlib.suppress(psycopg.errors.UndefinedTable):
        postgres.sql(";".join(f"delete from atomic.{table}" for table in TABLES))
    return postgres.url
