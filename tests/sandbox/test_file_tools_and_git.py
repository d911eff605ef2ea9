"""The file tools run outside the sandbox's mounts, and cannot write git's own data."""

import pytest

import atomic
from atomic.testing import ScriptedModel, call
from atomic.values.settings import atomic_home
from atomic.workspace.worktree_lifecycle import ensure_worktree
from tests.system.support import git, make_repository


async def answers_to(calls, cwd):
    model = ScriptedModel([*calls, "Done."])
    async with atomic.open_session(cwd=cwd, models=[model], storage="memory") as session:
        await session.prompt("Go.")
    return [request.messages[-1].text for request in model.requests[1:]]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", ["own checkout", "worktree", "worktree of a bare clone", "inside a bare clone"])
async def test_the_file_tools_leave_gits_data_alone_and_still_write_the_checkout(processes, project, layout):
    repo = make_repository(project / "repo")
    data = repo / ".git"
    if "bare" in layout:
        data = project / "bare"
        git(project, "clone", "--bare", str(repo), str(data))
    git(data, "pack-refs", "--all")
    git(data, "branch", "--create-reflog", "wip")
    if layout == "own checkout":
        cwd = repo
    elif layout == "worktree":
        cwd = (await ensure_worktree(processes, repo, atomic_home() / "worktrees/work", branch="work", base=None)).path
    else:
        cwd = data / "work" if layout == "inside a bare clone" else project / "work"
        git(data, "worktree", "add", str(cwd))
    before = contents(data)
    names = ["refs/heads/wip", "refs/tags/new", "packed-refs", "logs/refs/heads/wip", "HEAD", "worktrees/work/HEAD"]
    writes = [call("write", path=str(data / name), content="lost\n") for name in names]
    edit = call("edit", path=str(data / "packed-refs"), oldText="heads/main", newText="heads/lost")
    ordinary = [call("write", path=name, content="kept") for name in (".gitignore", ".github/ci.yml", "refs/a")]

    refusals = await answers_to([*writes, edit], cwd)
    assert ["does not allow writing" in text for text in refusals] == [True] * 7, refusals
    assert contents(data) == before

    await answers_to(ordinary, cwd)
    assert [(cwd / name).read_text() for name in (".gitignore", ".github/ci.yml", "refs/a")] == ["kept"] * 3
