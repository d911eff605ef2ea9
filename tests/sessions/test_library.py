import fcntl
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic import open_session
from atomic.agent.entries import InputEntry, encode
from atomic.journal.chat_lines import as_lines, from_lines
from atomic.journal.chats import SessionInfo, SessionInUse, StoredChat
from atomic.sessions.library import Library, SessionNotFound
from atomic.testing import ScriptedModel


@pytest.fixture
async def runtime(journal):
    echo = ScriptedModel(lambda request: f"{len(request.messages)} so far")
    async with atomic.open_runtime(journal=journal, models=[echo]) as opened:
        yield opened


@pytest.fixture(params=["journal", "memory", "chats"])
async def library(request, runtime):
    return Library.of(runtime.host, request.param)


async def talk(runtime, storage, text, **options):
    async with open_session(runtime, storage=storage, **options) as session:
        return session.id, (await session.prompt(text)).text


async def test_sessions_are_listed_by_last_use_and_continued_by_id_name_or_age(runtime, library):
    first, _ = await talk(runtime, library, "first")
    second, _ = await talk(runtime, library, "second")
    async with open_session(runtime, storage=library):
        pass
    async with open_session(runtime, storage=library, resume=first[:8]) as session:
        await session.set_name("mine")
        assert await session.summarise() == "1 so far"
        assert [info.title for info in await library.list()] == ["mine", "second"]

    assert await talk(runtime, library, "on", latest=True) == (first, "3 so far")
    assert await talk(runtime, library, "on", resume="mine") == (first, "5 so far")
    info, _ = await library.list()
    assert (info.summary, info.usage.input) == ("1 so far", 400)
    await library.delete(second)
    with pytest.raises(SessionNotFound, match="mine"):
        await talk(runtime, library, "on", resume=second)


async def test_a_session_has_one_writer_and_can_be_forked_meanwhile(runtime, library):
    async with open_session(runtime, storage=library) as session:
        await session.prompt("hello")
        with pytest.raises(SessionInUse):
            await talk(runtime, library, "me too", resume=session.id)
        with pytest.raises(SessionInUse):
            await library.delete(session.id)
        forked = await library.fork(session.id)
        assert await talk(runtime, library, "me too", resume=forked.id) == (forked.id, "3 so far")
        assert (await session.prompt("again")).text == "3 so far"


async def test_an_export_is_imported_whole_however_an_editor_saved_it(runtime, library):
    original, _ = await talk(runtime, library, "héllo\u2028there")
    path = await library.export(original, "out.jsonl")
    with pytest.raises(atomic.InvalidInput, match="exists"):
        await library.export(original, "out.jsonl")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())

    async with open_session(runtime, storage=library, resume=await library.import_(path)) as session:
        assert [row.text for row in session.transcript()] == ["héllo\u2028there", "1 so far"]
        assert session.id != original


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("", "no session"),
        ('{"type":"session","id":"a"}\n{"type":', "line 2"),
        ('{"type":"session","id":"a"}\n{"type":"other"}', "no entry"),
        ('{"type":"session","id":"a"}\n{"type":"moved","to":3}', "no earlier entry"),
    ],
)
async def test_a_broken_export_is_refused_and_nothing_is_stored(runtime, lines, problem):
    Path("in.jsonl").write_text(lines)
    library = Library.of(runtime.host)
    with pytest.raises(atomic.InvalidInput, match=problem):
        await library.import_("in.jsonl")
    assert await library.list() == []


@pytest.fixture
async def old_file(runtime):
    """A chat in the folder `chats`, as version 1 kept it."""
    Path("chats").mkdir()
    async with open_session(runtime, storage="memory") as session:
        await session.prompt("hello")
        return session.export(f"chats/{uuid.uuid4()}.jsonl")


async def test_an_old_chat_file_is_brought_in_once_without_a_line_that_a_crash_cut_short(runtime, old_file):
    old_file.write_bytes(before := old_file.read_bytes() + b'{"type":"inp')

    assert await talk(runtime, "chats", "on", latest=True) == (old_file.stem, "3 so far")
    assert await talk(runtime, "chats", "on", latest=True) == (old_file.stem, "5 so far")
    assert old_file.read_bytes() == before
    assert Path("chats/journal/chats.sqlite").stat().st_mode & 0o077 == 0


async def test_a_deleted_chat_does_not_come_back_from_its_old_file(runtime, old_file):
    library = Library.of(runtime.host, "chats")
    await library.delete(old_file.stem)
    assert await library.list() == []
    assert not old_file.exists()


async def test_an_old_file_that_is_damaged_or_still_open_is_named_and_brought_in_later(runtime, old_file):
    whole = old_file.read_bytes()
    old_file.write_bytes(b"{\n" + whole)
    assert await Library.of(runtime.host, "chats").list() == []
    with pytest.raises(atomic.InvalidInput, match="line 1"):
        await talk(runtime, "chats", "on", resume=old_file.stem)

    old_file.write_bytes(whole)
    with old_file.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(SessionInUse, match="older Atomic"):
            await talk(runtime, "chats", "on", resume=old_file.stem)
    assert await talk(runtime, "chats", "on", resume=old_file.stem) == (old_file.stem, "3 so far")


@pytest.mark.parametrize("storage", ["memory", "chats"])
async def test_a_library_of_its_own_outlasts_the_runtime_that_made_it(runtime, storage):
    async with open_session(model=ScriptedModel(["hi"]), journal=":memory:", storage=storage) as first:
        await first.prompt("hello")
    assert await talk(runtime, first.library, "on", latest=True) == (first.id, "3 so far")


async def test_a_session_is_never_a_run(runtime):
    session_id, _ = await talk(runtime, "journal", "hello")
    assert await runtime.list_runs() == await runtime.interrupted() == []
    for selector in (session_id, f"chat:{session_id[:3]}"):
        with pytest.raises(atomic.WorkflowRunNotFoundError):
            await runtime.get_run(selector)


@given(st.lists(st.text()), st.text())
def test_any_text_survives_json_lines(texts, name):
    stored = StoredChat(SessionInfo(id="a", name=name), [encode(InputEntry(text)) for text in texts])
    assert from_lines(as_lines(stored), Path("x")) == stored
