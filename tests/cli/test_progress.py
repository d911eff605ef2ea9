import pytest

from atomic.cli.live import LiveLines
from atomic.cli.progress import Progress
from atomic.control.drawing import MARKS


@pytest.mark.parametrize(("setting", "still"), [("1", True), ("0", False), ("", False)])
def test_reduced_motion_is_read_as_the_app_reads_it(monkeypatch, setting, still):
    monkeypatch.setenv("ATOMIC_REDUCED_MOTION", setting)
    assert (Progress(LiveLines()).spinner() == MARKS["running"]) == still
