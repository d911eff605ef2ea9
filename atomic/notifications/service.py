"""A runtime's part in notifications. It exists only if the settings have a notifier."""

import functools

import trio

from atomic.actors.core import Watched
from atomic.actors.core.supervisor import run_service
from atomic.control.host import Host
from atomic.journal.events import Event
from atomic.journal.outbox import QueuedNotice
from atomic.journal.state import RunState
from atomic.notifications.causes import notices_for
from atomic.notifications.notifiers import Notifier, configured_notifiers
from atomic.notifications.sender import Sender
from atomic.values.errors import InvalidConfig

CLOSING_SECONDS = 4.0
"""How long a runtime that is closing goes on sending. What is left stays in the journal for the next process."""


class Notifications:
    """Records the notices of this runtime's runs, and sends the project's from the first commit on."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._closing = Watched(False)
        self._senders_running = Watched(0)
        self._has_started = False
        try:
            self._notifiers = configured_notifiers(host.settings)
        except InvalidConfig as error:
            self._notifiers = []
            host.services.diagnose("notify", f"Nobody is notified until this is corrected. {error}")

    def for_commit(self, state: RunState, events: list[Event]) -> list[QueuedNotice]:
        """Return the notices to commit with a run's next events. Chats and other projects' runs have none."""
        if state.created.project != self._host.project:
            return []
        self.start_sending()
        return notices_for(self._notifiers, state, events)

    def start_sending(self) -> None:
        """Start a service for each notifier, unless that has been done. One that hangs then delays no other."""
        if self._has_started:
            return
        self._has_started = True
        for notifier in self._notifiers:
            if notifier.lacks_address:
                message = f"{notifier.variable} is not set, so its notices wait for a process that has it."
                self._host.services.diagnose(notifier.name, message)
            else:
                self._senders_running.value += 1
                self._host.supervisor.start(functools.partial(self._supervise, notifier))

    async def _supervise(self, notifier: Notifier) -> None:
        try:
            sender = Sender(self._host, notifier, self._closing)
            await run_service(notifier.name, sender.run, self._host.services.diagnose)
        finally:
            self._senders_running.set(self._senders_running.value - 1)

    async def aclose(self) -> None:
        """Give the senders a moment for the last notices. Call it once the runs have been released."""
        self._closing.set(True)
        with trio.move_on_after(CLOSING_SECONDS):
            await self._senders_running.until(lambda count: count == 0)
