"""Git in the sandbox, where a branch changes files that the agent may not write."""

import subprocess

import pytest

from atomic.sandbox import confinement, landlock_rules
from atomic.sandbox.confinement import Sandbox
from atomic.values.settings import Settings
from tests.sandbox.servers import BUBBLEWRAP
from tests.system.support import git, make_repository

pytestmark = BUBBLEWRAP
WORK = "echo work > a.txt && git add -A && git commit -qam work"


def sh(repo, script):
    subprocess.run(["bash", "-ec", script], cwd=repo, check=True, capture_output=True)


@pytest.fixture(params=[".atomic", "my flows", "team-hooks"])
def place(request):
    return request.param


@pytest.fixture
def repo(project, place):
    """The branch `feature` changes, adds and removes a file in the place. The user has uncommitted work there."""
    repo = make_repository(project / "repo")
    script = f"""
        git config core.hooksPath team-hooks; mkdir '{place}'; cd '{place}'
        echo old | tee changed removed edited same; git add .; git commit -qm base
        git switch -qc feature; echo new | tee changed added; rm removed; git add .; git commit -qm colleague
        git switch -q main; echo mine | tee edited untracked
    """
    sh(repo, script)
    return repo


@pytest.fixture
def agent(processes, repo):
    async def run(command):
        sandbox = Sandbox(Settings.load(repo, {"workflowPaths": ["my flows"]}), repo)
        done = await sandbox.run(processes, command, env={})
        assert done.exit_code == 0, done.stderr
        return done.stderr

    return run


async def test_no_later_commit_undoes_the_branchs_change_and_the_user_can_catch_up(agent, repo, place):
    told = await agent(f"git switch feature && {WORK}")
    assert git(repo, "diff", "--name-only", "HEAD~1", "HEAD").split() == ["a.txt"]
    assert (repo / place / "changed").read_text() == "old\n"

    sh(repo, "git add -A; git commit -qam mine")
    committed = git(repo, "diff", "--name-only", "HEAD~1", "HEAD").splitlines()
    assert committed == [f"{place}/edited", f"{place}/untracked"]

    sh(repo, told.rpartition("update them with: ")[2].rstrip("]\n"))
    assert [(repo / place / name).read_text() for name in ("changed", "added")] == ["new\n", "new\n"]
    assert not (repo / place / "removed").exists()
    assert all(line.startswith("H ") for line in git(repo, "ls-files", "-t").splitlines())


@pytest.mark.parametrize("place", [".atomic"])
@pytest.mark.parametrize("offered", ["bubblewrap", "landlock"])
async def test_another_agent_can_switch_back_which_leaves_the_checkout_as_it_was(agent, repo, monkeypatch, offered):
    if offered == "landlock" and not landlock_rules.can_mount():
        pytest.skip("Needs Landlock and user namespaces.")
    monkeypatch.setattr(confinement, "mechanism", lambda: offered)
    before = git(repo, "status", "--short"), git(repo, "ls-files", "-t")
    await agent("git switch feature")
    await agent("git switch main")
    assert (git(repo, "status", "--short"), git(repo, "ls-files", "-t")) == before


@pytest.mark.parametrize("place", [".atomic"])
@pytest.mark.parametrize("command", ["git merge -q feature", "git rebase -q feature", "git cherry-pick feature"])
async def test_a_branch_that_brings_the_first_such_file_can_be_merged(agent, repo, command):
    script = """
        git checkout -qfB main HEAD~1; git clean -qfd; git checkout -qB feature
        mkdir .atomic; echo new > .atomic/first; git add .; git commit -qm first; git switch -q main
        git commit -q --allow-empty -m other
    """
    sh(repo, script)
    await agent(f"GIT_EDITOR=true {command} && {WORK}")
    assert git(repo, "show", "main:.atomic/first") == "new\n"
    assert not (repo / ".atomic/first").exists()


@pytest.mark.parametrize("place", [".atomic"])
async def test_the_users_ignore_file_still_counts_and_other_repositories_are_as_usual(agent, repo, home):
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.secret")
    await agent(f"touch a.secret && {WORK} && git clone -q . ../clone && cd ../clone && test -e .atomic/same")
    assert "a.secret" not in git(repo, "ls-files")


@pytest.mark.parametrize("place", [".atomic"])
@pytest.mark.parametrize("layout", ["subfolder", "sparse"])
async def test_the_change_also_survives_in_a_subfolder_or_a_sparse_checkout(processes, repo, layout):
    script = """
        git stash -qu; mkdir app; echo app > app/code; git add app; git commit -qm app
        git rebase -q main feature; git switch -q main
        mkdir team-hooks; echo 'echo The hook ran. >&2' > team-hooks/pre-commit; chmod +x team-hooks/pre-commit
        echo team-hooks >> .git/info/exclude
    """
    sh(repo, script)
    if layout == "sparse":
        git(repo, "sparse-checkout", "set", "app", ".atomic")
    folder = repo / "app" if layout == "subfolder" else repo
    command = f"git switch feature; echo work > {repo}/app/code && git add -A && git commit -qam work"
    done = await Sandbox(Settings.load(repo), folder).run(processes, command, env={})
    assert "The hook ran." in done.stderr
    assert git(repo, "diff", "--name-only", "HEAD~1", "HEAD") == "app/code\n"
    assert git(repo, "status", "--short") == ""

    sh(repo, done.stderr.rpartition("update them with: ")[2].rstrip("]\n"))
    assert sorted(file.name for file in (repo / ".atomic").iterdir()) == ["added", "changed", "edited", "same"]
    assert (repo / ".atomic/changed").read_text() == "new\n"
    assert all(line.startswith("H ") for line in git(repo, "ls-files", "-v").splitlines())


@pytest.mark.parametrize("place", ["other"])
async def test_the_users_own_edit_outside_a_stages_subfolder_is_never_hidden(processes, repo):
    (repo / "app").mkdir()
    done = await Sandbox(Settings.load(repo), repo / "app").run(processes, "git add -u; git reset --hard", env={})
    assert "kept git from updating" not in done.stderr
    assert "other/edited" in git(repo, "diff", "--name-only", "HEAD")
    assert all(line.startswith("H ") for line in git(repo, "ls-files", "-v").splitlines())


@pytest.mark.parametrize("place", [".atomic"])
async def test_taking_the_marks_off_runs_no_filter_outside_the_sandbox(agent, repo, home):
    git(repo, "config", "filter.tidy.clean", "sh tidy")
    git(repo, "config", "filter.tidy.required", "true")
    # Whenever git writes the index, it reads the files that are newer than that again.
    await agent(
        "echo 'touch ~/ran; cat' > tidy; echo 'a.txt filter=tidy' > .gitattributes; touch -d tomorrow a.txt"
        " && git add a.txt && git switch -qc other HEAD~0"
    )
    assert not (home / "ran").exists()
    assert all(line.startswith("H ") for line in git(repo, "ls-files", "-t").splitlines())
