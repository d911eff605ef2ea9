"""The file tools keep the sandbox's policy by themselves, whatever the OS offers."""

import pytest

from tests.agent.tools.coding_support import tools_in
from tests.system.support import make_repository


@pytest.fixture
async def tools(project, home):
    make_repository(project)
    for file in ("runs.sqlite", "runs.sqlite-wal", "runs.sqlite-owner-1", home / ".atomic/agent/auth.json"):
        (project / file).parent.mkdir(parents=True, exist_ok=True)
        (project / file).write_text("private")
    (project / "to-home").symlink_to(home)
    (project / "to-journal").symlink_to("runs.sqlite")
    (project / "dangling").symlink_to(home / "new")
    async with tools_in(project, hidden=[project / "runs.sqlite"]) as caller:
        yield caller


async def test_hidden_files_cannot_be_read_by_any_name(tools):
    journal = ["runs.sqlite", "runs.sqlite-wal", "runs.sqlite-owner-1", "to-journal", "x/../runs.sqlite"]
    for path in [*journal, "~/.atomic/agent/auth.json", "to-home/.atomic/agent/auth.json", "/proc/self/environ"]:
        assert "hides" in await tools.error("read", path=path)
        assert "hides" in await tools.error("grep", pattern=".", path=path)
        assert "hides" in await tools.error("edit", path=path, oldText="private", newText="x")
    assert "hides" in await tools.error("ls", path="~/.atomic")


async def test_a_search_from_above_names_the_hidden_places_and_nothing_in_them(tools, home):
    here = await tools.ok("grep", pattern="private")
    assert here.startswith("No matches.\n[Not searched (hidden by the sandbox): runs.sqlite]")
    assert here == await tools.ok("grep", pattern="absent")
    note = f"[Not searched (hidden by the sandbox): {home}/.atomic]"
    assert await tools.ok("grep", pattern="private", path="~") == f"No matches.\n{note}"
    assert await tools.ok("find", pattern="auth.json", path="~") == f"No files match.\n{note}"


async def test_writes_stay_in_the_folder_and_out_of_what_runs_later(tools, project, home):
    later = [".atomic/workflows/w.py", "sub/.atomic/x", ".git/hooks/pre-commit", ".git/config", ".git/commondir"]
    for path in [*later, ".GIT/Hooks/x", "~/.bashrc", "to-home/.bashrc", "dangling", "runs.sqlite-shm"]:
        assert "sandbox" in await tools.error("write", path=path, content="x")
    assert [file.name for file in home.iterdir()] == [".atomic"]
    await tools.ok("read", path=".git/info/exclude")
    assert "sandbox" in await tools.error("write", path=".git/info/exclude", content="x")
    for path in [".gitignore", ".github/hooks/config", "runs.sqlite-notes"]:
        await tools.ok("write", path=path, content="x")


async def test_the_users_skills_can_be_read_but_not_changed(tools, home):
    skill = home / ".atomic/agent/skills/a/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("how")
    assert await tools.ok("read", path=str(skill)) == "1\thow"
    assert "does not allow" in await tools.error("write", path=str(skill), content="x")


async def test_a_worktree_inside_atomics_home_is_the_agents_own(home):
    (folder := home / ".atomic/worktrees/w").mkdir(parents=True)
    async with tools_in(folder) as tools:
        await tools.ok("write", path="f", content="mine")
        assert await tools.ok("grep", pattern="mine") == "f:1:mine"
        assert "hides" in await tools.error("ls", path="..")


async def test_without_the_sandbox_the_tools_have_the_users_rights(project, home):
    async with tools_in(project, False) as tools:
        await tools.ok("write", path="~/.atomic/note", content="x")
    assert (home / ".atomic/note").read_text() == "x"
