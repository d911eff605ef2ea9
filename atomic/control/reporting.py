"""Decides when a host needs its reporter. A run that nobody listens to never starts one."""

from typing import TYPE_CHECKING

from atomic.control.host import Host, Hosted
from atomic.control.updates import update_for_commit, update_for_release
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.system.telemetry import may_want_traces

if TYPE_CHECKING:
    from atomic.control.reporter import Reporter


class Reporting:
    """Starts the reporter once a subscriber, a chat, a tracer or an extension needs it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._reporter: Reporter | None = None
        self._has_looked_for_listeners = False

    def reporter(self) -> "Reporter":
        """Return the host's reporter, and start it if this is the first call."""
        if self._reporter is None:
            from atomic.control.reporter import Reporter

            self._reporter = Reporter(self._host)
        return self._reporter

    def committed(self, state: RunState, events: list[Event]) -> None:
        """Pass a commit on to the reporter. The first commit of a hosted run decides whether to start one unasked."""
        if not self._has_looked_for_listeners and state.run_id in self._host.runs.value:
            self._has_looked_for_listeners = True
            is_of_chat = self._host.runs.value[state.run_id].session is not None
            if is_of_chat or may_want_traces() or self._may_have_extensions():
                self.reporter()
        if self._reporter and events:
            self._reporter.report(update_for_commit(self._host, state, events))

    def released(self, hosted: Hosted) -> None:
        """Tell the reporter, if there is one, that this process has let a run go."""
        if self._reporter:
            self._reporter.report(update_for_release(hosted))

    def _may_have_extensions(self) -> bool:
        host = self._host
        folders = list(host.settings.folders)
        if host.registry.cache_info().currsize or host.settings.get("packages", list, None):
            folders += host.services.packages()
        return bool(host.services.extensions) or any((folder / "extensions").is_dir() for folder in folders)
