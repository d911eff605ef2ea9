"""The upgrade of a journal from format version 1, on copies of what the release stored."""

import contextlib
import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psycopg
import pytest

from atomic.journal import migrations
from atomic.journal.encoding import decode_events
from atomic.journal.events import CrashesCounted, ReplyKept
from atomic.journal.postgres import PostgresStore
from atomic.journal.presence import Presence
from atomic.journal.released_files import ChangesSeen, UnusedFileNote
from atomic.journal.sqlite import SqliteStore
from atomic.values.errors import WorkflowRunStorageError
from tests.fixtures.release import stored
from tests.postgres.conftest import postgres  # noqa: F401

OLD_RENEWAL = (
    "insert into owners (id, host, pid, socket, works_for, expires) values ('old', 'elsewhere', 7, null, null, {})"
    " on conflict (id) do update set expires = excluded.expires, works_for = excluded.works_for"
)
"""What a process of version 1 executes in every transaction that creates, claims or takes a run."""


class OldJournal:
    """A version 1 journal, which tests read and write as a process of that version would."""

    def __init__(self, address):
        self.address = address
        self.on_postgres = "://" in address

    def open(self):
        store = PostgresStore(self.address) if self.on_postgres else SqliteStore(self.address)
        return contextlib.closing(store)

    def sql(self, statement):
        if self.on_postgres:
            connection = psycopg.connect(self.address, autocommit=True, options="-c search_path=atomic")
        else:
            connection = sqlite3.connect(self.address, isolation_level=None)
        with contextlib.closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def version(self):
        return self.sql("select version from format" if self.on_postgres else "pragma user_version")[0][0]

    def contents(self):
        if self.on_postgres:
            tables = self.sql("select tablename from pg_tables where schemaname = 'atomic' order by 1")
        else:
            tables = self.sql("select name from sqlite_master where type = 'table' order by 1")
        return self.version(), {name: self.sql(f"select * from {name} order by 1") for (name,) in tables}

    @contextlib.contextmanager
    def old_process(self):
        """Be a live process of version 1, which has no run yet."""
        with contextlib.closing(Presence(None if self.on_postgres else self.address)) as presence:
            presence.announce("old")
            self.sql(OLD_RENEWAL.format(time.time() + 3600))
            yield
            self.sql("delete from owners where id = 'old'")


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path_factory):
    fixture = stored.Fixture(request.param, tmp_path_factory.mktemp("old").resolve())
    if request.param == "postgres":
        return OldJournal(fixture.restore_postgres(request.getfixturevalue("postgres")))
    return OldJournal(str(fixture.restore_sqlite()))


@pytest.fixture
def converted_runs(monkeypatch):
    """Give a list that grows with each run that is converted. A failure comes after `fail_after` of them, if set."""

    class Conversions(list):
        fail_after = None

    conversions = Conversions()
    convert_rows = migrations.convert_rows

    def counting(rows):
        if len(conversions) == conversions.fail_after:
            raise WorkflowRunStorageError("The disk is full.")
        conversions.append(None)
        return convert_rows(rows)

    monkeypatch.setattr(migrations, "convert_rows", counting)
    return conversions


def test_a_failure_half_way_leaves_version_1_whole(old, converted_runs):
    before = old.contents()
    converted_runs.fail_after = len(before[1]["runs"]) // 2
    with pytest.raises(WorkflowRunStorageError, match="disk is full"):
        old.open()
    assert old.contents() == before
    converted_runs.fail_after = None
    with old.open():
        assert old.version() == 2


def test_it_refuses_while_an_older_process_has_a_run(old):
    with old.old_process():
        old.sql("update runs set owner = 'old' where id = (select min(id) from runs)")
        before = old.contents()
        with pytest.raises(WorkflowRunStorageError, match="process 7 on elsewhere, of an older version"):
            old.open()
        assert old.contents() == before
    with old.open():
        assert old.version() == 2


def test_an_older_process_that_was_idle_can_take_no_run_afterwards(old):
    with old.old_process(), old.open():
        assert old.version() == 2
        with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match="format"):
            old.sql(OLD_RENEWAL.format(time.time() + 3600))


def test_several_that_open_it_at_once_convert_it_once(old, converted_runs):
    def count_runs(_):
        with old.open() as store:
            return len(store.scan(None, 0, 1000))

    [(runs,)] = old.sql("select count(*) from runs")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_runs, range(4))) == [runs] * 4
    assert len(converted_runs) == runs


def test_the_values_of_notes_arrive_in_their_events(old):
    query = "select id, body from events where stream = -1"
    before = {row: json.loads(body) for row, body in old.sql(query)}
    with old.open():
        after = dict(old.sql(query))
    checked = set()
    for row, note in before.items():
        if note["type"] != "run_noted":
            continue
        kind = re.match(r"reply|crashes|seen(?= \d)|parcel seen|parcel checkout", note["name"])
        if not kind:
            continue
        [event] = decode_events([after[row]])
        at, value, about = note["at"], note["value"], note["name"].partition(" ")[2]
        match kind[0]:
            case "reply":
                assert (type(event), event.at, event.question) == (ReplyKept, at, about)
                assert event.reply.to_json() == value
            case "crashes":
                assert event == CrashesCounted(at, *(value or (0, 0)))
            case "seen" | "parcel checkout":
                assert event == UnusedFileNote(at, note["name"], value)
            case "parcel seen":
                assert (type(event), event.at) == (ChangesSeen, at)
                assert json.loads(msgspec.json.encode(event.parcel)) == value
        if value:
            checked.add(kind[0])
    assert checked == {"reply", "crashes", "seen", "parcel seen", "parcel checkout"}
