import json
import re
import sys
import zlib
from pathlib import Path

import pytest
import trio

import atomic
from atomic import StageFailed
from atomic.agent.mcp import open_mcp_tools
from atomic.agent.tools.file_access import FileAccess
from atomic.agent.tools.protocol import Call, ToolError
from atomic.agent.tools.web import web_tools
from atomic.control.tool import workflow_tool
from atomic.models.protocol import ModelFailed
from atomic.testing import Reply, ScriptedModel, call
from atomic.values.settings import Settings
from tests.agent import harness
from tests.agent.fence import fence
from tests.agent.tools.coding_support import tools_in
from tests.limits.support import ROOM, MiB, after, babble, huge, limit
from tests.models.support import ask, chunk, raw, sse
from tests.support import finish
from tests.system.support import living, unique_sleep

BABBLING_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    while request["method"] == "tools/call":
        sys.stdout.write("x" * 2**20)
    result = {
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "lab", "version": "1"}},
        "tools/list": {"tools": [{"name": "babble", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
async def tools(project):
    async with tools_in(project, sandbox=False) as opened:
        yield opened


@pytest.fixture
def fetch(project, monkeypatch, effects):
    """Calls `web_fetch` on a server of the test's own. `effects` gets each request."""
    ports = fence(monkeypatch)

    async def fetch_from(respond, **arguments):
        async def serve(stream):
            effects.append(await stream.receive_some())
            await respond(stream)

        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        ports.add(port := listener.socket.getsockname()[1])
        tool, _ = web_tools(Settings.load(project, {"web": {"allow": ["127.0.0.1"]}}))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, serve, [listener])
            with pytest.raises(ToolError) as error:
                await tool(Call("1", {"url": f"http://127.0.0.1:{port}/", **arguments}))
            nursery.cancel_scope.cancel()
        return str(error.value)

    return fetch_from


async def failure_of_endless(piece):
    async with raw(lambda stream: babble(stream, sse(), piece), settings={"retry": {"maxRetries": 0}}) as (model, _):
        with pytest.raises(ModelFailed) as failure:
            await ask(model)
    return str(failure.value)


@limit("One event", "STREAM_EVENT_BYTES")
async def test_an_endless_event_fails_its_request():
    assert "64 MiB" in await failure_of_endless(b"x" * MiB)


@limit("A model's answer", "ANSWER_CHARACTERS")
async def test_an_endless_answer_fails_its_request():
    piece = f"data: {json.dumps(chunk(content='x' * MiB))}\n\n".encode()
    assert "16,000,000 characters" in await failure_of_endless(piece)


@limit("Corrections", "ANSWER_CORRECTIONS")
async def test_a_model_that_never_fits_the_schema_fails_its_stage():
    model = ScriptedModel(lambda _request: "Prose.")
    with pytest.raises(StageFailed, match="after 3 corrections"):
        await harness.ask(model, schema=list[int])
    assert len(model.requests) == 4


@limit("Lines of a tool's", "TOOL_RESULT_LINES")
async def test_a_result_of_many_lines_is_cut_and_says_how_to_get_the_rest(tools):
    with open("long", "w") as file:
        file.write("line\n" * 10_000)
        file.truncate(4000 * MiB)
    *lines, rest = (await tools.ok("read", path="long")).split("\n")
    assert len(lines) == 2000 and "offset=2001" in rest


@limit("Text of a tool's", "TOOL_RESULT_CHARACTERS")
async def test_a_result_of_much_text_is_cut_and_says_how_to_get_the_rest(tools):
    with open("wide", "w") as file:
        file.write(("x" * 999 + "\n") * 1000)
        file.truncate(4000 * MiB)
    text, _, rest = (await tools.ok("read", path="wide")).rpartition("\n")
    assert 49_000 < len(text) <= 50_000 and "offset=50" in rest


@limit("One line in", "READ_LINE_CHARACTERS")
async def test_a_line_that_no_memory_could_hold_is_cut(tools):
    with open("wide", "w") as file:
        file.write("x" * MiB)
        file.seek(ROOM)
        file.write("\nnext")
    first, second = (await tools.ok("read", path="wide")).split("\n")
    assert 10_000 < len(first) < 10_100 and second == "2\tnext"


@limit("A file for", "EDITED_FILE_BYTES")
async def test_a_huge_file_is_not_edited(tools):
    assert "64 MiB" in await tools.error("edit", path=huge("huge"), oldText="a", newText="b")


@limit("A file that", "REWRITTEN_FILE_BYTES")
async def test_a_huge_file_is_not_replaced(tools):
    assert "8 MiB" in await tools.error("write", path=huge("huge"), content="b")


@limit("A command's time", "COMMAND_SECONDS")
async def test_a_command_that_hangs_is_stopped(mock_clock, tools):
    sleep = unique_sleep()
    said = await after(600, mock_clock, lambda: tools.progress, tools.error("bash", command=f"echo begun; {sleep}"))
    assert "begun" in said and "timed out after 600 seconds" in said and not living(sleep)


@limit("A command's saved", "COMMAND_LOG_BYTES")
async def test_only_so_much_of_a_commands_output_is_saved(tools, lower):
    lower(MiB)
    said = await tools.ok("bash", command="yes | head -c 20000000; echo END")
    log = Path(re.search(r"Only the first .* is in (\S+)\]", said)[1])
    size = log.stat().st_size
    log.unlink()
    assert MiB <= size <= 3 * MiB and said.endswith("END\n")


@limit("One agent's", "RUNNING_COMMANDS")
async def test_only_so_many_commands_run_in_the_background(tools):
    for _ in range(32):
        await tools.ok("bash", command="exec cat", background=True)
    assert "32 commands" in await tools.error("bash", command="touch ran", background=True)
    assert await tools.ok("bash", command="ls") == "[No output.]"


@limit("A search's time", "SEARCH_SECONDS")
async def test_a_search_that_hangs_gives_the_matches_so_far(mock_clock, tools, project, monkeypatch, effects):
    (slow := project / "rg").write_text("#!/bin/sh\nprintf './found\\0'; exec sleep 600")
    slow.chmod(0o700)
    monkeypatch.setattr("atomic.agent.tools.searching.ripgrep", lambda: str(slow))
    monkeypatch.setattr(FileAccess, "may_read", lambda _, path: effects.append(path) or True)
    said = await after(120, mock_clock, lambda: project / "found" in effects, tools.ok("find", pattern="*"))
    assert said.startswith("found\n") and "stopped after 120 seconds" in said


@limit("Subagents", "SUBAGENT_TASKS")
async def test_only_so_many_subagents_are_in_a_call_or_in_the_background():
    def launch(count, **more):
        return call("subagent", tasks=[{"task": "Look."}] * count, **more)

    replies = [launch(17), launch(16, background=True), launch(1, background=True), Reply("So", hang=True)]
    model = ScriptedModel({"work": replies, "work/*": lambda _request: Reply("Hm", hang=True)})

    def own():
        return [request for request in model.requests if request.label == "work"]

    await harness.interrupt(lambda: harness.ask(model), lambda: len(own()) == 4)
    assert [each.is_error and "16 tasks" in each.text for each in harness.results(own()[-1])] == [True, False, True]


@limit("A download", "DOWNLOAD_BYTES")
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_an_endless_download_is_cut(fetch, encoding):
    first = again = b"x" * MiB
    if encoding == "gzip":
        packer = zlib.compressobj(wbits=31)
        first, again = (packer.compress(again) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    head = f"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-encoding: {encoding}\r\n\r\n".encode()
    said = await fetch(lambda stream: babble(stream, head + first, again * (MiB // len(again))), offset=10 * MiB)
    assert f"has only {5 * MiB + 1} characters" in said


@limit("Its time", "DOWNLOAD_SECONDS")
async def test_a_download_that_hangs_is_given_up(mock_clock, fetch, effects):
    assert "60 seconds" in await after(60, mock_clock, lambda: effects, fetch(lambda _: trio.sleep_forever()))


@limit("Its redirects", "DOWNLOAD_REDIRECTS")
async def test_endless_redirects_are_given_up(fetch, effects):
    redirect = b"HTTP/1.1 301 Moved\r\nlocation: /\r\nconnection: close\r\n\r\n"
    assert "10 redirects" in await fetch(lambda stream: babble(stream, redirect))
    assert len(effects) == 11


@limit("A message from an MCP", "MCP_MESSAGE_BYTES")
async def test_an_endless_message_from_an_mcp_server_fails_the_call(project):
    servers = {"lab": {"command": sys.executable, "args": ["-S", "-c", BABBLING_SERVER]}}
    async with harness.running() as services, open_mcp_tools(services, project, servers) as [tool]:
        with pytest.raises(ToolError, match="32 MiB"):
            await tool(Call("1", {}))


@limit("A call of", "WORKFLOW_TOOL_SECONDS")
async def test_a_call_of_the_workflow_tool_that_hangs_says_that_its_outcome_is_unknown(
    mock_clock, runtime, monkeypatch, effects
):
    monkeypatch.setattr(runtime.host, "find", lambda selector: effects.append(selector) or trio.sleep_forever())
    cancelling = workflow_tool(runtime)(Call("1", {"action": "cancel", "runId": "abcdef01"}))
    output = await after(150, mock_clock, lambda: effects, cancelling)
    assert output.is_error and "150 seconds. Its outcome is unknown" in output.content[0].text


@limit("Its reply", "WORKFLOW_TOOL_REPLY_BYTES")
async def test_a_long_reply_of_the_workflow_tool_is_cut_and_says_so(runtime):
    @atomic.workflow
    async def wordy(ctx):
        return ["x" * 100_000] * 100

    output = await workflow_tool(runtime)(
        Call("1", {"action": "status", "runId": (await finish(runtime, wordy)).run_id})
    )
    assert len(text := output.content[0].text) <= 24_000 and "left out" in json.loads(text)["result"][0]


@limit("Messages queued", "CHAT_QUEUED_MESSAGES")
async def test_only_so_many_messages_wait_in_a_chat():
    async with atomic.open_session(model=ScriptedModel([]), journal=":memory:") as session:
        with pytest.raises(atomic.InvalidInput, match="256 messages"):
            while True:
                await session.follow_up("More.")
        assert len(session.queued) == 256


@limit("Workflow events", "EXTENSION_EVENT_BACKLOG")
async def test_events_past_the_backlog_are_dropped_and_reported(effects):
    def setup(extension):
        extension.on("workflow")(lambda event, _ctx: effects.append(event))

    async with harness.running(extensions=[setup], problems=(problems := [])) as services:
        for number in range(10_001):
            services.resources.publish("workflow_started", number)
        await services.resources.settled()
    assert effects == [*range(10_000)] and ["dropped" in problem for problem in problems] == [True]
