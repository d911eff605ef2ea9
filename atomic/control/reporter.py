"""Reports this process's runs to its extensions, tracer and chats, and gives them heartbeats and summaries.

Each process reports only what it commits itself, so that nothing is reported twice.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from atomic.actors.core import Feed
from atomic.control.host import Host, Hosted
from atomic.control.lifecycle import LifecycleEvent, Notice, lifecycle_events, run_event
from atomic.control.notices import notice_of, wanted_kinds
from atomic.control.summaries import summarise
from atomic.control.updates import Update, update_for_commit
from atomic.journal.state import RunState
from atomic.system.telemetry import may_want_traces
from atomic.values.errors import AtomicError

if TYPE_CHECKING:
    from atomic.control.tracing import Tracer


def _tracer_for(host: Host) -> "Tracer | None":
    """Return a tracer if traces are wanted. Trouble with them is reported, and stops no run."""
    if not (may_want_traces() and host.settings.get("telemetry", bool, True)):
        return None
    try:
        from atomic.control.tracing import Tracer

        return Tracer.if_configured(host)
    except ImportError:
        problem = "OTEL_EXPORTER_OTLP_ENDPOINT needs the otel extra: pip install 'atomic-runtime[otel]'"
    except (AtomicError, ValueError) as error:
        problem = str(error)
    host.services.diagnose("telemetry", f"No traces are sent. {problem}")
    return None


class Reporter:
    """Turns the updates of this process's runs into hooks' events, spans, notices, heartbeats and summaries."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.heartbeats: Feed[tuple[RunState, LifecycleEvent]] = Feed()
        """Heartbeats are not in the journal, so subscriptions get them here."""
        self.chats: list[tuple[str | None, Callable[[Notice], None]]] = []
        """Each open chat's id, and the function that takes its notices."""
        self._notice_kinds = wanted_kinds(host.settings)
        self._summaries_enabled = host.settings.get("sessionSummary.enabled", bool, True)
        self._heartbeat_scopes: dict[str, trio.CancelScope] = {}
        self._tracer = _tracer_for(host)
        for hosted in host.runs.value.values():
            self._start_heartbeats(hosted)

    def report(self, update: Update) -> None:
        """Report a commit or a release in this process."""
        hosted = self._host.runs.value.get(update.state.run_id)
        if hosted:
            self._start_heartbeats(hosted)
        for event in lifecycle_events(update):
            self._publish(update.state, event)
        if update.released:
            self._finish(update)

    def _publish(self, state: RunState, event: LifecycleEvent) -> None:
        if self._tracer:
            self._tracer.record(state, event)
        publish = self._host.services.resources.publish
        publish("workflow_heartbeat" if event.target == "heartbeat" else "workflow_lifecycle", event)
        if event.target == "stage" and event.status == "completed":
            publish("workflow_stage_completed", event)
        listeners = [listener for session, listener in self.chats if session == event.session]
        notice = notice_of(state, event) if listeners else None
        if notice and notice.kind in self._notice_kinds:
            for listener in listeners:
                listener(notice)

    def _start_heartbeats(self, hosted: Hosted) -> None:
        run_id = hosted.log.state.run_id
        interval = hosted.workflow.heartbeat_interval
        if interval and run_id not in self._heartbeat_scopes:
            scope = self._heartbeat_scopes[run_id] = trio.CancelScope()
            self._host.supervisor.start(functools.partial(self._send_heartbeats, hosted, interval, scope))

    async def _send_heartbeats(self, hosted: Hosted, interval: float, scope: trio.CancelScope) -> None:
        state = hosted.log.state
        with scope:
            while True:
                await trio.sleep(interval)
                if state.status == "running":
                    update = update_for_commit(self._host, state, ())
                    await self._summarise(update)
                    heartbeat = run_event(update, "heartbeat", state.status, self._host.services.clock())
                    self.heartbeats.publish((state, heartbeat))
                    self._publish(state, heartbeat)

    def _finish(self, update: Update) -> None:
        state = update.state
        if state.run_id in self._heartbeat_scopes:
            self._heartbeat_scopes.pop(state.run_id).cancel()
        if self._tracer:
            self._tracer.end(state)
        if update.session and (state.final or state.status in ("failed", "blocked")):
            self._host.supervisor.start(functools.partial(self._summarise, update))

    async def _summarise(self, update: Update) -> None:
        """Have a model summarise the run, if it is a chat's. A batch pays for nothing that it did not ask for."""
        if update.session and self._summaries_enabled:
            with contextlib.suppress(AtomicError):  # A list of runs then shows the status instead.
                await summarise(self._host, update.state)
