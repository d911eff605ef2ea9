import sys

import atomic
from atomic import workflow
from atomic.testing import ScriptedModel, call
from tests.support import finish

SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call" and request["params"]["name"] == "crash":
        sys.exit("out of luck")
    result = {
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "lab", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "crash")]},
        "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@workflow
async def uses_lab(ctx):
    await ctx.task("work", prompt="Go.", mcp={"lab": {"command": sys.executable, "args": ["-S", "-c", SERVER]}})


@workflow
async def waits(ctx):
    return await ctx.ui.confirm("Go on?")


async def test_a_connection_that_fails_is_restarted_within_its_budget_and_runs_go_on(journal):
    pid, crash = call("mcp__lab__pid"), call("mcp__lab__crash")
    model = ScriptedModel([pid, crash, pid, crash, pid, crash, pid, "Done."])
    problems = []
    options = {"journal": journal, "models": [model], "on_diagnostic": lambda _, message: problems.append(message)}
    async with atomic.open_runtime(**options) as runtime:
        other = await finish(runtime, waits)
        assert (await finish(runtime, uses_lab)).status == "completed"
        await runtime.answer(other.run_id, True)
        assert (await runtime.wait(other.run_id)).result is True

    *results, refused = [request.messages[-1].content[0].text for request in model.requests[1:]]
    assert len({int(text) for text in results[0::2]}) == 3
    assert all("outcome of the call is unknown" in text for text in results[1::2])
    assert "keeps failing" in refused
    assert problems == ["MCP server 'lab' stopped: It exited with status 1.\nout of luck"] * 3
