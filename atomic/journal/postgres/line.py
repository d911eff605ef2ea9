"""A connection to PostgreSQL, which can also send a whole transaction in one round trip."""

import contextlib
import itertools
import re
import select
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus

from atomic.journal.leases import Statement
from atomic.values import limits
from atomic.values.errors import WorkflowRunStorageError

T = TypeVar("T")

CLOCK = "date_part('epoch', statement_timestamp())"
LAST_SILENCE = 2.0
"""Seconds without a byte after which a connection is given up: while the store is open, and once it is closing."""

_PASSING = ("08", "40", "57P", "25P03", "53300")
"""Error classes that a retry can cure: connection, deadlock, shutdown, a transaction left idle, too many clients."""
_ANSWERED, _FAILED, _BROKEN = ExecStatus.PIPELINE_SYNC, ExecStatus.FATAL_ERROR, ConnStatus.BAD
_NO_MATCH = b"22012"
_END_SESSION = (
    "select pg_terminate_backend(pid) from pg_stat_activity"
    " where pid = %s and pid <> pg_backend_pid() and application_name = current_setting('application_name')"
)
_SHARED_SESSIONS = (
    "its address is a pooler in transaction or statement mode, which shares each session between clients. "
    "Connect to PostgreSQL directly, or through a pool in session mode (in PgBouncer, pool_mode = session)"
)


def _storable(text: str) -> str:
    """`text` cannot hold NUL. Only the index has text: events are bytes."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}")


def _insisting(statement: str) -> bytes:
    """The statement in libpq's notation, made to fail, by a division by zero, if it matches no row."""
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
    returning = "" if statement.startswith("select") else " returning 1"
    return f"with matched as ({numbered}{returning}) select 1 / count(*) from matched".encode()


class _Connection(psycopg.Connection[Any]):
    """It does not wait for ever for a frozen server, whose machine still answers TCP's keepalives."""

    closing: threading.Event

    def check_silence(self, since: float) -> None:
        if time.monotonic() - since > (
            limit := LAST_SILENCE if self.closing.is_set() else limits.POSTGRES_SILENCE_SECONDS
        ):
            raise psycopg.OperationalError(f"the server has not answered for {limit:g} seconds")

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **options: Any) -> T:
        def watched() -> Generator[Any, Any, T]:
            heard = time.monotonic()
            try:
                wanted = next(gen)
                while True:
                    if ready := (yield wanted):
                        heard = time.monotonic()
                    self.check_silence(heard)
                    wanted = gen.send(ready)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]

        return super().wait(watched(), *args, **options)


def _server_process(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("select pg_backend_pid()", prepare=False).fetchall()[0][0])


def _shares_sessions(connection: _Connection, parameters: dict[str, Any]) -> bool:
    """Whether a pooler lends the connection's session to other clients. Finding out changes nothing in any session.

    A pooler makes up the process id that it gives at login. Behind one, two clients ask in turn which process serves
    them. If the pool lends its latest idle session, they get the same. If it rotates them, one client gets several.
    """
    if _server_process(connection) == connection.info.backend_pid:
        return False
    with _Connection.connect(autocommit=True, **parameters) as other:
        other.closing = connection.closing
        ours, theirs = set(), set()
        for _ in range(4):
            ours |= {_server_process(connection), _server_process(connection)}
            theirs |= {_server_process(other), _server_process(other)}
    return len(ours) > 1 or len(theirs) > 1 or ours == theirs


class Line:
    """It is opened when it is needed, and again after it breaks."""

    def __init__(self, parameters: dict[str, Any], location: str, closing: threading.Event, setup: str) -> None:
        self._parameters, self._location, self._closing, self._setup = parameters, location, closing, setup
        self.lock = threading.Lock()
        self.connection: _Connection | None = None
        self._session = 0
        """The server's process for the latest connection."""
        self._prepared: dict[str, bytes] = {}
        self._unanswered = 0
        """How many of the transactions that it sent have yet to be answered."""
        self._sound = False

    def execute(self, statement: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        """Call it only when everything has been answered."""
        connection = self.connection or self._connect()
        self._sound = True
        storable = [_storable(value) if type(value) is str else value for value in values]
        return connection.execute(statement.replace("?", "%s"), storable or None)

    def open_first(self) -> None:
        """Open a store's first connection. Settings, locks and `listen` need a session that no other client gets."""
        self._connect(check_pooler=True)

    def _connect(self, *, check_pooler: bool = False) -> _Connection:
        self.connection = connection = _Connection.connect(autocommit=True, **self._parameters)
        connection.closing = self._closing
        if check_pooler and _shares_sessions(connection, self._parameters):
            raise psycopg.DatabaseError(_SHARED_SESSIONS)
        connection.execute(self._setup)
        if self._session:  # The server may not know that it is lost, and would then keep its locks for hours.
            with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
                connection.execute(_END_SESSION, [self._session])
        self._session = connection.info.backend_pid
        return connection

    def patiently(self, verb: str, attempt: Callable[[], T], patience: float | None = None) -> T:
        """Tries again, on a new connection, after any error that may pass. The caller has the lock.

        A store that is closing tries only one new connection.
        """
        deadline, pause = time.monotonic() + (limits.POSTGRES_OUTAGE_SECONDS if patience is None else patience), 0.01
        while True:
            fresh = self.connection is None
            try:
                return attempt()
            except psycopg.Error as error:
                self.close()
                state = error.sqlstate
                passing = state.startswith(_PASSING) if state else isinstance(error, psycopg.OperationalError)
                pause = min(pause * 2, 0.5)
                if not passing or time.monotonic() >= deadline or (fresh and self._closing.wait(pause)):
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
                if not self._hear(self.connection, wait):
                    return None
            except psycopg.Error:
                self.close()
        return self._sound

    def _hear(self, connection: _Connection, wait: bool) -> bool:
        wire, waiting, heard = connection.pgconn, select.poll(), time.monotonic()
        while self._unanswered:
            if wire.is_busy():
                waiting.register(wire.socket, select.POLLIN | (select.POLLOUT if wire.flush() else 0))
                if not wire.is_busy() or waiting.poll(100 if wait else 0):  # Flushing reads too.
                    wire.consume_input()
                    heard = time.monotonic()
                elif wait:
                    connection.check_silence(heard)
                else:
                    return False
            elif (result := wire.get_result()) is None:
                if wire.status == _BROKEN:
                    raise psycopg.OperationalError
            elif result.status == _ANSWERED:
                self._unanswered -= 1
            elif result.status == _FAILED:
                if result.error_field(DiagnosticField.SQLSTATE) != _NO_MATCH:
                    raise psycopg.OperationalError
                self._sound = False
        wire.exit_pipeline_mode()
        return True

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection, self._unanswered, self._sound = None, 0, False
        self._prepared.clear()
