"""Mail that version 1 kept in a SQLite file of each user's moves into the journal, whole and once."""

import contextlib
import hashlib
import json
import shutil
import socket
import sqlite3
import time
from pathlib import Path

import pytest

import atomic
from atomic.control.operations.messaging import intercom_of
from atomic.journal.sql import SqlStore
from atomic.values.errors import WorkflowRunStorageError
from tests.fixtures.release import stored
from tests.support import eventually

UNREAD = ["This is unread.", "Is it still open?"]


def in_file(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement, values)


def old_file(home, journal):
    """Give the user the release's file, in which the program `bot` has two unread messages."""
    name = hashlib.blake2b(json.dumps([str(journal)], separators=(",", ":")).encode(), digest_size=8).hexdigest()
    path = home / f".atomic/intercom/{name}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(stored.HERE / "sqlite/intercom.sqlite", path)
    in_file(path, "update sessions set seen = ?", time.time())
    in_file(path, "update letters set at = ?", time.time())
    return path


async def unread_of_bot(journal):
    got = []

    async def read(_cursor, message):
        got.append(message.message)

    async with (
        atomic.open_runtime(journal=journal) as runtime,
        intercom_of(runtime.host).open_program("bot", "external", read),
    ):
        await runtime.send("bot", "The end.")
        await eventually(lambda: "The end." in got)
    return got[:-1]


async def test_each_user_of_a_journal_gets_the_mail_of_their_own_file(journal, home, monkeypatch):
    paths = {user: old_file(home / user, journal) for user in ("ann", "bob")}
    in_file(paths["bob"], "update sessions set taken = taken + 1 where name = 'bot'")
    for user, expected in [("ann", UNREAD), ("bob", UNREAD[1:]), ("ann", [])]:
        monkeypatch.setenv("HOME", str(home / user))
        assert await unread_of_bot(journal) == expected
        assert not paths[user].exists()


@pytest.mark.parametrize("cut", [(SqlStore, "write_mail"), (Path, "unlink")], ids=["before-commit", "after-commit"])
async def test_a_move_that_is_cut_short_is_finished_and_repeats_nothing(journal, home, monkeypatch, cut):
    def fail(*_arguments, **_options):
        raise OSError("cut short")

    path = old_file(home, journal)
    async with atomic.open_runtime(journal=journal) as runtime:
        with monkeypatch.context() as patch, pytest.raises(WorkflowRunStorageError, match="cut short"):
            patch.setattr(*cut, fail)
            await runtime.send("bot", "Lost.")
    with pytest.raises(sqlite3.IntegrityError, match="upgrade Atomic"):  # An older process can add nothing now.
        in_file(path, "insert into letters (name) values ('bot')")
    assert await unread_of_bot(journal) == UNREAD
    assert await unread_of_bot(journal) == []


async def test_a_file_that_an_older_process_makes_later_is_added_to_the_mailbox(journal, home):
    assert await unread_of_bot(journal) == []
    old_file(home, journal)
    assert await unread_of_bot(journal) == UNREAD


async def test_it_refuses_while_an_older_process_has_a_session_open(journal, home):
    path = old_file(home, journal)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as process:
        process.bind("old.sock")
        in_file(path, "update sessions set bell = 'old.sock' where name = 'ann'")
        async with atomic.open_runtime(journal=journal) as runtime:
            with pytest.raises(WorkflowRunStorageError, match="has the session 'ann' open"):
                await runtime.send("bot", "Too early.")
    assert await unread_of_bot(journal) == UNREAD
