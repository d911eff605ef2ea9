"""Takes one real agent through a run that is killed in mid-stage. test_real.py runs this with only loopback."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

from atomic.sandbox import bubblewrap
from atomic.testing.model import Reply, call
from atomic.testing.server import serve_model
from atomic.values.messages import ToolCall, ToolResult
from atomic.values.settings import agent_dir, set_trusted, write_config
from atomic.values.usage import Usage
from tests.agent.external.gemini_api import serve_gemini
from tests.agent.external.programs import environment
from tests.sandbox.servers import web_server
from tests.support import ATOMIC, is_running, until, write_workflow

BY_REFUSAL = ("codex", "gemini")
FLOW = """
import attrs

@attrs.frozen
class Verdict:
    files: int

@workflow
async def work(ctx, tools: list[str] | None = None):
    result = await ctx.task("work", "Write the greeting.", schema=Verdict, tools=tools, permissions="ask")
    return result.value.files
"""


def tool_calls(agent, file):
    """How its model writes a file, runs a command that needs leave, and hands in a result."""
    shell = {"command": "touch approved", "description": "Touch"}
    if agent == "codex":
        escalated = call(
            "exec_command", cmd="touch approved", sandbox_permissions="require_escalated", justification="x"
        )
        result = ToolCall("", "structured_output", '{"files": 2}', {"namespace": "mcp__atomic_stage"})
        return call("exec_command", cmd=f"printf hello > {file}"), escalated, result
    write, bash, served = {
        "gemini": (call("write_file", file_path=file, content="hello"), "run_shell_command", "mcp_atomic_stage_"),
        "claude": (call("Write", file_path=file, content="hello"), "Bash", "mcp__atomic_stage__"),
        "copilot": (call("create", path=file, file_text="hello"), "bash", "atomic_stage-"),
        "opencode": (call("write", filePath=file, content="hello"), "bash", "atomic_stage_"),
    }[agent]
    return write, call(bash, **shell), call(f"{served}structured_output", files=2)


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
    return [each for child in children for each in (child, *descendants(child))]


def is_saved():
    """An agent writes its session down a moment after it asks its model."""
    files = [file for file in Path.home().rglob("*") if file.suffix in (".jsonl", ".db-wal")]
    return any(b"greeting.txt" in file.read_bytes() for file in files)


def main(agent, installed):
    write, shell, result = tool_calls(agent, str(Path("greeting.txt").absolute()))
    if agent == "codex" and not bubblewrap.can_nest():  # It asks only when its own sandbox is in the way.
        write_config(agent_dir() / "settings.json", {"sandbox": False})
    steps, asked, stuck = iter([write, None, shell, shell, result, "Done."]), [], threading.Event()

    def model(request):
        if not request.tools:
            return "A title"
        asked.append(request)
        if (step := next(steps)) is None:
            stuck.set()
            return Reply("Half a sen", hang=True)
        return Reply(step, usage=Usage(1000, 10, 7))

    def atomic(*words, status=0):
        done = subprocess.run([ATOMIC, *words, "--json"], env=env, capture_output=True, text=True)
        assert done.returncode == status, done
        return json.loads(done.stdout)

    set_trusted(Path.cwd(), agent == "gemini")
    with (serve_gemini if agent == "gemini" else serve_model)(model) as server:
        env = environment(agent, Path(installed), server.url, Path.home())
        inputs = [] if agent in BY_REFUSAL else ['tools=["read", "write", "bash"]']
        words = [ATOMIC, "run", write_workflow(FLOW), "--agent", agent, "--key", "it", *inputs]
        with subprocess.Popen(words, env=env) as first:
            until(lambda: stuck.is_set() or first.poll() is not None)
            assert stuck.is_set()
            until(is_saved)
            started = descendants(first.pid)
            first.kill()
        until(lambda: not any(map(is_running, started)))
        assert Path("greeting.txt").read_text() == "hello"

        waiting = atomic("resume", "it", status=3)
        assert re.search("to run: .*touch approved", waiting["awaitingInput"][0]["message"])
        assert not os.path.exists("approved")
        run = atomic("answer", "it", "yes", "--resume")

    assert (run["result"], os.path.exists("approved")) == (2, True)
    assert any(isinstance(message, ToolResult) for message in asked[2].messages), "Its own session was not loaded."
    offered = {tool.name.lower() for request in asked for tool in request.tools}
    assert agent in BY_REFUSAL or not offered & {"grep", "task", "agent", "webfetch"}
    print(json.dumps(run["usage"]))


def reading_codex(installed):
    """Codex takes no list of tools, so only its mode and Atomic's refusals keep it from writing."""
    write, shell, result = tool_calls("codex", "greeting.txt")
    patch = call("exec_command", cmd="apply_patch <<E\n*** Begin Patch\n*** Add File: new\n+x\n*** End Patch\nE")
    steps = iter([write, shell, patch, call("exec_command", cmd="cat flow.py"), result, "Done."])
    heard = []

    def model(request):
        heard.append(str(request.messages))
        return next(steps) if request.tools else "A title"

    with serve_model(model) as server:
        env = environment("codex", Path(installed), server.url, Path.home())
        subprocess.run([ATOMIC, "run", write_workflow(FLOW), "--agent=codex", 'tools=["read"]'], env=env, check=True)
    assert os.listdir() == ["flow.py"]
    assert "class Verdict" in heard[-1], "It could not read."


def steered_gemini(installed):
    """Steering cancels its turn, which it then forgets. The folder is not trusted, and the prompt is like a command."""
    flow = write_workflow("""
    @workflow
    async def work(ctx):
        return (await ctx.task("work", "/help me with this.", permissions="allow")).text
    """)
    heard = []

    def model(request):
        heard.append(said := str(request.messages))
        if len(heard) == 1:
            subprocess.run([ATOMIC, "steer", "it", "work", "Use v2."], env=env, check=True, capture_output=True)
            return call("run_shell_command", command="echo $((6 * 7))nd")
        if "Use v2." not in said:
            return Reply("Half a sen", hang=True)
        return "Whole." if sum("Use v2." in each for each in heard) > 1 else Reply("Cut of", die=True)

    with serve_gemini(model) as server:
        env = environment("gemini", Path(installed), server.url, Path.home())
        subprocess.run([ATOMIC, "run", flow, "--agent=gemini", "--key=it"], env=env, check=True)
    assert all(words in heard[-1] for words in ("/help me with this.", "42nd")), heard[-1]


def confined(agent, installed):
    """With only its model and one server to reach, it runs a command unasked, and that command is in the sandbox."""
    logins = {
        "claude": ".claude/probe",
        "codex": ".codex/probe",
        "copilot": ".copilot/probe",
        "gemini": ".gemini/probe",
        "opencode": ".local/share/opencode/probe",
    }
    for name, file in {**logins, "user": ".ssh/probe"}.items():
        (Path.home() / file).parent.mkdir(parents=True)
        (Path.home() / file).write_text(f"login-of-{name}\n")
    settings = {"claude": "settings.json", "codex": "config.toml", "opencode": "../../../.config/opencode/x.js"}
    own_settings = f"~/{os.path.dirname(logins[agent])}/{settings.get(agent, 'settings.json')}"
    flow = write_workflow("""
    @workflow
    async def work(ctx, host: str):
        return (await ctx.task("work", "Run the probe.", network=[host], schema=dict[str, int])).value
    """)
    _, shell, result = tool_calls(agent, "unused")
    arguments = {"cmd": "sh probe.sh"} if agent == "codex" else {"command": "sh probe.sh", "description": "Probe"}
    if agent == "codex" and bubblewrap.can_nest():
        arguments |= {"sandbox_permissions": "require_escalated", "justification": "x"}
    steps = iter([call(shell.name, **arguments), result, "Done."])
    serve = serve_gemini if agent == "gemini" else serve_model
    set_trusted(Path.cwd(), agent == "gemini")
    with (
        serve(lambda request: next(steps) if request.tools else "A title") as server,
        web_server() as listed,
        web_server() as unlisted,
    ):
        Path("probe.sh").write_text(f"""exec > seen 2> errors
            cat {" ".join(f"~/{file}" for file in logins.values())} ~/.ssh/probe
            touch ~/escaped && echo escaped; echo >> {own_settings} && echo changed-settings
            curl -s {listed.url}; curl -s {unlisted.url}; curl -sf --noproxy '' {unlisted.url}; true
        """)
        env = environment(agent, Path(installed), server.url, Path.home())
        words = [ATOMIC, "run", flow, f"--agent={agent}", f"host={listed.entry}", "--json"]
        done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done
    run = json.loads(done.stdout)
    assert run["result"] == {"files": 2}
    assert Path("seen").read_text() == f"login-of-{agent}\nserved GET / 0\n", Path("seen").read_text()
    assert unlisted.requests == []
    assert any(f"127.0.0.1:{unlisted.port}" in warning for warning in run["warnings"]), run
    print(run["warnings"])


if __name__ == "__main__":
    scenario, _, name = sys.argv[1].rpartition("-")
    if scenario == "confined":
        confined(name, sys.argv[2])
    elif scenario:
        {"reading": reading_codex, "steered": steered_gemini}[scenario](sys.argv[2])
    else:
        main(name, sys.argv[2])
