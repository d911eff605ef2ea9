import contextlib
import json
import sqlite3
import time

import pytest
import trio
from trio_websocket import ConnectionClosed, open_websocket_url

import atomic
from atomic import AtomicError, InvalidInput, workflow
from atomic.serve import frames
from atomic.serve.client_stream import ClientStream
from atomic.serve.endpoint import open_endpoint
from atomic.system.sockets import STAGE_SOCKET
from atomic.testing import ScriptedModel, call
from atomic.values import limits
from tests.limits.support import MiB, after, babble, limit
from tests.support import eventually, finish, mailbox


@workflow
async def asks(ctx):
    await ctx.ui.confirm("Go on?")


@pytest.fixture
async def endpoint(runtime):
    async with open_endpoint(runtime) as opened:
        yield opened


@pytest.fixture
def connect(endpoint):
    headers = [(b"Authorization", f"Bearer {endpoint.token}".encode())]
    return lambda: open_websocket_url(endpoint.url, extra_headers=headers)


def silent_client(endpoint):
    return trio.open_tcp_stream("127.0.0.1", int(endpoint.url.rpartition(":")[2]))


async def first_error(socket, count, method, **params):
    """Its request's number, from 1, and its message."""
    for number in range(1, count + 1):
        await socket.send_message(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
    while "error" not in (reply := json.loads(await socket.get_message())):
        pass
    return reply["id"], reply["error"]["message"]


@limit("An address", "ADDRESS_CHARACTERS")
async def test_a_long_address_is_refused(runtime):
    run = await finish(runtime, asks)
    with pytest.raises(InvalidInput, match="1024 characters"):
        await runtime.send(f"workflow:{run.run_id}/{'*a' * MiB}", "Hello.")


@limit("Unread messages", "UNREAD_MESSAGES")
@pytest.mark.parametrize("to", ["bob", "workflow:k/later"])
async def test_a_full_mailbox_refuses_the_next_sender(to):
    async with atomic.open_runtime(journal=":memory:") as runtime:
        async with mailbox(runtime, "bob", print):
            await finish(runtime, asks, key="k")
        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(send_many, runtime, to)
        with pytest.raises(AtomicError, match="1000 unread"):
            await runtime.send(to, "One more.")


async def send_many(runtime, to):
    for _ in range(100):
        await runtime.send(to, "Hello.")


@limit("A session's groups", "SESSION_GROUPS")
async def test_a_session_joins_only_so_many_groups(runtime):
    async with mailbox(runtime, "ann", print) as ann:
        with pytest.raises(InvalidInput, match="64 groups"):
            for number in range(100):
                await ann.join(f"group-{number}")
        assert len(await ann.groups()) == 64


@limit("The wait for a reply", "REPLY_WAIT_SECONDS")
async def test_a_question_cannot_wait_for_ever(runtime):
    async with mailbox(runtime, "ann", print) as ann, mailbox(runtime, "bob", print):
        with pytest.raises(InvalidInput, match="at most 86400 seconds"):
            await ann.ask("bob", "Well?", timeout=86_401)


@limit("The age", "MESSAGE_AGE_SECONDS")
async def test_a_read_message_that_is_a_week_old_is_removed(runtime, journal):
    async with mailbox(runtime, "bob", print):
        pass
    for text in ("Too old.", "Just kept."):
        await runtime.send("bob", text)
    with contextlib.closing(sqlite3.connect(journal)) as db, db:
        db.execute("UPDATE messages SET at = ? + 3600 * (2 * cursor - 3)", [time.time() - 7 * 86_400])
        db.execute("UPDATE mailboxes SET taken = last")
    async with atomic.open_runtime(journal=journal) as later, mailbox(later, "bob", print):
        pass
    with contextlib.closing(sqlite3.connect(journal)) as db:
        assert db.execute("SELECT cursor FROM messages").fetchall() == [(2,)]


@limit("A request on", "STAGE_SOCKET_REQUEST_BYTES")
async def test_an_endless_request_closes_its_connection_to_a_stage_and_the_stage_goes_on():
    async def reply(request):
        if len(request.messages) == 1:
            return call("bash", command=f"echo ${STAGE_SOCKET}")
        async with await trio.open_unix_socket(request.messages[-1].text.strip()) as stream:
            await babble(stream)
        return "Done."

    @workflow
    async def staged(ctx):
        return (await ctx.task("work", "Go.")).text

    assert (await atomic.run(staged, models=[ScriptedModel(reply)])).unwrap() == "Done."


@limit("A JSON-RPC message", "RPC_MESSAGE_BYTES")
async def test_an_endless_message_closes_its_connection_and_the_runtime_goes_on(runtime):
    run = await finish(runtime, asks)
    async with await trio.open_unix_socket(runtime.host.owner.socket) as stream:
        await babble(stream)
    await runtime.answer(run.run_id, True)
    assert (await runtime.wait(run.run_id)).status == "completed"


@limit("A [websocket]", "WEBSOCKET_FRAME_BYTES")
async def test_a_large_frame_closes_its_connection(connect):
    async with connect() as socket:
        with pytest.raises(ConnectionClosed) as closed:
            await socket.send_message(" " * (MiB + 1))
            await socket.get_message()
    assert closed.value.reason.code == 1009


@limit("Its frames", "WEBSOCKET_FRAMES_PER_SECOND")
async def test_a_client_past_the_rate_is_slowed_down(autojump_clock):
    class Eager:
        async def get_message(self):
            return "{}"

    limited = frames.ServerFrames(Eager(), stream=None)
    for _ in range(3000):
        await limited.receive()
    assert trio.current_time() == pytest.approx(2)


@limit("Its requests", "RPC_OPEN_REQUESTS")
async def test_only_so_many_requests_are_in_progress(runtime, connect):
    @workflow
    async def busy(ctx):
        await ctx.tool("work", trio.sleep_forever)

    async with connect() as socket:
        number, message = await first_error(socket, 257, "workflow.wait", runId=await runtime.start(busy))
    assert number == 257 and "256 requests" in message


@limit("Its subscriptions", "RPC_SUBSCRIPTIONS")
async def test_a_connection_has_only_so_many_subscriptions(connect):
    async with connect() as socket:
        assert "64 subscriptions" in (await first_error(socket, 65, "workflow.observe"))[1]


@limit("The time for which", "WEBSOCKET_STALL_SECONDS")
async def test_a_client_that_stops_reading_is_dropped(autojump_clock):
    near, far = trio.socket.socketpair()
    with near, far, trio.CancelScope() as connection, pytest.raises(trio.BrokenResourceError):
        await ClientStream(trio.SocketStream(near), connection).send_all(bytes(8 * MiB))
    assert connection.cancel_called and trio.current_time() == 60


@limit("Its handshake", "WEBSOCKET_HANDSHAKE_SECONDS")
async def test_a_client_that_never_shakes_hands_is_dropped(mock_clock, endpoint):
    async with await silent_client(endpoint) as client:
        assert await after(10, mock_clock, lambda: endpoint._connections, client.receive_some()) == b""


@limit("Websocket connections", "WEBSOCKET_CONNECTIONS")
async def test_one_connection_too_many_is_closed_and_the_others_go_on(endpoint, connect, lower):
    lower(2)
    async with connect() as first, connect():
        async with await silent_client(endpoint) as third:
            with trio.fail_after(limits.WEBSOCKET_HANDSHAKE_SECONDS / 2):
                assert await third.receive_some() == b""
        await first.ping()


async def outlives_an_outage(journal, begin, end, effects):
    """The run stops with the journal's name, and then resumes whole."""

    @workflow
    async def outage(ctx):
        await ctx.tool("before", effects.append, "before")
        await ctx.tool("outage", lambda: len(effects) == 1 and effects.append("outage") is begin())

    async with atomic.open_runtime(journal=journal) as runtime:
        run_id = await runtime.start(outage)
        with pytest.raises(atomic.WorkflowRunStorageError, match=r"runs.sqlite|postgresql://"):
            await runtime.wait(run_id)
        end()
        await eventually(runtime.interrupted)
        await runtime.resume(run_id)
        return ((await runtime.wait(run_id)).status, effects) == ("completed", ["before", "outage"])


@limit("The wait for a locked", "SQLITE_LOCK_SECONDS")
async def test_a_lock_that_is_never_lifted_stops_the_run_and_it_can_be_resumed(journal, lower, effects):
    other = sqlite3.connect(journal, isolation_level=None, check_same_thread=False)

    def lock():
        other.execute("begin immediate")
        lower(0)

    assert await outlives_an_outage(journal, lock, lambda: (lower(60), other.close()), effects)


@limit("The wait for PostgreSQL", "POSTGRES_OUTAGE_SECONDS")
async def test_a_server_that_stays_away_stops_the_run_and_it_can_be_resumed(counterpart, lower, effects):
    from tests.postgres.server import Server

    with Server(counterpart("postgres/bin"), "-c", "fsync=off") as server:
        away, back = lambda: (lower(0), server.crash()), lambda: (lower(60), server.start())
        assert await outlives_an_outage(server.url, away, back, effects)


@limit("Silence from PostgreSQL", "POSTGRES_SILENCE_SECONDS")
def test_a_server_that_says_nothing_is_given_up(counterpart, lower, monkeypatch):
    import psycopg

    from atomic.journal.postgres import PostgresStore
    from tests.postgres.server import Server

    with (
        Server(counterpart("postgres/bin"), "-c", "fsync=off") as server,
        contextlib.closing(PostgresStore(server.url)) as store,
        psycopg.connect(server.url) as other,
    ):
        other.execute("lock table atomic.runs")
        lower(0.1)
        monkeypatch.setattr("atomic.values.limits.POSTGRES_OUTAGE_SECONDS", 0)
        with pytest.raises(atomic.WorkflowRunStorageError, match="has not answered"):
            store.count("any")
