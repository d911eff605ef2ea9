"""The step that waits for a pull request's next event."""

import math
from typing import ClassVar

import trio

from atomic.actors.branch import Branch
from atomic.actors.recorder import RunRecorder
from atomic.actors.step import Step
from atomic.agent.services import Services
from atomic.forge.values import PullRequestEvent
from atomic.forge.watching import Wait
from atomic.journal.state import Node
from atomic.values.errors import AtomicError, StepTimeout
from atomic.values.records import Json, to_json


class EventWait(Step):
    """A timer that an event ends early. Its details say what it waits for, so a worker can watch in its place."""

    works: ClassVar = False

    def __init__(
        self, branch: Branch, recorder: RunRecorder, services: Services, wait: Wait, timeout: float | None
    ) -> None:
        super().__init__(branch)
        self.details = {"forge": to_json(wait)}
        if timeout is not None:
            self.details["until"] = recorder.clock() + timeout
        self._recorder = recorder
        self._services = services
        self._wait = wait

    async def prepare_restart(self, node: Node) -> None:
        self.details = node.details

    async def work(self, node: Node) -> Json:
        while True:
            # It looks before it gives up, so an event that came while no process was there is not lost.
            event, next_look = await self._look()
            if event is not None:
                return to_json(event)
            seconds_left = self._recorder.state.time_left(node, self._recorder.clock())
            if seconds_left <= 0:
                raise StepTimeout(f"Nothing happened to pull request #{self._wait.number} in time.")
            await trio.sleep(max(0, min(seconds_left, next_look - self._recorder.clock())))

    async def _look(self) -> tuple[PullRequestEvent | None, float]:
        """Return the event if there is one, and the time at which to look again."""
        services, wait = self._services, self._wait
        if services.forge_stand_in:
            return services.forge_stand_in.next_event(wait.number), math.inf
        watch = services.forges.watch(wait.url, wait.repository)
        await watch.poll([wait], self._report)
        try:
            return await watch.event(wait), watch.next_poll
        except AtomicError as error:
            self._report(f"An event of pull request #{wait.number} cannot be read yet. {error}")
            return None, watch.next_poll

    def _report(self, problem: str) -> None:
        self._services.diagnose("forge", problem)
