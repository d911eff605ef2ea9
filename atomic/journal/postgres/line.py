"""A connection to PostgreSQL, which can also send a whole transaction in one round trip."""

import itertools
import re
import select
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus
from psycopg.pq.abc import PGconn

from atomic.journal.leases import Statement
from atomic.values.errors import WorkflowRunStorageError

T = TypeVar("T")

CLOCK = "date_part('epoch', statement_timestamp())"
PATIENCE = 120.0
"""Seconds to wait for a server that has gone away."""

_PASSING = ("08", "40", "57P", "25P03", "53300")
"""Error classes that a retry can cure: connection, deadlock, shutdown, a transaction left idle, too many clients."""
_ANSWERED, _FAILED, _BROKEN = ExecStatus.PIPELINE_SYNC, ExecStatus.FATAL_ERROR, ConnStatus.BAD


def _storable(text: str) -> str:
    """`text` cannot hold NUL. Only the index has text: events are bytes."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}")


def _insisting(statement: str) -> bytes:
    """The statement in libpq's notation, made to fail, by a division by zero, if it matches no row."""
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
    returning = "" if statement.startswith("select") else " returning 1"
    return f"with matched as ({numbered}{returning}) select 1 / count(*) from matched".encode()


class Line:
    """It is opened when it is needed, and again after it breaks."""

    def __init__(self, parameters: dict[str, Any], location: str, closing: threading.Event, setup: str) -> None:
        self._parameters, self._location, self._closing, self._setup = parameters, location, closing, setup
        self.lock = threading.Lock()
        self.connection: psycopg.Connection[Any] | None = None
        self._prepared: dict[str, bytes] = {}
        self._unanswered = 0
        """How many of the transactions that it sent have yet to be answered."""
        self._sound = False

    def execute(self, statement: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        """Call it only when everything has been answered."""
        if self.connection is None:
            self.connection = psycopg.connect(autocommit=True, **self._parameters)
            self.connection.execute(self._setup)
        self._sound = True
        storable = [_storable(value) if type(value) is str else value for value in values]
        return self.connection.execute(statement.replace("?", "%s"), storable or None)

    def patiently(self, verb: str, attempt: Callable[[], T], patience: float | None = None) -> T:
        """Tries again, on a new connection, after any error that may pass. The caller has the lock."""
        deadline, pause = time.monotonic() + (PATIENCE if patience is None else patience), 0.01
        while True:
            try:
                return attempt()
            except psycopg.Error as error:
                self.close()
                state = error.sqlstate
                passing = state.startswith(_PASSING) if state else isinstance(error, psycopg.OperationalError)
                if not passing or time.monotonic() >= deadline or self._closing.wait(pause := min(pause * 2, 0.5)):
                    cause = str(error).partition("\n")[0].rstrip(".")
                    raise WorkflowRunStorageError(f"Cannot {verb} the journal {self._location}: {cause}.") from None
            except BaseException:
                self.close()  # Which ends its transaction.
                raise

    def send(self, statements: Sequence[Statement]) -> int | None:
        """Sends a transaction that commits only if each statement matches a row.

        If all of it has left the process, it returns the socket on which the answer will come.
        """
        if self.connection is None:
            return None
        wire, prepared = self.connection.pgconn, self._prepared
        try:
            wire.enter_pipeline_mode()
            for text, _ in statements:  # Ahead of the rest, which the server skips after a failure.
                if text not in prepared:
                    prepared[text] = b"atomic %d" % len(prepared)
                    wire.send_prepare(prepared[text], _insisting(text))
            for text, values in statements:
                encoded = [v if v is None or type(v) is bytes else _storable(str(v)).encode() for v in values]
                wire.send_query_prepared(prepared[text], encoded, [type(v) is bytes for v in values])
            wire.pipeline_sync()
            self._unanswered += 1
            return None if wire.flush() else wire.socket
        except psycopg.Error:
            self.close()
            return None

    def confirmed(self, *, wait: bool = True) -> bool | None:
        """Whether all that it sent since the last `execute` has committed. Without `wait`, `None` if it cannot tell."""
        if self.connection and self._unanswered:
            try:
                if not self._hear(self.connection.pgconn, None if wait else 0):
                    return None
            except psycopg.Error:
                self.close()
        return self._sound

    def _hear(self, wire: PGconn, timeout: int | None) -> bool:
        waiting = select.poll()
        while self._unanswered:
            if wire.is_busy():
                waiting.register(wire.socket, select.POLLIN | (select.POLLOUT if wire.flush() else 0))
                if wire.is_busy() and not waiting.poll(timeout):
                    return False
                wire.consume_input()
            elif (result := wire.get_result()) is None:
                if wire.status == _BROKEN:
                    raise psycopg.OperationalError
            elif result.status == _ANSWERED:
                self._unanswered -= 1
            elif result.status == _FAILED:
                if result.error_field(DiagnosticField.SQLSTATE) != b"22012":
                    raise psycopg.OperationalError
                self._sound = False
        wire.exit_pipeline_mode()
        return True

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection, self._unanswered, self._sound = None, 0, False
        self._prepared.clear()
