import json
import os
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from atomic.testing import Reply, call, serve_model
from tests.cli.support import in_process
from tests.support import file_effects, is_running, until, write_workflow

GATED = """
@workflow
async def gated(ctx, version: str = "1", count: int = 0, force: bool = False):
    "Asks first."
    print("noise")
    await ctx.shell("noisy", "echo hi")
    await ctx.tool("charge", effect, "charged")
    ok = await ctx.ui.confirm("Ship \\x1b]52;c;x\\x07?")
    return {"version": version, "count": count, "force": force, "is_ok": ok}
"""
SLEEPER = """
@workflow
async def sleeper(ctx):
    await ctx.tool("first", effect, "first")
    await ctx.shell("sleep", "test -e go || { sleep 600 & echo $! >> pids; sleep 600 & echo $! >> pids; wait; }")
    await ctx.tool("last", effect, "last")
"""
HOLDER = """
def hold():
    effect(f"hold{os.getpid()}")
    while not Path("go").exists():
        time.sleep(0.01)

@workflow
async def holder(ctx, blocking: bool = False):
    hold() if blocking else await ctx.tool("hold", hold)
    await ctx.tool("after", effect, "after")
"""


def settings(home, **values):
    (home / ".atomic/agent").mkdir(parents=True, exist_ok=True)
    (home / ".atomic/agent/settings.json").write_text(json.dumps(values))


def sleeping_pids():
    return until(lambda: Path("pids").exists() and len(pids := Path("pids").read_text().split()) == 2 and pids)


def test_a_run_waits_at_its_gate_and_goes_on_after_the_answer(cli, home):
    first = cli("run", write_workflow(GATED), "version=1.10", "--count", "3", "--force", "--json", status=3)
    run = json.loads(first.stdout)
    run_id = run["runId"]
    assert (run["status"], run["awaitingInput"][0]["kind"], run["nodes"][0]["parentIds"]) == ("waiting", "confirm", [])
    prompt_id = run["awaitingInput"][0]["promptId"]
    assert first.stderr.endswith(f"atomic answer {run_id[:8]} yes --prompt {prompt_id} --resume\n")
    assert "\x1b" not in first.stderr + in_process("status", run_id).stdout
    assert "yes or no" in in_process("answer", run_id, "maybe", status=2).stderr
    in_process("answer", run_id[:8], "yes")
    assert cli.json("resume", run_id)["result"] == {"version": "1.10", "count": 3, "force": True, "is_ok": True}
    assert file_effects() == ["charged"]
    assert [(run["runId"], run["status"]) for run in in_process.json("status")] == [(run_id, "completed")]
    assert cli.json("resume", run_id, status=1)["error"]["code"] == "WORKFLOW_RUN_NOT_RESUMABLE"
    assert (home / ".atomic/workflows/journal.sqlite").stat().st_mode & 0o777 == 0o600


def test_wrong_inputs_exit_2_and_name_the_input_before_a_run_exists(cli):
    assert "count: expected an integer" in cli("run", write_workflow(GATED), "count=many", status=2).stderr
    assert "Did you mean 'version'" in cli("run", "flow.py", '{"verison": "1"}', status=2).stderr
    assert in_process.json("status") == []
    assert [each["name"] for each in in_process.json("inputs", "flow.py")] == ["version", "count", "force"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP, signal.SIGINT])
def test_no_process_outlives_its_run_and_resume_needs_no_wait(cli, number):
    process = cli.start("run", write_workflow(SLEEPER), "--key", "k")
    pids = sleeping_pids()
    process.send_signal(number)
    assert process.wait() == (-9 if number == signal.SIGKILL else 3)
    until(lambda: not any(map(is_running, pids)))
    assert in_process.json("status", "k")["status"] == ("crashed" if number == signal.SIGKILL else "paused")
    Path("go").touch()
    cli("resume", "k")
    assert file_effects() == ["first", "last"]


def test_a_second_shell_pauses_resumes_and_cancels_a_streaming_stage(cli, monkeypatch):
    with serve_model(lambda _: Reply("Half a", hang=True)) as server:
        monkeypatch.setenv("ATOMIC_MODEL", server.write_models_json())
        flow = write_workflow("@workflow\nasync def talk(ctx):\n    await ctx.task('talk', 'Go.')")
        owner = cli.start("run", flow, "--key", "k", "--json")
        server.wait_for_requests(1)
        assert in_process.json("pause", "k")["status"] == "paused"
        assert in_process.json("wait", "k", status=3)["ownerPid"] == owner.pid
        follower = cli.start("resume", "k", "--message", "Hurry.")
        server.wait_for_requests(2)
        assert in_process.json("cancel", "all")["status"] == "cancelled"
        assert (owner.wait(), follower.wait()) == (1, 1)
    assert "Hurry." in in_process("transcript", "k", "talk").stdout


def test_a_detached_run_outlives_its_command_and_takes_its_answer(cli):
    run = cli.json("run", write_workflow(GATED), "--detach", "--journal", "runs.sqlite")
    cli.detached.append(pid := run["ownerPid"])
    assert os.getsid(pid) != os.getsid(0)
    cli("--journal", "runs.sqlite", "wait", run["runId"], status=3)
    assert cli.json("answer", run["runId"], "no", "--resume", "--journal", "runs.sqlite")["result"]["is_ok"] is False
    until(lambda: not is_running(pid))


def test_of_eight_processes_that_resume_a_crashed_run_one_runs_it_and_seven_say_who(cli):
    first = cli.start("run", write_workflow(HOLDER), "--key", "k")
    until(file_effects)
    first.kill()
    first.wait()
    eight = [cli.start("resume", "k") for _ in range(8)]
    until(lambda: sum(process.poll() is not None for process in eight) == 7)
    [winner] = [process for process in eight if process.poll() is None]
    assert all(f"Process {winner.pid} " in process.stderr.read() for process in eight if process is not winner)
    Path("go").touch()
    assert winner.wait() == 0
    assert file_effects() == [f"hold{first.pid}", f"hold{winner.pid}", "after"]


def test_an_author_who_blocks_the_event_loop_past_the_lease_keeps_the_run(cli, home):
    settings(home, workflows={"leaseSeconds": 2})
    owner = cli.start("run", write_workflow(HOLDER), "blocking=yes", "--key", "k")
    until(file_effects)
    time.sleep(2.5)
    assert f"Process {owner.pid} " in cli("resume", "k", status=1).stderr
    Path("go").touch()
    assert owner.wait() == 0


def test_an_owner_that_was_frozen_and_replaced_writes_nothing_and_starts_nothing(cli, home):
    settings(home, workflows={"leaseSeconds": 1})
    frozen = cli.start("run", write_workflow(HOLDER), "--key", "k")
    until(file_effects)
    with sqlite3.connect(home / ".atomic/workflows/journal.sqlite", isolation_level=None) as database:
        database.execute("begin immediate")  # So that it is not frozen in the middle of a write.
        frozen.send_signal(signal.SIGSTOP)
        until(lambda: "T" in subprocess.getoutput(f"ps -o stat= -p {frozen.pid}"))
    until(lambda: in_process.json("status", "k")["status"] == "crashed")
    Path("go").touch()
    before = cli.json("resume", "k")
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait() == 1
    assert "took over" in frozen.stderr.read()
    assert (file_effects().count("after"), in_process.json("status", "k")) == (1, before)


def test_sixteen_processes_open_a_journal_that_does_not_exist_yet(cli):
    flow = write_workflow("@workflow\nasync def one(ctx):\n    await ctx.tool('a', int)")
    assert [process.wait() for process in [cli.start("run", flow) for _ in range(16)]] == [0] * 16
    assert len(in_process.json("status", "--filter", "completed")) == 16


def test_a_full_disk_stops_the_run_with_the_file_and_cause_and_it_resumes_whole(cli):
    flow = write_workflow("""
        @workflow
        async def big(ctx):
            try:
                return sum([len(await ctx.tool("big", lambda n: effect(n) or "x" * 100_000, n)) for n in range(20)])
            except Exception:
                return "swallowed"
    """)
    limit = "import resource as r, os, sys; r.setrlimit(r.RLIMIT_FSIZE, (700_000,) * 2); os.execvp('atomic', sys.argv)"
    full = subprocess.run(["python", "-c", limit, "run", flow, "--key", "k"], capture_output=True, text=True)
    assert full.returncode == 1
    assert "journal.sqlite: disk" in full.stderr
    assert cli.json("resume", "k")["result"] == 2_000_000
    assert len(file_effects()) in (20, 21)  # The step whose result did not fit runs again.


def test_a_projects_workflows_are_not_imported_until_it_is_trusted(cli):
    Path(".atomic/workflows").mkdir(parents=True)
    write_workflow("effect('imported')\n" + GATED, ".atomic/workflows/gated.py")
    assert "gated" not in in_process("list").stdout.split()
    assert "atomic trust" in cli("run", "gated", status=2).stderr
    assert file_effects() == []
    in_process("trust")
    assert "Asks first." in in_process("list").stdout


def test_with_json_every_command_and_every_mistake_prints_one_value(cli):
    assert cli.json("trust") == {"ok": True}
    assert "--max-cost" in cli.json("run", "flow.py", "--max-cost", "lots", status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("typed", "heard"),
    [('["Blue", ["Linux", "macOS"]]', "Answer: Linux, macOS"), ('{"cancelled": true}', "The user declined")],
)
def test_an_agents_questions_are_answered_with_typed_json(cli, typed, heard):
    systems = {"question": "Systems?", "options": [{"label": "Linux"}, {"label": "macOS"}], "multiSelect": True}
    flow = write_workflow("@workflow\nasync def asks(ctx):\n    await ctx.task('ask', 'Ask me.')\n")
    with serve_model([call("ask_user_question", questions=[{"question": "Colour?"}, systems]), "Done."]) as server:
        server.write_models_json()
        run = cli.json("run", flow, status=3)
        assert "Colour?\nSystems? (one or more)\n  - Linux\n" in (shown := in_process("status", run["runId"]).stdout)
        assert "multiSelect" not in shown
        cli("answer", run["runId"], typed, "--resume", status=3)
    assert heard in server.requests[-1].messages[-1].text


def test_a_custom_question_takes_typed_json_and_an_input_stays_text(cli):
    flow = write_workflow(
        "@workflow\nasync def asks(ctx):\n"
        "    return [await ctx.ui.custom(print, 'Where?'), await ctx.ui.input('Why?')]\n"
    )
    run_id = cli.json("run", flow, status=3)["runId"]
    cli.json("answer", run_id, '{"x": 1}', "--resume", status=3)
    assert cli.json("answer", run_id, "[1]", "--resume")["result"] == [{"x": 1}, "[1]"]


def test_a_transcript_is_that_of_the_stage_when_another_step_has_its_name(cli):
    flow = write_workflow(
        "@workflow\nasync def both(ctx):\n    await ctx.shell('a.py', 'true')\n    await ctx.task('a.py', 'Move it.')\n"
    )
    with serve_model(["Moved."]) as server:
        server.write_models_json()
        run_id = cli.json("run", flow)["runId"]
    assert "Moved." in in_process("transcript", run_id, "a.py").stdout


def test_a_command_in_a_folder_that_has_been_removed_says_so():
    done = subprocess.run("mkdir gone; cd gone; rmdir ../gone; atomic status", shell=True, capture_output=True)
    assert (done.returncode, done.stderr) == (2, b"The current folder has been removed. Change to another one.\n")
