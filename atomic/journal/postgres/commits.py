"""Makes each commit exactly once, whatever becomes of the connection or the server.

Commits are numbered, and each records its number in this process's row of the table `receipts`. After any trouble,
that number tells which of them the server has.
"""

import itertools
import os
import time
from collections.abc import Callable, Collection, Generator, Sequence
from typing import TypeVar

from atomic.journal.leases import Statement
from atomic.journal.postgres.connection import CLOCK, PipelinedConnection
from atomic.journal.store import EVENTS, Lease, Refusal, Write

T = TypeVar("T")
Refusals = dict[str, Refusal]

LEASE_PROOF_SECONDS = 0.01
"""The time for which a commit proves its leases, from when it was sent: its answer may have lain unread for long."""

_RECEIPT = (
    f"insert into receipts values (?, ?, {CLOCK}) on conflict (id)"
    " do update set number = excluded.number, at = excluded.at where receipts.number < excluded.number"
)
_NEXT_RECEIPT = f"update receipts set number = number + 1, at = {CLOCK} where id = ? and number + 1 = ?"
"""Matches only if the commit before it went through, so that one can be sent before the last is answered."""
_NO_SYNC = "select set_config('synchronous_commit', 'off', true)"
_DISOWN = "update runs set owner = null where run_id = ? and fence = ? and owner = ?"


class Commits:
    """The transactions of one store, on the connection that it writes with."""

    def __init__(self, connection: PipelinedConnection) -> None:
        self._connection = connection
        self._receipt = os.urandom(8).hex()
        self._numbers = itertools.count(1)
        self._unsynced: list[tuple[int, Callable[[], object]]] = []
        """Commits that a crash of the server would lose. After any trouble they are made again, in order."""
        self._proven_leases: Collection[Lease] = ()
        """The leases that the last commit found to hold."""
        self._proven_at = 0.0
        """When that commit was sent."""
        self.doubtful: list[Lease] = []
        """The leases of a transaction that has not been confirmed. If it has committed, nobody else would end them."""

    def transact(self, work: Callable[[], T]) -> T:
        """Commit the work, synced, and return its result."""
        with self._connection.lock:
            return self._commit_with_retries(next(self._numbers), work)[-1]

    def _commit_with_retries(self, number: int, work: Callable[[], T]) -> list[T]:
        """Commit the work after any commits that the server has lost, and return the result of each try.

        The last result is the one that was committed. There is none if the server had the commit already.
        """
        connection = self._connection
        results: list[T] = []

        def current() -> None:
            for lease in self.doubtful:
                connection.execute(_DISOWN, (lease.run_id, lease.fence, lease.owner.id))
            results.append(work())

        def attempt() -> None:
            for each, apply in [*self._missed(), (number, current)]:
                connection.execute("begin")
                if connection.execute(_RECEIPT, (self._receipt, each)).rowcount:
                    apply()
                connection.execute("commit")

        connection.with_retries("write to", attempt)
        self._unsynced = []
        self.doubtful = []
        return results

    def _missed(self) -> list[tuple[int, Callable[[], object]]]:
        """Return the unsynced commits that the server may not have."""
        if self._connection.confirmed() or not self._unsynced:
            return []
        row = self._connection.execute("select number from receipts where id = ?", [self._receipt]).fetchone()
        latest = row[0] if row else 0
        return [(number, work) for number, work in self._unsynced if number > latest]

    def write(
        self, writes: Sequence[Write], plan: list[Statement], work: Callable[[], Refusals], sync: bool, wait: bool
    ) -> Generator[int | None, bool, Refusals]:
        """Send the plan in one round trip. If anything is amiss, `work` does the same a statement at a time.

        Where it must not wait, it yields the socket that it would wait for, if any, and is told whether it now may.
        """
        connection = self._connection
        while not connection.lock.acquire(blocking=wait):
            wait = yield None
        try:
            number = next(self._numbers)
            sent_at = time.time()
            confirmed: bool | None = False
            unanswered = False
            if not self.doubtful:
                statements: list[Statement] = [(_NEXT_RECEIPT, (self._receipt, number))]
                if not sync:
                    statements.append((_NO_SYNC, ()))
                socket = connection.send(statements + plan)
                unanswered = bool(socket) and not sync and not wait and self._needs_no_answer(writes)
                confirmed = unanswered or connection.confirmed(wait=wait)
                while confirmed is None:
                    wait = yield socket
                    confirmed = connection.confirmed(wait=wait)
            if confirmed:
                self._proven_at = sent_at
                self._proven_leases = () if unanswered else [each.lease for each in writes if each.release is None]
                self._unsynced.append((number, work))
                if sync:
                    self._unsynced.clear()
                return {}
            while not wait:
                wait = yield None
            results = self._commit_with_retries(number, work)
            return results[-1] if results else {}
        except BaseException:
            connection.close()
            self.doubtful += [write.lease for write in writes if write.create]
            raise
        finally:
            connection.lock.release()

    def _needs_no_answer(self, writes: Sequence[Write]) -> bool:
        """Return whether a write, such as a step's start, may be sent without waiting for its answer.

        The answer would only say that the lease held an instant ago, as the last one did.
        Only events qualify, because their owner has them in memory, and so never reads them back too early.
        """
        write = writes[0]
        if len(writes) > 1 or write.create or write.status or write.project or write.release is not None:
            return False
        recent = 0 <= time.time() - self._proven_at < LEASE_PROOF_SECONDS and write.lease in self._proven_leases
        return recent and all(stream == EVENTS for stream, _ in write.rows)

    def settle(self) -> None:
        """Leave nothing unsynced or in doubt, unless a commit is under way: renewals must not wait for that."""
        if (self._unsynced or self.doubtful) and self._connection.lock.acquire(blocking=False):
            try:
                if self._connection.confirmed(wait=False) is not None:
                    self._commit_with_retries(next(self._numbers), list)
            finally:
                self._connection.lock.release()

    def delete_receipt(self) -> None:
        """Delete this process's row, unless a commit is still in doubt."""
        with self._connection.lock:
            if self._connection.confirmed():
                self._connection.execute("delete from receipts where id = ?", [self._receipt])
