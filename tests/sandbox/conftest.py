import pytest
import trio

from tests.sandbox.servers import Resolver, web_server


@pytest.fixture
def listed():
    with web_server() as server:
        yield server


@pytest.fixture
def unlisted():
    with web_server() as server:
        yield server


@pytest.fixture
async def dns():
    resolver = Resolver()
    trio.socket.set_custom_hostname_resolver(resolver)
    return resolver
