"""A change keeps the bytes that the agent was not shown, and the work that it has not seen, or it is refused."""

import pytest
import trio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from atomic.testing import Reply, ScriptedModel, call
from atomic.values.messages import ToolResult, UserMessage
from atomic.values.secrets import remember_key
from tests.agent.harness import ListHost, ask, results
from tests.agent.tools.coding_support import tools_in

KEY = "sk-rewriting-0123456789"


@pytest.fixture
async def tools(project):
    remember_key(KEY)
    async with tools_in(project) as caller:
        yield caller


def copied(shown):
    """What a faithful model takes the file to be."""
    return "".join(line.partition("\t")[2] + "\n" for line in shown.split("\n") if line[:1].isdigit())


_ORDINARY = [b"a", b"\t", b" ", "é…".encode(), b"[redacted]", "\ufffd".encode()]
_ODD = [b"\n", b"\r\n", b"\r", b"\xe9", b"\0", b"\x0c", b"\x1b", b"\xef\xbb\xbf", "\u2028".encode(), KEY.encode()]


@st.composite
def files(draw):
    """The bytes of a file that holds OLD once, and whether it is plain text that `write` must accept."""
    plain = draw(st.booleans())
    pieces = _ORDINARY if plain else [*_ORDINARY, *_ODD, b"x" * 10_001]
    lines = draw(st.lists(st.lists(st.sampled_from(pieces), max_size=3).map(b"".join), max_size=4))
    lines.insert(draw(st.integers(0, len(lines))), b"OLD")
    ending = draw(st.sampled_from([b"\n", b"\r\n"]))
    start, end = draw(st.sampled_from([b"", b"\xef\xbb\xbf"])), draw(st.sampled_from([b"", ending]))
    return start + ending.join(lines) + end, plain


@settings(max_examples=150)
@given(files(), st.sampled_from([2, 2000, 2000]), st.booleans())
@example((b"OLD\r\r\n", False), 2000, False)
@example((b"OLD\r", False), 2000, False)
@example((b"OLD\n\xef\xbb\xbfa\n", False), 2000, False)
def test_writing_back_what_was_read_changes_only_what_was_meant(tmp_path_factory, drawn, limit, drops_controls):
    before, plain = drawn
    file = tmp_path_factory.mktemp("round") / "f"
    file.write_bytes(before)
    remember_key(KEY)

    async def round_trip():
        async with tools_in(file.parent, False) as tools:
            content = copied((await tools.output("read", path="f", limit=limit)).text).replace("OLD", "NEW")
            if drops_controls:
                content = "".join(each for each in content if each.isprintable() or each in "\t\n")
            return await tools.output("write", path="f", content=content)

    output = trio.run(round_trip)
    assert file.read_bytes() == (before if output.is_error else before.replace(b"OLD", b"NEW"))
    if plain and limit == 2000:
        assert not output.is_error, output.text


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (f"KEY={KEY}\nx\n".encode(), "holds a secret"),
        ("x\nOperação\n".encode("cp1252"), "not UTF-8: line 2 has the byte 0xE7"),
        ("x\n".encode("utf-16-le"), "binary or UTF-16"),
        (b"x\r\ny\n", "mixes CRLF and LF"),
        (b"x" * 10_001, "too long for read"),
        (b"x\n\x0c\n", "U+000C"),
        (b"x\n" * 2001, "lines that you have not read"),
        (b"x" * (8 * 2**20 + 1), "over 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_refused_write_says_why(tools, project, before, reason):
    (project / "f").write_bytes(before)
    await tools.output("read", path="f")
    assert reason in await tools.error("write", path="f", content="y\n")
    assert (project / "f").read_bytes() == before


async def test_an_edit_works_beside_a_secret_and_never_on_it(tools, project):
    (project / ".env").write_text(f"KEY={KEY}\nDEBUG=0\n")
    assert "holds a secret" in await tools.ok("read", path=".env")
    assert "stands for a secret" in await tools.error("edit", path=".env", oldText="KEY=[redacted]", newText="")
    assert "inside a secret" in await tools.error("edit", path=".env", oldText="0", newText="1", replaceAll=True)
    assert "only stands for" in await tools.error("edit", path=".env", oldText="DEBUG=0", newText="KEY=[redacted]")
    await tools.ok("edit", path=".env", oldText="DEBUG=0", newText="DEBUG=1")
    assert (project / ".env").read_text() == f"KEY={KEY}\nDEBUG=1\n"


@pytest.mark.parametrize(
    ("before", "old", "reason"),
    [
        ("表\n".encode("shift_jis"), "\\", "not UTF-8"),  # The character's second byte is a backslash.
        ("a\n".encode("utf-16-le"), "a", "binary or UTF-16"),
        (b"a\r\nb\nc\n", "a\nb\nc", "Edit fewer lines"),
    ],
)
async def test_an_edit_that_would_damage_other_bytes_is_refused(tools, project, before, old, reason):
    (project / "f").write_bytes(before)
    assert reason in await tools.error("edit", path="f", oldText=old, newText="new")
    assert (project / "f").read_bytes() == before


async def test_an_agent_needs_no_read_of_what_it_wrote_or_of_an_empty_file(tools, project):
    (project / "f").touch()
    await tools.ok("write", path="f", content="one\n")
    await tools.ok("edit", path="f", oldText="one", newText="two")
    await tools.ok("bash", command="touch f")
    await tools.ok("write", path=str(project / "f"), content="three\n")
    assert (project / "f").read_text() == "three\n"


async def test_a_file_that_was_never_read_is_not_replaced(tools, project):
    (project / "f").write_text("notes\n")
    assert "already exists" in await tools.error("write", path="f", content="mine\n")
    await tools.ok("write", path="f", content="notes\n")  # As when a call is repeated after an interruption.


async def test_a_long_file_can_be_replaced_once_every_page_is_read(tools, project):
    (project / "f").write_text("a\nb\nc\n")
    for offset in (3, 1, 2):
        await tools.error("write", path="f", content="new\n")
        await tools.ok("read", path="f", offset=offset, limit=1)
    await tools.ok("write", path="f", content="new\n")


@pytest.mark.parametrize("who", ["user", "sibling", "command"])
async def test_a_file_that_has_changed_must_be_read_again(tools, project, who):
    (project / "f").write_text("one\ntwo\n")
    await tools.ok("read", path="f")
    if who == "user":
        (project / "f").write_text("one\nTWO\n")
    elif who == "command":
        await tools.ok("bash", command="printf 'one\\nTWO\\n' > f")
    else:
        async with tools_in(project) as sibling:
            await sibling.ok("edit", path="f", oldText="two", newText="TWO")
    await tools.ok("edit", path="f", oldText="one", newText="ONE")  # This shows the agent nothing of the other change.
    assert "Read it again" in await tools.error("write", path="f", content="mine\n")
    assert (project / "f").read_text() == "ONE\nTWO\n"
    await tools.ok("read", path="f")
    await tools.ok("write", path="f", content="mine\n")


async def test_what_an_agent_has_read_lasts_across_a_resume(project):
    host = ListHost()
    for name in "ab":
        (project / name).write_text("old\n")
    await ask([call("read", path="a"), call("read", path="b"), "Read."], host)
    (project / "b").write_text("the user's\n")

    def write_both(request):
        done = len(results(request)) - 2
        return call("write", path="ab"[done], content="new\n") if done < 2 else results(request)[-1].text

    answer = await ask(ScriptedModel(write_both), host, prompt_id="p2")
    assert "Read it again" in answer.text
    assert [(project / name).read_text() for name in "ab"] == ["new\n", "the user's\n"]


async def test_a_read_in_the_same_reply_as_the_write_does_not_count(project):
    (project / "f").write_text("the user's\n")

    def both_at_once(request):
        if isinstance(request.messages[-1], ToolResult):
            return request.messages[-1].text
        return Reply([call("read", path="f"), call("write", path="f", content="mine\n")])

    assert "in a later turn" in (await ask(ScriptedModel(both_at_once))).text
    assert (project / "f").read_text() == "the user's\n"


async def test_the_mark_of_a_secret_reaches_no_file_by_any_tool(tools, project):
    (project / "keys").write_text(f"KEY={KEY}\n")
    (project / "other").write_text("KEY=\n")
    await tools.ok("read", path="keys")
    await tools.ok("bash", command="cat > keys.fed", background=True)
    refusals = [
        await tools.error("bash", command="echo 'KEY=[redacted]' > keys"),
        await tools.error("write", path="copy", content="KEY=[redacted]\n"),
        await tools.error("edit", path="other", oldText="KEY=", newText="KEY=[redacted]"),
        await tools.error("tasks", action="feed", id="task-1", text="KEY=[redacted]\n"),
    ]
    assert all("in place of a secret" in refusal for refusal in refusals)
    assert [(project / name).read_text() for name in ("keys", "other")] == [f"KEY={KEY}\n", "KEY=\n"]
    assert not (project / "copy").exists()


async def test_an_agent_that_was_asked_for_the_word_may_write_it(tools, project):
    tools.messages.append(UserMessage.of("Replace each name with [redacted]."))
    await tools.ok("write", path="first", content="[redacted]\n")
    await tools.ok("read", path="first")
    await tools.ok("bash", command="echo '[redacted]' > second")
    assert (project / "second").read_text() == "[redacted]\n"
