"""docs/limits.md states the code's own figures, and input far past a limit is refused within a memory cap."""

import json
import pkgutil
import re
import resource
from pathlib import Path

import pytest

from atomic.models.protocol import ModelFailed
from atomic.values.errors import NotStorable
from atomic.values.limits import DEEPEST_VALUE, storable
from atomic.values.setting_keys import KEYS
from atomic.values.settings import agent_dir
from tests.models.support import ask, chunk, raw, sse
from tests.support import write_workflow

CONSTANTS = {
    "A result, an argument": "values.limits:LARGEST_VALUE",
    "Nesting": "values.limits:DEEPEST_VALUE",
    "A step's name": "values.limits:LONGEST_NAME",
    "Items of one": "values.limits:MOST_BRANCHES",
    "Nested workflows": KEYS["workflows.maxDepth"].default,
    "Each output": "system.processes:OUTPUT_LIMIT",
    "An error's text": "values.secrets:ERROR_TEXT_LIMIT",
    "Log lines": "control.views:LOG_LINES",
    "The wait before": "actors.tool:_LONGEST_BACKOFF",
    "A worktree's diff": "system.worktrees:LARGEST_DIFF",
    "Changed files": "system.parcels:LARGEST",
    "Steps of a dry run": "authoring.dry_run.rehearser:MOST_STEPS",
    "Rounds": "authoring.dry_run.rehearser:MOST_ROUNDS",
    "A dry run's time": "control.rehearsal:DEADLINE",
    "A JSON file": "values.settings:LARGEST_CONFIG",
    "A skill": "agent.resources.documents:SIZE_LIMIT",
    "A [plan]": "authoring.plans.reading:LARGEST_PLAN",
    "A plan's nodes": "authoring.plans.reading:MOST_NODES",
    "A plan's handoff": "authoring.plans.reading:LARGEST_HANDOFF",
    "Patches": "authoring.plans.tools:MOST_PATCHES",
    "A line or cell": "control.batch.reading:LARGEST_CELL",
    "Standard input": "cli.chat:LARGEST_INPUT",
    "A key": "cli.login:_LONGEST_KEY",
    "An image": "agent.tools.images:LARGEST_IMAGE",
    "One event": "models.http:_EVENT_LIMIT",
    "A model's answer": "models.wire.base:LONGEST_ANSWER",
    "Corrections": "agent.loop:CORRECTIONS",
    "Lines of a tool's": "agent.tools.limits:MOST_LINES",
    "Text of a tool's": "agent.tools.limits:MOST_CHARACTERS",
    "A file for": "agent.tools.editing:LARGEST_FILE",
    "A command's time": "agent.tools.shell:DEFAULT_TIMEOUT",
    "A command's saved": "agent.tools.command_output:LARGEST_LOG",
    "One agent's": "agent.tools.tasks:MOST_RUNNING",
    "A search's time": "agent.tools.searching:_PATIENCE",
    "Subagents": "agent.tools.subagent:MOST_TASKS",
    "A download": "agent.tools.web_fetch:DOWNLOAD_LIMIT",
    "Its time": "agent.tools.web_fetch:DEADLINE",
    "Its redirects": "agent.tools.web_fetch:REDIRECT_LIMIT",
    "A message from an MCP": "agent.mcp.transports:MESSAGE_LIMIT",
    "A call of": "control.tool:DEADLINE",
    "Messages queued": "actors.chat.actor:MOST_QUEUED",
    "Workflow events": "agent.resources:BACKLOG",
    "An [Intercom]": "control.intercom.letters:LARGEST",
    "An address": "journal.addresses:LONGEST",
    "Unread messages": "journal.mail:MOST_UNREAD",
    "A session's groups": "control.intercom.mailbox:MOST_GROUPS",
    "The wait for a reply": "control.intercom.letters:LONGEST_ASK",
    "The age": "control.intercom.office:KEPT",
    "A request on": "control.intercom.stages:LARGEST_REQUEST",
    "A JSON-RPC message": "system.jsonrpc:LARGEST_MESSAGE",
    "A [websocket]": "serve.frames:LARGEST_FRAME",
    "Its frames": "serve.frames:RATE",
    "Its requests": "system.jsonrpc:MOST_REQUESTS",
    "Its subscriptions": "control.rpc:MOST_SUBSCRIPTIONS",
    "The time for which": "serve.wire:PATIENCE",
    "Websocket connections": "serve.endpoint:MOST_CONNECTIONS",
    "The wait for a locked": "journal.sqlite:LOCK_PATIENCE",
    "The wait for PostgreSQL": "journal.postgres:PATIENCE",
}
"""By the first words of a row."""
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "MB": 10**6, "hours": 3600, "days": 86_400}
MEMORY = 900 * 2**20


def test_each_row_has_the_figure_of_its_constant():
    page = (Path(__file__).parent.parent / "docs/limits.md").read_text()
    stated = {}
    for what, number, unit in re.findall(r"^\| (.*?) \| ([\d,.]+) ?(\w*) \|", page, re.M):
        [start] = filter(what.startswith, CONSTANTS)
        stated[start] = float(number.replace(",", "")) * UNITS.get(unit, 1)
    assert stated == {
        start: pkgutil.resolve_name(f"atomic.{name}") if isinstance(name, str) else name
        for start, name in CONSTANTS.items()
    }


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))


def huge(name):
    """Larger than the cap, and takes no room on the disk."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "wb") as file:
        file.truncate(4 * MEMORY)
    return name


PLAN = 'title = "t"\n[[handoffs]]\nname = "a"\nsource = "huge"\n'
NODE = '[[nodes]]\ntitle = "t"\ninstructions = "i"\noutput = "o"\n'
REFUSALS = {
    "-p Hello": "over 16 MiB",
    "login openai": "Nothing was saved",
    "send kim -": "256 KiB",
    "send kim Hello --attach huge": "256 KiB",
    "run huge.toml": "larger than 1 MiB",
    "run handoff.toml": "16 MiB",
    "run wide.toml": "may have 500",
    "batch flow.py huge": "64 MiB",
    "import huge": "not what `atomic export` writes",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_a_command_refuses_a_file_larger_than_its_memory(cli, line):
    write_workflow("@workflow\nasync def flow(ctx, text: str): pass")
    Path("handoff.toml").write_text(PLAN + NODE)
    Path("wide.toml").write_text('title = "t"\n' + NODE * 501)
    huge("huge.toml")
    with open(huge("huge")) as endless:
        process = cli.start(*line.split(), stdin=endless, preexec_fn=capped)
        _, said = process.communicate()
    assert process.returncode in (1, 2)
    assert REFUSALS[line] in said and "Traceback" not in said


def test_a_huge_image_or_settings_file_is_refused(cli):
    assert "3,750,000" in cli("-p", "Look", "--image", huge("huge.png"), status=2, preexec_fn=capped).stderr
    huge(agent_dir() / "settings.json")
    assert "settings.json is larger than 16 MiB" in cli("status", status=2, preexec_fn=capped).stderr


def test_a_workflow_can_catch_each_refusal_and_go_on(cli):
    flow = write_workflow("""
        import functools, itertools

        @workflow
        async def endless(ctx):
            await ctx.workflow(endless)

        @workflow
        async def greedy(ctx):
            deep = functools.reduce(lambda inner, _: [inner], range(450), [])
            attempts = [
                lambda: ctx.tool("large", lambda: "x" * 257 * 2**20),
                lambda: ctx.tool("deep", lambda: deep),
                lambda: ctx.tool("digits", lambda: 10**5000),
                lambda: ctx.tool("n" * 10**6, int),
                lambda: ctx.map(ctx.sleep, itertools.count()),
                lambda: ctx.shell("yes", "yes"),
                lambda: ctx.workflow(endless),
            ]
            ctx.log("x" * 10**6 + " the end")
            return [str(each.error) for each in await ctx.parallel(attempts, 1, failure_mode="return")]
    """)
    run = cli.json("run", f"{flow}:greedy", preexec_fn=capped)
    limits = ["256 MiB", "200 deep", "4300 digits", "4,096 characters", "1,000,000 items", "64 MiB", "maxDepth"]
    for limit, error in zip(limits, run["result"], strict=True):
        assert limit in error
    assert "the end" in json.dumps(run["logs"]) and len(json.dumps(run)) < 100_000


def test_a_value_may_be_exactly_as_deep_as_the_limit():
    value = json.loads('{"a": [' * (DEEPEST_VALUE // 2) + "1" + "]}" * (DEEPEST_VALUE // 2))
    assert storable(value) is value
    with pytest.raises(NotStorable):
        storable([value])


@pytest.mark.parametrize("more", [sse(chunk(content="x" * 2**20)).partition(b"\r\n\r\n")[2], b"x" * 2**20], ids=len)
async def test_an_endless_answer_or_event_is_stopped(more):
    async def babble(stream):
        await stream.send_all(sse())
        while True:
            await stream.send_all(more)

    async with raw(babble, settings={"retry": {"maxRetries": 0}}) as (model, _):
        with pytest.raises(ModelFailed, match=r"16,000,000 characters|64 MiB"):
            await ask(model)
