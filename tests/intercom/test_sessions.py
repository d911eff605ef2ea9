"""Messages between sessions. Two runtimes on one journal stand for two processes."""

import contextlib
import functools
import os
import sqlite3
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

import atomic
from atomic import InvalidInput
from atomic.intercom.errors import Unanswered, Undeliverable
from atomic.testing import ScriptedModel
from atomic.values import limits
from tests.support import eventually, mailbox


@pytest.fixture
async def other(journal):
    async with atomic.open_runtime(journal=journal) as opened:
        yield opened


async def accepted(runtime, text):
    """Send to bob, and return nothing if his mailbox is full."""
    with contextlib.suppress(Undeliverable):
        return await runtime.send("bob", text)


async def test_sessions_find_each_other_and_a_group_hears_only_its_own(runtime, other):
    got = []
    async with mailbox(runtime, "ann", print) as ann, mailbox(other, "bob", got.append) as bob:
        assert [each["name"] for each in (await ann.directory())["sessions"]] == ["ann", "bob"]
        with pytest.raises(Undeliverable, match="No other session"):
            await ann.send("group:red", "First.")
        await bob.join("red")
        await bob.leave("default")
        await ann.send("group:red", "Second.")
        assert [(each.sender, each.text) for each in await eventually(lambda: got)] == [("ann", "Second.")]
        assert len((await ann.directory())["sessions"]) == 1
        with pytest.raises(Undeliverable, match="Another session"):
            await mailbox(runtime, "bob", print).__aenter__()


async def test_only_the_one_asked_can_reply_and_only_once(runtime, other):
    async def answer():
        [question] = await eventually(bob.pending)
        with pytest.raises(InvalidInput, match="put to you"):
            await eve.reply(question.id, "Forged.")
        await bob.reply(question.id, "Real.")
        with pytest.raises(InvalidInput, match="None is open"):
            await bob.reply(question.id, "Again.")

    async with (
        mailbox(runtime, "ann", print) as ann,
        mailbox(other, "bob", print) as bob,
        mailbox(other, "eve", print) as eve,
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

    async with mailbox(runtime, "ann", deliver) as ann, mailbox(other, "bob", deliver) as bob:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_then_reply, ann, "bob")
            nursery.start_soon(ask_then_reply, bob, "ann")
        await eventually(lambda: len(late) == 2)


async def test_an_absent_session_gets_its_messages_later_up_to_the_depth_of_a_mailbox(runtime, other, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_MESSAGES", 2)
    got = []
    async with mailbox(other, "bob", got.append):
        await runtime.send("bob", "0")
        await eventually(lambda: got)
    assert [(await runtime.send("bob", text)).status for text in "12"] == ["queued", "queued"]
    with pytest.raises(Undeliverable, match="2 unread"):
        await runtime.send("bob", "3")
    async with mailbox(runtime, "bob", got.append):
        await eventually(lambda: len(got) == 3)
    assert [each.text for each in got] == ["0", "1", "2"]


async def test_a_session_that_only_reads_makes_room_for_senders_in_other_processes(runtime, other, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_MESSAGES", 1)
    got = []
    async with mailbox(other, "bob", got.append):
        for text in "123":
            await eventually(functools.partial(accepted, runtime, text))
        await eventually(lambda: len(got) == 3)


async def test_an_unread_message_waits_however_long_its_session_is_away(runtime, journal):
    async with mailbox(runtime, "bob", print):
        pass
    await runtime.send("bob", "Old.")
    with contextlib.closing(sqlite3.connect(journal)) as db, db:
        db.execute("UPDATE messages SET at = 0")
        db.execute("UPDATE mailboxes SET seen = 0")
    got = []
    async with atomic.open_runtime(journal=journal) as later, mailbox(later, "bob", got.append):
        await later.send("bob", "New.")
        await eventually(lambda: len(got) == 2)
    assert [each.text for each in got] == ["Old.", "New."]


CRASHING = """
import os, sys, trio, atomic
from atomic.testing import ScriptedModel
from tests.support import eventually

async def main():
    async with atomic.open_session(model=ScriptedModel(["Noted."] * 9), journal=sys.argv[1]) as session:
        await session.workflows.send(session.id, "First.")
        await eventually(lambda: any(row.text == "Noted." for row in session.transcript()))
        session.hold_queue()
        await session.workflows.send(session.id, "Second.")
        await eventually(lambda: session.queued)
        await session.workflows.send(session.id, "Third.")
        os._exit(0)

trio.run(main)
"""


@pytest.mark.parametrize("cursor_lost", [False, True])
async def test_a_chat_that_crashes_neither_loses_a_queued_message_nor_repeats_one(journal, cursor_lost):
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    await trio.run_process([sys.executable, "-c", CRASHING, journal], env=os.environ | root)
    with contextlib.closing(sqlite3.connect(journal)) as db:
        db.execute("UPDATE mailboxes SET taken = 0 WHERE ?", [cursor_lost])
        db.commit()
        async with atomic.open_session(model=ScriptedModel(["Noted."] * 9), journal=journal, latest=True) as session:
            await eventually(lambda: db.execute("SELECT 1 FROM mailboxes WHERE taken = 3").fetchall())
            assert [row.text for row in session.transcript() if row.sender] == ["First.", "Second.", "Third."]


@pytest.mark.parametrize(
    ("to", "message", "complaint"),
    [("nobody", "Hi.", "No session is named"), ("a", " ", "empty"), ("a", "x" * 300_000, "256 KiB")],
    ids=["unknown", "empty", "large"],
)
async def test_a_message_that_cannot_go_says_why(to, message, complaint):
    async with atomic.open_runtime(journal=":memory:") as runtime:
        with pytest.raises(atomic.AtomicError, match=complaint):
            await runtime.send(to, message)


async def test_a_send_waits_for_another_processes_write_without_blocking_the_loop(runtime, journal):
    got = []
    async with mailbox(runtime, "ann", got.append), trio.open_nursery() as nursery:
        with contextlib.closing(sqlite3.connect(journal, isolation_level=None)) as db:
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

    async with mailbox(runtime, "ann", print) as ann, trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        words = ["atomic", "send", "ann", "Well?", "--ask", "--attach", "notes.txt", "--journal", journal]
        printed = (await trio.run_process(words, capture_stdout=True)).stdout
    assert printed.startswith(b"user: Notes") and b"\x1b" not in printed
