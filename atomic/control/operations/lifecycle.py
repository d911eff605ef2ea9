"""The subscriptions `lifecycle` and `notices`. Nothing is reported until someone listens."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Annotated

import trio

from atomic.actors.core import Overrun, unwrapped
from atomic.control.caller import Caller
from atomic.control.follow import follow, follow_project
from atomic.control.host import Host
from atomic.control.lifecycle import LifecycleEvent, Notice, lifecycle_events
from atomic.control.notices import notice_of, wanted_kinds
from atomic.control.operations.declaring import subscription
from atomic.control.operations.observation import Here
from atomic.control.reporting import Reporting
from atomic.control.updates import Update
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput


@contextlib.contextmanager
def session_notices(host: Host, session: str | None, hear: Callable[[Notice], None]) -> Iterator[None]:
    """Give `hear` a session's notices as they are committed, and so before any wait for their run ends."""
    chats = host.feature(Reporting).reporter().chats
    chats.append((session, hear))
    try:
        yield
    finally:
        chats.remove((session, hear))


@subscription
async def lifecycle(
    host: Host,
    caller: Caller,
    run_id: Annotated[str | None, "One run, until it has ended. The default is all of the project's"] = None,
    *,
    since: Annotated[int | None, "Begin after this version of the run. 0 gives its whole history"] = None,
    here: Here = False,
    details: Annotated[bool, "Also give log lines, each step's node, and when this process lets a run go"] = False,
) -> AsyncGenerator[LifecycleEvent, None]:
    """Follow each change of status of the project's runs, in any process, and of their steps. Replay repeats none."""
    if since is not None and (since < 0 or not run_id):
        raise InvalidInput("since is a version of one run: give the run, and 0 or more.")
    async with _events(host, caller, run_id, since=since, here=here, details=details) as events:
        async for _state, event in events:
            yield event


@subscription
async def notices(host: Host, caller: Caller, *, here: Here = False) -> AsyncGenerator[Notice, None]:
    """Follow what a chat would be told of the project's runs: endings, blocks, what the user did, and heartbeats."""
    kinds = wanted_kinds(host.settings)
    async with _events(host, caller, None, here=here) as events:
        async for state, event in events:
            notice = notice_of(state, event)
            if notice and notice.kind in kinds:
                yield notice


@trio.as_safe_channel
async def _events(
    host: Host, caller: Caller, run_id: str | None, *, since: int | None = None, here: bool, details: bool = False
) -> AsyncGenerator[tuple[RunState, LifecycleEvent], None]:
    """Merge the events of one run, or of all that the caller may hear, with this process's heartbeats."""
    only = await host.resolve(run_id) if run_id else None
    send, receive = trio.open_memory_channel[tuple[RunState, LifecycleEvent]](64)

    async def send_events(update: Update) -> None:
        for event in lifecycle_events(update, details=details):
            await send.send((update.state, event))

    async def send_commits() -> None:
        async with send:
            if only:
                async with follow(host, only, since) as updates:
                    async for update in updates:
                        await send_events(update)
                        if update.state.final and update.version == update.state.version and not update.owner:
                            return
            else:
                async with contextlib.aclosing(follow_project(host, here=here or bool(caller.session))) as batches:
                    async for batch in batches:
                        for update in batch:
                            await send_events(update)

    async def send_heartbeats() -> None:
        with host.feature(Reporting).reporter().heartbeats.subscribe() as heartbeats:
            async for item in heartbeats:
                if not isinstance(item, Overrun) and only in (None, item[0].run_id):
                    with contextlib.suppress(trio.ClosedResourceError):  # The run has just ended.
                        await send.send(item)

    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_commits)
            nursery.start_soon(send_heartbeats)
            async for state, event in receive:
                if only or caller.session in (None, event.session):
                    yield state, event
            nursery.cancel_scope.cancel()
