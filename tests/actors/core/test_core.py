import attrs
import pytest
import trio

from atomic.actors.core import Actor, ActorGone, Ask, Feed, Later, Overrun, Supervisor, Watched
from atomic.actors.core.actor import MAILBOX_LIMIT


@attrs.frozen
class Add(Ask[int]):
    amount: int


class Counter(Actor[Add]):
    def __init__(self):
        self.total, self.done = 0, trio.Event()

    async def run(self):
        await self.done.wait()

    async def receive(self, message):
        total = self.total
        await trio.lowlevel.checkpoint()
        self.total = total + message.amount
        return self.total


@pytest.fixture
def failures():
    return []


@pytest.fixture
async def supervisor(nursery, failures):
    return Supervisor(nursery, failures.append)


async def test_messages_are_handled_one_at_a_time_and_in_order(supervisor):
    ref = supervisor.spawn(Counter())
    for _ in range(100):
        ref.tell(Add(1))
    assert await ref.ask(Add(1)) == 101


async def test_an_asker_gets_the_actors_error_and_the_actor_lives_on(supervisor):
    ref = supervisor.spawn(Counter())
    with pytest.raises(TypeError):
        await ref.ask(Add("one"))
    assert await ref.ask(Add(1)) == 1


async def test_nobody_waits_on_an_actor_that_has_ended(supervisor):
    ref = supervisor.spawn(counter := Counter())
    for _ in range(MAILBOX_LIMIT - 1):
        ref.tell(Add(1))
    counter.done.set()
    with pytest.raises(ActorGone):
        await ref.ask(Add(1))


async def test_an_asker_waits_for_room_in_a_full_mailbox_and_can_give_up_there(supervisor):
    ref = supervisor.spawn(Counter())
    for _ in range(MAILBOX_LIMIT):
        ref.tell(Add(1))
    with trio.CancelScope() as scope:
        scope.cancel()
        await ref.ask(Add(1_000_000))
    assert await ref.ask(Add(1)) == MAILBOX_LIMIT + 1


async def test_a_reply_that_comes_later_holds_up_no_other_message(supervisor):
    class Slow(Counter):
        async def receive(self, message):
            return Later(trio.sleep_forever) if message.amount == 0 else Later(self.double)

        async def double(self):
            return 2

    ref = supervisor.spawn(Slow())
    ref.send(Add(0))
    assert await ref.ask(Add(1)) == 2


async def test_the_failure_of_a_task_is_reported_and_spares_its_siblings(supervisor, failures):
    starts = []

    async def service():
        starts.append(1)
        raise OSError

    sibling = supervisor.spawn(Counter())
    supervisor.start(service)
    await trio.testing.wait_all_tasks_blocked()
    assert (len(starts), [type(each) for each in failures], await sibling.ask(Add(1))) == (1, [OSError], 1)


async def test_a_slow_subscriber_gets_an_overrun_and_a_slow_watcher_the_latest_value():
    feed, watched = Feed(), Watched(0)
    with feed.subscribe(backlog=3) as items:
        for number in range(5):
            feed.publish(number)
            watched.set(number)
        feed.close()
        first, *rest = [item async for item in items]
    assert (type(first), rest, await watched.until(bool)) == (Overrun, [4], 4)
