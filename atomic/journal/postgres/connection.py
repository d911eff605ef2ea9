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
CLOSING_SILENCE_SECONDS = 2.0
"""The time without a byte after which a closing store gives up a connection. An open one waits much longer."""

_TRANSIENT_STATES = ("08", "40", "57P", "25P03", "53300")
"""Error classes that a retry can cure: connection, deadlock, shutdown, a transaction left idle, too many clients."""
_ANSWERED = ExecStatus.PIPELINE_SYNC
_FAILED = ExecStatus.FATAL_ERROR
_BROKEN = ConnStatus.BAD
_NO_MATCH = b"22012"
"""Division by zero, which `_requiring_a_match` uses."""
_END_SESSION = (
    "select pg_terminate_backend(pid) from pg_stat_activity"
    " where pid = %s and pid <> pg_backend_pid() and application_name = current_setting('application_name')"
)
_SHARED_SESSIONS = (
    "its address is a pooler in transaction or statement mode, which shares each session between clients. "
    "Connect to PostgreSQL directly, or through a pool in session mode (in PgBouncer, pool_mode = session)"
)


def _storable(text: str) -> str:
    """Replace NUL, which PostgreSQL's `text` cannot hold. Only the index has text: events are bytes."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}")


def _requiring_a_match(statement: str) -> bytes:
    """Return the statement in libpq's notation, made to fail, by a division by zero, if it matches no row."""
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
    returning = "" if statement.startswith("select") else " returning 1"
    return f"with matched as ({numbered}{returning}) select 1 / count(*) from matched".encode()


class _WatchedConnection(psycopg.Connection[Any]):
    """A connection that does not wait for ever for a frozen server, whose machine still answers TCP's keepalives."""

    closing: threading.Event

    def check_silence(self, since: float) -> None:
        """Raise an error if the server, last heard at this time, has been silent for too long."""
        limit = CLOSING_SILENCE_SECONDS if self.closing.is_set() else limits.POSTGRES_SILENCE_SECONDS
        if time.monotonic() - since > limit:
            raise psycopg.OperationalError(f"the server has not answered for {limit:g} seconds")

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **options: Any) -> T:
        def watched() -> Generator[Any, Any, T]:
            heard = time.monotonic()
            try:
                wanted = next(gen)
                while True:
                    ready = yield wanted
                    if ready:
                        heard = time.monotonic()
                    self.check_silence(heard)
                    wanted = gen.send(ready)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]

        return super().wait(watched(), *args, **options)


def _is_transient(error: psycopg.Error) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith(_TRANSIENT_STATES)
    return isinstance(error, psycopg.OperationalError)


def _server_process(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("select pg_backend_pid()", prepare=False).fetchall()[0][0])


def _shares_sessions(connection: _WatchedConnection, parameters: dict[str, Any]) -> bool:
    """Return whether a pooler lends the connection's session to other clients. This changes nothing in any session.

    A pooler makes up the process id that it gives at login. Behind one, two clients ask in turn which process serves
    them. If the pool lends its latest idle session, they get the same. If it rotates them, one client gets several.
    """
    if _server_process(connection) == connection.info.backend_pid:
        return False
    with _WatchedConnection.connect(autocommit=True, **parameters) as other:
        other.closing = connection.closing
        ours = set()
        theirs = set()
        for _ in range(4):
            ours |= {_server_process(connection), _server_process(connection)}
            theirs |= {_server_process(other), _server_process(other)}
    return len(ours) > 1 or len(theirs) > 1 or ours == theirs


class PipelinedConnection:
    """A connection that is opened when it is needed, and again after it breaks. Hold `lock` to use it."""

    def __init__(self, parameters: dict[str, Any], location: str, closing: threading.Event, setup: str) -> None:
        self._parameters = parameters
        self._location = location
        self._closing = closing
        self._setup = setup
        self.lock = threading.Lock()
        self.connection: _WatchedConnection | None = None
        self._session = 0
        """The server's process for the latest connection."""
        self._prepared: dict[str, bytes] = {}
        self._unanswered = 0
        """How many of the transactions that it sent have yet to be answered."""
        self._all_committed = False

    def execute(self, statement: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        """Execute one statement, and wait for its result. All that `send` has sent must have been answered."""
        connection = self.connection or self._connect()
        self._all_committed = True
        storable = [_storable(value) if type(value) is str else value for value in values]
        return connection.execute(statement.replace("?", "%s"), storable or None)

    def open_first(self) -> None:
        """Open a store's first connection. Settings, locks and `listen` need a session that no other client gets."""
        self._connect(check_pooler=True)

    def _connect(self, *, check_pooler: bool = False) -> _WatchedConnection:
        self.connection = connection = _WatchedConnection.connect(autocommit=True, **self._parameters)
        connection.closing = self._closing
        if check_pooler and _shares_sessions(connection, self._parameters):
            raise psycopg.DatabaseError(_SHARED_SESSIONS)
        connection.execute(self._setup)
        if self._session:  # The server may not know that it is lost, and would then keep its locks for hours.
            with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
                connection.execute(_END_SESSION, [self._session])
        self._session = connection.info.backend_pid
        return connection

    def with_retries(self, verb: str, attempt: Callable[[], T], seconds: float | None = None) -> T:
        """Call `attempt`, and again on a new connection after any error that may pass, for up to `seconds`.

        The caller has the lock. A store that is closing tries only one new connection.
        """
        deadline = time.monotonic() + (limits.POSTGRES_OUTAGE_SECONDS if seconds is None else seconds)
        pause = 0.01
        while True:
            fresh = self.connection is None
            try:
                return attempt()
            except psycopg.Error as error:
                self.close()
                pause = min(pause * 2, 0.5)
                if not _is_transient(error) or time.monotonic() >= deadline or (fresh and self._closing.wait(pause)):
                    cause = str(error).partition("\n")[0].rstrip(".")
                    raise WorkflowRunStorageError(f"Cannot {verb} the journal {self._location}: {cause}.") from None
            except BaseException:
                self.close()  # Which ends its transaction.
                raise

    def send(self, statements: Sequence[Statement]) -> int | None:
        """Send a transaction that commits only if each statement matches a row.

        Returns the socket on which the answer will come, if all of the transaction has left the process.
        """
        if self.connection is None:
            return None
        libpq = self.connection.pgconn
        prepared = self._prepared
        try:
            libpq.enter_pipeline_mode()
            for text, _ in statements:  # Ahead of the rest, which the server skips after a failure.
                if text not in prepared:
                    prepared[text] = b"atomic %d" % len(prepared)
                    libpq.send_prepare(prepared[text], _requiring_a_match(text))
            for text, values in statements:
                encoded = [v if v is None or type(v) is bytes else _storable(str(v)).encode() for v in values]
                libpq.send_query_prepared(prepared[text], encoded, [type(v) is bytes for v in values])
            libpq.pipeline_sync()
            self._unanswered += 1
            return None if libpq.flush() else libpq.socket
        except psycopg.Error:
            self.close()
            return None

    def confirmed(self, *, wait: bool = True) -> bool | None:
        """Return whether all that was sent since the last `execute` has committed, or `None` if that needs a wait."""
        if self.connection and self._unanswered:
            try:
                if not self._read_answers(self.connection, wait):
                    return None
            except psycopg.Error:
                self.close()
        return self._all_committed

    def _read_answers(self, connection: _WatchedConnection, wait: bool) -> bool:
        """Read the answers to what was sent, and return whether all have come."""
        libpq = connection.pgconn
        waiting = select.poll()
        heard = time.monotonic()
        while self._unanswered:
            if libpq.is_busy():
                waiting.register(libpq.socket, select.POLLIN | (select.POLLOUT if libpq.flush() else 0))
                if not libpq.is_busy() or waiting.poll(100 if wait else 0):  # Flushing reads too.
                    libpq.consume_input()
                    heard = time.monotonic()
                elif wait:
                    connection.check_silence(heard)
                else:
                    return False
                continue
            result = libpq.get_result()
            if result is None:
                if libpq.status == _BROKEN:
                    raise psycopg.OperationalError
            elif result.status == _ANSWERED:
                self._unanswered -= 1
            elif result.status == _FAILED:
                if result.error_field(DiagnosticField.SQLSTATE) != _NO_MATCH:
                    raise psycopg.OperationalError
                self._all_committed = False
        libpq.exit_pipeline_mode()
        return True

    def close(self) -> None:
        """Close the connection, which ends its transaction. The next use opens a new one."""
        if self.connection:
            self.connection.close()
        self.connection = None
        self._unanswered = 0
        self._all_committed = False
        self._prepared.clear()
