import pytest
import trio

from atomic.actors.core.supervisor import RestartBudget, run_service


async def test_a_service_restarts_ever_later_until_its_budget_is_spent(autojump_clock):
    starts, said = [], []

    async def service():
        starts.append(trio.current_time())
        raise OSError("No room.")

    failure = await run_service("disk", service, lambda *parts: said.append(parts), RestartBudget(3, first_delay=1))
    assert (starts, type(failure)) == ([0, 1, 3, 7], OSError)
    assert said[:3] == [("disk", "It failed, and is being restarted. OSError: No room.")] * 3
    last_word = "It has failed 4 times within 60 seconds, and is not restarted again. OSError: No room."
    assert said[3:] == [("disk", last_word)]


async def test_rare_failures_never_spend_the_budget_and_a_service_that_returns_is_not_restarted(autojump_clock):
    lives = []

    async def service():
        await trio.sleep(61)
        lives.append(1)
        if len(lives) < 20:
            raise OSError

    assert await run_service("rare", service, lambda *_: None, RestartBudget(1)) is None
    assert len(lives) == 20


async def test_a_cancelled_service_has_not_failed(autojump_clock):
    with trio.move_on_after(1) as scope:
        await run_service("idle", trio.sleep_forever, lambda *said: pytest.fail(str(said)))
    assert scope.cancelled_caught
