import base64
import os
import subprocess
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.agent.tools.diffs import unified_diff
from atomic.values.messages import Image
from tests.agent.tools.coding_support import tools_in


@pytest.fixture
async def tools(project):
    async with tools_in(project) as caller:
        yield caller


async def test_the_tools_have_their_published_names(tools):
    assert tuple(tool.spec.name for tool in tools.coding.tools) == CODING_TOOL_NAMES


async def test_pages_of_a_long_file_join_up(tools, project):
    (project / "f").write_bytes(b"\xef\xbb\xbf" + b"".join(b"line %d\r\n" % n for n in range(1, 2501)))
    first = (await tools.ok("read", path="f")).split("\n")
    assert (first[0], first[-2:]) == ("1\tline 1", ["2000\tline 2000", "[There is more. Continue with offset=2001.]"])
    rest = (await tools.ok("read", path="f", offset=2001)).split("\n")
    assert (rest[0], rest[-1]) == ("2001\tline 2001", "2500\tline 2500")
    assert "last line is 2500" in await tools.error("read", path="f", offset=9000)


async def test_a_huge_line_is_cut_and_the_next_keeps_its_number(tools, project):
    (project / "f").write_text("x" * 5_000_000 + "\nnext\n")
    text = await tools.ok("read", path="f")
    assert text.endswith("[line cut]\n2\tnext")
    assert len(text) < 11_000


async def test_an_image_is_shown_whatever_its_name(tools, project):
    data = b"\x89PNG\r\n\x1a\n\0\0"
    (project / "shot").write_bytes(data)
    assert (await tools.output("read", path="shot")).content[1] == Image(base64.b64encode(data).decode(), "image/png")


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("mian.py", "Did you mean 'main.py'?"),
        (".", "List it with ls"),
        ("pipe", "not a file"),
        ("blob", "binary"),
        ("loop", "symbolic links"),
        ("a\0b", "not a path"),
        ("main.py/x", "Not a directory"),
    ],
)
async def test_what_cannot_be_read_gets_advice(tools, project, path, advice):
    (project / "main.py").touch()
    (project / "blob").write_bytes(b"a\0b")
    (project / "loop").symlink_to("loop")
    os.mkfifo(project / "pipe")
    assert advice in await tools.error("read", path=path)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\ncaf\xc3\xa9\r\n", b"\xef\xbb\xbfx\r\n\\1\r\nz\r\ncaf\xc3\xa9\r\n"),
        (b"other\r\na\nb\nend", b"other\r\nx\n\\1\nz\nend"),
        (b"other\na\r\nb", b"other\nx\r\n\\1\r\nz"),
    ],
)
async def test_an_edit_keeps_every_other_byte_and_the_mode(tools, project, before, after):
    (project / "f").write_bytes(before)
    (project / "f").chmod(0o751)
    (project / "link").symlink_to("f")
    await tools.ok("edit", path="link", oldText="a\nb", newText="x\n\\1\nz")
    assert (project / "f").read_bytes() == after
    assert (project / "f").stat().st_mode & 0o777 == 0o751
    assert (project / "link").is_symlink()


async def test_parallel_edits_to_one_file_all_apply(tools, project):
    (project / "f").write_text("".join(f"<{n}>" for n in range(20)))
    async with tools_in(project) as other, trio.open_nursery() as nursery:
        for n, agent in enumerate([tools, other] * 10):
            nursery.start_soon(lambda n=n, agent=agent: agent.ok("edit", path="f", oldText=f"<{n}>", newText="."))
    assert (project / "f").read_text() == "." * 20


async def test_an_unclear_edit_changes_nothing_and_shows_where_to_look(tools, project):
    text = "def f():\n\treturn 1\ndef g():\n\treturn 1\n"
    (project / "f").write_text(text)
    assert "lines 2 and 4" in await tools.error("edit", path="f", oldText="return 1", newText="x")
    assert "3\tdef g():\n4\t\treturn 1" in await tools.error("edit", path="f", oldText="def g():\n  pass", newText="x")
    assert "empty" in await tools.error("edit", path="f", oldText="", newText="x")
    assert (project / "f").read_text() == text
    assert "2 places" in await tools.ok("edit", path="f", oldText="1", newText="2", replaceAll=True)


async def test_write_makes_folders_and_reports_a_diff(tools, project):
    output = await tools.output("write", path="a/b/c.txt", content="new\n")
    assert (project / "a/b/c.txt").read_text() == "new\n"
    assert output.details["diff"] == "--- a/a/b/c.txt\n+++ b/a/b/c.txt\n@@ -0,0 +1 @@\n+new\n"


async def test_a_failed_write_leaves_the_old_file_and_no_draft(tools, project, monkeypatch):
    def full(_file):
        raise OSError(28, "No space left on device")

    (project / "f").write_text("old")
    await tools.ok("read", path="f")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in await tools.error("write", path="f", content="new")
    assert [(file.name, file.read_text()) for file in project.iterdir()] == [("f", "old")]


_LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"@@ -1\n", b"c\r\n", b"d", b"e\rf\n"]), max_size=10).map(b"".join)


@given(_LINES, _LINES, _LINES, _LINES)
def test_git_can_apply_a_diff(tmp_path_factory, head, old, new, tail):
    before, after = head + old + tail, head + new + tail
    file = tmp_path_factory.mktemp("apply") / "f"
    file.write_bytes(before)
    diff = unified_diff("f", before, after).encode()
    subprocess.run(["git", "apply", "--allow-empty", "--whitespace=nowarn"], input=diff, cwd=file.parent, check=True)
    assert file.read_bytes() == after


def test_a_diff_deep_in_a_large_file_has_true_line_numbers():
    before = b"".join(b"%d\n" % n for n in range(1, 100_000))
    assert "@@ -49997,7 +49997,7 @@" in unified_diff("f", before, before.replace(b"\n50000\n", b"\nx\n"))


@pytest.fixture
def tree(project):
    files = {"src/a.py": "one\r\nNeedle(\r\n", "src/deep/b.py": "-needle\n", ".ci/c.py": "", "build/d.py": "needle"}
    for name, text in (files | {".git/e.py": "needle", ".gitignore": "build/\n", "blob": "\0needle"}).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


async def test_grep_searches_what_git_would_keep(tools, tree):
    found = await tools.ok("grep", pattern="needle", ignoreCase=True)
    assert found == "blob: [This binary file matches.]\nsrc/a.py:2:Needle(\nsrc/deep/b.py:1:-needle"
    assert await tools.ok("grep", pattern="-needle$", path="src") == "src/deep/b.py:1:-needle"
    around = await tools.ok("grep", pattern="e(", literal=True, context=1, path="src/a.py")
    assert around == "src/a.py-1-one\nsrc/a.py:2:Needle("
    ignored = "[Not searched (ignored; give one as path, or set includeIgnored): .git, build]"
    assert await tools.ok("grep", pattern="needle", glob="*.md") == f"No matches.\n{ignored}"
    assert "unclosed group" in await tools.error("grep", pattern="(")
    assert "does not exist" in await tools.error("grep", pattern="a", path="nope")
    assert "NUL" in await tools.error("grep", pattern="\0")


async def test_find_matches_names_at_any_depth_and_paths_from_the_start(tools, tree):
    assert await tools.ok("find", pattern="*.py") == ".ci/c.py\nsrc/a.py\nsrc/deep/b.py"
    assert await tools.ok("find", pattern="deep/**/*.py", path="src") == "src/deep/b.py"
    assert await tools.ok("find", pattern="d.py", includeIgnored=True) == "build/d.py"
    assert "build" not in await tools.ok("find", pattern="**/*")
    assert await tools.ok("ls", path="src") == "a.py\ndeep/"


async def test_a_search_with_endless_matches_is_bounded(tools, project):
    (project / "f").write_text(("needle " * 1000 + "\n") * 2000)
    text = await tools.ok("grep", pattern="needle")
    assert len(text) < 51_000
    assert "Narrow the search" in text


async def test_the_manual_names_every_parameter(tools):
    manual = (Path(__file__).parents[3] / "docs/agent.md").read_text()
    for tool in tools.coding.tools:
        parameters = ", ".join(f"`{name}`" for name in tool.spec.parameters["properties"])
        assert f"| `{tool.spec.name}` | {parameters} |" in manual
