"""What every group of operations shares: the host, and who is asking."""

import copy
from typing import TYPE_CHECKING, Annotated, Self

from atomic.actors.core import ActorGone
from atomic.actors.requests import Answer, Halt, Outcome, Post, Steer
from atomic.actors.unhosted import handle_unhosted
from atomic.control.host import Host, Hosted
from atomic.journal.state import RunState
from atomic.journal.store import Owner
from atomic.values.tool_limits import NO_LIMIT, ToolLimit

if TYPE_CHECKING:
    from atomic.control.presenter import Presenter

RunId = Annotated[str, "The run's id, its first 8 characters, or its key"]
StageId = Annotated[str, "A stage's or a tool node's name or id"]
Found = tuple[RunState, Owner | None]
"""A run and its owner. Others share the state, and it may move on at any checkpoint."""

RUNS_KEPT = 4


class Operations:
    def __init__(self, host: Host, presenter: "Presenter") -> None:
        self.host, self.presenter = host, presenter
        self.actor = "program"
        """`user`, `agent` or `program`, and after a colon, which one. The journal records it."""
        self.session: str | None = None
        self.tool_limit = NO_LIMIT
        """The most tools that the stages of the runs launched from here get."""
        self.forwarded = False
        """Whether another process sent the request here, because it found this one in the run's lease."""
        self._seen: dict[str, RunState] = {}
        """The last few runs that were looked at and are not hosted here, the latest last."""

    def attach(self) -> None:
        """Called once, as the runtime opens. A group that follows the host's runs extends it."""

    def acting_as(self, actor: str, *, session: str | None = None, forwarded: bool = False) -> Self:
        """The same runtime for another caller. With a `session`, `all` means the runs that it launched or resumed."""
        other = copy.copy(self)
        other.actor, other.session, other.forwarded = actor, session or self.session, forwarded
        return other

    def limited_to(self, limit: ToolLimit) -> Self:
        """Return the same runtime for a caller with fewer tools. Its runs, forks and schedules record the limit."""
        other = copy.copy(self)
        other.tool_limit = self.tool_limit.narrowed_by(limit)
        return other

    async def look_at(self, selector: str) -> Found:
        """For callers that only read, and may soon look again."""
        host, seen, found = self.host, self._seen, None
        host.check_open()
        if seen and selector not in host.runs.value:
            from atomic.control.following import caught_up

            found = await caught_up(host, seen, selector)
        state, owner = found or await host.state_of(selector)
        seen.pop(state.run_id, None)
        if owner != host.owner:
            seen[state.run_id] = state
        if len(seen) > RUNS_KEPT:
            del seen[next(iter(seen))]
        return state, owner

    async def _ask(self, selector: str, request: Halt | Answer | Steer | Post) -> Outcome:
        """Of the run's actor, or if no process has the run, of its journal."""
        run_id = await self.host.resolve(selector)
        while True:
            async with self.host.claiming(run_id) as held:
                if not isinstance(held, Hosted):
                    held.on_commit = lambda events: self.host.announce(held.state, events)
                    return await handle_unhosted(held, request)
            try:
                return await held.ref.ask(request)
            except ActorGone:
                await held.log.watched.until(lambda _: held.released)
