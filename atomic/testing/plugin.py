"""The pytest plugin. Every pytest run in the environment loads it, so it imports Atomic only when it is used."""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from atomic.testing.harness import Harness


@pytest.fixture
def atomic_harness(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> "Harness":
    """Runs workflows in `tmp_path`, with scripted replies and answers, on a virtual clock."""
    from atomic.testing.harness import Harness

    return Harness(tmp_path, tmp_path_factory.mktemp("atomic") / "journal.sqlite")
