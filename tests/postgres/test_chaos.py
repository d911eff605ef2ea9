from benchmarks.chaos import chaos


def test_three_workers_finish_every_run_through_a_kill_a_freeze_and_a_restart(postgres, project):
    assert chaos(postgres, project, runs=30, lease_seconds=1.5, concurrency=3)["completed"] == 30
