import io
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

import atomic
from atomic import FilesConflict, InvalidInput, WorkflowRunControlError, workflow
from atomic.control.tool import workflow_tool
from atomic.serve.access import token_for
from atomic.serve.endpoint import open_endpoint
from atomic.testing import ScriptedModel, call
from atomic.values import limits
from atomic.values.tool_limits import ToolLimit
from tests.cli.support import in_process
from tests.support import finish, replayed, step_is, write_workflow
from tests.workspace.trees import lines, read_tree, write_tree


def git(*words, cwd=".", **options):
    command = ["git", "-c", "protocol.file.allow=always", *words]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, **options).stdout


def commit_all(cwd="."):
    git("init", "-q", "-b", "main", cwd=cwd)
    git("add", "-A", cwd=cwd)
    git("commit", "-qm", "First", cwd=cwd)


@pytest.fixture
def repository(home):
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    write_tree(".", {"text": lines(), "old": b"moved\n" * 9, "thing": b"a file", ".gitignore": b"ignored\n"})
    commit_all()


def change_line(number):
    return f"perl -pi -e 's/^line {number}$/changed {number}/' text"


@workflow
async def commands(ctx, each: list[str]) -> None:
    for number, command in enumerate(each):
        await ctx.shell(f"step-{number}", command)


@workflow
async def in_worktrees(ctx, each: list[str], then: str = "true") -> None:
    for number, command in enumerate(each):
        tree = await ctx.worktree(f"tree-{number}")
        await ctx.shell(f"step-{number}", command, cwd=tree.path)
    await ctx.shell("then", then)


async def ran(runtime, *each, flow=commands, **inputs):
    run = await finish(runtime, flow, {"each": list(each), **inputs})
    assert run.status == "completed", run.error
    return run.run_id


async def test_a_run_is_undone_applied_and_patched_in_again_byte_for_byte(repository, runtime, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    write_tree(library, {"code": b"1\n"})
    commit_all(library)
    git("submodule", "add", "-q", str(library), "library")
    git("config", "core.autocrlf", "input")
    write_tree(".", {"dos": b"a\r\nb\r\n", "text": lines(15)})
    before = read_tree(".")
    run_id = await ran(
        runtime,
        f"{change_line(2)}; chmod +x text; touch empty; mv old new; rm thing; mkdir thing; ln -s ../text thing/link",
        r"printf '\0\1' > picture; printf 'caf\351\n' > $(printf 'caf\351'); printf 'c\r\n' >> dos",
        "echo 2 > library/code; git add text; git commit -qm Second",
    )
    after, head = read_tree("."), git("rev-parse", "HEAD")
    diff = await runtime.diff(run_id)
    assert {file.path: file.status for file in diff.files} == {
        "caf\udce9": "added",
        "dos": "modified",
        "empty": "added",
        "library/code": "modified",
        "new": "renamed",
        "picture": "added",
        "text": "modified",
        "thing": "deleted",
        "thing/link": "added",
    }

    assert "Only the working files changed" in (await runtime.undo(run_id)).message
    assert (read_tree("."), git("rev-parse", "HEAD")) == (before, head)
    await runtime.apply(run_id)
    assert read_tree(".") == after
    assert (await runtime.apply(run_id)).files == ()
    await runtime.undo(run_id)
    git("apply", input=diff.patch.encode())
    assert read_tree(".") == after


async def test_one_step_is_shown_or_applied_and_later_steps_are_undone(repository, runtime):
    run_id = await ran(runtime, change_line(2), change_line(8), change_line(15))
    patch = (await runtime.diff(run_id, step="step-1")).patch
    assert [line for line in patch.splitlines()[4:] if line[0] in "+-"] == ["-line 8", "+changed 8"]
    await runtime.undo(run_id, from_step="step-1")
    assert Path("text").read_bytes() == lines(2)
    await runtime.apply(run_id, step="step-2")
    assert Path("text").read_bytes() == lines(2, 15)


async def test_a_conflict_changes_nothing_until_its_file_is_excluded(repository, runtime):
    run_id = await ran(runtime, f"{change_line(2)}; echo new > new")
    Path("text").write_bytes(lines(2, 3))
    with pytest.raises(FilesConflict, match="text has other edits in or beside the same lines") as caught:
        await runtime.undo(run_id)
    assert list(caught.value.files) == ["text"]
    assert Path("new").exists()
    with pytest.raises(InvalidInput, match="no change to 'tex'"):
        await runtime.undo(run_id, exclude=["tex"])
    assert (await runtime.undo(run_id, exclude=["text"])).files == ("new",)
    assert Path("text").read_bytes() == lines(2, 3)


async def test_a_file_that_a_run_only_stopped_or_began_ignoring_is_never_deleted(repository, runtime):
    write_tree(".", {"ignored": b"mine", "notes": b"mine too"})
    before = read_tree(".")
    run_id = await ran(runtime, "echo notes > .gitignore")
    await runtime.undo(run_id)
    assert read_tree(".") == before
    await runtime.apply(run_id)
    assert read_tree(".") == before | {".gitignore": b"notes\n"}


async def test_files_that_a_run_made_and_then_had_git_ignore_are_not_among_its_changes(repository, runtime):
    @workflow(worktree=True)
    async def builds(ctx):
        await ctx.shell("build", "mkdir made; touch made/a.o trace.out kept.out")
        await ctx.shell("ignore", "printf 'made/\\n*.out\\n' >> .gitignore")
        await ctx.shell("keep one", "echo '!kept.out' >> .gitignore")

    run = await finish(runtime, builds)
    assert [file.path for file in (await runtime.diff(run.run_id)).files] == [".gitignore", "kept.out"]
    await runtime.apply(run.run_id)
    assert [Path(name).exists() for name in ("made", "trace.out", "kept.out")] == [False, False, True]


async def test_a_file_too_large_to_store_is_named_and_never_deleted(repository, runtime, monkeypatch):
    monkeypatch.setattr(limits, "STORED_FILE_BYTES", 1000)
    run_id = await ran(runtime, "seq 1000 > large; echo small > small")
    diff = await runtime.diff(run_id)
    assert "large" not in diff.patch
    assert diff.notes == ("These are too large for the journal, so no patch has them: large",)
    with pytest.raises(FilesConflict, match="large is too large"):
        await runtime.undo(run_id)
    assert (await runtime.undo(run_id, exclude=["large"])).files == ("small",)


async def test_a_working_run_shows_its_changes_so_far_and_shared_ones_need_consent(repository, runtime, home):
    os.mkfifo(home / "go")
    waits = f"echo > {home}/go; echo slow > slow; cat {home}/go"
    slow = await runtime.start(commands, {"each": [change_line(2), waits]})
    await trio.Path(home / "go").read_text()
    await step_is(runtime, slow, "step-1", "running")
    assert [file.path for file in (await runtime.diff(slow, step="step-0")).files] == ["text"]
    with pytest.raises(WorkflowRunControlError, match="still at work"):
        await runtime.undo(slow)
    quick = await ran(runtime, "echo quick > quick")
    await trio.Path(home / "go").write_text("")
    await runtime.wait(slow)

    assert all(file.shared for file in (await runtime.diff(quick)).files)
    with pytest.raises(FilesConflict, match="quick may hold someone else's work"):
        await runtime.undo(quick)
    await runtime.undo(quick, shared=True)
    assert not Path("quick").exists()


async def test_work_in_worktrees_is_applied_to_the_checkout_after_they_are_gone(repository, runtime):
    before = read_tree(".")
    run_id = await ran(runtime, f"{change_line(2)}; git commit -qam Done", "echo new > new", flow=in_worktrees)
    for tree in (await runtime.get_run(run_id)).worktrees:
        shutil.rmtree(tree["path"])
    assert "has none of the changes" in (await runtime.undo(run_id)).message
    await runtime.apply(run_id)
    assert read_tree(".") == before | {"text": lines(2), "new": b"new\n"}
    await runtime.undo(run_id)
    assert read_tree(".") == before


async def test_rival_worktrees_are_shown_apart_and_applied_one_at_a_time(repository, runtime):
    run_id = await ran(runtime, "echo 1 > answer", "echo 2 > answer", flow=in_worktrees)
    diff = await runtime.diff(run_id)
    assert [line for line in diff.patch.splitlines() if line.startswith("Worktree")] == [
        f"Worktree {branch}" for branch in diff.worktrees
    ]
    with pytest.raises(InvalidInput, match="Pick one with --worktree"):
        await runtime.apply(run_id)
    await runtime.apply(run_id, worktree=diff.worktrees[1])
    assert Path("answer").read_text() == "2\n"


async def test_a_run_that_changed_its_own_folder_names_its_worktrees_without_counting_them(repository, runtime):
    diff = await runtime.diff(await ran(runtime, "echo 1 > answer", flow=in_worktrees, then="echo 1 > answer"))
    assert ([file.path for file in diff.files], diff.worktrees) == (["answer"], ())
    assert "also changed worktrees" in diff.notes[0]


async def test_changes_to_another_repository_are_undone_only_there(repository, runtime, journal, tmp_path_factory):
    @workflow
    async def in_two(ctx, other: str) -> None:
        await ctx.shell("here", "echo 1 > here")
        await ctx.shell("there", "echo 2 > there", cwd=other)
        await ctx.shell("its-worktree", "echo 3 > tree", cwd=(await ctx.worktree("tree", repo=other)).path)

    other = tmp_path_factory.mktemp("other")
    write_tree(other, {"code": b""})
    commit_all(other)
    run_id = (await finish(runtime, in_two, {"other": str(other)})).run_id
    assert (await runtime.undo(run_id)).files == ("here",)
    with pytest.raises(InvalidInput, match=f"Run this in {other}"):
        await runtime.apply(run_id, step="its-worktree")
    async with atomic.open_runtime(journal=journal, cwd=other) as there:
        assert (await there.undo(run_id)).files == ("there",)
        assert (await there.apply(run_id, step="its-worktree")).files == ("tree",)


async def test_a_run_that_commits_an_edit_on_top_of_its_own_still_resumes(repository, runtime):
    @workflow
    async def committing(ctx) -> None:
        await ctx.shell("edit", change_line(2))
        await ctx.ui.confirm("Commit?")
        await ctx.shell("commit", "git commit -qam Both")
        await ctx.ui.confirm("Done?")

    run = await finish(runtime, committing)
    Path("text").write_bytes(lines(2, 3))
    await runtime.answer(run.run_id, True)
    assert (await replayed(runtime, await runtime.wait(run.run_id))).status == "completed"


async def test_outside_git_there_is_no_diff(runtime):
    with pytest.raises(atomic.AtomicError, match="outside a git repository"):
        await runtime.diff(await ran(runtime, "echo new > new"))


async def test_a_stage_has_its_own_diff_in_its_result_and_in_its_details(repository, journal):
    @workflow
    async def staged(ctx) -> str | None:
        return (await ctx.task("write", "Go.", worktree=True)).diff

    model = ScriptedModel([call("write", path="new", content="new\n"), "Done."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, staged)
        assert run.unwrap().endswith("--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n")
        assert (await runtime.get_stage(run.run_id, "write", diff=True)).diff == run.unwrap()


async def test_an_agent_reads_and_writes_only_what_its_own_tools_could(repository, journal, home, project):
    write_tree(
        home, {".atomic/agent/settings.json": json.dumps({"sandbox": {"hidden": [f"{project}/vault"]}}).encode()}
    )
    async with atomic.open_runtime(journal=journal) as runtime:
        run_id = await ran(
            runtime,
            "mkdir -p .atomic/workflows; echo code > .atomic/workflows/new.py; echo gold > vault",
            "echo API_TOKEN=a1b2c3d4e5f6g7h8i9j0k1l2 > .env",
        )
        agent = workflow_tool(runtime.acting_as("agent"))
        patch = (await agent.perform({"action": "diff", "runId": run_id}))["patch"]
        assert "+code" in patch
        assert "gold" not in patch
        assert "a1b2c3d4" not in patch

        await runtime.undo(run_id)
        refusal = (await agent.perform({"action": "apply", "runId": run_id}))["error"]
        assert sorted(refusal["files"]) == [".atomic/workflows/new.py", "vault"]
        with pytest.raises(FilesConflict, match="not one that this agent may write"):
            await runtime.limited_to(ToolLimit(only=["read"])).apply(run_id, step="step-1")
        assert (await agent.perform({"action": "apply", "runId": run_id, "step": "step-1"}))["files"] == [".env"]


def test_the_commands_say_what_changed_and_send_no_escape_sequence(repository, cli):
    write_workflow(r"""
        @workflow
        async def flow(ctx):
            await ctx.shell("write", r"printf '\033[2Jred\n' > $(printf 'a\033b'); printf 'dos\r\n' > dos")
    """)
    closing = cli("run", "flow.py", "--key", "it").stderr
    assert "Changed 2 files, +2 -0:" in closing
    assert "atomic undo" in closing
    after = read_tree(".")

    terminal, follower = pty.openpty()
    cli("diff", "it", stdout=follower)
    shown = os.read(terminal, 10_000)
    os.close(terminal)
    os.close(follower)
    assert "+␛[2Jred".encode() in shown
    with open(Path.home() / "patch", "wb") as patch:
        cli("diff", "it", stdout=patch)
    assert b"\x1b" not in closing.encode() + shown + Path(patch.name).read_bytes()

    in_process("undo", "it", "--from", "write")
    git("apply", patch.name)
    assert read_tree(".") == after


SECRETS = {
    "config.py": ("ghp_" + "a1B2" * 9, 'TOKEN = "{}"'),
    "deploy.pem": ("Zm9v1" * 9, f"-----BEGIN PRIVATE KEY-----\n{'YmFy2' * 9}\n{{}}\n-----END PRIVATE KEY-----"),
    ".env.test": ("correct-horse-7", "PORT=80\nDB_PASSWORD={}"),
    ".pgpass": ("staple9", "localhost:5432:shop:me:{}"),
    "copied.txt": ("kept-out-of-git-41", "It is {}."),
}


@pytest.mark.parametrize("name", SECRETS)
async def test_a_secret_in_a_changed_file_is_restored_but_leaves_only_on_request(repository, runtime, home, name):
    secret, text = SECRETS[name]
    write_tree(".", {".git/info/exclude": b".env\n", ".env": b"SERVICE_TOKEN=kept-out-of-git-41\n"})
    write_tree(home, {"new": text.format(secret).encode() + b"\n"})
    run_id = await ran(runtime, change_line(2), f"cp ~/new {name}")

    shown = (await runtime.diff(run_id, readable=True)).patch
    assert secret not in shown and "[redacted]" in shown and "+changed 2" in shown
    with pytest.raises(InvalidInput, match=f"a secret, in {name}"):
        await runtime.diff(run_id)
    assert "+changed 2" in (await runtime.diff(run_id, step="step-0")).patch
    assert secret in (await runtime.diff(run_id, secrets=True)).patch
    async with open_endpoint(runtime) as endpoint:
        async with atomic.connect(endpoint.url, endpoint.token) as owner:
            assert secret in (await owner.diff(run_id, secrets=True)).patch
        async with atomic.connect(endpoint.url, token_for(endpoint.token, "read")) as reader:
            with pytest.raises(InvalidInput, match="limited token"):
                await reader.diff(run_id, secrets=True)

    tally = await runtime.export_runs(io.BytesIO)
    assert tally.done == 0 and f"a secret, in {name}" in tally.problems[0]
    assert (await runtime.export_runs(io.BytesIO, secrets=True)).done == 1

    await runtime.undo(run_id)
    await runtime.apply(run_id)
    assert secret in Path(name).read_text()


async def test_a_binary_patch_applies_in_a_repository_that_uses_sha_256(repository, runtime):
    shutil.rmtree(".git")
    git("init", "-q", "-b", "main", "--object-format=sha256")
    commit_all()
    run_id = await ran(runtime, rf"printf '\0\1' | tee picture > thing; {change_line(2)}; git commit -qam Second")
    after = read_tree(".")
    await runtime.undo(run_id)
    git("apply", input=(await runtime.diff(run_id)).patch.encode())
    assert read_tree(".") == after
