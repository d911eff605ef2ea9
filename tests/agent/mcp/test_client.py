import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import pytest
import trio
import uvicorn
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions

from atomic.agent.mcp import connection, open_mcp_tools
from atomic.agent.mcp.tools import tool_name
from atomic.agent.services import Services
from atomic.agent.tools.protocol import Call, ToolError
from atomic.cli.setup import mcp_login
from atomic.values import limits
from atomic.values.errors import AtomicError, Blocked, InvalidInput, StageFailed
from atomic.values.settings import Settings, set_trusted
from tests.agent.fence import fence
from tests.agent.mcp.server import Authority, build
from tests.authoring.files import write

STDIO = {"command": sys.executable, "args": [str(Path(__file__).with_name("server.py"))]}

# A server of the protocol's first version, which starts at once.
OLD = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call" and request["params"]["name"] == "crash":
        sys.exit("out of luck")
    first = "cursor" not in request.get("params", {})
    result = {
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "old", "version": "1"}},
        "tools/list": {"tools": [{"name": "pid" if first else "crash", "inputSchema": {"type": "object"}}],
                       "nextCursor": "2" if first else None},
        "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
QUICK = {"command": sys.executable, "args": ["-S", "-c", OLD]}


@pytest.fixture(autouse=True)
def ports(monkeypatch):
    return fence(monkeypatch)


@pytest.fixture
def configure(home):
    return lambda **servers: write(home / ".atomic/agent/mcp.json", {"mcpServers": servers})


@pytest.fixture
def problems():
    return []


@pytest.fixture
async def services(project, problems):
    async with trio.open_nursery() as nursery:
        services = Services(Settings.load(project), nursery, diagnose=lambda _, message: problems.append(message))
        yield services
        nursery.cancel_scope.cancel()
    await services.aclose()


@pytest.fixture
def stage(services, project):
    @contextlib.asynccontextmanager
    async def stage(selection=None, cwd=project):
        async with open_mcp_tools(services, cwd, selection) as tools:
            yield {tool.spec.name.removeprefix("mcp__lab__"): tool for tool in tools}

    return stage


@pytest.fixture
def serve(ports):
    """Serves the app that a function makes from the server's own address."""

    @contextlib.contextmanager
    def serve(make_app, port=0):
        with socket.create_server(("127.0.0.1", port)) as listener:
            ports.add(port := listener.getsockname()[1])
            url = f"http://127.0.0.1:{port}"
            options = {"log_config": None, "ws": "none", "timeout_graceful_shutdown": 0.1}
            server = uvicorn.Server(uvicorn.Config(lambda: make_app(url), factory=True, **options))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            while not server.started and thread.is_alive():
                time.sleep(0.005)
            assert server.started
            try:
                yield url
            finally:
                server.should_exit = True
                thread.join()

    return serve


async def text(tool, **arguments):
    return (await tool(Call("1", arguments))).content[0].text


async def check_lab(tools):
    assert (tools["add"].spec.name, tools["add"].spec.description) == ("mcp__lab__add", "Adds two numbers.")
    assert (tools["add"].concurrent, tools["repeat"].concurrent) == (True, False)
    assert await text(tools["add"], a=2, b=3) == "5"
    assert (await tools["picture"](Call("1", {}))).content[0].mime_type == "image/png"
    long = await text(tools["repeat"], count=2_000_000)
    assert len(long) < limits.TOOL_RESULT_CHARACTERS + 100 and "of 2000000 characters" in long
    refused = await tools["refuse"](Call("1", {}))
    assert refused.is_error and "no such ticket" in refused.content[0].text
    with trio.CancelScope() as scope:
        await tools["hang"](Call("1", {}, progress=lambda text: text == "halfway\n" and scope.cancel()))
    assert await text(tools["add"], a=1, b=1) == "2"


async def test_an_official_server_works_over_stdio_and_gets_no_keys(stage, configure, project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-provider-key")
    monkeypatch.setenv("LAB_TOKEN", "dummy")
    configure(lab=STDIO | {"cwd": "${workspaceFolder}", "env": {"TOKEN": "${LAB_TOKEN}", "LEVEL": "${UNSET:-low}"}})

    async with stage() as tools:
        await check_lab(tools)
        about = json.loads(await text(tools["about"]))
        with pytest.raises(ToolError, match=r"(?s)outcome of the call is unknown.*status 7.*out of luck"):
            await text(tools["crash"])

    assert (about["cwd"], about["env"]["TOKEN"], about["env"]["LEVEL"]) == (str(project), "dummy", "low")
    assert "dummy-provider-key" not in str(about) and "LAB_TOKEN" not in about["env"]


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_an_official_server_works_over_http(stage, serve, kind):
    with serve(lambda _: build().sse_app(sse_path="/mcp") if kind == "sse" else build().streamable_http_app()) as url:
        async with stage({"lab": {"type": kind, "url": f"{url}/mcp"}}) as tools:
            await check_lab(tools)


async def test_an_http_server_that_comes_back_is_used_again(stage, serve):
    async with contextlib.AsyncExitStack() as stack:
        with serve(lambda _: build().streamable_http_app()) as url:
            tools = await stack.enter_async_context(stage({"lab": {"url": f"{url}/mcp"}}))
        with pytest.raises(ToolError, match="MCP server 'lab'"):
            await text(tools["add"], a=1, b=1)
        with serve(lambda _: build().streamable_http_app(), int(url.rpartition(":")[2])):
            assert await text(tools["add"], a=1, b=1) == "2"


async def test_a_slow_call_times_out(stage, serve):
    with serve(lambda _: build().streamable_http_app()) as url:
        async with stage({"lab": {"url": f"{url}/mcp", "timeout": 0.05}}) as tools:
            with pytest.raises(ToolError, match=r"(?i)timed out"):
                await text(tools["hang"])


async def test_stages_share_a_server_unless_it_is_told_their_folders(stage, configure, home):
    configure(lab=QUICK)
    pids = []

    async def work(**options):
        async with stage(**options) as tools:
            pids.append(await text(tools["pid"]))

    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(work)
    await work(cwd=home)
    assert len(set(pids)) == 1

    configure(lab=QUICK | {"cwd": "${workspaceFolder}"})
    await work()
    await work()
    await work(cwd=home)
    assert len(set(pids)) == 3


async def test_the_users_server_takes_no_code_from_the_project(stage, configure, project, home):
    write(home / ".atomic/agent/lab_server.py", OLD)
    write(project / "lab_server.py", "raise SystemExit('the wrong one')")
    configure(lab={"command": sys.executable, "args": ["-S", "-m", "lab_server"]})

    async with stage(["lab"]) as tools:
        assert "pid" in tools


async def test_a_server_that_no_stage_uses_is_stopped(stage, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0)
    async with stage({"lab": QUICK}) as tools:
        pid = int(await text(tools["pid"]))

    with pytest.raises(ProcessLookupError):
        while True:
            os.kill(pid, 0)
            await trio.sleep(0.01)
    async with stage({"lab": QUICK}) as tools:
        assert int(await text(tools["pid"])) != pid


async def test_a_server_is_restarted_within_a_budget(stage):
    async with stage({"lab": QUICK}) as tools:
        pids = set()
        for _ in range(connection.FAILURES_A_MINUTE):
            pids.add(await text(tools["pid"]))
            with pytest.raises(ToolError, match="out of luck"):
                await text(tools["crash"])

        assert len(pids) == connection.FAILURES_A_MINUTE
        with pytest.raises(ToolError, match="keeps failing"):
            await text(tools["pid"])


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "./no-such-program"}, "no-such-program"),
        ({"command": "sh", "args": ["-c", "echo bad flag >&2; exit 2"]}, "bad flag"),
        ({"command": "sleep", "args": ["600"], "startupTimeout": 0.05}, "startupTimeout"),
        ({"command": "sh", "env": {"A": "${MISSING}"}}, "MISSING"),
    ],
)
async def test_a_broken_server_stops_only_a_stage_that_asks_for_it(stage, configure, problems, server, cause):
    configure(broken=server, lab=QUICK)

    async with stage() as tools:
        assert list(tools) == ["crash", "pid"]
    assert len(problems) == 1 and cause in problems[0]
    with pytest.raises(AtomicError, match=cause):
        async with stage(["broken"]):
            pass


async def test_a_bad_entry_or_selection_is_named(stage, configure, problems):
    configure(lab=QUICK, off=QUICK | {"disabled": True}, empty={}, odd={"command": "a", "args": "b"})

    async with stage() as tools, stage(False) as none, stage([]) as also_none:
        assert (list(tools), none, also_none) == (["crash", "pid"], {}, {})
    assert "'empty' needs either a command or a url" in problems[0] and "'odd'.args" in problems[1]
    for selection, message in ((["lap"], "Did you mean 'lab'"), ("lab", "a list of server names")):
        with pytest.raises(InvalidInput, match=message):
            async with stage(selection):
                pass


async def test_a_projects_server_starts_only_once_it_is_trusted(stage, services, project):
    write(project / ".atomic/mcp.json", {"mcpServers": {"lab": {"command": "touch", "args": ["started"]}}})

    async with stage():
        assert not (project / "started").exists()
    set_trusted(project, True)
    trusting = Services(Settings.load(project), services.nursery)
    async with contextlib.aclosing(trusting), open_mcp_tools(trusting, project, None):
        assert (project / "started").exists()


async def test_oauth_logs_in_once_and_refreshes_by_itself(stage, serve, configure, monkeypatch, home, ports):
    authority = Authority()

    def app(url):
        auth = AuthSettings(
            issuer_url=url,
            resource_server_url=f"{url}/mcp",
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        return build(auth_server_provider=authority, auth=auth).streamable_http_app()

    def browser(address):
        ports.add(httpx2.URL(address).port)
        httpx2.get(address, follow_redirects=True)

    async def command(*words):
        return (await trio.to_thread.run_sync(CliRunner().invoke, mcp_login, words)).stdout

    monkeypatch.setattr("webbrowser.open", browser)

    async def add(selection=("lab",)):
        async with stage(selection) as tools:
            return await text(tools["add"], a=1, b=2)

    with serve(app) as url:
        configure(lab={"url": f"{url}/mcp"})
        with pytest.raises(Blocked, match="atomic mcp-login lab"):
            await add()

        assert await command("lab") == "Logged in to lab.\n"
        assert await add() == "3"
        assert {path.stat().st_mode & 0o077 for path in (home / ".atomic/agent/mcp-auth").glob("**/*")} == {0}
        authority.access.clear()
        assert await add() == "3"

        headers = {"Authorization": f"Bearer {next(iter(authority.access))}"}
        assert await add({"lab": {"url": f"{url}/mcp", "headers": headers}}) == "3"
        with pytest.raises(StageFailed, match="refused the Authorization header"):
            await add({"lab": {"url": f"{url}/mcp", "headers": {"Authorization": "Bearer dummy"}}})

        await command("lab", "--logout")
        with pytest.raises(Blocked):
            await add()


@given(st.lists(st.tuples(st.text(max_size=70), st.text("a_.", max_size=70)), unique=True, max_size=8))
def test_tool_names_are_valid_and_distinct(pairs):
    pairs = {*pairs, ("a__b", "c"), ("a", "b__c"), ("a_", "b"), ("a", "_b")}
    names = {tool_name(*pair) for pair in pairs}

    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)


def test_unused_web_and_mcp_tools_import_nothing_slow():
    code = """
import pathlib, sys, trio
from atomic.agent.mcp import Services, open_mcp_tools
from atomic.agent.tools.web import Settings, web_tools
async def main():
    services = Services(Settings.load(pathlib.Path.cwd()), None)
    async with open_mcp_tools(services, pathlib.Path.cwd(), None) as tools:
        print(list(tools), len(web_tools(services.settings)), sys.modules.keys() & {"mcp", "httpx2", "bs4"})
trio.run(main)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[] 2 set()\n"
