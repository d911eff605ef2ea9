"""Processes, servers and connections that stop half way."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import trio

import atomic
from atomic.journal.postgres import PostgresStore, commits, connection
from atomic.journal.store import EVENTS, Busy, Lease, Write
from atomic.testing.conformance import commit, create, creation, new_owner, taken
from atomic.values import limits
from tests.support import eventually, is_running, until


def soon(work, *args):
    """Its result, or a failure where it would hang."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work, *args).result(30)
    finally:
        pool.shutdown(wait=False)


def finish(store, write, *, sync):
    try:
        return store.write([write], sync=sync, wait=False)
    except Busy as busy:
        return busy.resume(True)


def test_an_owner_that_was_replaced_while_its_answer_lay_unread_starts_nothing(postgres, store, network, remote):
    lease = create(remote)
    network.flowing.clear()
    with pytest.raises(Busy) as frozen:
        remote.write([Write(lease, [(EVENTS, b"1")])], sync=True, wait=False)
    network.flowing.set()
    until(lambda: store.count(lease.run_id) == 2)
    postgres.sql("update atomic.runs set fence = fence + 1")
    time.sleep(commits.LEASE_PROOF_SECONDS)
    assert frozen.value.resume(True) == {}
    assert finish(remote, Write(lease, [(EVENTS, b"2")]), sync=False) == {lease.run_id: "displaced"}


def test_a_crash_of_the_server_does_not_give_a_run_back_to_the_owner_that_let_it_go(postgres, store, remote):
    lease = create(remote)
    assert remote.write([Write(lease, release=b"")], sync=False, wait=True) == {}
    postgres.crash()
    postgres.start()
    assert not store.post("letter", lease.run_id, lease.owner, b"1")  # It would keep the release from being made again.


def test_closing_just_after_a_restart_of_the_server_loses_nothing_and_ends_the_lease(postgres, store, remote):
    lease = create(remote)
    assert remote.write([Write(lease, [(EVENTS, b"1")])], sync=False, wait=True) == {}
    postgres.crash()
    postgres.start()
    remote.close()
    assert (store.read(lease.run_id), taken(store)) == ([b"0", b"1"], [lease.run_id])


@pytest.mark.parametrize("way", ["claim", "take"])
def test_an_owner_that_freezes_half_way_through_sending_a_commit_keeps_no_run(journal, network, way):
    with (
        contextlib.closing(PostgresStore(network.url, 0.4)) as frozen,
        contextlib.closing(PostgresStore(journal, 0.4)) as other,
    ):
        lease = create(frozen)
        network.stall = b"half way"
        with pytest.raises(Busy) as sent:
            frozen.write([Write(lease, [(EVENTS, b"1"), (EVENTS, b"half way")])], sync=True, wait=False)
        until(lambda: network.stalled)
        network.flowing.clear()
        try:
            if way == "claim":
                until(lambda: isinstance(soon(other.claim, lease.run_id, new_owner()), Lease))
            else:
                other.enlist(new_owner(), "/p")
                until(lambda: taken(other) == [lease.run_id], 30)
        finally:
            network.stalled[0].shutdown(socket.SHUT_RDWR)
            network.flowing.set()
        assert (sent.value.resume(True), other.read(lease.run_id)) == ({lease.run_id: "displaced"}, [b"0"])


def test_a_commit_does_not_wait_for_its_own_lost_connection(network, remote):
    lease, rows = create(remote), [b"0", b"1", b"half way"]
    network.stall = b"half way"
    with pytest.raises(Busy) as sent:
        remote.write([Write(lease, [(EVENTS, body) for body in rows[1:]])], sync=True, wait=False)
    until(lambda: network.stalled)[0].shutdown(socket.SHUT_RDWR)  # The server is not told.
    try:
        assert (soon(sent.value.resume, True), remote.read(lease.run_id)) == ({}, rows)
    finally:
        network.close()


def test_a_lease_is_renewed_while_a_new_runs_commit_is_half_sent(postgres, network):
    with contextlib.closing(PostgresStore(network.url, 0.4)) as store:
        (write := creation(create(store).owner)).rows.append((EVENTS, b"half way"))
        network.stall = b"half way"
        with pytest.raises(Busy) as sent:
            store.write([write], sync=True, wait=False)
        until(lambda: network.stalled)
        [(before,)] = postgres.sql("select expires from atomic.owners")
        try:
            until(lambda: postgres.sql(f"select 1 from atomic.owners where expires > {before} + 0.3"), 30)
        finally:
            network.stalled[0].shutdown(socket.SHUT_RDWR)
        assert (sent.value.resume(True), store.read(write.lease.run_id)) == ({}, [b"0", b"half way"])


def test_a_lease_is_renewed_while_a_start_that_was_sent_ahead_waits_for_a_lock(postgres, journal, monkeypatch):
    monkeypatch.setattr(commits, "LEASE_PROOF_SECONDS", 600)
    with contextlib.closing(PostgresStore(journal, 0.4)) as store, psycopg.connect(journal) as other:
        commit(store, Write(lease := create(store), [(EVENTS, b"1")]))
        other.execute("select from atomic.runs for update")
        assert store.write([Write(lease, [(EVENTS, b"2")])], sync=False, wait=False) == {}
        [(before,)] = postgres.sql("select expires from atomic.owners")
        until(lambda: postgres.sql(f"select 1 from atomic.owners where expires > {before} + 0.3"), 30)


def test_first_writes_from_several_threads_start_one_keeper(journal, monkeypatch):
    start, others = threading.Thread.start, []

    def slowly(thread):
        if thread.name == "atomic-lease" and not others:
            others.append(pool.submit(create, store))
            with contextlib.suppress(TimeoutError):
                others[0].result(0.3)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", slowly)
    with contextlib.closing(PostgresStore(journal)) as store, ThreadPoolExecutor(1) as pool:
        assert create(store) != others[0].result()


def test_a_server_that_goes_silent_stops_the_run_and_lets_the_process_leave(network, monkeypatch):
    monkeypatch.setattr("atomic.actors.journal_writer.ANSWER_WAIT_SECONDS", 0.1)

    async def freeze():
        for name in ("POSTGRES_OUTAGE_SECONDS", "POSTGRES_SILENCE_SECONDS"):
            monkeypatch.setattr(limits, name, 0.1)
        monkeypatch.setattr(connection, "CLOSING_SILENCE_SECONDS", 0.1)
        network.freeze()

    @atomic.workflow
    async def silent(ctx):
        await ctx.map(lambda _: ctx.tool("step", str), range(5), 1)
        await ctx.tool("freeze", freeze)

    with pytest.raises(atomic.WorkflowRunStorageError, match="Cannot write to the journal"):
        soon(lambda: atomic.run_sync(silent, journal=network.url))


async def test_an_owner_that_was_cut_off_stops_a_long_step_once_it_learns_that_the_run_was_taken(journal, network):
    began, stopped = trio.Event(), trio.Event()

    async def work():
        try:
            began.set()
            await trio.sleep_forever()
        finally:
            stopped.set()

    @atomic.workflow
    async def long(ctx):
        await ctx.tool("work", work)

    async with atomic.open_runtime(journal=network.url, settings={"workflows": {"leaseSeconds": 0.4}}) as runtime:
        run_id = await runtime.start(long)
        await began.wait()
        network.flowing.clear()
        try:
            with contextlib.closing(PostgresStore(journal, 0.4)) as other:
                await eventually(lambda: isinstance(other.claim(run_id, new_owner()), Lease))
        finally:
            network.flowing.set()
        await eventually(stopped.is_set)


def process_state(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout[:1]


@pytest.mark.parametrize("is_taken", [False, True])
async def test_a_command_is_frozen_while_its_owner_is_cut_off_and_goes_on_only_if_the_run_is_still_its_own(
    journal, network, project, is_taken
):
    os.mkfifo(project / "go")

    @atomic.workflow
    async def deploys(ctx):
        await ctx.shell("deploy", "exec 3<>go; echo $$ >pid; read <&3; touch deployed")

    async with atomic.open_runtime(journal=network.url, settings={"workflows": {"leaseSeconds": 0.4}}) as runtime:
        run_id = await runtime.start(deploys)
        pid = int(await eventually(lambda: (project / "pid").exists() and (project / "pid").read_text()))
        network.flowing.clear()
        try:
            if is_taken:
                with contextlib.closing(PostgresStore(journal, 0.4)) as other:
                    await eventually(lambda: isinstance(other.claim(run_id, new_owner()), Lease))
            await eventually(lambda: process_state(pid) == "T")
            (project / "go").write_text("\n")
        finally:
            network.flowing.set()
        if is_taken:
            await eventually(lambda: not is_running(pid) and not runtime.host.has(run_id))
        else:
            assert (await runtime.wait(run_id)).status == "completed"
    assert (project / "deployed").exists() != is_taken
