import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

import atomic
from atomic.system.processes import Processes
from tests.support import Cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Hypothesis also draws constants from the modules that are loaded, so its examples would depend on the earlier tests.
# It has no setting for that.
providers._get_local_constants = providers.Constants

# Read before any test replaces HOME.
COUNTERPARTS = Path(os.environ.get("ATOMIC_COUNTERPARTS") or Path.home() / ".cache/atomic/counterparts")
IN_CI = bool(os.environ.get("CI"))

# A shell's background job inherits these as ignored, and would pass that on to the commands that the tests signal.
for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has a scratch HOME and an otherwise empty environment."""
    scratch = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin:/sbin")
    monkeypatch.setenv("LANG", "C.UTF-8")
    return scratch


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The folder that the test runs in."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def counterpart():
    """Finds what scripts/counterparts installed. Where it is absent the test is skipped, except in CI."""

    def find(relative):
        path = COUNTERPARTS / relative
        if not path.exists():
            (pytest.fail if IN_CI else pytest.skip)(f"{relative} is not installed: run scripts/counterparts")
        return path

    return find


@pytest.fixture
def journal(tmp_path_factory):
    return tmp_path_factory.mktemp("journal") / "runs.sqlite"


@pytest.fixture
async def runtime(journal):
    async with atomic.open_runtime(journal=journal) as opened:
        yield opened


@pytest.fixture
async def processes():
    processes = Processes()
    try:
        yield processes
    finally:
        await processes.aclose()


@pytest.fixture
def effects():
    """What tools have done to the world."""
    return []


@pytest.fixture
def cli():
    """The real `atomic` command. Processes that are still running when the test ends are killed."""
    with contextlib.closing(Cli()) as command:
        yield command
