"""The contents of files in the journal: stored once, as deltas, and carried by exports."""

import contextlib
import io
import json
import random

import pytest

from atomic.control.archive import every, export_runs, import_runs
from atomic.journal.contents import NewContent, content_id, keep_contents, read_contents
from atomic.journal.encoding import encode_event
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import EVENTS
from atomic.testing.conformance import commit, creation, new_owner


@pytest.fixture
def open_store():
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(SqliteStore(":memory:", renews_leases=False)))


def new_run(store, key=None):
    write = creation(new_owner(), key=key, release=b"")
    write.rows = [(EVENTS, encode_event(write.create))]
    commit(store, write)
    return write.lease.run_id


def delete(store, run_id):
    store.delete(store.claim(run_id, new_owner()))


def keep_edit(store, run_id, before, after):
    old = content_id(before)
    keep_contents(store, run_id, [NewContent(old, before), NewContent(content_id(after), after, like=old)])


def stored_bytes(store):
    return store._query("select coalesce(sum(length(body)), 0) from contents")[0][0]


def exported(store, *run_ids):
    file = io.BytesIO()
    export_runs(store, [each for each in every(store, None) if each.run_id in run_ids], file)
    return file.getvalue()


def test_a_content_has_the_id_that_git_gives_it():
    assert content_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_edits_far_apart_in_a_large_file_take_little_room(open_store):
    store = open_store()
    before = random.Random(1).randbytes(5_000_000)
    after = b"start" + before[:2_000_000] + before[2_000_100:] + b"end"
    keep_edit(store, new_run(store), before, after)
    assert stored_bytes(store) < len(before) + 10_000
    assert read_contents(store, [content_id(after)]) == {content_id(after): after}


def test_the_journal_grows_with_what_many_runs_append_to_one_file(open_store):
    store = open_store()
    dice = random.Random(2)
    data = b""
    for _ in range(250):
        before, data = data, data + dice.randbytes(200)
        keep_edit(store, new_run(store), before, data)
    assert stored_bytes(store) < 3 * len(data)
    assert read_contents(store, [content_id(data)]) == {content_id(data): data}


@pytest.mark.parametrize("seed", range(8))
def test_each_run_keeps_its_contents_through_deletions_and_exports_and_nothing_else_stays(open_store, seed):
    dice = random.Random(seed)
    store = open_store()
    versions = [b"", b"tiny", dice.randbytes(300)]
    used = {}
    for _ in range(60):
        if used and dice.random() < 0.25:
            run_id = dice.choice(list(used))
            delete(store, run_id)
            del used[run_id]
        else:
            run_id = dice.choice(list(used)) if used and dice.random() < 0.5 else new_run(store)
            before = dice.choice(versions[-4:])
            after = dice.choice([before + dice.randbytes(20), before[5:], dice.choice(versions)])
            versions.append(after)
            keep_edit(store, run_id, before, after)
            used.setdefault(run_id, {}).update({content_id(each): each for each in (before, after)})
        needed = {content: data for contents in used.values() for content, data in contents.items()}
        assert read_contents(store, set(map(content_id, versions))) == needed
    for run_id, contents in used.items():
        other = open_store()
        assert import_runs(other, new_owner(), io.BytesIO(exported(store, run_id))).problems == []
        assert read_contents(other, set(map(content_id, versions))) == contents


def test_an_import_refuses_a_content_that_is_not_what_its_id_says(open_store):
    store, other = open_store(), open_store()
    run_id = new_run(store)
    keep_edit(store, run_id, b"one file", b"another")
    header, line, count = map(json.loads, exported(store, run_id).splitlines())
    line["contents"][-1][0] = content_id(b"what another run would store")
    text = "".join(json.dumps(each) + "\n" for each in (header, line, count))
    tally = import_runs(other, new_owner(), io.BytesIO(text.encode()))
    assert (tally.done, stored_bytes(other)) == (0, 0)
    assert "has been altered" in tally.problems[0]


def test_a_run_that_an_import_leaves_out_leaves_no_contents(open_store):
    store, other = open_store(), open_store()
    run_id = new_run(store, key="taken")
    new_run(other, key="taken")
    keep_edit(store, run_id, b"one file", b"another")
    assert import_runs(other, new_owner(), io.BytesIO(exported(store, run_id))).done == 0
    assert stored_bytes(other) == 0
