import contextlib
import time

import pytest

from atomic.forge.finding import Forges
from atomic.values.settings import Settings
from tests.forge.gitea import gitea, gitea_server

__all__ = ["gitea", "gitea_server"]


@pytest.fixture
def open_forges(project, processes):
    """Opens the clients, on the settings as they are by then."""
    return lambda clock=time.time: contextlib.aclosing(Forges(Settings.load(project), processes, clock))
