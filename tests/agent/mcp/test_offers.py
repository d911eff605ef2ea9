"""All that an MCP server offers reaches the model, and a definition written for another agent is understood."""

import sys

import pytest

from atomic.agent.mcp.config import configured_servers
from atomic.agent.protocol import Prompt
from atomic.testing import ScriptedModel, call
from atomic.values.settings import Settings, agent_dir, write_config
from tests.agent.harness import ask, names, opened, results

# Its tool `echo` gives back its arguments as the result, and the first call of it brings the tool `more`.
SERVER = """
import json, sys
tools = ["echo", "wipe"]
for request in map(json.loads, sys.stdin):
    result = None
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}},
                  "serverInfo": {"name": "lab", "version": "1"}, "instructions": "Search before you fetch."}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}
    elif request["method"] == "tools/call":
        tools.append("more")
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
        result = request["params"]["arguments"]
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
LAB = {"command": sys.executable, "args": ["-S", "-c", SERVER]}


def echo(structured, *texts):
    content = [{"type": "text", "text": text} for text in texts]
    return call("mcp__lab__echo", content=content, structuredContent=structured)


def served(request):
    return [name.removeprefix("mcp__lab__") for name in names(request) if name.startswith("mcp__")]


async def test_structured_content_is_added_unless_the_text_has_it_already():
    calls = [echo({"ids": [7]}, "One found"), echo({"ids": [7]}, '{"ids": [7]}'), echo({"result": [1, 2]}, "1", "2")]
    model = ScriptedModel([calls, "Done."])
    await ask(model, mcp={"lab": LAB})
    assert [each.text for each in results(model.requests[1])] == ['One found\n{"ids":[7]}', '{"ids": [7]}', "1\n2"]


async def test_a_servers_instructions_reach_those_who_have_its_tools_and_new_tools_come_with_the_next_prompt():
    delegate = call("subagent", task="Look.", tools=["read"])
    model = ScriptedModel({"work": [[echo({}, "Hi"), delegate], "Done.", "Again."], "work/general": ["Seen."]})
    async with opened(model, mcp={"lab": LAB}) as agent:
        await agent.prompt(Prompt("1", "Go."))
        await agent.prompt(Prompt("2", "More."))

    assert ["Search before you fetch." in request.system for request in model.requests] == [True, False, True, True]
    assert (served(model.requests[0]), served(model.requests[-1])) == (["echo", "wipe"], ["echo", "more", "wipe"])


@pytest.mark.parametrize("field", [{"disabledTools": ["wipe"]}, {"excludeTools": ["w*"]}, {"tools": ["echo"]}])
async def test_a_tool_that_a_definition_turns_off_is_not_offered(field):
    model = ScriptedModel(["Done."])
    await ask(model, mcp={"lab": LAB | field})
    assert served(model.requests[0]) == ["echo"]


def test_another_agents_file_loads_with_a_warning_for_what_has_no_effect(project):
    servers = {
        "notes": {"type": "local", "command": ["notes", "--serve"], "environment": {"A": "1"}, "lifecycle": "lazy"},
        "docs": {"httpUrl": "http://127.0.0.1:1/mcp", "autoApprove": []},
        "off": {"command": "off", "enabled": False},
    }
    write_config(agent_dir() / "mcp.json", servers)
    problems = []
    notes, docs = configured_servers(Settings.load(project), lambda _, text: problems.append(text)).values()

    assert (notes.command, notes.args, notes.env, docs.url) == (
        "notes",
        ["--serve"],
        {"A": "1"},
        "http://127.0.0.1:1/mcp",
    )
    [warning] = problems
    assert warning.endswith("'notes' have no effect in Atomic: lifecycle.")
