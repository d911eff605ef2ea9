"""What version 0.1.0 stored must open whole, and its runs must finish with nothing repeated.

The expected answers are the release's own. See tests/fixtures/release/README.md.
"""

import contextlib
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

import atomic
from atomic.testing import Reply, ScriptedModel
from tests.fixtures.release import script, stored
from tests.fixtures.release.world import World
from tests.postgres.server import Server
from tests.support import eventually, file_effects
from tests.system.support import git

FIXTURES = Path(__file__).parent / "fixtures"
UNFINISHED = list(json.loads(stored.read_expected("sqlite"))["finished"])
ROUTES = ["sqlite", "postgres", "export"]
RETURNS_TO_ITS_TASK = {"paused": "paused 4", "killed-in-subagent": "delegating 3"}
"""These runs make one new request. A stage that has replied to a message is asked for its full answer."""


def differences(expected, found, place=""):
    """List where a reply departs from the release's. It may have more keys."""
    if isinstance(expected, dict) and isinstance(found, dict):
        pairs = [(key, value, found.get(key, "<missing>")) for key, value in expected.items()]
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        pairs = [(index, value, found[index]) for index, value in enumerate(expected)]
    elif expected == found:
        return []
    else:
        return [f"{place}: the release gave {expected!r}, and now it is {found!r}"]
    return [line for key, old, new in pairs for line in differences(old, new, f"{place}/{key}")]


def assert_same(expected, found):
    lines = differences(expected, found)
    assert not lines, "\n".join(lines[:30])


def with_new_requests(name, ending):
    """Return the release's ending of a run, with the request that today's agent adds to it, if there is one."""
    if name not in RETURNS_TO_ITS_TASK:
        return ending
    _, markers = ending["requests"][-1]
    requests = [*ending["requests"], [RETURNS_TO_ITS_TASK[name], markers]]
    return ending | {"requests": requests, "tokens": ending["tokens"] + Reply().usage.tokens}


@pytest.fixture(scope="module")
def postgres(counterpart):
    with Server(counterpart("postgres/bin"), "-c", "fsync=off") as server:
        yield server


@pytest.fixture(scope="module")
def unpack(request, tmp_path_factory):
    """Give a function that makes a new copy of a fixture, and returns it with what the release said about it."""

    def unpack(route):
        root = tmp_path_factory.mktemp("old").resolve()
        fixture = stored.Fixture("postgres" if route == "postgres" else "sqlite", root)
        if route == "postgres":
            world = World(root, fixture.restore_postgres(request.getfixturevalue("postgres")))
        elif route == "sqlite":
            world = World(root, fixture.restore_sqlite())
        else:
            world = World(root, root / "imported.sqlite")
            world.run_command("plain", "import", fixture.restore_export())
        return world, fixture.expected

    return unpack


@pytest.fixture
def fresh(unpack, monkeypatch):
    """Give a function that returns a copy that no other test has used."""

    def fresh(route):
        world, expected = unpack(route)
        monkeypatch.setenv("HOME", str(world.home))
        return world, expected

    return fresh


@pytest.fixture(scope="module")
def shared_copies():
    return {}


@pytest.fixture
def shared(fresh, shared_copies, monkeypatch):
    """Give a function that returns one copy for all the tests that each change a different run or chat."""

    def shared(route):
        if route not in shared_copies:
            shared_copies[route] = fresh(route)
        monkeypatch.setenv("HOME", str(shared_copies[route][0].home))
        return shared_copies[route]

    return shared


@pytest.mark.parametrize("route", ROUTES)
async def test_runs_and_chats_read_as_they_did(fresh, route):
    world, expected = fresh(route)
    assert_same(expected["reports"], world.read_runs(expected["runs"]))
    assert_same(expected["chatReports"], await world.read_chats(expected["chats"], expected["runs"]))


@pytest.mark.parametrize("route", ROUTES)
def test_usage_counts_what_the_releases_runs_and_chats_spent(fresh, route):
    world, expected = fresh(route)
    with world.operations(next(iter(expected["runs"].values()))["project"]) as ask:
        found = {row["name"]: row["usage"]["input"] for row in ask("usage", all=True)}
    assert found.pop("(chats)") > 0
    reports = (expected["reports"][name] for name in expected["runs"])
    assert sum(found.values()) == sum(report["status"]["usage"]["input"] for report in reports)


@pytest.mark.parametrize("name", UNFINISHED)
@pytest.mark.parametrize("route", ROUTES)
async def test_an_unfinished_run_ends_as_it_would_have_and_repeats_nothing(shared, route, name):
    world, expected = shared(route)
    if name == "fork-queued" and list(sys.version_info[:2]) != expected["python"]:
        pytest.skip("A fork compares bytecode, so it reuses no tool node that another version of Python recorded.")
    done_before = set(world.effects())
    ending = await world.finish(name, expected["runs"][name])
    assert (ending["status"], ending["error"]) == ("completed", None)
    assert done_before.isdisjoint(ending["effects"])
    assert set(expected["answered"]).isdisjoint(request for request, _ in ending["requests"])
    assert_same(with_new_requests(name, expected["finished"][name]), ending)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_chat_goes_on_from_its_branch_and_hears_each_message_once(shared, route):
    world, expected = shared(route)
    for name, chat in expected["chats"].items():
        if not chat.get("hasMail") or route != "export":  # An export does not carry Intercom's file.
            assert await world.continue_chat(chat) == expected["continued"][name], name


@pytest.mark.parametrize("route", ["sqlite", "postgres"])
async def test_intercom_keeps_unread_messages_read_ones_and_open_questions(shared, route):
    world, expected = shared(route)
    found = await world.read_intercom()
    assert [each["message"] for each in found["unread"]] == ["This is unread.", "Is it still open?"]
    assert_same(expected["intercom"], found)


@pytest.mark.parametrize("route", ["sqlite", "postgres"])
async def test_a_worker_fires_the_schedule_and_adopts_the_crashed_run(fresh, route):
    world, expected = fresh(route)
    with world.operations("night") as ask:
        assert_same(expected["schedules"], ask("schedules"))
    before = len(world.effects())
    async with world.runtime("night", worker=True):
        await eventually(lambda: {"scheduled-after", "killed-twice-after"} <= set(world.effects()))
    of_the_crashed = [word for word in world.effects()[before:] if not word.startswith("scheduled-")]
    assert of_the_crashed == expected["finished"]["killed-twice"]["effects"]


@pytest.mark.parametrize("route", ROUTES)
async def test_a_new_fork_gets_the_files_of_an_old_snapshot(shared, route):
    world, expected = shared(route)
    source = expected["runs"]["fork-source"]["id"]
    model = ScriptedModel(["I leave the files alone."])
    async with world.runtime("repo", model) as runtime:
        fork = await runtime.start_fork(source, from_step="source-edit", restore_files=True)
        assert (await runtime.wait(fork.run_id)).unwrap() == "I leave the files alone."
    [worktree] = world.home.glob(f".atomic/worktrees/{fork.run_id[:8]}*")
    assert [path.name for path in worktree.glob("source-*")] == ["source-generated"]
    assert "not committed" in (worktree / "brief.md").read_text()


@pytest.mark.parametrize("route", ["sqlite"])
@pytest.mark.parametrize(
    ("name", "folder", "repeated"),
    [("completed", "plain", []), ("fork-source", "repo", []), ("worktrees", "repo", ["worktree", "named", "generate"])],
)
async def test_a_new_fork_reuses_the_steps_of_an_old_run(fresh, route, name, folder, repeated):
    world, expected = fresh(route)
    if list(sys.version_info[:2]) != expected["python"]:
        pytest.skip("A fork compares bytecode, so it reuses no tool node that another version of Python recorded.")
    source = expected["runs"][name]["id"]
    async with world.runtime(folder, ScriptedModel(script.reply_to)) as runtime:
        with pytest.raises(atomic.StaleSteps, match=r"0\.1\.0 did not record"):
            await runtime.start_fork(source)
        fork = await runtime.wait((await runtime.start_fork(source, keep_files=True)).run_id)
    ran = {node.name: node.not_reused for node in fork.nodes if node.not_reused}
    assert [name for name, why in ran.items() if "comes after" not in why] == repeated, ran
    assert fork.status == ("waiting" if name == "worktrees" else "completed")


async def test_an_old_runs_changes_can_be_shown_undone_and_applied_and_its_refs_go_with_it(fresh):
    world, expected = fresh("sqlite")
    source = expected["runs"]["fork-source"]["id"]
    async with world.runtime("repo") as runtime:
        repo = world.root / "repo"
        made = {path: path.read_bytes() for path in repo.glob("source-*")}
        assert {file.path for file in (await runtime.diff(source)).files} == {path.name for path in made}
        with pytest.raises(atomic.FilesConflict, match="source-generated may hold someone else's work"):
            await runtime.undo(source)  # The release told a tool's files by their times.
        await runtime.undo(source, shared=True)
        assert (list(repo.glob("source-*")), "not committed" in (repo / "brief.md").read_text()) == ([], True)
        await runtime.apply(source, shared=True)
        assert {path: path.read_bytes() for path in repo.glob("source-*")} == made
        assert source in git(repo, "for-each-ref")
        await runtime.delete(source)
        assert source not in git(repo, "for-each-ref")


async def test_a_finished_stage_answers_with_its_earlier_follow_ups_in_mind(shared):
    world, expected = shared("sqlite")
    model = ScriptedModel(script.reply_to)
    async with world.runtime("plain", model) as runtime:
        await runtime.chat(expected["runs"]["completed"]["id"], "completed-review", "And now? #next")
    assert script.markers_in(model.requests[0]) == ["#review", "#essay", "#note", "#why", "#sure", "#next"]


# journal-v1.sqlite is a smaller journal of the same format. Its folder is gone, so its runs have to move.

V1_RESULT = "['a', 'b'] Verdict(ok=True) 20 January Shipped."


@pytest.fixture
def v1_ids(journal):
    """Put that journal in place, and give its runs' ids by their keys."""
    shutil.copy(FIXTURES / "journal-v1.sqlite", journal)
    shutil.copy(FIXTURES / "v1_flow.py", ".")
    with contextlib.closing(sqlite3.connect(journal)) as database:
        return dict(database.execute("select key, run_id from runs"))


async def test_the_runs_of_the_first_journal_can_be_read(v1_ids, journal):
    async with atomic.open_runtime(journal=journal) as runtime:
        runs = {key: await runtime.get_run(run_id) for key, run_id in v1_ids.items()}
        assert [runs[key].status for key in ("finished", "waiting", "crashed")] == ["completed", "waiting", "crashed"]
        assert (runs["finished"].result, runs["finished"].usage.tokens) == (V1_RESULT, 360)
        assert runs["waiting"].awaiting_input[0].message == "Ship it?"


@pytest.mark.parametrize("key", ["waiting", "crashed"])
async def test_a_run_of_the_first_journal_goes_on_and_repeats_nothing(v1_ids, journal, project, key):
    model = ScriptedModel(["Shipped."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        if key == "waiting":
            await runtime.answer(v1_ids[key], True)
        await runtime.resume(v1_ids[key], cwd=str(project))
        assert (await runtime.wait(v1_ids[key])).unwrap() == V1_RESULT
    assert file_effects() == ["ship"]
    [request] = model.requests
    assert [request.messages[at].text for at in (0, -1)] == ["Review it.", "Write a note."]
