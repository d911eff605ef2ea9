import contextlib

import psycopg
import pytest

from atomic.journal.postgres import PostgresStore
from atomic.journal.schema import TABLES
from tests.postgres.proxy import Flaky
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


@pytest.fixture
def store(journal):
    with contextlib.closing(PostgresStore(journal)) as opened:
        yield opened


@pytest.fixture
def network(postgres, journal):
    """Its `url` reaches the journal through it."""
    with contextlib.closing(Flaky(postgres.port)) as flaky:
        flaky.url = postgres.url_at(flaky.port)
        yield flaky


@pytest.fixture
def remote(network):
    """A store behind the network, whose lease needs no renewal."""
    with contextlib.closing(PostgresStore(network.url, 600)) as opened:
        yield opened
