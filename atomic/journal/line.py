"""A connection to PostgreSQL, which can also send a whole transaction in one round trip."""

import itertools
import re
import select
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, PipelineStatus

from atomic.journal.leases import Statement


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

    def __init__(self, parameters: dict[str, Any], setup: str) -> None:
        self._parameters, self._setup = parameters, setup
        self.lock = threading.Lock()
        self.connection: psycopg.Connection[Any] | None = None
        self._prepared: dict[str, bytes] = {}
        self._committed = False

    def execute(self, statement: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        if self.connection is None:
            self.connection = psycopg.connect(autocommit=True, **self._parameters)
            self.connection.execute(self._setup)
        storable = [_storable(value) if type(value) is str else value for value in values]
        return self.connection.execute(statement.replace("?", "%s"), storable or None)

    def send(self, statements: Sequence[Statement]) -> None:
        """Starts a transaction that commits only if every statement matches a row. Follow it with `outcome`."""
        if self.connection is None:
            return
        wire, self._committed = self.connection.pgconn, True
        try:
            wire.enter_pipeline_mode()
            self._prepare({text for text, _ in statements} - self._prepared.keys())
            for text, values in statements:
                encoded = [v if v is None or type(v) is bytes else _storable(str(v)).encode() for v in values]
                wire.send_query_prepared(self._prepared[text], encoded, [type(v) is bytes for v in values])
            wire.pipeline_sync()
        except psycopg.Error:
            self.close()

    def _prepare(self, statements: Iterable[str]) -> None:
        """Ahead of the rest, which the server skips after a failure."""
        assert self.connection
        for text in statements:
            name = self._prepared[text] = b"atomic %d" % len(self._prepared)
            self.connection.pgconn.send_prepare(name, _insisting(text))

    def outcome(self, seconds: float | None = None) -> bool | None:
        """Whether the server confirmed what was sent, or `None` if it has not answered within the time."""
        if self.connection is None:
            return False
        wire, deadline = self.connection.pgconn, seconds and time.monotonic() + seconds
        try:
            while wire.pipeline_status != PipelineStatus.OFF:
                if wire.is_busy():
                    waiting = select.poll()
                    waiting.register(wire.socket, select.POLLIN | (select.POLLOUT if wire.flush() else 0))
                    if wire.is_busy() and not waiting.poll(deadline and max(0, deadline - time.monotonic()) * 1000):
                        return None
                    wire.consume_input()
                elif result := wire.get_result():
                    self._take(result)
                elif self.connection.closed:
                    raise psycopg.OperationalError
        except psycopg.Error:
            self.close()
            return False
        return self._committed

    def _take(self, result: psycopg.pq.abc.PGresult) -> None:
        assert self.connection
        if result.status == ExecStatus.PIPELINE_SYNC:
            self.connection.pgconn.exit_pipeline_mode()
        elif result.status == ExecStatus.FATAL_ERROR:
            if result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) != b"22012":
                raise psycopg.OperationalError
            self._committed = False

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None
        self._prepared.clear()
