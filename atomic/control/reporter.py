"""Turns committed events into lifecycle events, notices, heartbeats, summaries and spans."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import trio

from atomic.actors.core import Feed
from atomic.control.host import Host, Hosted
from atomic.control.lifecycle import Lifecycle, Notice
from atomic.control.notices import NOTIFY_ON, notice_of
from atomic.control.summaries import summarise
from atomic.journal import events
from atomic.journal.selectors import SHOWN
from atomic.journal.state import WAITS, Node, RunState
from atomic.values.errors import AtomicError


class Reporter:
    def __init__(self, host: Host) -> None:
        self._host, settings = host, host.settings
        self.events: Feed[Lifecycle] = Feed()
        self.notices: Feed[tuple[str | None, Notice]] = Feed()
        self.sessions: list[tuple[str | None, Callable[[Notice], None]]] = []
        enabled = settings.get("workflowNotifications.enabled", bool, True)
        self._kinds = {"heartbeat", *(settings.get("workflowNotifications.notifyOn", list[str], NOTIFY_ON) * enabled)}
        self._summaries = settings.get("sessionSummary.enabled", bool, True)
        self._beating: dict[str, trio.CancelScope] = {}
        self._tracer = None
        if "opentelemetry.trace" in sys.modules and settings.get("telemetry", bool, True):
            from atomic.control.tracing import Tracer

            self._tracer = Tracer.if_configured(host)
        for hosted in host.runs.value.values():
            self._begin_heartbeats(hosted)
        host.on_released.append(self._released)

    def committed(self, state: RunState, batch: list[events.Event]) -> None:
        if hosted := self._host.runs.value.get(state.run_id):
            self._begin_heartbeats(hosted)
        for event in self._lifecycle(state, batch):
            self._report(state, event)

    def _event(self, state: RunState, target: str, status: str, at: float, **more: Any) -> Lifecycle:
        hosted, run = self._host.runs.value.get(state.run_id), state.created
        session = hosted.session if hosted else run.session
        return Lifecycle(
            run_id=run.run_id,
            name=run.name,
            origin=run.origin,
            session=session,
            target=target,
            status=status,
            at=at,
            **more,
        )

    def _lifecycle(self, state: RunState, batch: list[events.Event]) -> Iterator[Lifecycle]:
        started = len(state.nodes) - sum(type(event) is events.StepStarted for event in batch)

        def of_step(node: Node, status: str, at: float, actor: str | None = None) -> Iterator[Lifecycle]:
            if node.start.kind in SHOWN:
                asked = (node.details or {}).get("question", {}).get("message")
                message = node.error.message if node.error else asked
                about = {"node_id": state.node_id(node), "node_name": node.start.name, "message": message}
                yield self._event(state, node.start.kind, status, at, actor=actor, node_index=node.index, **about)

        for event in batch:
            match event:
                case events.RunChanged(at, status, action, actor, error=error, reason=reason):
                    if action == "unpause":  # People ask for it with `resume`.
                        action = "resume"
                    yield self._event(
                        state, "run", status, at, action=action, actor=actor, message=error.message if error else reason
                    )
                case events.StepStarted(at) | events.StepRestarted(at):
                    node = state.nodes[getattr(event, "step", started)]
                    started += type(event) is events.StepStarted
                    yield from of_step(node, "waiting" if node.start.kind in WAITS else "running", at)
                case events.StepFinished(at, step, actor=actor):
                    yield from of_step(state.nodes[step], state.nodes[step].status, at, actor)
                case events.StepMarked(at, step, marked, actor):
                    yield from of_step(state.nodes[step], marked, at, actor)
                case events.Warned(at, kind, text):
                    yield self._event(state, "warning", kind, at, message=text)

    def _report(self, state: RunState, event: Lifecycle) -> None:
        self.events.publish(event)
        if self._tracer:
            self._tracer.note(state, event)
        publish = self._host.services.resources.publish
        publish("workflow_heartbeat" if event.target == "heartbeat" else "workflow_lifecycle", event)
        if (event.target, event.status) == ("stage", "completed"):
            publish("workflow_stage_completed", event)
        if (notice := notice_of(state, event)) and notice.kind in self._kinds:
            self.notices.publish((event.session, notice))
            for session, hear in self.sessions:
                if session == event.session:
                    hear(notice)

    def _begin_heartbeats(self, hosted: Hosted) -> None:
        state = hosted.log.state

        async def beat() -> None:
            with scope:
                while True:
                    await trio.sleep(hosted.workflow.heartbeat_interval or math.inf)
                    if state.status == "running":
                        await self._summarise(hosted)
                        self._report(state, self._event(state, "heartbeat", state.status, time.time()))

        if state.run_id not in self._beating:
            scope = self._beating[state.run_id] = trio.CancelScope()
            self._host.supervisor.start(beat)

    def _released(self, hosted: Hosted) -> None:
        state = hosted.log.state
        if scope := self._beating.pop(state.run_id, None):
            scope.cancel()
        if self._tracer:
            self._tracer.end(state)
        if state.final or state.status in ("failed", "blocked"):
            self._host.supervisor.start(functools.partial(self._summarise, hosted))

    async def _summarise(self, hosted: Hosted) -> None:
        """Only for a chat's runs: a batch pays for nothing that it did not ask for."""
        if hosted.session and self._summaries:
            with contextlib.suppress(AtomicError):  # A list of runs then shows their status instead.
                await summarise(self._host, hosted.log.state)
