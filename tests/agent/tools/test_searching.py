"""A search looks where it was asked to, or says where it did not."""

import os

import pytest

from atomic.values import limits
from tests.agent.tools.coding_support import tools_in


@pytest.fixture
async def tools(project, home):
    for file in (project / "src/a.py", project / "src/deep/b.py", project / "app/[id]/[x].py", home / "notes/c.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("needle\n")
    async with tools_in(project) as caller:
        yield caller


@pytest.mark.parametrize(
    ("path", "glob", "expected"),
    [
        (".", "{project}/src/*.py", ["src/a.py"]),
        ("app", "{project}/src/**/*.py", ["src/a.py", "src/deep/b.py"]),
        (".", "{project}/src/a.py", ["src/a.py"]),
        (".", "~/notes/*.py", ["{home}/notes/c.py"]),
        ("src", "./*.py", ["src/a.py"]),
        ("src/deep", "../*.py", ["src/a.py"]),
        (".", "src/", ["src/a.py", "src/deep/b.py"]),
        (".", "*/deep/", ["src/deep/b.py"]),
        (".", "{{src,lib}}/*.py", ["src/a.py"]),
        (".", "app/[id]/[x].py", ["app/[id]/[x].py"]),
        ("src", "!./a.py", ["src/deep/b.py"]),
    ],
)
async def test_a_glob_finds_its_files_however_it_starts(tools, project, home, path, glob, expected):
    glob, expected = glob.format(project=project), [name.format(home=home) for name in expected]
    assert (await tools.ok("find", pattern=glob, path=path)).split("\n") == expected
    found = await tools.ok("grep", pattern="needle", glob=glob, path=path)
    assert found.split("\n") == [f"{name}:1:needle" for name in expected]


@pytest.mark.parametrize(
    ("glob", "reason"),
    [
        ("/no/such/*.py", "does not exist"),
        ("*/../*.py", "cannot be searched"),
        ("{/usr,/opt}/*.py", "cannot be searched"),
        ("~/.atomic/*", "hides"),
        ("[a", "error parsing glob"),
    ],
)
async def test_a_glob_that_cannot_be_searched_is_an_error(tools, glob, reason):
    assert reason in await tools.error("find", pattern=glob)


@pytest.mark.parametrize("rules", [".gitignore", ".ignore", ".rgignore"])
async def test_an_empty_result_names_what_was_ignored(tools, project, rules):
    (project / rules).write_text("deep/\n")
    for text in (await tools.ok("find", pattern="b.py"), await tools.ok("grep", pattern="needle", glob="b.py")):
        assert text.endswith("set includeIgnored): src/deep]")
    assert await tools.ok("find", pattern="src/deep/*.py") == "src/deep/b.py"


async def test_a_link_is_named_and_can_be_searched(tools, project, home):
    (project / "shared").symlink_to(home / "notes")
    (project / "link.py").symlink_to(home / "notes/c.py")
    note = "[Not searched (symbolic links; give one as path): shared"
    assert await tools.ok("find", pattern="link.py") == f"link.py\n{note}]"
    assert (await tools.ok("grep", pattern="needle", glob="*.py")).endswith(f"{note}, link.py]")
    assert (await tools.ok("grep", pattern="needle")).endswith(f"{note}, link.py]")
    assert await tools.ok("find", pattern="shared/*.py") == f"{home}/notes/c.py"


async def test_files_with_odd_content_or_names_are_searched(tools, project):
    odd = {"binary": b"\0pin", "late": b"x\n" * 100_000 + b"\0\npin", "utf16": "pin".encode("utf-16"), "x\ny": b"pin"}
    for name, data in odd.items():
        (project / name).write_bytes(data)
    binary = ": [This binary file matches.]"
    assert await tools.ok("grep", pattern="pin") == f"binary{binary}\nlate{binary}\nutf16:1:pin\nx\ny:1:pin"
    assert "another encoding" in await tools.ok("grep", pattern="Operação")


async def test_a_folder_that_cannot_be_read_is_named(tools, project):
    """Its path is too long for the system, which stops root too."""
    outer = os.open(project, os.O_RDONLY)
    for _ in range(18):
        os.mkdir("d" * 250, dir_fd=outer)
        inner = os.open("d" * 250, os.O_RDONLY, dir_fd=outer)
        os.close(outer)
        outer = inner
    os.close(outer)
    assert "[Not searched (unreadable): ddd" in await tools.ok("grep", pattern="absent")


async def test_a_search_that_runs_out_of_time_says_so(tools, monkeypatch):
    monkeypatch.setattr(limits, "SEARCH_SECONDS", 0)
    assert "was stopped" in await tools.ok("grep", pattern="absent")


async def test_a_ripgrep_config_hides_nothing(tools, home, monkeypatch):
    (home / "rg").write_text("--glob=!*.py\n")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(home / "rg"))
    assert await tools.ok("grep", pattern="needle", path="src/deep") == "src/deep/b.py:1:needle"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
async def test_grep_names_utf_16_that_has_no_byte_order_mark(tools, project, encoding):
    (project / "export.txt").write_text("a haystack\n", encoding=encoding)
    (project / "marked.txt").write_text("other words\n", encoding="utf-16")
    assert "[Not searched (seems to be UTF-16; use iconv): export.txt]" in await tools.ok("grep", pattern="haystack")


async def test_find_lists_only_the_links_that_match_its_glob(tools, project):
    for link in ("top.md", "top.txt", "src/deep/inner.md", "src/deep/inner.txt"):
        (project / link).symlink_to(project / "src/a.py")
    assert sorted((await tools.ok("find", pattern="*.md")).split("\n")) == ["src/deep/inner.md", "top.md"]
    assert await tools.ok("find", pattern="*/deep/*.txt") == "src/deep/inner.txt"
