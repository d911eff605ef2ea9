"""docs/limits.md states the code's own figures, and each row has a test that passes its limit under a memory cap."""

import re
from pathlib import Path

import pytest

from atomic.values import limits
from tests.limits import test_agents, test_connections, test_delivery, test_input, test_triggers, test_workflows
from tests.limits.support import ROOM

UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "MB": 10**6, "hours": 3600, "days": 86_400}


def test_each_row_has_a_test_and_the_figure_of_its_constant():
    tests = [
        each
        for module in (
            test_workflows,
            test_input,
            test_agents,
            test_connections,
            test_delivery,
            test_triggers,
        )
        for each in vars(module).values()
    ]
    tested = {row: constant for test in tests for row, constant in getattr(test, "rows", {}).items()}
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {}
    for what, figure in re.findall(r"^\| (?!What \|)(.*?) \| (.*?) \|", page, re.M):
        rows = [*filter(what.startswith, tested)]
        assert len(rows) == 1 and rows[0] not in stated, f"The row {what!r} needs a test of its own."
        number, _, unit = figure.partition(" ")
        stated[rows[0]] = float(number.replace(",", "")) * UNITS.get(unit, 1)
    assert stated == {row: getattr(limits, name) if isinstance(name, str) else name for row, name in tested.items()}


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="The cap takes Linux.")
def test_the_cap_holds():
    with pytest.raises(MemoryError):
        bytes(2 * ROOM)
