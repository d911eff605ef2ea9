"""`atomic mcp`, against the official client."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest
import trio
from mcp import types

import atomic
from atomic.control import runtime  # noqa: F401 (Importing it fills the table.)
from atomic.control.tool import offered
from atomic.journal.encoding import decode_events
from atomic.testing import Failure, Reply
from atomic.testing.server import serve_model
from tests.fork.support import make_repository
from tests.support import eventually, file_effects, is_running, write_workflow

GATED = """
@workflow
async def ship(ctx, target: str = "staging"):
    await ctx.tool("build", effect, "built")
    if await ctx.ui.confirm(f"Ship to {target}?", details="3 files"):
        await ctx.tool("ship", effect, "shipped")
    return target
"""
REVIEWS = """
@workflow
async def reviews(ctx):
    for number in range(60):
        ctx.log(f"line {number}")
    await ctx.tool("big", lambda: "x" * 100_000)
    await ctx.map(lambda name: ctx.task(f"review-{name}", name), ["a", "b"], failure_mode="return")
"""


async def test_every_operation_is_offered_and_bad_requests_start_nothing(connect):
    flow = write_workflow(GATED)
    async with connect() as workflow:
        (tool,) = (await workflow.client.list_tools()).tools
        fields = tool.input_schema["properties"]
        listed = {line.partition("(")[0] for line in await workflow("help")}
        assert listed == {each.name for each in offered()} | {"inspect", "await", "stop", "guide"}
        assert (fields["waitMs"]["maximum"], fields["lastN"]["minimum"]) == (25_000, 1)
        guide = await workflow.client.call_tool("workflow", {"action": "guide"})
        assert guide.content[0].text.startswith("# Writing an Atomic workflow\n")
        for action, request, words in [
            ("inspekt", {}, "'inspect'"),
            ("inspect", {"runId": "nothing"}, "no run 'nothing'"),
            *[("inspect", {"runId": "x", "lastN": n}, "lastN must be from 1 to 50") for n in (0, 51)],
            *[("inspect", {"runId": "x", "logLines": n}, "from 0 to 50") for n in (-1, 51)],
            *[("await", {"runId": "x", "waitMs": n}, "waitMs") for n in (-1, 25_001, "5", True)],
            ("stop", {"runId": "x", "labelGlob": "*"}, "no field 'labelGlob'"),
            ("run", {"scriptPath": flow, "workflow": flow}, "not both"),
            ("run", {"scriptPath": flow, "args": {"target": 3}}, "Input target"),
            ("run", {"scriptPath": flow, "resumePolicy": "always"}, "resumePolicy"),
            ("run", {"scriptPath": flow, "checkpointReplies": {"1": True}}, "needs resumeFromRunId"),
        ]:
            assert words in await workflow(action, fails=True, **request)
        assert (await workflow("run", scriptPath=flow, dryRun=True))["status"] == "completed"
        assert (await workflow("status", limit="5"), file_effects()) == ([], [])


async def test_a_client_inspects_awaits_and_stops_a_call_and_then_the_run(connect):
    async with serve_model(lambda _: Reply("Thinking", hang=True)) as model, connect("http") as workflow:
        run = await workflow("run", scriptPath=write_workflow(REVIEWS), model=model.write_models_json())
        of = {"runId": run["runId"]}
        await eventually(lambda: len(model.bodies) == 2)
        seen = await workflow("inspect", **of, lastN=1, labelGlob="review-*", logLines=2)
        assert (seen["totalCalls"], seen["logs"], len(seen["calls"])) == (2, ["line 58", "line 59"], 1)
        assert (await workflow("inspect", **of, logLines=0))["logs"] == []
        assert "left out" in (await workflow("stage", **of, stageId="big"))["result"]
        with trio.move_on_after(0.1):
            await workflow("await", **of)
        for wait in (0, 50):
            assert (await workflow("await", **of, waitMs=wait))["status"] == "running"

        index = seen["calls"][0]["callIndex"]
        stopped = await workflow("stop", **of, callIndex=index)
        errors = {call["callIndex"]: call["error"]["code"] for call in stopped["calls"] if call["error"]}
        assert (stopped["status"], errors) == ("running", {index: "AGENT_CANCELLED"})
        assert "not running" in await workflow("stop", **of, callIndex=index, fails=True)
        for wrong in (-1, 999):
            assert f"index {wrong}" in await workflow("stop", **of, callIndex=wrong, fails=True)

        stopped = await workflow("stop", **of)
        assert (stopped["status"], stopped) == ("cancelled", await workflow("stop", **of))


async def test_a_checkpoint_reply_counts_only_for_the_question_that_was_asked(connect):
    flow = {"scriptPath": str(Path(write_workflow(GATED)).absolute())}
    async with connect() as workflow:
        first = await workflow.until(await workflow("run", **flow, args={"target": "eu"}), "waiting")
        asked = first["checkpointContext"]
        assert (first["reason"], asked["message"]) == ("checkpoint_required", "Ship to eu?")
        flow |= {"resumeFromRunId": first["runId"], "checkpointReplies": {str(asked["callIndex"]): True}}
        assert "no question" in await workflow("run", **flow | {"checkpointReplies": {"0": True}}, fails=True)

        other = await workflow.until(await workflow("run", **flow, args={}), "waiting")
        assert (other["checkpointContext"]["message"], file_effects()) == ("Ship to staging?", ["built"])

        second = await workflow("run", **flow, args={"target": "eu"}, resumePolicy="auto")
        assert (second["forkedFrom"], second["replayEligibility"]["reusable"]) == (first["runId"], 1)
        ended = await workflow.until(second, "completed")
    reused = {step["name"]: step["reused"] for step in ended["resumeReport"]["steps"]}
    assert (reused["build"], reused["ship"], ended["result"]) == (True, False, "eu")
    assert file_effects() == ["built", "shipped"]


async def test_a_run_that_needs_a_login_names_the_backend_and_goes_on_after_it(connect):
    flow = write_workflow("@workflow\nasync def flow(ctx):\n    return (await ctx.task('ask', 'Hi')).text")
    async with serve_model([Failure(401, "Bad key"), "Hello", "Hello again"]) as model, connect() as workflow:
        name = model.write_models_json()
        blocked = await workflow.until(await workflow("run", scriptPath=flow, model=name), "blocked")
        assert (blocked["reason"], blocked["authContext"]["backend"]) == ("auth_required", name.partition("/")[0])

        forecast = await workflow("run", scriptPath=flow, resumeFromRunId=blocked["runId"], dryRun=True)
        assert (forecast["dryRun"], forecast["forkedFrom"]) == (True, blocked["runId"])
        fork = await workflow("run", scriptPath=flow, resumeFromRunId=blocked["runId"])
        assert (await workflow.until(fork, "completed"))["result"] == "Hello"
        await workflow("resume", runId=blocked["runId"], budget={"maxTokens": 5000})
        ended = await workflow.until(blocked, "completed")
        assert (ended["result"], ended["budget"]["maxTokens"]) == ("Hello again", 5000)


async def test_a_run_outlives_its_client_and_an_answer_or_a_message_continues_one_that_lost_its_process(connect):
    async def kill():
        os.kill(pid := (await workflow.until(run, "waiting"))["ownerPid"], signal.SIGKILL)
        await eventually(lambda: not is_running(pid))
        return pid

    flow = GATED.replace("return target", "await ctx.receive('news')")
    async with connect() as workflow:
        run = await workflow("run", workflow=write_workflow("print('noise')\n" + flow))
    async with connect() as workflow:
        assert await kill() == run["ownerPid"]
        await workflow("answer", runId=run["runId"], response="yes")
        await eventually(lambda: "shipped" in file_effects())
        await kill()
        await workflow("send", to=f"workflow:{run['runId']}/news", message="Done")
        await workflow.until(run, "completed")
    assert file_effects() == ["built", "shipped"]


@pytest.mark.parametrize("way", ["stdio", "http"])
async def test_the_user_answers_in_forms_even_after_the_await_that_opened_one_has_returned(connect, way):
    forms, decided = [], trio.Event()
    flow = """
    @workflow
    async def flow(ctx):
        return [await ctx.ui.confirm("Go?", details="3 files"), await ctx.ui.select("Where?", ["eu", "us"])]
    """

    async def user(_context, form):
        forms.append(form)
        await decided.wait()
        choices = form.requested_schema["properties"]["answer"].get("enum")
        return types.ElicitResult(action="accept", content={"answer": choices[1] if choices else True})

    async with connect(way, elicitation_callback=user) as workflow:
        run = await workflow("run", scriptPath=write_workflow(flow))
        for _ in range(2):
            assert (await workflow.until(run, "waiting"))["checkpointContext"]["askingUser"]
        decided.set()
        assert (await workflow("await", runId=run["runId"]))["result"] == [True, "us"]
    assert [form.message.partition("asks: ")[2] for form in forms] == ["Go?\n\n3 files", "Where?"]


async def test_a_question_is_put_to_the_user_while_another_branch_is_at_work(connect):
    flow = """
    @workflow
    async def flow(ctx):
        async def branch(asks):
            if asks:
                await ctx.ui.confirm("Go?")
                await ctx.tool("note", effect, "answered")
            else:
                await ctx.shell("work", "until [ -e effects ]; do sleep 0.02; done")

        await ctx.map(branch, [False, True])
    """

    async def user(_context, _form):
        return types.ElicitResult(action="accept", content={"answer": True})

    async with connect(elicitation_callback=user) as workflow:
        await workflow.until(await workflow("run", scriptPath=write_workflow(flow)), "completed")
    assert file_effects() == ["answered"]


async def test_nothing_but_the_users_own_yes_approves(connect):
    refusals = [("cancel", None), ("accept", {}), ("accept", {"answer": "yes"}), ("decline", {"answer": True})]
    replies = [("decline", None), *refusals, ("accept", {"answer": False}), ("accept", {"answer": True})]

    async def user(_context, _form):
        action, content = replies.pop(0)
        return types.ElicitResult(action=action, content=content)

    async with connect(elicitation_callback=user) as workflow:
        of = {"runId": (await workflow("run", scriptPath=write_workflow(GATED)))["runId"]}
        for _ in range(2):
            asked = (await workflow("await", **of))["checkpointContext"]
        assert (asked["askingUser"], len(replies)) == (False, 6)
        for _ in refusals:
            assert "did not say yes" in await workflow("answer", **of, response=True, fails=True)
        forged = {"resumeFromRunId": of["runId"], "checkpointReplies": {str(asked["callIndex"]): "yes"}}
        assert "did not say yes" in await workflow("run", **forged, fails=True)
        assert ([run["status"] for run in await workflow("status")], file_effects()) == (["waiting"], ["built"])

        await workflow("answer", **of, response=True)
        await workflow.until(of, "completed")
    assert file_effects() == ["built", "shipped"]


async def test_a_review_is_a_form_with_the_diff_and_only_the_users_yes_approves_it(connect):
    make_repository()
    flow = write_workflow("""
        @workflow
        async def ship(ctx):
            await ctx.shell("work", "echo 1 > file")
            return (await ctx.ui.review("Ship?")).feedback
    """)
    replies, shown = [("decline", None), ("accept", {"answer": "no"})], []

    async def user(_context, form):
        shown.append(form.message)
        action, content = replies.pop(0)
        return types.ElicitResult(action=action, content=content)

    async with connect(elicitation_callback=user) as workflow:
        of = {"runId": (await workflow("run", scriptPath=flow))["runId"]}
        await workflow.until(of, "waiting")
        assert "did not say yes" in await workflow("answer", **of, response="yes", fails=True)
        assert (await workflow("review", **of))["files"][0]["hunks"][0]["lines"] == ["-0", "+1"]
        await workflow("answer", **of, response="Use 2.")
        assert (await workflow.until(of, "completed"))["result"] == "Use 2."
    assert "-0\n+1" in shown[0]


async def test_a_form_that_is_never_answered_holds_nothing_up(connect):
    async def absent(_context, _form):
        await trio.sleep_forever()

    async with connect("http", elicitation_callback=absent) as workflow:
        of = {"runId": (await workflow("run", scriptPath=write_workflow(GATED)))["runId"]}
        await workflow.until(of, "waiting")
        await workflow("pause", **of)
        await workflow("resume", **of)
        await workflow("answer", **of, response=False)
        assert (await workflow("await", **of))["status"] == "completed"
    assert file_effects() == ["built"]


async def test_a_form_is_withdrawn_once_its_question_is_answered_elsewhere(connect, cli):
    shown, withdrawn = trio.Event(), trio.Event()

    async def absent(_context, _form):
        shown.set()
        try:
            await trio.sleep_forever()
        finally:
            withdrawn.set()

    async with connect(elicitation_callback=absent) as workflow:
        run = await workflow("run", scriptPath=write_workflow(GATED))
        await workflow.until(run, "waiting")
        with trio.fail_after(45):
            await shown.wait()
            cli("answer", run["runId"], "no")
            await withdrawn.wait()


async def test_a_resume_is_the_agents_and_its_refusals_keep_their_codes(connect):
    async with connect() as workflow:
        of = {"runId": (await workflow("run", scriptPath=write_workflow(GATED)))["runId"]}
        await workflow.until(of, "waiting")
        await workflow("quit", **of)
        refused = await workflow.client.call_tool("workflow", {"action": "resume", **of, "stageId": "any"})
        assert refused.structured_content["error"]["code"] == "WORKFLOW_STAGE_RESUME_UNSUPPORTED"
        await workflow("resume", **of)
        await workflow.until(of, "waiting")
        await workflow("stop", **of)
    async with atomic.open_runtime() as reader:
        events = decode_events(reader.host.store.read(of["runId"]))
    assert {each.actor for each in events if getattr(each, "action", None) in ("start", "resume")} == {"agent:mcp"}


def test_a_server_stops_quietly_and_keeps_its_token(cli, home):
    server = cli.start("mcp", "--port=0", "--json")
    token = json.loads(server.stdout.readline())["token"]
    server.terminate()
    assert (server.communicate(), server.returncode) == (("", ""), 0)
    assert (home / ".atomic/serve/token").read_text().strip() == token


def test_a_server_that_cannot_work_says_why(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("mcp", "--port", taken.getsockname()[1], status=2).stderr
    assert "in memory" in cli("mcp", "--journal=:memory:", status=2).stderr
    assert "stage's agent" in cli("mcp", status=2, env=os.environ | {"ATOMIC_STAGE_SOCKET": "stage"}).stderr


async def test_stopping_one_call_of_a_map_lets_its_siblings_finish_and_resume_repeats_only_that(connect):
    flow = write_workflow("""
        async def work(name):
            effect(name)
            while not Path("go").exists():
                await trio.sleep(0.01)
            return name

        @workflow
        async def fan(ctx):
            return await ctx.map(lambda name: ctx.tool(name, work, name), ["a", "b", "c"], 2)
    """)
    async with connect() as workflow:
        run = await workflow("run", scriptPath=flow)
        await eventually(lambda: len(file_effects()) == 2)
        first = (await workflow("inspect", runId=run["runId"]))["calls"][0]
        assert (await workflow("stop", runId=run["runId"], callIndex=first["callIndex"]))["status"] == "running"
        await eventually(lambda: "c" in file_effects())
        Path("go").touch()
        failed = await workflow.until(run, "failed")
        assert [call["status"] for call in failed["calls"]][1:] == ["completed", "completed"]
        await workflow("resume", runId=run["runId"])
        assert (await workflow.until(run, "completed"))["result"] == ["a", "b", "c"]
    assert sorted(file_effects()) == ["a", "a", "b", "c"]
