"""Makes each commit exactly once, whatever becomes of the connection or the server.

Commits are numbered, and each raises the number on this process's receipt. After any trouble, that number tells which
of them the server has.
"""

import itertools
import os
import time
from collections.abc import Callable, Collection, Generator, Sequence
from typing import TypeVar

from atomic.journal.leases import Statement
from atomic.journal.postgres.line import CLOCK, Line
from atomic.journal.store import EVENTS, Lease, Refusal, Write

T = TypeVar("T")
Refusals = dict[str, Refusal]

AN_INSTANT = 0.01
"""Seconds for which a commit proves its leases, from when it was sent: its answer may have lain unread for long."""

_RECEIPT = (
    f"insert into receipts values (?, ?, {CLOCK}) on conflict (id)"
    " do update set number = excluded.number, at = excluded.at where receipts.number < excluded.number"
)
_NEXT_RECEIPT = f"update receipts set number = number + 1, at = {CLOCK} where id = ? and number + 1 = ?"
"""Matches only if the commit before it went through, so that one can be sent before the last is answered."""
_NO_SYNC = "select set_config('synchronous_commit', 'off', true)"
_DISOWN = "update runs set owner = null where run_id = ? and fence = ? and owner = ?"


class Commits:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._receipt, self._numbers = os.urandom(8).hex(), itertools.count(1)
        self._unsynced: list[tuple[int, Callable[[], object]]] = []
        """Commits that a crash of the server would lose. After any trouble they are made again, in order."""
        self._proven: tuple[float, Collection[Lease]] = 0.0, ()
        """When the last commit was sent, and the leases that it found to hold."""
        self.doubtful: list[Lease] = []
        """Those of a transaction that has not been confirmed. If it has committed, nobody else would end them."""

    def transact(self, work: Callable[[], T]) -> T:
        with self._line.lock:
            return self._carefully(next(self._numbers), work)[-1]

    def _carefully(self, number: int, work: Callable[[], T]) -> list[T]:
        """The work's results, of which the last was committed. There are none if the server had the commit already."""
        line, results = self._line, list[T]()

        def current() -> None:
            for lease in self.doubtful:
                line.execute(_DISOWN, (lease.run_id, lease.fence, lease.owner.id))
            results.append(work())

        def attempt() -> None:
            for each, apply in [*self._missed(), (number, current)]:
                line.execute("begin")
                if line.execute(_RECEIPT, (self._receipt, each)).rowcount:
                    apply()
                line.execute("commit")

        line.patiently("write to", attempt)
        self._unsynced, self.doubtful = [], []
        return results

    def _missed(self) -> list[tuple[int, Callable[[], object]]]:
        """The unsynced commits that the server may not have."""
        if self._line.confirmed() or not self._unsynced:
            return []
        (latest,) = self._line.execute("select number from receipts where id = ?", [self._receipt]).fetchone() or (0,)
        return [(number, work) for number, work in self._unsynced if number > latest]

    def write(
        self, writes: Sequence[Write], plan: list[Statement], work: Callable[[], Refusals], sync: bool, wait: bool
    ) -> Generator[int | None, bool, Refusals]:
        """Sends the plan in one round trip. If anything is amiss, `work` does the same a statement at a time.

        Where it must not wait, it yields the socket that it would wait for, if any, and is told whether it now may.
        """
        line = self._line
        while not line.lock.acquire(blocking=wait):
            wait = yield None
        try:
            number, confirmed, sent = next(self._numbers), None, time.time()
            if not self.doubtful:
                socket = line.send([(_NEXT_RECEIPT, (self._receipt, number)), *[(_NO_SYNC, ())] * (not sync), *plan])
                ahead = bool(socket and not (sync or wait) and self._needs_no_answer(writes))
                while (confirmed := ahead or line.confirmed(wait=wait)) is None:
                    wait = yield socket
            if confirmed:
                self._proven = sent, () if ahead else [each.lease for each in writes if each.release is None]
                self._unsynced.append((number, work))
                if sync:
                    self._unsynced.clear()
                return {}
            while not wait:
                wait = yield None
            return next(reversed(self._carefully(number, work)), {})
        except BaseException:
            line.close()
            self.doubtful += [write.lease for write in writes if write.create]
            raise
        finally:
            line.lock.release()

    def _needs_no_answer(self, writes: Sequence[Write]) -> bool:
        """Such as a step's start. The answer would say that the lease held an instant ago, as the last one did.

        Only events qualify, because their owner has them in memory, and so never reads them back too early.
        """
        (at, leases), write = self._proven, writes[0]
        if len(writes) > 1 or write.create or write.status or write.project or write.release is not None:
            return False
        recent = 0 <= time.time() - at < AN_INSTANT and write.lease in leases
        return recent and all(stream == EVENTS for stream, _ in write.rows)

    def settle(self) -> None:
        """Leaves nothing unsynced or in doubt, unless a commit is under way: renewals must not wait for that."""
        if (self._unsynced or self.doubtful) and self._line.lock.acquire(blocking=False):
            try:
                if self._line.confirmed(wait=False) is not None:
                    self._carefully(next(self._numbers), list)
            finally:
                self._line.lock.release()

    def tear_up_receipt(self) -> None:
        with self._line.lock:
            if self._line.confirmed():
                self._line.execute("delete from receipts where id = ?", [self._receipt])
