"""Sends one notifier's queued notices, whichever process recorded them."""

import contextlib
import functools

import msgspec
import trio

from atomic.actors.core import Watched
from atomic.actors.journal_writer import in_thread, read_state
from atomic.control.host import Host
from atomic.journal.outbox import QueuedNotice
from atomic.journal.state import RunState
from atomic.notifications import messages
from atomic.notifications.addresses import root_of_pages
from atomic.notifications.causes import Cause
from atomic.notifications.delivering import deliver
from atomic.notifications.links import signing_key
from atomic.notifications.notifiers import Notifier
from atomic.pages.masking import remember_secrets
from atomic.values import limits
from atomic.values.errors import AtomicError, WorkflowRunStorageError
from atomic.values.secrets import error_text
from atomic.values.terminal import one_line

_LOOK_SECONDS = 0.5
"""The time between looks at the journal. What happens within it is judged together."""
_LONGEST_GATHERING_SECONDS = 30.0
_MOST_SENT_SINGLY = 5
_BURST = 10
_SECONDS_PER_MESSAGE = 60.0
"""After a burst, a notifier gets one message in this time."""
_LONGEST_RETRY_SECONDS = 900.0


class Sender:
    """Sends notices one by one while they are few, and as a summary when they are many."""

    def __init__(self, host: Host, notifier: Notifier, closing: Watched[bool]) -> None:
        self._host = host
        self._notifier = notifier
        self._closing = closing
        self._allowance = float(_BURST)
        """How many messages it may send now."""
        self._refilled_at = trio.current_time()
        self._last_problem: str | None = None

    async def run(self) -> None:
        """Send what is due until the runtime closes, and then once more."""
        is_last_round = False
        while not is_last_round:
            await self._pause(_LOOK_SECONDS)
            is_last_round = self._closing.value
            with contextlib.suppress(WorkflowRunStorageError):  # The notices are still there when the journal is back.
                if await self._gather():
                    await self._send_due()

    async def _pause(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self._closing.until(bool)

    async def _count_due(self) -> int:
        host = self._host
        backlogs = await in_thread(host.store.notice_backlog, host.project, host.services.clock())
        return sum(each.due for each in backlogs if each.notifier == self._notifier.id)

    async def _gather(self) -> bool:
        """Return whether to send now. While a flood of notices grows, wait, so that one summary covers it."""
        now = trio.current_time()
        self._allowance = min(_BURST, self._allowance + (now - self._refilled_at) / _SECONDS_PER_MESSAGE)
        self._refilled_at = now
        if self._allowance < 1 and not self._closing.value:
            return False
        earlier, due = 0, await self._count_due()
        with trio.move_on_after(_LONGEST_GATHERING_SECONDS):
            while due > max(earlier, _MOST_SENT_SINGLY) and not self._closing.value:
                await self._pause(2 * _LOOK_SECONDS)
                earlier, due = due, await self._count_due()
        return due > 0

    async def _send_due(self) -> None:
        host, notifier = self._host, self._notifier
        now = host.services.clock()
        await in_thread(host.store.expire_notices, host.project, now - limits.NOTICE_AGE_SECONDS)
        claimed = await in_thread(host.store.claim_notices, host.owner, host.project, notifier.id, now)
        causes = {notice: msgspec.json.decode(notice.body, type=Cause) for notice in claimed}
        closed = await in_thread(self._closed_questions, causes)
        await self._delete(closed)
        for notice in closed:
            del causes[notice]
        if len(causes) > max(1, min(_MOST_SENT_SINGLY, self._allowance)):
            await self._send(causes)
            return
        for notice, cause in causes.items():
            await self._send({notice: cause})

    def _closed_questions(self, causes: dict[QueuedNotice, Cause]) -> list[QueuedNotice]:
        """Return the notices of questions that need no answer any longer. It blocks."""

        @functools.cache
        def open_steps(run_id: str) -> set[int]:
            rows = self._host.store.read(run_id)
            try:
                return {gate.index for gate in read_state(self._host.store, run_id, rows).open_waits("gate")}
            except WorkflowRunStorageError:  # The run has been deleted, or is damaged.
                return set()

        return [
            notice
            for notice, cause in causes.items()
            if cause.step is not None and cause.step not in open_steps(cause.run_id)
        ]

    async def _send(self, causes: dict[QueuedNotice, Cause]) -> None:
        """Send one message for these notices, and delete them, or else have them tried again later."""
        host = self._host
        try:
            await deliver(host.services, self._notifier, await in_thread(self._compose, causes))
        except AtomicError as error:
            problem = one_line(error_text(str(error)), 300)
            failures = min(notice.failures for notice in causes)
            until = host.services.clock() + min(_LONGEST_RETRY_SECONDS, 2 ** min(failures, 20))
            await in_thread(host.store.postpone_notices, [notice.id for notice in causes], until, problem)
            if problem != self._last_problem:
                host.services.diagnose(self._notifier.name, f"{problem} The notice is kept, and is tried again.")
            self._last_problem = problem
        else:
            self._allowance -= 1
            self._last_problem = None
            with trio.CancelScope(shield=True):
                await self._delete(list(causes))

    def _compose(self, causes: dict[QueuedNotice, Cause]) -> messages.Message:
        host = self._host
        root = root_of_pages(host.settings, host.store)
        if len(causes) > 1:
            return messages.summary([notice.id for notice in causes], list(causes.values()), root)
        [(notice, cause)] = causes.items()
        if cause.step is None:
            return messages.about_run(notice.id, cause, root)
        state: RunState = read_state(host.store, cause.run_id)
        remember_secrets(host.settings.project)
        key = signing_key(host.store, host.project) if root and self._notifier.may_answer else None
        return messages.about_question(notice, cause, state, root, key)

    async def _delete(self, notices: list[QueuedNotice]) -> None:
        if notices:
            await in_thread(self._host.store.delete_notices, [notice.id for notice in notices])
