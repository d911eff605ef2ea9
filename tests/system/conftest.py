import pytest

from atomic.system.processes import Processes


@pytest.fixture
async def processes():
    processes = Processes()
    try:
        yield processes
    finally:
        await processes.aclose()
