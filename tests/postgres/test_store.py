import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psycopg
import pytest

import atomic
from atomic.journal.postgres import PostgresStore, commits
from atomic.journal.store import EVENTS, Busy, Lease, Write
from atomic.testing import ScriptedModel, call
from atomic.testing.conformance import StoreConformance, commit, create, new_owner, taken
from atomic.values import limits
from tests.postgres.server import PASSWORD
from tests.support import eventually, file_effects, until, write_workflow


class TestPostgres(StoreConformance):
    @pytest.fixture
    def connect(self, journal):
        return lambda: PostgresStore(journal)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_commit_that_is_cut_off_is_applied_once(network, remote, lost):
    network.drop = lost
    lease = create(remote, key="k", release=b"")
    network.drop = lost
    lease = remote.claim(lease.run_id, new_owner())
    network.drop = lost
    assert commit(remote, Write(lease, [(EVENTS, b"1")])) == {}
    assert (network.drop, lease.fence, remote.read(lease.run_id)) == (None, 2, [b"0", b"1"])


@pytest.mark.parametrize("lost", [False, True])
def test_a_crash_of_the_server_takes_back_no_commit_of_a_live_owner(postgres, store, lost):
    lease, rows = create(store), [b"%d" % number for number in range(4)]
    for body in rows[1:3]:
        assert store.write([Write(lease, [(EVENTS, body)])], sync=False, wait=True) == {}
    if lost:  # Whether an unsynced commit outlasts a crash is chance, so this takes the last one back.
        postgres.sql("delete from atomic.events where body = '2'; update atomic.receipts set number = number - 1")
    postgres.crash()
    postgres.start()
    assert commit(store, Write(lease, [(EVENTS, rows[3])])) == {}
    assert store.read(lease.run_id) == rows


@pytest.mark.parametrize("trouble", [None, "takeover", "request"])
def test_a_start_that_is_sent_ahead_lands_before_the_result_or_not_at_all(
    postgres, network, remote, monkeypatch, trouble
):
    monkeypatch.setattr(commits, "LEASE_PROOF_SECONDS", 600)
    lease = create(remote)
    commit(remote, Write(lease, [(EVENTS, b"1")]))
    if trouble == "takeover":
        postgres.sql("update atomic.runs set fence = fence + 1")
    network.drop = trouble
    assert remote.write([Write(lease, [(EVENTS, b"2")])], sync=False, wait=False) == {}
    refused = commit(remote, Write(lease, [(EVENTS, b"3")]))
    kept = b"01" if trouble == "takeover" else b"0123"
    assert (bool(refused), b"".join(remote.read(lease.run_id))) == (trouble == "takeover", kept)


def test_a_start_waits_for_its_answer_unless_the_lease_was_just_seen_to_hold(postgres, store, monkeypatch):
    lease = create(store)
    commit(store, Write(lease, [(EVENTS, b"1")]))
    monkeypatch.setattr(commits, "LEASE_PROOF_SECONDS", 0)
    postgres.sql("update atomic.runs set fence = fence + 1")
    with pytest.raises(Busy) as busy:
        store.write([Write(lease, [(EVENTS, b"2")])], sync=False, wait=False)
    assert busy.value.resume(True) == {lease.run_id: "displaced"}


def test_a_write_on_the_event_loop_does_not_wait_for_a_lock(store, journal):
    lease = create(store)
    with psycopg.connect(journal) as other:
        other.execute("select from atomic.runs for update")
        with pytest.raises(Busy) as busy:
            store.write([Write(lease, [(EVENTS, b"1")])], sync=True, wait=False)
    assert (busy.value.resume(True), store.read(lease.run_id)) == ({}, [b"0", b"1"])


def test_a_lease_is_renewed_while_a_write_waits_for_a_blocked_event_loop(postgres, journal):
    with contextlib.closing(PostgresStore(journal, 0.4)) as store:
        lease = create(store)
        with psycopg.connect(journal) as other:
            other.execute("select from atomic.runs for update")
            with pytest.raises(Busy) as busy:
                store.write([Write(lease, [(EVENTS, b"1")])], sync=True, wait=False)
        [(before,)] = postgres.sql("select expires from atomic.owners")
        until(lambda: postgres.sql(f"select 1 from atomic.owners where expires > {before} + 0.01"))
        assert busy.value.resume(True) == {}


def test_a_claim_that_failed_and_yet_committed_does_not_keep_its_run(network, remote, store, monkeypatch):
    run_id = create(store, release=b"").run_id
    monkeypatch.setattr(limits, "POSTGRES_OUTAGE_SECONDS", 0)
    network.drop = "reply"
    with pytest.raises(atomic.WorkflowRunStorageError):
        remote.claim(run_id, owner := new_owner())
    assert store.claim(run_id, new_owner()) == owner
    remote.enlist(owner, None)  # Any transaction will do, such as the next renewal.
    assert isinstance(store.claim(run_id, new_owner()), Lease)


def test_a_lost_lease_refuses_only_its_own_rows_of_a_shared_commit(postgres, store):
    lost, kept = create(store), create(store)
    postgres.sql(f"update atomic.runs set fence = fence + 1 where run_id = '{lost.run_id}'")
    rows = [(EVENTS, b"%d" % number) for number in range(1, 50)]
    assert commit(store, Write(lost, rows), Write(kept, rows)) == {lost.run_id: "displaced"}
    assert (store.count(lost.run_id), store.read(kept.run_id)[1:]) == (1, [body for _, body in rows])


def test_many_can_open_a_journal_that_does_not_exist_yet(postgres, journal):
    postgres.sql("drop schema if exists atomic cascade")
    with ThreadPoolExecutor(8) as pool:
        stores = list(pool.map(PostgresStore, [journal] * 8))
    assert [store.list_runs(None, None, 1) for store in stores] == [[]] * 8
    for store in stores:
        store.close()


def test_a_locked_run_does_not_hold_up_the_queue(store, journal):
    locked, free = (create(store, release=b"").run_id for _ in range(2))
    with psycopg.connect(journal) as other:
        other.execute("select from atomic.runs where run_id = %s for update", [locked])
        assert taken(store) == [free]


def test_a_restart_of_the_server_ends_no_lease(postgres, journal, store):
    with contextlib.closing(PostgresStore(journal, 600)) as other:
        lease = create(other)
        postgres.sql("update atomic.owners set expires = 0")  # As after a long outage.
        postgres.crash()
        postgres.start()
        assert store.claim(lease.run_id, new_owner()) == lease.owner
        assert commit(other, Write(lease, [(EVENTS, b"1")])) == {}


async def test_a_run_that_an_outage_stopped_is_let_go_when_it_ends(postgres, journal, monkeypatch, effects):
    @atomic.workflow
    async def outage(ctx):
        await ctx.tool("before", effects.append, "before")
        await ctx.tool("crash", lambda: len(effects) == 1 and (effects.append("crash"), postgres.crash()))

    monkeypatch.setattr(limits, "POSTGRES_OUTAGE_SECONDS", 0)
    async with atomic.open_runtime(journal=journal) as runtime:
        run_id = await runtime.start(outage)
        with pytest.raises(atomic.WorkflowRunStorageError, match=f"postgresql://atomic@127.0.0.1:{postgres.port}"):
            await runtime.wait(run_id)
        monkeypatch.setattr(limits, "POSTGRES_OUTAGE_SECONDS", 60)
        postgres.start()
        await eventually(runtime.interrupted)
        await runtime.resume(run_id)
        assert ((await runtime.wait(run_id)).status, effects) == ("completed", ["before", "crash"])


def test_a_newer_format_is_refused(postgres, journal, store):
    postgres.sql("update atomic.format set version = 99")
    with pytest.raises(atomic.WorkflowRunStorageError, match="newer version"):
        PostgresStore(journal)
    postgres.sql("drop schema atomic cascade")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://atomic:wrong-hunter2@127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{port}/postgres?user=atomic&password=hunter2",
        "postgresql:/atomic:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://atomic:a@hunter2@127.0.0.1:{port}/postgres",
        "postgresql://atomic:hunter2/a@127.0.0.1:{port}/postgres",
        "postgresql://atomic:hunter2%zz@127.0.0.1:{port}/postgres",
    ],
)
async def test_no_error_shows_the_password(postgres, url):
    with pytest.raises(atomic.AtomicError, match="password") as raised:
        async with atomic.open_runtime(journal=url.format(port=postgres.port)):
            pass
    assert "hunter2" not in str(raised.value)


def test_a_worker_hides_the_password_and_a_killed_ones_run_is_adopted_at_once(cli, journal, store):
    flow = write_workflow("""
        def work():
            effect("work")
            if not Path("again").exists():
                Path("again").touch()
                time.sleep(600)

        @workflow
        async def slow(ctx):
            await ctx.tool("first", effect, "first")
            await ctx.tool("work", work)
    """)
    worker = cli.start("--json", "worker", "--journal", journal)
    ready = worker.stdout.readline()
    shown = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(worker.pid)], capture_output=True, text=True).stdout
    assert "worker" in shown and "127.0.0.1" in ready and PASSWORD not in shown + ready
    run_id = cli.json("run", flow, "--queue", f"--journal={journal}")["runId"]
    until(lambda: file_effects() == ["first", "work"] and os.path.exists("again"))
    owner = store.find(run_id, "")[0].owner
    worker.kill()
    worker.wait()
    assert isinstance(store.claim(run_id, new_owner()), Lease)
    assert not os.path.exists(owner.socket)


async def test_an_agents_shell_is_not_given_the_journal(journal, monkeypatch):
    @atomic.workflow
    async def looks(ctx):
        await ctx.task("look", "Look.")

    monkeypatch.setenv("ATOMIC_WORKFLOW_JOURNAL_PATH", journal)
    model = ScriptedModel([call("bash", command="env"), "Done."])
    assert (await atomic.run(looks, model=model)).status == "completed"
    shown = model.requests[-1].messages[-1].text
    assert "HOME=" in shown and "postgresql:" not in shown


def test_a_burst_of_queued_runs_is_announced_once(store, journal, monkeypatch):
    monkeypatch.setattr("atomic.journal.postgres.store._GATHERING_SECONDS", 600)
    with psycopg.connect(journal, autocommit=True) as listener:
        listener.execute("listen atomic")
        for _ in range(3):
            create(store, release=b"")
        listener.execute("notify atomic, 'end'")
        assert [each.payload for each in islice(listener.notifies(timeout=30), 2)] == ["due", "end"]


def test_a_worker_looks_twice_for_one_announcement(store, postgres):
    heard = []
    store.watch(heard.append)
    store.enlist(new_owner(), "/p")
    until(lambda: heard)
    postgres.sql("notify atomic, 'due'")
    until(lambda: len(heard) > 2)
    assert heard == ["", "due", "due"]
