import pytest

from tests.postgres.server import Server


@pytest.fixture(scope="session")
def postgres(counterpart):
    with Server(counterpart("postgres/bin"), "-c", "fsync=off") as server:
        yield server


@pytest.fixture
def journal(postgres):
    postgres.sql("drop schema if exists atomic cascade")
    return postgres.url
