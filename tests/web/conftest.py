import pytest

from atomic.notifications import sender
from tests.web.support import Served


@pytest.fixture(autouse=True)
def prompt_notices(monkeypatch):
    monkeypatch.setattr(sender, "_LOOK_SECONDS", 0.02)


@pytest.fixture
def served(journal):
    with Served().open(journal) as opened:
        yield opened
