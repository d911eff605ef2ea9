"""An agent in one of Atomic's worktrees has all of git, and cannot harm the user's refs."""

import hashlib
import random
import subprocess

import pytest

from atomic.sandbox import confinement as module
from atomic.sandbox import landlock_rules
from atomic.sandbox.confinement import Sandbox
from atomic.values.settings import Settings, atomic_home
from atomic.workspace import ref_files
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository
from atomic.workspace.worktree_lifecycle import ensure_worktree
from atomic.workspace.worktree_removal import remove_worktree
from tests.system.support import git, make_repository

pytestmark = pytest.mark.skipif(module.mechanism() != "bubblewrap", reason="Needs bubblewrap.")

COMMIT = "git commit -q --allow-empty -m"


@pytest.fixture
def repo(project):
    """A checkout with a packed branch and tag, a loose branch, a commit that only a reflog has, and two stashes."""
    repo = make_repository(project / "repo")
    script = f"""
        git switch -qc wip; {COMMIT} lost; {COMMIT} wip --amend; git tag -a v1 -m v1; git switch -q main
        git pack-refs --all; git branch loose; git notes add -m note
        echo 1 > a.txt; git stash -q; echo 2 > a.txt; git stash -q; echo staged > b.txt; git add b.txt
    """
    subprocess.run(["bash", "-ec", script], cwd=repo, check=True)
    return repo


@pytest.fixture
def worktree(processes, repo):
    async def make(name):
        path = atomic_home() / "worktrees" / name
        return (await ensure_worktree(processes, repo, path, branch=name, base=None)).path

    return make


@pytest.fixture
async def tree(worktree):
    return await worktree("work")


@pytest.fixture
def agent(processes, tree):
    async def run(command):
        return await Sandbox(Settings.load(tree), tree).run(processes, command, env={})

    return run


def start(tree):
    """Return a function that runs an agent's command that began now, with nothing of Atomic's after it."""
    argv = Sandbox(Settings.load(tree), tree).wrap(["bash", "-e"])
    return lambda command: subprocess.run(argv, cwd=tree, input=command, text=True, check=True)


def users_data(repo):
    refs = [line for line in git(repo, "for-each-ref").splitlines() if not line.endswith("/work")]
    logs = [git(repo, "log", "-g", "--format=%H %s", name) for name in ("stash", "wip", "HEAD")]
    return refs, logs, git(repo, "status", "--short", "--branch")


def subject(repo, name):
    return git(repo, "log", "-1", "--format=%s", name).strip()


@pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"])
async def test_the_users_refs_survive_and_the_agent_is_told(agent, repo, worktree, mechanism, monkeypatch):
    if mechanism == "landlock" and not landlock_rules.can_mount():
        pytest.skip("Needs Landlock with user namespaces.")
    monkeypatch.setattr(module, "mechanism", lambda: mechanism)
    sibling = await worktree("sibling")
    git(sibling, "commit", "--allow-empty", "-m", "sibling")
    before = users_data(repo)
    done = await agent(f"""
        {COMMIT} mine; git stash drop; git stash clear; git branch -D wip; git branch -f loose HEAD; git tag -d v1
        git notes remove main; git update-ref refs/heads/main HEAD; git update-ref -d refs/heads/sibling
        git -C {repo} reset -q; git -C {repo} symbolic-ref HEAD refs/heads/loose; git worktree prune
        git reflog expire --expire=now --all; git gc --prune=now; git repack -ad; git prune
    """)
    assert users_data(repo) == before
    assert subject(sibling, "HEAD") == "sibling"
    assert subject(repo, "work") == "mine"
    git(repo, "fsck", "--full")
    for name in ("heads/wip", "heads/loose", "tags/v1", "heads/main", "heads/sibling", "notes/commits"):
        assert f"refs/{name} is put back" in done.stderr
    again = await agent("git log -1 --format=%s wip")
    assert (again.stdout, again.stderr) == ("wip\n", "")


async def test_an_agent_commits_rewrites_branches_and_tags_over_several_commands(agent, repo):
    for command in (
        f"{COMMIT} one",
        f"{COMMIT} two --amend && git branch spare && git tag mine && git switch -qc topic && {COMMIT} three",
        f"{COMMIT} four --amend && git branch -qD spare && git branch spare/new && git gc -q",
        f"git switch -q wip && {COMMIT} added",
    ):
        done = await agent(command)
        assert done.exit_code == 0 and "refs/" not in done.stderr, done.stderr
    names = ("work", "mine", "topic", "spare/new", "wip")
    assert [subject(repo, name) for name in names] == ["two", "two", "four", "four", "added"]
    assert "refs/heads/wip is put back" in (await agent("git reset -q --hard HEAD~2")).stderr
    assert subject(repo, "wip") == "added"


async def test_an_agent_has_a_stash_of_its_own_which_outlasts_its_worktree(agent, processes, repo, tree):
    before = users_data(repo)
    assert (await agent("git stash pop")).exit_code
    await agent("echo first > a.txt; git stash; git gc")
    assert (await agent("git stash pop -q && cat a.txt")).stdout == "first\n"
    assert users_data(repo) == before
    await agent("git stash")
    assert await remove_worktree(processes, tree) is None
    (branch,) = git(repo, "branch", "--list", "atomic/stash/*").split()
    assert git(repo, "show", f"{branch}:a.txt") == "first\n"
    assert not [*atomic_home().glob("worktree-refs/*")]


async def test_what_others_do_during_a_command_is_never_undone(agent, repo, tree, worktree):
    sibling = await worktree("sibling")
    finish = start(tree)
    git(repo, "commit", "-m", "the user's")
    git(repo, "branch", "-D", "wip")
    git(repo, "stash", "pop")
    git(repo, "branch", "both", "main")
    git(sibling, "commit", "--allow-empty", "-m", "sibling")
    before = git(repo, "for-each-ref", "--format=%(refname) %(subject)").replace("work First", "work mine")
    finish(f"{COMMIT} mine; git branch both; git branch -f wip")
    assert "refs/heads/both is put back" in (await agent("true")).stderr
    assert git(repo, "for-each-ref", "--format=%(refname) %(subject)") == before
    assert (await agent("git log -1 --format=%s main")).stdout == "the user's\n"


async def test_after_a_kill_nothing_of_the_users_is_gone_and_the_agents_commit_is_kept(processes, repo, tree):
    before = users_data(repo)
    start(tree)(f"git stash clear; git branch -D wip; {COMMIT} mine")
    assert users_data(repo) == before
    assert await remove_worktree(processes, tree) is None
    assert subject(repo, "work") == "mine"


async def test_a_commit_waits_for_a_locked_branch_and_its_worktree_stays(agent, processes, repo, tree):
    lock = repo / ".git/refs/heads/work.lock"
    lock.touch()
    assert "work.lock" in (await agent(f"{COMMIT} one")).stderr
    await agent(f"{COMMIT} two")
    assert await remove_worktree(processes, tree) is not None
    lock.unlink()
    await agent("true")
    assert git(repo, "log", "--format=%s", "work").split() == ["two", "one", "First"]


async def test_a_shallow_fetch_leaves_the_repository_whole(agent, repo, project):
    remote = make_repository(project / "remote")
    for message in ("a", "b"):
        git(remote, "commit", "--allow-empty", "-m", message)
    await agent(f"git fetch --depth 1 file://{remote} main:refs/remotes/origin/main")
    assert git(repo, "log", "--format=%s", "origin/main") == "b\n"


async def test_in_any_order_of_changes_each_side_keeps_its_own_branches(agent, repo, tree):
    chance = random.Random(7)
    commits = [git(repo, "rev-parse", name).strip() for name in ("main", "wip", "stash")]
    expected = {}

    def change(name):
        commit = chance.choice([*commits, None])
        return commit, ["update-ref", *([f"refs/heads/{name}", commit] if commit else ["-d", f"refs/heads/{name}"])]

    for _ in range(12):
        existing = [name for name, commit in expected.items() if commit and name.startswith("x/user")]
        finish = start(tree)
        users, agents = f"x/user{chance.randrange(3)}", f"x/agent{chance.randrange(3)}"
        expected[users], words = change(users)
        git(repo, *words)
        expected[agents], words = change(agents)
        commands = [words, *(change(name)[1] for name in existing), *chance.choice([[], [["pack-refs", "--all"]]])]
        finish("\n".join(" ".join(["git", *words]) for words in commands))
    await agent("true")
    listing = git(repo, "for-each-ref", "--format=%(refname:short) %(objectname)", "refs/heads/x")
    assert dict(map(str.split, listing.splitlines())) == {name: commit for name, commit in expected.items() if commit}


async def test_an_agent_resolves_a_conflict_in_a_rebase_onto_the_users_new_commit(agent, repo):
    git(repo, "config", "rerere.enabled", "true")
    (repo / ".git/rr-cache").mkdir()
    await agent("echo agent > a.txt; git commit -am agent")
    (repo / "a.txt").write_text("user\n")
    git(repo, "commit", "-am", "user")
    assert "CONFLICT" in (await agent("git rebase main")).stdout
    await agent("echo both > a.txt; git add a.txt; GIT_EDITOR=true git rebase --continue")
    assert git(repo, "log", "--format=%s", "work").split() == ["agent", "user", "First"]
    assert [*repo.glob(".git/rr-cache/*/postimage")]


async def test_an_agent_cannot_delete_or_forge_the_users_objects(agent, repo, home):
    (home / ".netrc").write_text("private")
    forged = "00" + "1" * 38
    script = f"""
        echo 2 > packed; git add packed; {COMMIT} one; git repack -q; git prune-packed
        echo 1 > loose; git add loose; {COMMIT} two
        cd "$(git rev-parse --git-common-dir)"; mkdir -p objects/00
        echo rubbish > objects/00/{forged[2:]}; ln -s ~/.netrc objects/00/{"2" * 38}
    """
    assert (await agent(script)).stderr == ""
    await agent('cd "$(git rev-parse --git-common-dir)"; chmod -R u+w .; rm -rf objects shared-objects')
    git(repo, "fsck", "--full")
    assert (git(repo, "show", "work:loose"), git(repo, "show", "work:packed")) == ("1\n", "2\n")
    assert not list(repo.glob(".git/objects/00/[12][12][12][12]*"))
    assert (await agent(f"git log -p && {COMMIT} again")).exit_code == 0


async def test_an_agent_borrows_and_adds_large_files_and_cannot_delete_or_forge_them(agent, repo):
    def place(content):
        name = hashlib.sha256(content).hexdigest()
        return f"lfs/objects/{name[:2]}/{name[2:4]}/{name}"

    users, new, forged = (repo / ".git" / place(content) for content in (b"users", b"new", b"true"))
    users.parent.mkdir(parents=True)
    users.write_text("users")
    script = f"""
        cat "$(tail -1 {repo}/.git/objects/info/alternates)/../{place(b"users")}"
        mkdir -p {new.parent} {forged.parent}; printf new > {new}; printf false > {forged}
    """
    assert (await agent(script)).stdout == "users"
    await agent(f"rm -rf {repo}/.git/lfs {repo}/.git/shared-lfs")
    assert (users.read_text(), new.read_text(), forged.exists()) == ("users", "new", False)


def test_a_kill_during_a_synchronization_does_not_bring_back_a_branch_that_the_user_then_deletes(repo, monkeypatch):
    tree = atomic_home() / "worktrees/12345678-work"
    git(repo, "worktree", "add", "-q", "-b", "work", str(tree))
    private = PrivateRefs.of(Repository.around(tree))
    private.prepare()
    git(repo, "branch", "short-lived")
    write = ref_files.write_packed_refs

    def write_and_die(*arguments):
        write(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ref_files, "write_packed_refs", write_and_die)
        private.synchronize()
    git(repo, "branch", "-D", "short-lived")
    private.synchronize()
    assert git(repo, "branch", "--list", "short-lived") == ""
