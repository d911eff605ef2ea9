import os
import random
import shutil
from pathlib import Path

import pytest

from atomic import CommitRefused, workflow
from atomic.testing import call
from tests.delivery.conftest import LINES
from tests.fork.support import git

TOKEN = "ghp_" + "a1B2" * 9


@workflow
async def commits(ctx, commands: list[str], allow: list[str] = (), isolated: bool = False):
    cwd = (await ctx.worktree("tree")).path if isolated else None
    made = []
    for command in commands:
        await ctx.shell("work", command, cwd=cwd)
        made.append(await ctx.git.commit("Do the work", cwd=cwd, allow=allow))
    return made


def edit(old, new):
    Path("a.txt").write_text(Path("a.txt").read_text().replace(old, new))


def test_only_the_runs_own_changes_are_committed_also_within_a_file(atomic_harness):
    edit("line 1\n", "staged\n")
    git("add", "a.txt")
    edit("line 20\n", "unstaged\n")
    Path("notes").write_text("mine\n")
    work = [
        "sed -i 's/line 10/ten/' a.txt; rm b.txt; echo c > \"$(printf 'c \\377')\"",
        "sed -i s/ten/TEN/ a.txt",
        "true",
    ]
    run = atomic_harness.run(commits, {"commands": work})
    first, second, third = run.unwrap()
    assert (first.files, second.files, third) == (["a.txt", "b.txt", os.fsdecode(b"c \xff")], ["a.txt"], None)
    assert git("rev-parse", "HEAD").strip() == second.id
    assert git("show", "HEAD:a.txt") == LINES.replace("line 10", "TEN")
    assert git("show", ":a.txt") == LINES.replace("line 10", "TEN").replace("line 1\n", "staged\n")
    assert git("status", "--porcelain") == "MM a.txt\n?? notes\n"
    assert git("log", "-1", "--format=%(trailers:key=Atomic-Run,valueonly)").strip() == run.run_id


def test_line_endings_are_converted_as_git_would_and_an_agents_own_commit_is_built_on(atomic_harness):
    git("config", "core.autocrlf", "true")
    Path("a.txt").write_bytes(LINES.replace("line 1\n", "mine\n").replace("\n", "\r\n").encode())
    own_commit = "echo 1 > new; git add new; git -c user.name=A -c user.email=a@b commit -qm Own new"
    work = [f"sed -i 's/line 10/ten/' a.txt; {own_commit}", "sed -i s/ten/TEN/ a.txt; echo 2 > new"]
    assert [made.files for made in atomic_harness.run(commits, {"commands": work}).unwrap()] == [
        ["a.txt"],
        ["a.txt", "new"],
    ]
    assert git("ls-files", "--eol", "a.txt").startswith("i/lf")
    assert git("show", "HEAD:a.txt") == LINES.replace("line 10", "TEN")


def test_work_that_was_committed_and_taken_back_is_committed_again(atomic_harness):
    made = atomic_harness.run(commits, {"commands": ["echo c > c", "git reset -q HEAD^"]}).unwrap()
    assert [each.files for each in made] == [["c"], ["c"]]


def test_a_submodule_is_committed_by_itself_and_then_its_pointer(atomic_harness, tmp_path_factory):
    git("clone", "-q", ".", library := tmp_path_factory.mktemp("library"))
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "inner")
    git("commit", "-qm", "Add inner")

    @workflow
    async def nested(ctx):
        await ctx.shell("work", "echo new > inner/b.txt")
        return [(await ctx.git.commit("Work", cwd=cwd)).files for cwd in ("inner", None)]

    assert atomic_harness.run(nested).unwrap() == [["b.txt"], ["inner"]]


@pytest.mark.parametrize(("answer", "files"), [(True, ["a.txt", "c"]), (False, ["c"])])
def test_edits_that_cannot_be_separated_are_named_and_put_to_a_person(atomic_harness, answer, files):
    edit("line 10", "mine")
    run = atomic_harness.run(commits, {"commands": ["sed -i s/mine/both/ a.txt; touch c"]})
    assert "a.txt has someone else's edits" in run.awaiting_input[0].details
    assert atomic_harness.resume(run, answers={"commit shared files": answer}).unwrap()[0].files == files


def test_what_changed_while_a_step_was_cut_off_is_not_committed_unasked(atomic_harness):
    run = atomic_harness.run(commits, {"commands": ["echo c > c"]}, crash_at="work")
    Path("b.txt").write_text("mine\n")
    assert "b.txt changed while a step was cut off" in atomic_harness.resume(run).awaiting_input[0].details
    assert git("rev-list", "--count", "HEAD") == "1\n"


@pytest.mark.parametrize(("step", "isolated"), [("commit", False), ("commit", True), ("work", True)])
def test_after_a_kill_there_is_one_commit(atomic_harness, step, isolated):
    run = atomic_harness.run(commits, {"commands": ["echo c > c"], "isolated": isolated}, crash_at=step)
    [made] = atomic_harness.resume(run).unwrap()
    assert (made.files, git("log", "--all", "--format=%s")) == (["c"], "Do the work\nFirst\n")
    assert git("status", "--porcelain") == ""


def test_dependencies_and_secrets_are_refused_by_name_unless_allowed(atomic_harness):
    work = (
        "mkdir -p env/lib web/node_modules/x __pycache__; touch env/pyvenv.cfg env/lib/m.py web/node_modules/x/i.js; "
        f"touch .env .env.example __pycache__/m.pyc; echo 'key = {TOKEN}' >> a.txt; echo 'token = get_token()' > ok.py"
    )
    run = atomic_harness.run(commits, {"commands": [work]})
    assert run.error.code == "commit_refused"
    assert [line.strip() for line in run.error.message.splitlines()[1:-1]] == [
        *sorted(
            ["env/ is a folder of dependencies (2 files)", "web/node_modules/ is a folder of dependencies (1 file)"]
        ),
        ".env is named like a file of secrets",
        "a.txt has what looks like a secret, in line 21",
    ]
    assert git("diff", "--cached", "--name-only") + git("rev-list", "--count", "HEAD") == "1\n"

    Path(".git/info/exclude").write_text("env/\nnode_modules/\n")
    [made] = atomic_harness.fork(run, {"allow": [".env", "*.txt"]}, keep_files=True).unwrap()
    assert made.files == [".env", ".env.example", "a.txt", "ok.py"]


@pytest.mark.parametrize("isolated", [False, True])
def test_hooks_run_in_the_sandbox_without_tokens(atomic_harness, hook, home, monkeypatch, isolated):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    Path("notes").write_text("mine\n")
    hook("pre-commit", "touch ~/escaped; grep -q tidy c && git add --all || { echo tidy > c; exit 1; }")
    hook("commit-msg", 'echo "Token: [$GITHUB_TOKEN]" >> "$1"')
    [made] = atomic_harness.run(commits, {"commands": ["echo c > c"], "isolated": isolated}).unwrap()
    assert (made.files, git("show", f"{made.id}:c")) == (["c"], "tidy\n")
    assert "Token: []" in git("log", "-1", made.id)
    assert not (home / "escaped").exists()


def test_a_hook_that_refuses_leaves_everything_as_it_was(atomic_harness, hook):
    hook("pre-commit", "echo Not today >&2; exit 1")
    run = atomic_harness.run(commits, {"commands": ["echo c > c"]})
    assert "pre-commit hook" in run.error.message and "Not today" in run.error.message
    assert git("status", "--porcelain") == "?? c\n"


def test_a_fork_reuses_the_commit_on_a_branch_of_its_own(atomic_harness):
    run = atomic_harness.run(commits, {"commands": ["echo c > c"], "isolated": True})
    first, second = atomic_harness.fork(run, {"commands": ["echo c > c", "echo d > c"]}).unwrap()
    assert first == run.result[0]
    assert git("rev-parse", f"{second.id}^").strip() == first.id


def test_set_up_is_confined_once_its_files_hold_the_runs_work(atomic_harness, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "dummy-token-1234")

    @workflow
    async def stacked(ctx):
        setup = 'echo "${NPM_TOKEN:+token}" > seen'
        first = await ctx.worktree("first", setup=setup)
        await ctx.shell("work", "echo c > c", cwd=first.path)
        made = await ctx.git.commit("Work", cwd=first.path)
        second = await ctx.worktree("second", setup=setup, base=first.branch)
        beside = await ctx.worktree("beside", setup=setup)
        seen = [(await ctx.shell("read", "cat seen", cwd=tree.path)).stdout for tree in (first, second, beside)]
        return made.files, seen, first.branch

    files, seen, branch = atomic_harness.run(stacked).unwrap()
    assert (files, seen) == (["c"], ["token\n", "\n", "token\n"])

    @workflow
    async def later(ctx):
        tree = await ctx.worktree("tree", setup='echo "${NPM_TOKEN:+token}" > seen', base=branch)
        return (await ctx.shell("read", "cat seen", cwd=tree.path)).stdout

    assert atomic_harness.run(later).unwrap() == "\n"


def test_set_up_is_confined_in_a_worktree_that_is_made_again_with_the_runs_changes(atomic_harness, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "dummy-token-1234")

    @workflow
    async def interrupted(ctx):
        tree = await ctx.worktree("tree", setup="sh b.txt; true")
        await ctx.shell("work", "echo 'echo [$NPM_TOKEN] > seen' > b.txt", cwd=tree.path)
        await ctx.ui.confirm("Go on?")
        return (await ctx.shell("read", "cat seen", cwd=tree.path)).stdout

    run = atomic_harness.run(interrupted)
    shutil.rmtree(run.worktrees[0]["path"])
    assert atomic_harness.resume(run, answers={"confirm": True}).unwrap() == "[]\n"


@pytest.mark.parametrize("seed", range(3))
def test_however_edits_and_commits_alternate_the_branch_has_all_the_runs_edits_and_none_of_the_users(
    atomic_harness, seed
):
    chance = random.Random(seed)
    acts = [
        (chance.choice(["user", "run", "run", "commit"]), chance.randrange(2), chance.randrange(3)) for _ in range(9)
    ]
    rows = {"user": (0, 10), "run": (5, 15)}

    def changed(text, who, place, version):
        lines = text.splitlines(keepends=True)
        lines[rows[who][place]] = f"{who} {version}\n" if version else LINES.splitlines(keepends=True)[rows[who][place]]
        return "".join(lines)

    def rewrite(*act):
        Path("a.txt").write_text(changed(Path("a.txt").read_text(), *act))

    @workflow
    async def alternating(ctx):
        expected = LINES
        for act in [*acts, ("commit",)]:
            if act[0] == "user":
                rewrite(*act)  # What happens between steps is not the run's.
            elif act[0] == "run":
                await ctx.tool("edit", rewrite, *act)
                expected = changed(expected, *act)
            else:
                await ctx.git.commit("Work")
                assert git("show", "HEAD:a.txt") == expected, acts

    atomic_harness.run(alternating).unwrap()


def test_what_an_agent_has_committed_by_itself_is_refused_until_it_is_out_of_the_history(atomic_harness):
    @workflow(worktree=True)
    async def hasty(ctx):
        refused = []
        for name in ("commit", "remove", "rewrite"):
            await ctx.task(name, "Go.")
            try:
                await ctx.git.commit("Do the work")
            except CommitRefused as refusal:
                refused.append(sorted(refusal.files))
        return refused

    commit = "git add -A; git -c user.name=A -c user.email=a@b commit -qm Mine"
    commands = {
        "commit": f"mkdir env; touch env/pyvenv.cfg work; echo {TOKEN} > key; {commit}",
        "remove": f"rm -r env key; {commit}",
        "rewrite": f"git reset -q HEAD~2; {commit}",
    }
    replies = {name: [call("bash", command=command), "Done."] for name, command in commands.items()}
    assert atomic_harness.run(hasty, replies=replies).unwrap() == [["env/", "key"]] * 2
