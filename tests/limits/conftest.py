import re
import resource
from pathlib import Path

import pytest

from atomic.values import limits
from tests.limits.support import ROOM


@pytest.fixture(autouse=True)
def memory_cap():
    """Lets the test, and each process that it starts, have `ROOM` more than this process has. It takes Linux."""
    before, status = resource.getrlimit(resource.RLIMIT_DATA), Path("/proc/self/status")
    if status.exists():
        used = int(re.search(r"VmData:\s*(\d+)", status.read_text())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + ROOM, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def lower(request, monkeypatch):
    """Lowers the test's own limit, where reaching the real one would take long."""
    [constant] = request.function.rows.values()
    return lambda value: monkeypatch.setattr(limits, constant, value)
