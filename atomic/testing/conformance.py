"""What every journal store must do, as pytest tests.

    class TestMyStore(StoreConformance):
        @pytest.fixture
        def connect(self, tmp_path):
            return lambda: MyStore(tmp_path)

`connect()` opens the same journal again each time, as another process would. Each test starts with an empty one.
"""

import contextlib
import os
import queue
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import trio

from atomic.authoring.context import Context
from atomic.authoring.definition import workflow
from atomic.control.opening import open_runtime
from atomic.journal.contents import NewContent, content_id, keep_contents, read_contents
from atomic.journal.deltas import pack
from atomic.journal.events import RunCreated
from atomic.journal.mailboxes import (
    Added,
    AddMessage,
    CloseMailbox,
    CloseQuestion,
    ExpireMail,
    ImportMail,
    MailChange,
    MarkRead,
    OpenMailbox,
    SetGroups,
    StoredMailbox,
    StoredMessage,
)
from atomic.journal.outbox import Backlog, QueuedNotice
from atomic.journal.spending import Expense, SpendingQuery, Subtotal
from atomic.journal.store import EVENTS, Busy, Lease, Owner, PackedContent, Refusal, Store, Write
from atomic.values import limits
from atomic.values.usage import Usage

Opener = Callable[[], Store]


def new_owner() -> Owner:
    """Return an owner on another host, which no run has had."""
    return Owner(os.urandom(8).hex(), "elsewhere", 1)


def commit(store: Store, *writes: Write) -> dict[str, Refusal]:
    """Commit and sync the writes, and return those that were refused."""
    return store.write(writes, sync=True, wait=True)


def creation(owner: Owner, project: str = "/p", name: str = "flow", key: str | None = None, **more: Any) -> Write:
    """Return a write that creates a run with one event. `more` has further fields of the write."""
    created = RunCreated(time.time(), str(uuid.uuid4()), name, project, "/p", {}, key=key)
    return Write(Lease(created.run_id, owner), [(EVENTS, b"0")], created, **more)


def create(store: Store, owner: Owner | None = None, **more: Any) -> Lease:
    """Create a run, and return its lease."""
    write = creation(owner or new_owner(), **more)
    assert commit(store, write) == {}
    return write.lease


def taken(store: Store, limit: int = 100, skip: tuple[str, ...] = ()) -> list[str]:
    """Take runs from the queue as a new worker, and return their ids."""
    return [each.lease.run_id for each in store.take(new_owner(), "/p", limit, skip)]


def opening(name: str, kind: str = "chat", holder: str | None = None) -> OpenMailbox:
    """Return the change that opens a mailbox now."""
    return OpenMailbox(StoredMailbox(name, kind, ("default",), holder=holder, seen=time.time()))


def message(text: str, sender: str = "ann", open_until: float = 0.0) -> StoredMessage:
    """Return a message whose id and body are both this text."""
    return StoredMessage(sender, text, time.time(), text.encode(), open_until)


class StoreConformance:
    """The tests. A subclass whose name begins with `Test` supplies the fixture `connect`."""

    @pytest.fixture
    def opener(self, connect: Opener) -> Iterator[Opener]:
        """Give a function that opens the journal again. Every store that it opened is closed after the test."""
        with contextlib.ExitStack() as stack:
            yield lambda: stack.enter_context(contextlib.closing(connect()))

    @pytest.fixture
    def store(self, opener: Opener) -> Store:
        """Give a store on the test's empty journal."""
        return opener()

    @pytest.fixture
    def other(self, opener: Opener) -> Store:
        """Give a second store on the same journal, which stands for another process."""
        return opener()

    def test_rows_come_back_unchanged_and_in_order_by_stream(self, store: Store, other: Store) -> None:
        """`read`, `read_row`, `read_all` and `count` agree with what another store wrote, even for a row of 2 MiB."""
        lease = create(store)
        rows = [(number % 2 - 1, f'"{number} é \\u0000"'.encode()) for number in range(300)]
        rows.append((0, b'"%b"' % (b"x" * 2**21)))
        commit(store, Write(lease, rows))
        assert other.read(lease.run_id, 0) == [body for stream, body in rows if stream == 0]
        assert other.read_all(lease.run_id) == [(EVENTS, b"0"), *rows]
        assert (other.count(lease.run_id), other.read("missing"), other.count("missing")) == (151, [], 0)
        assert [other.read(lease.run_id, EVENTS, start) for start in (150, 151)] == [[rows[298][1]], []]
        assert other.read_row(lease.run_id, 0, 1) == rows[3][1]
        with pytest.raises(LookupError):
            other.read_row(lease.run_id, 0, 151)

    def test_a_write_that_must_not_wait_is_applied_once(self, store: Store) -> None:
        """`write` with `wait=False` may raise `Busy`. Resuming or repeating it then adds its rows only once."""
        write = Write(lease := create(store), [(EVENTS, b"1")])
        try:
            refused = store.write([write], sync=False, wait=False)
        except Busy as busy:
            refused = busy.resume(True) if busy.resume else commit(store, write)
        assert (refused, store.count(lease.run_id)) == ({}, 2)

    @pytest.mark.parametrize("key", ["k", "it's 100% \0 ?", os.urandom(4000).hex()], ids=["short", "odd", "long"])
    def test_a_key_names_one_run_in_a_project(self, store: Store, key: str) -> None:
        """A second run with the same key is refused as `duplicate`, unless it is in another project."""
        owner = new_owner()
        first, second, elsewhere = creation(owner, key=key), creation(owner, key=key), creation(owner, "/q", key=key)
        assert commit(store, first, second, elsewhere) == {second.lease.run_id: "duplicate"}
        assert [each.run_id for each in store.find(key, "/p")] == [first.lease.run_id]
        assert store.read(second.lease.run_id) == []

    def test_runs_are_found_by_prefix_and_listed_by_status(self, store: Store) -> None:
        """`find` takes an id's prefix in any case and any project. `list_runs` filters, and gives the newest first."""
        done = create(store, status="completed", release=b"{}", due=None, asking=False).run_id
        asks = create(store, status="waiting", release=b"[]", due=None).run_id
        create(store, project="/q")
        [found] = store.find(done[:8].upper(), "/q")
        assert (found.run_id, found.status, found.owner, found.summary) == (done, "completed", None, b"{}")
        assert [each.run_id for each in store.list_runs("/p", None, 10)] == [asks, done]
        assert [each.run_id for each in store.list_runs("/p", ["completed", "failed"], 10)] == [done]
        assert [each.run_id for each in store.list_runs("/p", None, 10, asking=True)] == [asks]
        assert [each.run_id for each in store.scan("/p", found.row, 10)] == [asks]
        assert len(store.list_runs(None, None, 2)) == 2

    def test_a_chat_is_never_taken_listed_or_found_as_a_run(self, store: Store) -> None:
        """What is in a `chat:` project appears only in `scan`, and in a listing of that very project."""
        chat = create(store, project="chat:/p", release=b"{}").run_id
        assert store.find(chat, "/p") == store.list_runs(None, None, 10) == []
        assert taken(store) == []
        assert [each.run_id for each in store.scan(None, 0, 10) + store.list_runs("chat:/p", None, 10)] == [chat, chat]

    def test_one_of_many_claims_wins_and_the_rest_learn_who(self, store: Store, opener: Opener) -> None:
        """Concurrent calls of `claim` give one `Lease`. The others return the winning owner."""
        run_id = create(store, release=b"{}").run_id
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda each: each.claim(run_id, new_owner()), [opener() for _ in range(4)]))
        [winner] = [each for each in results if isinstance(each, Lease)]
        assert results.count(winner.owner) == 3
        assert [(each.owner, each.summary) for each in store.find(run_id, "/p")] == [(winner.owner, None)]
        assert store.claim("missing", new_owner()) is None

    def test_a_displaced_owner_writes_nothing_and_spoils_no_other_write(self, store: Store, other: Store) -> None:
        """A lost lease can neither write nor delete, and the other writes of the same commit are applied."""
        lost, kept = create(store, release=b""), create(store)
        assert isinstance(other.claim(lost.run_id, new_owner()), Lease)
        writes = [Write(lease, [(EVENTS, b"1")], status="failed") for lease in (lost, kept)]
        assert commit(store, *writes) == {lost.run_id: "displaced"}
        store.delete(lost)
        assert (store.count(lost.run_id), store.count(kept.run_id)) == (1, 2)
        assert store.find(lost.run_id, "/p")[0].status == "pending"

    def test_deleting_frees_the_key(self, store: Store) -> None:
        """`delete` removes a run and its rows, and a new run can then have its key."""
        store.delete(lease := create(store, key="k"))
        assert (store.find(lease.run_id, "/p"), store.read_all(lease.run_id)) == ([], [])
        assert store.count(create(store, key="k").run_id) == 1

    def test_expenses_replace_those_before_and_outlast_their_run(self, store: Store, other: Store) -> None:
        """A run is unreleased until it leaves a summary. Only its owner can leave expenses, which `delete` keeps."""
        lease = create(store)
        first = Expense("flow", "plan", "model", 10.0, Usage(input=2**32, cost=0.5))
        commit(store, Write(lease, expenses=[first]))
        assert (other.unreleased(["/p"]), other.unreleased(["/q"])) == ([lease.run_id], [])
        later = [first._replace(usage=Usage(input=2**33, cost=1)), first._replace(stage="a\0b", at=90_000.0)]
        commit(store, Write(lease, release=b"{}", asking=False, expenses=later))
        assert commit(store, Write(lease, expenses=[first])) == {lease.run_id: "displaced"}
        assert other.unreleased([]) == []
        claimed = store.claim(lease.run_id, new_owner())
        assert isinstance(claimed, Lease)
        store.delete(claimed)
        whole = Subtotal("flow", 1, Usage(input=3 * 2**32, cost=1.5))
        assert other.sum_spending(SpendingQuery("workflow", ("/p",)), without=()) == [whole]
        assert other.sum_spending(SpendingQuery("day", since=11), without=()) == [Subtotal(1, 1, first.usage)]
        assert other.sum_spending(SpendingQuery("model"), without=[lease.run_id]) == []

    def test_a_content_goes_with_the_last_run_that_uses_it(self, store: Store, other: Store) -> None:
        """Three runs each add to a file. Each keeps the two versions that it saw, whichever others are deleted."""
        versions = [os.urandom(5000)]
        leases = [create(store) for _ in range(3)]
        for lease in leases:
            before = versions[-1]
            versions.append(before + b"more")
            after = NewContent(content_id(versions[-1]), versions[-1], like=content_id(before))
            keep_contents(store, lease.run_id, [after, NewContent(content_id(before), before)])
        ids = [content_id(version) for version in versions]
        assert sum(len(row.body) for row in other.packed_contents(ids[-1:])) < 6000
        assert set(other.contents_used_by(leases[1].run_id)) == set(ids[1:3])
        for lease, left in zip(leases, (1, 2, 4), strict=True):
            other.delete(lease)
            assert read_contents(store, ids) == dict(zip(ids[left:], versions[left:], strict=True))

    def test_a_write_keeps_its_contents_unless_it_is_refused(self, store: Store, other: Store) -> None:
        """Two runs are created with one source, which lasts as long as either. A duplicate leaves nothing behind."""
        source, lost = (PackedContent(content_id(text), None, pack(text)) for text in (b"source", b"lost"))
        leases = [create(store, key=key, contents=[source]) for key in ("a", "b")]
        duplicate = creation(new_owner(), key="a", contents=[lost])
        assert commit(store, duplicate) == {duplicate.lease.run_id: "duplicate"}
        for lease in leases:
            assert read_contents(other, [source.id, lost.id]) == {source.id: b"source"}
            other.delete(lease)
        assert read_contents(store, [source.id]) == {}

    def test_the_runs_of_a_store_that_closed_are_taken_first(self, store: Store, other: Store) -> None:
        """Closing a store ends its worker, and `take` gives that worker's runs before queued ones."""
        queued, held = create(store, release=b"", due=1.0), create(other, status="running")
        store.enlist(new_owner(), "/q")
        other.enlist(held.owner, "/p")
        assert store.has_worker("/p")
        other.close()
        assert not store.has_worker("/p")
        assert taken(store) == [held.run_id, queued.run_id]

    def test_only_what_is_due_is_taken_and_the_longest_due_first(self, store: Store) -> None:
        """`take` passes over runs that are owned, not due or in another project, and keeps to its limit."""
        second, first, third = (create(store, release=b"", due=due).run_id for due in (20.0, 10.0, 30.0))
        for more in ({"due": None}, {"due": time.time() + 1000}, {"project": "/q"}):
            create(store, release=b"", **more)
        create(store)
        assert (taken(store, 2), taken(store), taken(store)) == ([first, second], [third], [])

    def test_a_worker_can_skip_a_run_or_a_kind_of_run(self, store: Store) -> None:
        """`take` skips a run by its id, and every run that needs the same as one that it gave before."""
        unknown, _, one, two = (create(store, name=name, release=b"").run_id for name in "aabb")
        [(lease, needs, events)] = store.take(new_owner(), "/p", 1, ())
        assert events == [b"0"]
        commit(store, Write(lease, release=b""))
        assert (lease.run_id, taken(store, skip=(needs, one))) == (unknown, [two])

    def test_workers_side_by_side_take_each_run_once(self, store: Store, opener: Opener) -> None:
        """Concurrent calls of `take` neither share a run nor miss one."""

        def drain(each: Store) -> list[str]:
            return [run_id for batch in iter(lambda: taken(each, 3), list[str]()) for run_id in batch]

        owner = new_owner()
        commit(store, *(writes := [creation(owner, release=b"") for _ in range(60)]))
        with ThreadPoolExecutor(3) as pool:
            got = [run_id for part in pool.map(drain, [opener() for _ in range(3)]) for run_id in part]
        assert sorted(got) == sorted(write.lease.run_id for write in writes)

    def test_an_owner_lets_go_only_with_an_empty_inbox(self, store: Store, other: Store) -> None:
        """A release is refused as `mail` until requests are collected, and `post` fails after the release."""
        lease = create(store)
        assert other.post("a", lease.run_id, lease.owner, b"1")
        assert commit(store, Write(lease, release=b"")) == {lease.run_id: "mail"}
        assert (store.collect(lease.owner), store.collect(lease.owner)) == ([("a", b"1")], [])
        assert commit(store, Write(lease, release=b"")) == {}
        assert not other.post("b", lease.run_id, lease.owner, b"2")
        assert other.reply_to("a") is None
        store.reply("a", b"3")
        assert (other.reply_to("a"), other.withdraw("a"), other.reply_to("a")) == (b"3", False, None)

    def test_a_withdrawn_request_is_never_collected(self, store: Store, other: Store) -> None:
        """Once `withdraw` has returned true, `collect` does not give that request."""
        lease = create(store)
        other.post("a", lease.run_id, lease.owner, b"1")
        assert (other.withdraw("a"), store.collect(lease.owner)) == (True, [])

    def test_an_owner_hears_of_requests_and_of_queued_runs(self, store: Store, other: Store) -> None:
        """`watch` reports another store's request or queued run. It may report `""` when it cannot tell which."""
        heard: queue.Queue[str] = queue.Queue()
        store.watch(heard.put)
        lease = create(store)
        other.post("a", lease.run_id, lease.owner, b"1")
        assert heard.get(timeout=30) in ("", lease.owner.id)
        create(other, release=b"")
        assert any(heard.get(timeout=30) in ("", "due") for _ in range(2))

    def test_the_runs_of_a_group_take_turns(self, store: Store, other: Store) -> None:
        """Only the oldest is taken or given the turn, until it leaves."""
        first, second = (create(store, release=b"{}", joins_group="g").run_id for _ in range(2))
        [(lease, _, _)] = other.take(new_owner(), "/p", 10, ())
        assert (lease.run_id, store.count_pending("/p")) == (first, 2)
        assert [store.take_turn(each, "g") for each in (second, first, first)] == [first, None, None]
        commit(other, Write(lease, release=b"{}", due=None, leaves_group=True))
        assert (taken(store), store.take_turn(second, "g"), other.take_turn(first, "g")) == ([second], None, second)

    def test_a_notice_is_committed_with_its_run_and_has_one_sender(self, store: Store, other: Store) -> None:
        """A refused write leaves no notice, and one that has failed is not claimed before its time."""
        notice = QueuedNotice("n", "/p", "ping", 5.0, b"{}")
        create(store, key="k", notices=[notice])
        assert commit(store, creation(new_owner(), key="k", notices=[QueuedNotice("x", "/p", "ping", 5.0, b"")]))
        assert store.claim_notices(new_owner(), "/p", "ping", 10) == [notice]
        assert other.claim_notices(new_owner(), "/p", "ping", 10) == []
        store.postpone_notices(["n"], 20, "It is down.")
        assert other.notice_backlog("/p", 10) == [Backlog("ping", 1, 0, "It is down.")]
        assert [each.failures for each in other.claim_notices(new_owner(), "/p", "ping", 20)] == [1]
        other.delete_notices(["n"])
        assert store.notice_backlog("/p", 20) == []

    def test_a_schedule_changes_only_from_what_was_read(self, store: Store, other: Store) -> None:
        """`swap_schedule` is a compare-and-swap, in which `None` stands for no schedule."""
        swaps = [(None, b"1"), (None, b"2"), (b"1", b"3"), (b"1", b"4"), (b"1", None)]
        assert [store.swap_schedule("/p", "s", *swap) for swap in swaps] == [True, False, True, False, False]
        assert (other.schedules("/p"), other.schedules("/q")) == ([b"3"], [])
        assert (other.swap_schedule("/p", "s", b"3", None), store.schedules("/p")) == (True, [])

    def test_a_mailbox_numbers_its_messages_and_keeps_each_once(self, store: Store, other: Store) -> None:
        """Cursors count from 1. A message with a known sender and id gets none, nor does one that is only kept."""
        reader = new_owner()
        store.write_mail("s", reader, [opening("bob")])
        changes = [
            AddMessage("bob", message("a")),
            AddMessage("bob", message("a")),
            AddMessage("bob", message("a", sender="it's \0 ?")),
            AddMessage("bob", message("kept"), deliver=False),
        ]
        cursors = [1, None, 2, None]
        assert other.write_mail("s", new_owner(), changes) == [Added(cursor, reader.id) for cursor in cursors]
        assert other.write_mail("s", new_owner(), changes) == [Added(None, reader.id)] * 4
        assert other.write_mail("s", new_owner(), [AddMessage("eve", message("a"))]) == ["unknown"]
        assert store.read_mail("s", "bob", 0, 10) == [(1, b"a"), (2, b"a")]
        assert (store.read_mail("s", "bob", 0, 1), store.read_mail("s", "bob", 1, 10)) == ([(1, b"a")], [(2, b"a")])
        assert [store.find_mail("s", "bob", sender, "kept") for sender in ("ann", "eve")] == [b"kept", None]

    def test_a_full_mailbox_has_room_again_once_it_is_read(self, store: Store) -> None:
        """A message past `limits.UNREAD_MESSAGES` is refused as `full`, and accepted after `MarkRead`."""
        owner = new_owner()
        most = limits.UNREAD_MESSAGES
        changes = [AddMessage("bob", message(str(number))) for number in range(most + 1)]
        assert store.write_mail("s", owner, [opening("bob"), *changes])[-2:] == [Added(most, owner.id), "full"]
        assert (store.unread_mail("s", owner), store.unread_mail("s", new_owner())) == ({"bob": most}, {})
        store.write_mail("s", owner, [MarkRead("bob", most)])
        assert store.unread_mail("s", owner) == {}
        assert store.write_mail("s", owner, changes[-1:]) == [Added(most + 1, owner.id)]

    def test_one_live_owner_has_a_name_and_only_it_changes_the_mailbox(self, store: Store, other: Store) -> None:
        """An open mailbox is `taken` for others. Once its store closes, the same kind and holder can open it again."""
        first, second = new_owner(), new_owner()
        other.write_mail("s", first, [opening("bot", "external", "token"), SetGroups("bot", ("red",))])
        meddling: list[MailChange] = [SetGroups("bot", ()), MarkRead("bot", 5), CloseMailbox("bot", 0, delete=True)]
        assert store.write_mail("s", second, [opening("bot", "external"), *meddling])[0] == "taken"
        assert [(each.owner_id, each.groups, each.taken) for each in store.mailboxes("s")] == [(first.id, ("red",), 0)]
        other.close()
        assert [each.owner_id for each in store.mailboxes("s", "bot")] == [None]
        attempts = [opening("bot", "chat"), opening("bot", "external", "stranger"), opening("bot", "external", "token")]
        *refused, opened = store.write_mail("s", second, attempts)
        assert refused == ["taken", "taken"]
        assert opened == store.mailboxes("s")[0]
        assert [(each.owner_id, each.groups) for each in store.mailboxes("s")] == [(second.id, ("red",))]

    def test_writers_side_by_side_share_neither_a_name_nor_a_cursor(self, store: Store, opener: Opener) -> None:
        """Of concurrent writers, one opens the mailbox, and their messages get cursors with no gap or repeat."""

        def open_and_send(each: Store) -> bool:
            owner = new_owner()
            [result] = each.write_mail("s", owner, [opening("bob")])
            for number in range(5):
                each.write_mail("s", owner, [AddMessage("bob", message(str(number), sender=owner.id))])
            return result != "taken"

        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(open_and_send, [opener() for _ in range(4)])) == 1
        assert [cursor for cursor, _ in store.read_mail("s", "bob", 0, 100)] == list(range(1, 21))

    def test_a_scope_sees_nothing_of_another(self, store: Store) -> None:
        """No mailbox, message or question can be read or written from another scope, where its name is free."""
        owner = new_owner()
        store.write_mail("s", owner, [opening("bob"), AddMessage("bob", message("a", open_until=10))])
        assert store.write_mail("t", owner, [AddMessage("bob", message("b"))]) == ["unknown"]
        assert (store.mailboxes("t"), store.mailboxes("t", "bob"), store.unread_mail("t", owner)) == ([], [], {})
        assert store.read_mail("t", "bob", 0, 10) == []
        assert (store.open_questions("t", "bob", 0), store.find_mail("t", "bob", "ann", "a")) == ([], None)
        assert store.write_mail("t", new_owner(), [opening("bob")]) != ["taken"]

    def test_a_question_is_open_until_its_time_or_its_answer(self, store: Store) -> None:
        """`open_questions` leaves out those that are past `open_until`, and those that `CloseQuestion` closed."""
        questions = [AddMessage("bob", message(str(until), open_until=until)) for until in (10, 20, 30)]
        store.write_mail("s", new_owner(), [opening("bob"), *questions, CloseQuestion("bob", "ann", "30")])
        assert store.open_questions("s", "bob", 15) == [b"20"]

    def test_a_deleted_mailbox_and_old_mail_leave_nothing_behind(self, store: Store) -> None:
        """`ExpireMail` removes old mail that was read, and mailboxes that closed long ago, but no open mailbox."""
        owner = new_owner()
        old = StoredMessage("ann", "old", 1.0, b"old")
        online_for_long = OpenMailbox(StoredMailbox("online", "chat", seen=1.0))
        store.write_mail("s", owner, [online_for_long, opening("deleted"), opening("forgotten")])
        names = ("online", "deleted", "forgotten")
        store.write_mail("s", owner, [AddMessage(name, each) for name in names for each in (old, message("new"))])
        reading = [MarkRead("online", 2), MarkRead("forgotten", 2)]
        closing = [CloseMailbox("deleted", time.time(), delete=True), CloseMailbox("forgotten", 1.0)]
        store.write_mail("s", owner, [*reading, *closing, ExpireMail(time.time())])
        assert [each.name for each in store.mailboxes("s")] == ["online"]
        assert [store.read_mail("s", name, 0, 10) for name in names] == [[(2, b"new")], [], []]

    def test_unread_mail_does_not_expire(self, store: Store) -> None:
        """`ExpireMail` keeps an unread message and its mailbox, however old they are."""
        owner = new_owner()
        old = [AddMessage("bob", StoredMessage("ann", text, 1.0, text.encode())) for text in ("read", "unread")]
        store.write_mail("s", owner, [opening("bob"), *old, MarkRead("bob", 1), CloseMailbox("bob", 1.0)])
        store.write_mail("s", owner, [ExpireMail(time.time())])
        assert [each.name for each in store.mailboxes("s")] == ["bob"]
        assert store.read_mail("s", "bob", 0, 10) == [(2, b"unread")]

    def test_mail_from_one_source_is_imported_once(self, store: Store) -> None:
        """`ImportMail` keeps cursors, is refused if a name is taken, and does nothing for a source that it has had."""
        owner = new_owner()
        bob = StoredMailbox("bob", "chat", ("red",), seen=5.0, last=8, taken=7)
        mail = ImportMail("file", [bob], [("bob", 7, message("read")), ("bob", 8, message("unread"))])
        store.write_mail("s", owner, [mail])
        assert (store.mailboxes("s"), store.read_mail("s", "bob", 0, 10)) == ([bob], [(7, b"read"), (8, b"unread")])
        clash = ImportMail("another", [StoredMailbox("bob", "external", last=1)], [("bob", 1, message("private"))])
        assert store.write_mail("s", owner, [clash]) == ["taken"]
        store.write_mail("s", owner, [opening("bob"), CloseMailbox("bob", 0, delete=True), mail])
        assert store.mailboxes("s") == []

    def test_an_owner_hears_of_a_message_for_its_mailbox(self, store: Store, other: Store) -> None:
        """`watch` reports a message that another store added, with the owner's id or with `""`."""
        owner = new_owner()
        store.write_mail("s", owner, [opening("bob")])
        heard: queue.Queue[str] = queue.Queue()
        store.watch(heard.put)
        other.write_mail("s", new_owner(), [AddMessage("bob", message("a"))])
        assert heard.get(timeout=30) in ("", owner.id)

    def test_a_run_resumes_in_another_runtime_without_repeating_a_step(self, store: Store, other: Store) -> None:
        """A real workflow stops at a question on one store, and finishes on another with its tool run only once."""
        effects: list[str] = []

        @workflow
        async def charge(ctx: Context) -> bool:
            await ctx.tool("charge", effects.append, "charged")
            return await ctx.ui.confirm("Ship?")

        async def main() -> object:
            async with open_runtime(journal=store) as runtime:
                run = await runtime.wait(await runtime.start(charge))
            async with open_runtime(journal=other, workflows=[charge]) as runtime:
                await runtime.answer(run.run_id, True)
                await runtime.resume(run.run_id)
                return (await runtime.wait(run.run_id)).result

        assert (trio.run(main), effects) == (True, ["charged"])
