"""The tests of replay, of the inbox and of workers, on this folder's journal."""

import pytest

from tests.authoring import test_replay
from tests.authoring.test_replay import *  # noqa: F403
from tests.cli.test_upkeep import test_runs_move_to_another_journal_and_project_and_go_on_there  # noqa: F401
from tests.control.test_inbox import *  # noqa: F403
from tests.control.test_worker import (  # noqa: F401
    quick_ticks,
    test_a_waiting_run_leaves_memory_and_its_answer_wakes_it,
    test_an_answer_that_races_an_unload_is_acted_on,
    test_two_workers_run_each_queued_run_once_within_their_concurrency,
)


@pytest.mark.parametrize("seed", range(3))
async def test_any_nesting_of_branches_is_replayed_in_the_order_in_which_it_ran(runtime, seed):
    """The order is the engine's work and not the store's, so a few shapes are enough here."""
    await test_replay.test_any_nesting_of_branches_is_replayed_in_the_order_in_which_it_ran(runtime, seed)
