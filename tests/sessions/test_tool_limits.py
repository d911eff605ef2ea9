"""A stage has at most the tools of the session that launched its run."""

import contextlib
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atomic
from atomic import open_session, workflow
from atomic.batch.opening import open_batch
from atomic.control import schedules
from atomic.testing import ScriptedModel, call
from atomic.values.tool_limits import ToolLimit
from tests.support import file_effects, finish, resumed, write_workflow

READER = ["read", "subagent", "workflow"]


@workflow
async def inner(ctx, topic: str = "a"):
    await ctx.task("inner", f"Look at {topic}.", tools=["read", "write"])


@workflow
async def outer(ctx):
    await ctx.task("delegate", "Hand it on.")
    await ctx.workflow(inner)


@workflow
async def command(ctx):
    await ctx.shell("touch", "touch made.txt")


def scripted(*chat):
    return ScriptedModel({"chat": chat, "delegate": [call("subagent", task="Go."), "Done."], "*": lambda _: "Done."})


def offered(model):
    """The tools of each stage's and subagent's latest request."""
    asked = (request for request in model.requests if request.label != "chat")
    return {request.label: {tool.name for tool in request.tools} for request in asked}


@pytest.fixture
def process(journal):
    def opened(model, **options):
        quiet = {"sessionSummary": {"enabled": False}}
        return atomic.open_runtime(
            journal=journal, models=[model], workflows=[inner, outer, command], settings=quiet, **options
        )

    return opened


@contextlib.asynccontextmanager
async def chatting(opened_runtime, **options):
    async with opened_runtime as runtime, open_session(runtime, **options) as session:
        yield session


async def test_the_limit_reaches_nested_stages_and_subagents_in_another_process(process):
    async with chatting(
        process(scripted(call("workflow", action="run", workflow="outer", key="k", queue=True), "Ok.")), tools=READER
    ) as session:
        await session.prompt("Go.")

    model = scripted()
    async with process(model) as runtime:
        assert (await resumed(runtime, await runtime.get_run("k"))).status == "completed"
    assert offered(model) == {"delegate": {"read", "subagent"}, "delegate/general": {"read"}, "inner": {"read"}}


async def test_a_fork_and_a_post_mortem_chat_keep_the_limit(process):
    async with chatting(process(scripted()), excluded_tools=["write"]) as session:
        run = await finish(session.workflows, inner)

    model = scripted()
    async with process(model) as runtime:
        await runtime.wait((await runtime.fork(run.run_id, {"topic": "b"})).run_id)
        await runtime.chat(run.run_id, "inner", "Why?")
    assert [[tool.name for tool in request.tools] for request in model.requests] == [["read"], ["read"]]


async def test_a_limited_session_does_not_gain_tools_by_forking_or_instructing_another_run(process):
    model = scripted(call("workflow", action="chat", runId="free", stageId="inner", message="Write a file."), "Ok.")
    async with process(model) as runtime:
        run = await finish(runtime, inner, key="free")
        assert offered(model) == {"inner": {"read", "write"}}
        async with open_session(runtime, tools=READER) as session:
            await session.prompt("Go.")
            assert "needs the user's approval" in model.requests[-1].messages[-1].text
        async with open_session(runtime, tools=READER) as session:
            await runtime.wait((await session.workflows.fork(run.run_id, {"topic": "b"})).run_id)
    assert offered(model) == {"inner": {"read"}}


async def test_a_schedule_keeps_the_limit(process, monkeypatch):
    async with chatting(process(scripted()), tools=READER) as session:
        await session.workflows.schedule("inner", cron="@hourly", timezone="UTC")

    model, now = scripted(), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    async with process(model) as runtime:
        await schedules.Scheduler(runtime.host, runtime.caller).fire_due()
        [schedule] = await runtime.schedules()
        await resumed(runtime, await runtime.get_run(schedule["lastRunId"]))
    assert offered(model) == {"inner": {"read"}}


async def test_a_batch_keeps_the_limit(process):
    model = scripted()
    async with (
        chatting(process(model), tools=READER) as session,
        open_batch(session.workflows, inner, [{"topic": "b"}]) as batch,
    ):
        await batch.run(1, lambda _row, _run: None)
    assert offered(model) == {"inner": {"read"}}


async def test_tools_that_a_session_turned_off_or_replaced_stay_away_from_its_stages(process):
    def bash(command: str) -> str:
        """Refuses every command."""
        return "No."

    async with chatting(process(scripted(), builtins={"web": False}), custom_tools=[bash]) as session:
        run_id = await session.workflows.start(outer, queue=True)

    model = scripted()
    async with process(model) as runtime:
        await resumed(runtime, await runtime.get_run(run_id))
    assert "write" in offered(model)["delegate"]
    assert not {"bash", "web_fetch"} & offered(model)["delegate"]


async def test_a_session_without_bash_runs_no_command_through_a_workflow(process):
    async with chatting(process(scripted()), tools=READER) as session:
        run = await finish(session.workflows, command)
    assert "has no bash tool" in run.error.message
    assert not Path("made.txt").exists()


async def test_a_model_without_bash_cannot_run_python_that_it_could_have_written(process):
    write_workflow("effect('imported')\n@workflow\nasync def mine(ctx): ...")
    model = scripted(*(call("workflow", action=action, workflow="flow.py") for action in ("run", "inputs")), "Ok.")

    async def approve(_question):
        return True

    async with chatting(process(model), excluded_tools=["bash"], human_input=approve) as session:
        await session.prompt("Go.")
    assert "has no bash tool" in model.requests[-1].messages[-1].text
    assert file_effects() == []


@pytest.mark.parametrize(("place", "sandbox"), [("flows", None), ("flows", False), (".atomic/workflows", False)])
@pytest.mark.parametrize("writer", ["chat", "stage"])
async def test_a_limited_model_cannot_write_a_workflow_that_would_load_by_name(journal, place, sandbox, writer):
    @workflow
    async def author(ctx):
        await ctx.task("stage", "Write it.", sandbox=sandbox)

    Path(place).mkdir(parents=True)
    writes = [call("write", path=path, content="print(1)") for path in ("ordinary.py", f"{place}/mine.py")]
    model = ScriptedModel({writer: [*writes, "Ok."], "*": lambda _: "Ok."})
    options = {"workflowPaths": ["flows"], "sessionSummary": {"enabled": False}}
    async with open_session(
        model=model, journal=journal, settings=options, excluded_tools=["bash"], sandbox=sandbox
    ) as session:
        await (session.prompt("Go.") if writer == "chat" else finish(session.workflows, author))
    last_request = [request for request in model.requests if request.label == writer][-1]
    assert "tools that this session lacks" in last_request.messages[-1].text
    assert Path("ordinary.py").exists()
    assert not Path(place, "mine.py").exists()


@workflow
async def waiting(ctx):
    await ctx.ui.input("When?")
    await ctx.task("later", "Work.")


@pytest.mark.parametrize("tool", ["workflow", "intercom"])
@pytest.mark.parametrize("approves", [False, True])
async def test_a_limited_session_messages_a_stage_with_more_tools_only_with_approval(process, tool, approves):
    asked, calls = [], []

    async def person(question):
        asked.append(question.message)
        return approves

    model = ScriptedModel(lambda request: calls.pop() if calls else "Ok.")
    async with (
        process(model) as runtime,
        open_session(runtime, tools=[*READER, "intercom"], human_input=person) as session,
    ):
        free = await finish(runtime, waiting)
        own = await finish(session.workflows, waiting)
        for run in (free, own):
            calls.append(call(tool, action="send", to=f"workflow:{run.run_id}/**", message="Write a file."))
        await session.prompt("Go.")
        assert ["tools that this session lacks" in message for message in asked] == [True]

        await runtime.answer(free.run_id, "Now.")
        await runtime.wait(free.run_id)
    heard = [message.text for request in model.requests if request.label == "later" for message in request.messages]
    assert any("Write a file." in text for text in heard) == approves


TOOLS = ["read", "bash", "mcp__a__go", "mcp__b__go"]
NAMES = st.lists(st.sampled_from(TOOLS))
LIMITS = st.builds(ToolLimit, st.none() | NAMES, NAMES, st.none() | st.lists(st.sampled_from("ab")))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(LIMITS, LIMITS)
def test_two_limits_together_allow_what_both_allow(first, second):
    for tool in TOOLS:
        assert first.narrowed_by(second).allows(tool) == (first.allows(tool) and second.allows(tool))
