"""What happens to the runs of this runtime: every event for programs, and a few notices for a chat."""

import contextlib
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import TYPE_CHECKING

import attrs

from atomic.actors.core import Overrun
from atomic.control.base import Operations
from atomic.control.table import subscription
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import milliseconds

if TYPE_CHECKING:
    from atomic.control.reporter import Reporter


@attrs.frozen(kw_only=True)
class Lifecycle:
    run_id: str
    name: str
    """The workflow's."""
    target: str
    """`run`, `heartbeat`, `warning`, or the kind of a step."""
    status: str
    at: float = milliseconds()
    action: str | None = None
    actor: str | None = None
    """Who caused this event."""
    origin: str | None = None
    """Who launched the run."""
    session: str | None = None
    node_id: str | None = None
    node_name: str | None = None
    node_index: int | None = None
    message: str | None = None


@attrs.frozen
class Notice:
    run_id: str
    name: str
    kind: str
    text: str
    detail: str
    """What the text tells beyond the run and the kind of change, without its words for the model."""
    wakes: bool
    """Whether the chat's model should get a turn for it."""
    for_model: bool
    """Whether it enters the model's context at all."""


class Lifecycles(Operations):
    def attach(self) -> None:
        super().attach()
        self._reporters: list[Reporter] = []  # A list, so that every copy of the runtime shares the one.
        self._looked: list[bool] = []
        self.host.on_commit.append(self._committed)

    def _reporter(self) -> "Reporter":
        """Nothing is reported, and none of the code for it is loaded, until someone is listening."""
        if not self._reporters:
            from atomic.control.reporter import Reporter

            self._reporters.append(Reporter(self.host))
        return self._reporters[0]

    def _committed(self, state: RunState, events: list[Event]) -> None:
        if not self._looked and (hosted := self.host.runs.value.get(state.run_id)):
            self._looked.append(True)
            if hosted.session or "opentelemetry.trace" in sys.modules or self._may_have_extensions():
                self._reporter()
        for reporter in self._reporters:
            reporter.committed(state, events)

    def _may_have_extensions(self) -> bool:
        host = self.host
        packaged = host.registry.cache_info().currsize or host.settings.get("packages", list, None)
        folders = [*host.settings.folders, *(host.services.packages() if packaged else ())]
        return bool(host.services.extensions) or any((folder / "extensions").is_dir() for folder in folders)

    @contextlib.contextmanager
    def telling(self, hear: Callable[[Notice], None]) -> Iterator[None]:
        """Gives `hear` this session's notices as they are committed, and so before any wait for their run ends."""
        sessions = self._reporter().sessions
        sessions.append((self.session, hear))
        try:
            yield
        finally:
            sessions.remove((self.session, hear))

    @subscription
    async def lifecycle(self) -> AsyncGenerator[Lifecycle, None]:
        """Follow each change of status of the runs hosted here, and of their steps. Replay repeats none."""
        with self._reporter().events.subscribe(1 << 16) as events:
            async for event in events:
                if isinstance(event, Overrun):
                    raise WorkflowRunControlError("The reader fell too far behind. Use observe, which never does.")
                if self.session in (None, event.session):
                    yield event

    @subscription
    async def notices(self) -> AsyncGenerator[Notice, None]:
        """Follow what a chat is told of its runs: endings, blocks, what the user did, and heartbeats."""
        with self._reporter().notices.subscribe() as notices:
            async for item in notices:
                if not isinstance(item, Overrun) and self.session in (None, item[0]):
                    yield item[1]
