from benchmarks.chaos import chaos


def test_three_workers_finish_every_run_through_a_kill_a_freeze_and_a_restart(postgres, project):
    assert chaos(postgres, project, runs=45, lease_seconds=2, concurrency=3)["completed"] == 45
