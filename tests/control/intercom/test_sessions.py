"""Messages between sessions. Two runtimes on one journal stand for two processes."""

import contextlib
import sqlite3

import pytest
import trio
import trio.testing

import atomic
from atomic import InvalidInput
from atomic.control.intercom import office
from atomic.control.intercom.letters import Unanswered, Undeliverable
from tests.support import eventually


@pytest.fixture
async def other(journal):
    async with atomic.open_runtime(journal=journal) as opened:
        yield opened


async def test_sessions_find_each_other_and_a_group_hears_only_its_own(runtime, other):
    got = []
    async with runtime.mailbox("ann", print) as ann, other.mailbox("bob", got.append) as bob:
        assert [each["name"] for each in (await ann.directory())["sessions"]] == ["ann", "bob"]
        with pytest.raises(Undeliverable, match="No other session"):
            await ann.send("group:red", "First.")
        await bob.join("red")
        await bob.leave("default")
        await ann.send("group:red", "Second.")
        assert [(each.sender, each.text) for each in await eventually(lambda: got)] == [("ann", "Second.")]
        assert len((await ann.directory())["sessions"]) == 1
        with pytest.raises(Undeliverable, match="Another session"):
            await runtime.mailbox("bob", print).__aenter__()


async def test_only_the_one_asked_can_reply_and_only_once(runtime, other):
    async def answer():
        [question] = await eventually(bob.pending)
        with pytest.raises(InvalidInput, match="put to you"):
            await eve.reply(question.id, "Forged.")
        await bob.reply(question.id, "Real.")
        with pytest.raises(InvalidInput, match="None is open"):
            await bob.reply(question.id, "Again.")

    async with (
        runtime.mailbox("ann", print) as ann,
        other.mailbox("bob", print) as bob,
        other.mailbox("eve", print) as eve,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(answer)
        assert (await ann.ask("bob", "Well?", message_id="q")).message == "Real."
        assert (await ann.ask("bob", "Well?", message_id="q")).message == "Real."
        with pytest.raises(Unanswered, match="did not reply"):
            await ann.ask("eve", "Well?", timeout=0.01)


async def test_two_sessions_that_ask_each_other_do_not_hang(runtime, other):
    late = []

    async def ask_then_reply(mailbox, to):
        try:
            late.append(await mailbox.ask(to, "You first."))
        except Unanswered as error:
            assert "is waiting for you" in str(error)
        await eventually(mailbox.pending)
        await mailbox.reply(None, "Reply.")

    def deliver(message):
        late.extend([message] * ("Reply." in message.text))

    async with runtime.mailbox("ann", deliver) as ann, other.mailbox("bob", deliver) as bob:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_then_reply, ann, "bob")
            nursery.start_soon(ask_then_reply, bob, "ann")
        await eventually(lambda: len(late) == 2)


async def test_an_absent_session_gets_its_messages_later_up_to_the_depth_of_a_mailbox(runtime, other, monkeypatch):
    monkeypatch.setattr(office, "MOST_UNREAD", 2)
    got = []
    async with other.mailbox("bob", got.append):
        await runtime.send("bob", "0")
        await eventually(lambda: got)
    assert [(await runtime.send("bob", text)).status for text in "12"] == ["queued", "queued"]
    with pytest.raises(Undeliverable, match="2 unread"):
        await runtime.send("bob", "3")
    async with runtime.mailbox("bob", got.append):
        await eventually(lambda: len(got) == 3)
    assert [each.text for each in got] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("to", "message", "complaint"),
    [("nobody", "Hi.", "No session is named"), ("a", " ", "empty"), ("a", "x" * 300_000, "256 KiB")],
    ids=["unknown", "empty", "large"],
)
async def test_a_message_that_cannot_go_says_why(to, message, complaint):
    async with atomic.open_runtime(journal=":memory:") as runtime:
        with pytest.raises(atomic.AtomicError, match=complaint):
            await runtime.send(to, message)


async def test_a_send_waits_for_another_processes_write_without_blocking_the_loop(runtime, home):
    got = []
    async with runtime.mailbox("ann", got.append), trio.open_nursery() as nursery:
        [path] = (home / ".atomic/intercom").glob("*.sqlite")
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            nursery.start_soon(runtime.send, "ann", "Hello.")
            await trio.testing.wait_all_tasks_blocked()
            assert not got
        await eventually(lambda: got)


async def test_the_command_line_asks_a_session(runtime, journal, project):
    (project / "notes.txt").write_bytes(b"\xef\xbb\xbfNotes")

    async def answer():
        [question] = await eventually(ann.pending)
        await ann.reply(None, f"{question.sender[:5]} {question.attachments[0]['content']}\x1b]52;")

    async with runtime.mailbox("ann", print) as ann, trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        words = ["atomic", "send", "ann", "Well?", "--ask", "--attach", "notes.txt", "--journal", journal]
        printed = (await trio.run_process(words, capture_stdout=True)).stdout
    assert printed.startswith(b"user: Notes") and b"\x1b" not in printed
