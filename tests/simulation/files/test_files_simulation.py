import pytest

from tests.simulation.files.scenario import play


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_no_work_is_lost_and_undo_apply_and_fork_give_the_right_files(project, seed):
    assert play(seed, project)["step"] >= 6
