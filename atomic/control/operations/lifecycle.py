"""Subscriptions to what happens to runs. Nothing is reported, and no code for it is loaded, until someone listens."""

import contextlib
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import TYPE_CHECKING

from atomic.actors.core import Overrun
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.lifecycle import Lifecycle, Notice
from atomic.control.operations.declaring import subscription
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.values.errors import WorkflowRunControlError

if TYPE_CHECKING:
    from atomic.control.reporter import Reporter


class Reporting:
    """Starts the reporter once a subscriber, a chat, a tracer or an extension needs it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._reporter: Reporter | None = None
        self._has_looked_for_listeners = False

    def reporter(self) -> "Reporter":
        if self._reporter is None:
            from atomic.control.reporter import Reporter

            self._reporter = Reporter(self._host)
        return self._reporter

    def committed(self, state: RunState, events: list[Event]) -> None:
        if not self._has_looked_for_listeners and (hosted := self._host.runs.value.get(state.run_id)):
            self._has_looked_for_listeners = True
            if hosted.session or "opentelemetry.trace" in sys.modules or self._may_have_extensions():
                self.reporter()
        if self._reporter:
            self._reporter.committed(state, events)

    def _may_have_extensions(self) -> bool:
        host = self._host
        folders = list(host.settings.folders)
        if host.registry.cache_info().currsize or host.settings.get("packages", list, None):
            folders += host.services.packages()
        return bool(host.services.extensions) or any((folder / "extensions").is_dir() for folder in folders)


@contextlib.contextmanager
def session_notices(host: Host, session: str | None, hear: Callable[[Notice], None]) -> Iterator[None]:
    """Give `hear` a session's notices as they are committed, and so before any wait for their run ends."""
    sessions = host.feature(Reporting).reporter().sessions
    sessions.append((session, hear))
    try:
        yield
    finally:
        sessions.remove((session, hear))


@subscription
async def lifecycle(host: Host, caller: Caller) -> AsyncGenerator[Lifecycle, None]:
    """Follow each change of status of the runs hosted here, and of their steps. Replay repeats none."""
    with host.feature(Reporting).reporter().events.subscribe(1 << 16) as events:
        async for event in events:
            if isinstance(event, Overrun):
                raise WorkflowRunControlError("The reader fell too far behind. Use observe, which never does.")
            if caller.session in (None, event.session):
                yield event


@subscription
async def notices(host: Host, caller: Caller) -> AsyncGenerator[Notice, None]:
    """Follow what a chat is told of its runs: endings, blocks, what the user did, and heartbeats."""
    with host.feature(Reporting).reporter().notices.subscribe() as items:
        async for item in items:
            if not isinstance(item, Overrun) and caller.session in (None, item[0]):
                yield item[1]
