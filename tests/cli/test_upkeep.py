import contextlib
import io
import shutil

import pytest
import trio

import atomic
from atomic.control.archive import every, export_runs, import_runs
from atomic.journal.encoding import encode_event
from atomic.journal.events import RunChanged
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import EVENTS, Write
from atomic.testing import ScriptedModel
from atomic.testing.conformance import new_owner
from tests.cli.support import in_process
from tests.support import file_effects, finish, write_workflow

SOURCE = """
    @workflow
    async def job(ctx, end: str):
        await ctx.tool("first", effect, end)
        if end == "completed":
            await ctx.task("talk", "Say something.")
        if end == "failed":
            raise ValueError("no")
        return end == "waiting" and await ctx.ui.confirm("Go?")
"""


def make_runs(journal, *ends):
    async def main():
        async with atomic.open_runtime(journal=journal, models=[ScriptedModel(["Said é."] * 9)]) as runtime:
            return [(await finish(runtime, "flow.py", {"end": end}, key=end)).run_id for end in ends]

    write_workflow(SOURCE)
    return trio.run(main)


def test_runs_move_to_another_journal_and_project_and_go_on_there(cli, journal, project, monkeypatch):
    (old := project / "laptop").mkdir()
    monkeypatch.chdir(old)
    make_runs("old.sqlite", "completed", "waiting")
    in_process("export", "--journal", "old.sqlite", "-o", "runs.jsonl")
    assert "exists" in in_process("export", "--journal", "old.sqlite", "-o", "runs.jsonl", status=2).stderr
    monkeypatch.chdir(shutil.move(old, project / "host"))
    there = ("--journal", journal)
    assert in_process.json("import", "runs.jsonl", "--here", *there)["done"] == 2
    assert "Said é." in in_process("transcript", "completed", "talk", *there).stdout
    assert cli("answer", "waiting", "yes", "--resume", *there).stdout == "true\n"
    assert file_effects() == ["completed", "waiting"]
    assert in_process.json("import", "runs.jsonl", "--here", *there) == {"done": 0, "present": 2, "problems": []}


def test_prune_deletes_only_what_finished_long_enough_ago(journal):
    make_runs(journal, "completed", "failed", "waiting")
    prune = ("prune", "--journal", journal, "--older-than")
    assert "unit" in in_process(*prune, "30", status=2).stderr
    assert in_process.json(*prune, "1h")["done"] == 0
    assert in_process.json(*prune, "0s", "--failed", "--dry-run")["done"] == 2
    assert in_process.json(*prune, "0s")["done"] == 1
    assert [run["status"] for run in in_process.json("status", "--journal", journal)] == ["waiting", "failed"]


@pytest.fixture
def stores(journal):
    make_runs(journal, "completed", "failed")
    with contextlib.closing(SqliteStore(str(journal))) as old, contextlib.closing(SqliteStore(":memory:")) as new:
        yield old, new


def exported(store):
    tally = export_runs(store, every(store, None), file := io.BytesIO())
    return file.getvalue(), tally.problems


def imported(store, data):
    tally = import_runs(store, new_owner(), io.BytesIO(data))
    return tally.done, " ".join(tally.problems)


def test_an_export_carries_runs_and_chats_byte_for_byte(stores, journal):
    async def chat():
        async with atomic.open_session(journal=journal, models=[ScriptedModel(["Hello."])]) as session:
            await session.prompt("Hi")

    old, new = stores
    trio.run(chat)
    data, _ = exported(old)
    assert imported(new, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")) == (3, "")
    assert exported(new)[0] == data
    assert [each.summary for each in every(new, None)] == [each.summary for each in every(old, None)]


def test_a_damaged_or_short_file_is_named_and_its_whole_runs_arrive(stores):
    old, new = stores
    data, _ = exported(old)
    done, problems = imported(new, data[:-100])
    assert done == 1 and "Line 3 is damaged" in problems and "cut short" in problems
    assert imported(new, data) == (1, "")
    with pytest.raises(atomic.InvalidInput, match="not what"):
        imported(new, b'{"name": "a"}\n')


def test_a_run_that_a_process_has_or_that_has_moved_on_is_not_passed_over_silently(stores):
    old, new = stores
    imported(new, exported(old)[0])
    lease = old.claim(old.list_runs(None, None, 1)[0].run_id, new_owner())
    assert "Quit it first" in exported(old)[1][0]
    old.write([Write(lease, [(EVENTS, encode_event(RunChanged(1, "cancelled")))], release=b"")], sync=False, wait=True)
    assert "older copy" in imported(new, exported(old)[0])[1]


@pytest.mark.parametrize("lost_line", [1, 3])
def test_of_joined_exports_an_earlier_one_that_has_lost_a_line_is_named(stores, lost_line):
    old, new = stores
    data, _ = exported(old)
    assert imported(new, data + data) == (2, "")
    lines = data.splitlines(keepends=True)
    del lines[lost_line]
    assert "lost lines" in imported(new, b"".join(lines) + data)[1]


def test_a_newer_versions_export_is_refused_even_after_another(stores):
    old, new = stores
    joined = exported(old)[0] + b'{"atomicExport":99}\n{"count":0}\n'
    assert imported(new, joined) == (2, "From line 5 on, it is a newer version's export, so upgrade Atomic.")
