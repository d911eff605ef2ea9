"""The journal behind a real PgBouncer."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

import atomic
from atomic.journal.postgres import PostgresStore
from tests.postgres.server import PASSWORD
from tests.support import finish, until

SESSION = "select current_setting('search_path'), current_setting('enable_seqscan'), current_setting('jit')"


@contextlib.contextmanager
def pooler(program, postgres, mode, round_robin=0):
    """Yields the URL of a private PgBouncer in front of the server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = postgres.url_at(port)

    def is_up():
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"atomic" "{PASSWORD}"\n')
        Path(folder, "pool.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = users\npool_mode = {mode}\nserver_round_robin = {round_robin}\n"
        )
        user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
        command = [program.resolve(), "pool.ini"]
        with subprocess.Popen(command, cwd=folder, env={}, user=user, stderr=subprocess.DEVNULL) as process:
            try:
                until(is_up)
                yield url
            finally:
                process.kill()


def settings_of_three_sessions(url):
    """Each transaction holds a session of the pool until all three have one."""
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(psycopg.connect(url)).execute(SESSION).fetchone() for _ in range(3)]


@pytest.mark.parametrize("round_robin", [0, 1])
def test_transaction_mode_is_refused_and_other_clients_inherit_nothing(counterpart, postgres, round_robin):
    with pooler(counterpart("pgbouncer/pgbouncer"), postgres, "transaction", round_robin) as url:
        before = settings_of_three_sessions(url)
        with pytest.raises(atomic.WorkflowRunStorageError, match=r"transaction or statement mode.*pool_mode = session"):
            PostgresStore(url)
        assert settings_of_three_sessions(url) == before


def test_statement_mode_is_refused(counterpart, postgres):
    with (
        pooler(counterpart("pgbouncer/pgbouncer"), postgres, "statement") as url,
        pytest.raises(atomic.WorkflowRunStorageError, match="statement mode"),
    ):
        PostgresStore(url)


async def test_session_mode_works(counterpart, postgres, journal):
    @atomic.workflow
    async def flow(ctx):
        return await ctx.tool("add", sum, [1, 2])

    with pooler(counterpart("pgbouncer/pgbouncer"), postgres, "session") as url:
        async with atomic.open_runtime(journal=url) as runtime:
            assert (await finish(runtime, flow)).result == 3
