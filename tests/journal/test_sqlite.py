import pytest

from atomic.journal.sqlite import SqliteStore
from atomic.testing.conformance import StoreConformance


class TestSqlite(StoreConformance):
    @pytest.fixture
    def connect(self, journal):
        return lambda: SqliteStore(str(journal))
