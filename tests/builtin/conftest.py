import contextlib
import subprocess

import pytest

import atomic
from atomic.testing import ScriptedModel


@pytest.fixture
def git():
    def run(script):
        identity = "export GIT_AUTHOR_NAME=t GIT_COMMITTER_NAME=t EMAIL=t@t.test; set -e\n"
        return subprocess.run(identity + script, shell=True, check=True, capture_output=True, text=True).stdout

    return run


@pytest.fixture
def repository(git):
    git("git init -qb main; echo one > a.txt; git add .; git commit -qm a")


@pytest.fixture
def scripted(journal):
    """Opens a runtime with a script. `scripted.asked(name)` gives the latest message of each request of a stage."""

    @contextlib.asynccontextmanager
    async def opened(script):
        opened.model = ScriptedModel(script)
        async with atomic.open_runtime(journal=journal, models=[opened.model]) as runtime:
            yield runtime

    opened.asked = lambda name: [each.messages[-1].text for each in opened.model.requests if each.label == name]
    return opened
