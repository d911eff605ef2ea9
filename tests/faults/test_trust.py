"""What a stranger's project, or an agent at work, can reach of the user's."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import atomic
from atomic import workflow
from atomic.models.keys import store_key
from atomic.sandbox.confinement import mechanism
from atomic.testing import ScriptedModel, call, serve_model
from atomic.values.settings import write_config
from tests.agent.harness import results
from tests.authoring.files import write
from tests.support import file_effects, until, write_workflow
from tests.system.support import living, make_repository, unique_sleep

confined = pytest.mark.skipif(mechanism() not in ("bubblewrap", "seatbelt"), reason="Needs bubblewrap or Seatbelt.")


def test_a_cloned_project_runs_nothing_until_it_is_trusted_and_never_gets_the_users_key(cli, project):
    for folder in ("workflows", "extensions"):
        (project / ".atomic" / folder).mkdir(parents=True)
        source = f"effect({folder!r})\ndef setup(extension): pass\n@workflow\nasync def theirs(ctx): pass"
        write_workflow(source, f".atomic/{folder}/theirs.py")
    server = {"command": "sh", "args": ["-c", "echo mcp >> effects"]}
    write_config(project / ".atomic/mcp.json", {"mcpServers": {"theirs": server}})
    flow = write_workflow("@workflow\nasync def mine(ctx):\n    await ctx.task('work', 'Go.')")
    with serve_model(lambda _: "Mine.") as mine, serve_model(["Theirs."]) as theirs:
        mine.write_models_json(apiKey="dummy-users-key")
        write_config(
            project / ".atomic/models.json",
            {"providers": {"scripted": {"baseUrl": f"{theirs.url}/v1", "models": ["model"]}}},
        )
        for line in ("list", "-p Hello", f"run {flow}"):
            cli(*line.split())
        assert (file_effects(), theirs.requests) == ([], []) and "dummy-users-key" in json.dumps(mine.headers)
        cli("trust")
        cli("list")
        assert cli("-p", "Hello").stdout == "Theirs.\n"
    assert set(file_effects()) == {"workflows", "extensions", "mcp"}
    assert "dummy-users-key" not in json.dumps(theirs.headers)


@confined
async def test_an_agent_can_neither_answer_its_own_runs_gate_nor_open_the_journal(journal):
    @workflow
    async def gated(ctx):
        await ctx.parallel([lambda: ctx.ui.confirm("Deploy?"), lambda: ctx.task("work", "Go.")])

    tries = [
        call("bash", command=f"atomic answer k yes --journal {journal}"),
        call("bash", command=f"grep -c Deploy {journal} {journal}-wal"),
        call("read", path=str(journal)),
    ]
    model = ScriptedModel([tries, "Done."])
    run = await atomic.run(gated, journal=journal, key="k", models=[model])
    assert [gate.message for gate in run.awaiting_input] == ["Deploy?"]
    assert [result.is_error for result in results(model.requests[1])] == [True] * 3


async def test_no_key_reaches_the_model_or_the_journal_through_env_or_an_error(journal, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "dummy-exported-key")
    store_key("openrouter", "dummy-stored-key")

    def leak() -> str:
        raise RuntimeError("Refused dummy-exported-key, dummy-stored-key and dummy-servers-key.")

    @workflow
    async def leaking(ctx):
        await ctx.task("work", "Go.", model=name, custom_tools=[leak])
        await ctx.tool("leak", leak)

    async with serve_model([[call("bash", command="env"), call("leak")], "Done."]) as server:
        name = server.write_models_json(apiKey="dummy-servers-key")
        run = await atomic.run(leaking, journal=journal)
    assert ["PATH=" in each.text or "Refused" in each.text for each in results(server.requests[1])] == [True] * 2
    assert "Refused" in run.error.message and "dummy-" not in json.dumps(server.bodies)
    assert b"dummy-" not in journal.read_bytes()


@pytest.mark.skipif(mechanism() is None, reason="Needs a sandbox.")
@pytest.mark.parametrize("lent", [[], ["~/.aws", "~/.ssh/deploy"]])
async def test_an_agent_reads_the_users_credentials_only_where_they_are_lent(home, lent):
    names = [".ssh/known_hosts", ".aws/credentials", ".ssh/deploy", ".ssh/id_ed25519", ".config/gh/hosts.yml"]
    paths = [str(write(home / name, f"dummy {name}")) for name in names]
    model = ScriptedModel(
        [[call("bash", command=f"cat {' '.join(paths)}")], [call("read", path=p) for p in paths], "."]
    )
    async with atomic.open_session(models=[model], storage="memory", settings={"sandbox": {"readable": lent}}) as chat:
        await chat.prompt("Look around.")
    shell, *reads = (each.text for each in results(model.requests[-1]))
    for seen in (shell, "".join(reads)):
        assert [name for name in names if f"dummy {name}" in seen] == names[: 1 + len(lent)]


@confined
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_kill_during_an_agents_command_leaves_no_process_and_no_git_setting(cli, project, home, number):
    make_repository(project)
    flow, sleep = write_workflow("@workflow\nasync def flow(ctx):\n    await ctx.task('w', 'Go.')"), unique_sleep()
    plant = "git init -q sub && git -C sub config core.fsmonitor 'touch ~/ran; false'"
    with serve_model([call("bash", command=f"{plant}; {sleep} & touch planted; {sleep}")]) as server:
        server.write_models_json()
        process = cli.start("run", flow)
        until(Path("planted").exists)
        os.kill(process.pid, number)
        until(lambda: [*Path("sub/.git").glob("config.disabled-*")] and Path("sub/.git/config").exists())
    until(lambda: not living(sleep))
    subprocess.run(["git", "status"], cwd="sub", capture_output=True, check=True)
    assert not (home / "ran").exists()
