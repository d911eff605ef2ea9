from pathlib import Path

import pytest

from tests.fork.support import git

LINES = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture(autouse=True)
def repository(project):
    git("init", "-q", "-b", "main")
    Path("a.txt").write_text(LINES)
    Path("b.txt").write_text("b\n")
    git("add", ".")
    git("commit", "-qm", "First")


@pytest.fixture
def hook(project):
    """Installs a git hook with this shell script."""

    def install(name, script):
        file = project / ".git/hooks" / name
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    return install
