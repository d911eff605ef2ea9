"""Messages to a run: its stages, and `ctx.receive`."""

import json
import re

import pytest
import trio

import atomic
from atomic import AtomicError, StepTimeout, workflow
from atomic.control.operations.messaging import intercom_of
from atomic.intercom.errors import Undeliverable
from atomic.testing import Reply, ScriptedModel, call, serve_model
from tests.support import eventually, finish, mailbox, replayed, resumed, step_is, write_workflow


@pytest.fixture
def using(journal):
    def using(script, **options):
        using.model = ScriptedModel(script)
        return atomic.open_runtime(journal=journal, models=[using.model], **options)

    return using


def said(request):
    return "\n".join(message.text for message in request.messages)


def heard(model, text):
    """How often each stage's last request held the text."""
    return {request.label: said(request).count(text) for request in model.requests}


async def reports(runtime, run_id):
    return (await runtime.get_run(run_id)).messages


@workflow
async def inner(ctx):
    await ctx.task("review-deep", "Go.")


@workflow
async def gated(ctx):
    await ctx.task("early", "Go.")
    await ctx.ui.confirm("Go on?")
    await ctx.task("review-top", "Go.")
    await ctx.task("fix", "Go.", tools=["read"])
    await ctx.workflow(inner)


@workflow
async def single(ctx):
    return (await ctx.task("work", "Go.")).text


@pytest.mark.parametrize(
    ("path", "reached"),
    [("**", {"review-top", "fix", "review-deep"}), ("review-*", {"review-top"}), ("inner/*", {"review-deep"})],
)
async def test_a_future_stage_hears_a_matching_message_once_before_its_first_turn(using, path, reached):
    async with using(lambda _: "Done.") as runtime:
        run = await finish(runtime, gated)
        for _ in range(2):
            sent = await runtime.send(f"workflow:{run.run_id[:8]}/{path}", "Use v2.", message_id="one")
        assert (sent.status, sent.warning) == ("queued", None)
        await replayed(runtime, run)
        [report] = await reports(runtime, run.run_id)
    assert heard(using.model, "Use v2.") == {
        name: int(name in reached) for name in ("early", "review-top", "fix", "review-deep")
    }
    assert len(using.model.requests) == 4
    assert {(each["name"], each["state"]) for each in report["deliveryStates"]} == {(n, "delivered") for n in reached}


def test_a_message_to_everyone_outlasts_a_kill_and_is_in_each_later_first_request_once(cli, monkeypatch):
    flow = write_workflow("""
        @workflow
        async def flow(ctx):
            await ctx.task("first", "Stage first.")
            await ctx.map(lambda name: ctx.task(name, f"Stage {name}."), ["second", "third"])
    """)
    with serve_model([Reply("Half", hang=True), *["Done."] * 3]) as server:
        monkeypatch.setenv("ATOMIC_MODEL", server.write_models_json())
        process = cli.start("run", flow, "--key", "k")
        server.wait_for_requests(1)
        assert cli.json("send", "workflow:k/**", "Use the v2 API.")["deliveryStates"][0]["state"] == "queued"
        process.kill()
        process.wait()
        assert cli.json("resume", "k")["status"] == "completed"
    assert [json.dumps(body).count("Use the v2 API.") for body in server.bodies] == [0, 1, 1, 1]
    assert "[Message from user:" in json.dumps(server.bodies[-1])


async def test_a_pause_holds_the_queue_and_a_resume_does_not_repeat_it(using):
    async with using([Reply(hang=True), Reply(hang=True), "Done."]) as runtime:
        run_id = await runtime.start(single)
        await eventually(lambda: using.model.requests)
        await runtime.pause(run_id)
        await runtime.send(f"workflow:{run_id}/work", "Use v2.", attachments=[{"name": "a", "content": "SPEC"}])
        assert (await reports(runtime, run_id))[0]["deliveryStates"][0]["state"] == "queued"
        await runtime.resume(run_id)
        await eventually(lambda: len(using.model.requests) == 2)
        await runtime.quit(run_id)
        await resumed(runtime, await runtime.get_run(run_id))
    assert heard(using.model, "Use v2.") == heard(using.model, "SPEC") == {"work": 1}


@pytest.mark.parametrize("ticks", range(0, 40, 4))
async def test_a_message_as_a_stage_ends_is_delivered_once_or_its_sender_is_told(using, ticks):
    release, told = trio.Event(), []
    async with using([Reply("Done.", hang=release), "Heard."]) as runtime, mailbox(runtime, "me", told.append) as me:
        run_id = await runtime.start(single)
        await eventually(lambda: using.model.requests)
        release.set()
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        try:
            await me.send(f"workflow:{run_id}/work", "Late.")
        except AtomicError as error:
            told.append(error)
        await runtime.wait(run_id)
        if not (count := heard(using.model, "Late.")["work"]):
            await eventually(lambda: told)
    assert count + len(told) == 1


async def test_a_message_that_nobody_got_is_undeliverable_at_the_end(using):
    told = []
    async with using(lambda _: "Done.") as runtime, mailbox(runtime, "me", told.append) as me:
        run = await finish(runtime, gated)
        await me.send(f"workflow:{run.run_id}/typo", "Hello.")
        await replayed(runtime, run)
        assert (await reports(runtime, run.run_id))[0]["status"] == "undeliverable"
        assert "no stage got your message" in (await eventually(lambda: told))[0].text
        with pytest.raises(AtomicError, match="has ended"):
            await me.send(f"workflow:{run.run_id}/**", "Hello.")


async def test_a_live_stage_answers_a_question_and_a_finished_one_is_reopened(using):
    release = trio.Event()

    def script(request):
        last = request.messages[-1].text
        if question := re.search(r'replyTo "(\w+)"', last):
            return call("intercom", action="reply", replyTo=question[1], message="Halfway.")
        return "Because." if "Why?" in last else Reply("Done.", hang=release)

    async def release_when_asked():
        await eventually(lambda: reports(runtime, run_id))
        release.set()

    async with using(script) as runtime, mailbox(runtime, "me", print) as me, trio.open_nursery() as nursery:
        run_id = await runtime.start(single)
        await eventually(lambda: using.model.requests)
        nursery.start_soon(release_when_asked)
        assert (await me.ask(f"workflow:{run_id}/work", "How far?")).message == "Halfway."
        assert (await runtime.wait(run_id)).result == "Done."
        assert (await reports(runtime, run_id))[0]["deliveryStates"][0]["state"] == "answered"
        assert (await me.ask(f"workflow:{run_id}/work", "Why?")).message == "Because."
        with pytest.raises(Undeliverable, match="an ask cannot"):
            await me.ask(f"workflow:{run_id}/later", "Why?")


async def test_a_stage_that_ends_without_replying_is_asked_again_in_its_conversation(using):
    release = trio.Event()

    async def release_when_asked():
        await eventually(lambda: reports(runtime, run_id))
        release.set()

    script = [Reply("Done.", hang=release), "Ignored.", "Still done.", "Since you insist."]
    async with using(script) as runtime, mailbox(runtime, "me", print) as me, trio.open_nursery() as nursery:
        run_id = await runtime.start(single)
        await eventually(lambda: using.model.requests)
        nursery.start_soon(release_when_asked)
        assert (await me.ask(f"workflow:{run_id}/work", "Why?")).message == "Since you insist."
        assert (await runtime.wait(run_id)).result == "Still done."


async def test_a_stage_asks_its_supervisor_and_reads_the_reply_once(using):
    script = [call("intercom", action="ask", to="supervisor", message="Which API?"), "Done."]
    async with using(script) as runtime, mailbox(runtime, "chat-1", print) as chat:
        run_id = await runtime.acting_as("agent", session="chat-1").start(single)
        await eventually(chat.pending)
        await chat.reply(None, "Take v2.")
        await runtime.wait(run_id)
    assert heard(using.model, "Take v2.")["work"] == 1


async def test_a_subagent_writes_to_its_supervisor(using):
    child = [call("intercom", action="send", to="supervisor", message="Found it."), "Finished."]
    async with using({"work": [call("subagent", task="Look."), "Noted.", "Done."], "work/*": child}) as runtime:
        assert (await finish(runtime, single)).result == "Done."
    assert heard(using.model, "Found it.")["work"] == 1


async def test_a_question_that_is_sent_again_reopens_a_finished_stage_once(using):
    got = []
    async with using(["Done.", "First.", "Second."]) as runtime, mailbox(runtime, "ann", got.append) as ann:
        run = await finish(runtime, single)
        for _ in range(2):
            assert (await ann.ask(f"workflow:{run.run_id}/work", "Why?", message_id="q")).message == "First."
        await runtime.send("ann", "Next.")
        assert [each.text for each in await eventually(lambda: got)] == ["Next."]


async def test_a_groups_address_reaches_its_stages_from_inside_and_outside_the_run(using):
    @workflow
    async def teams(ctx):
        await ctx.task("talker", "Go.", group="red")
        async with ctx.stage("ally", group="red") as ally:
            await ally.prompt("Go.")
            await ctx.ui.confirm("Go on?")
            await ally.prompt("Again.")
        await ctx.task("judge", "Go.")

    talk = [call("intercom", action="send", to="group:red", message="Inside."), "Done."]
    async with using({"talker": talk, "*": lambda _: "Done."}) as runtime:
        run = await finish(runtime, teams)
        assert [each["name"] for each in (await runtime.send("group:red", "Outside.")).delivery_states] == ["ally"]
        await runtime.send(f"group:workflow:{run.run_id[:8]}", "Default.")
        with pytest.raises(Undeliverable, match="No other session or stage"):
            await runtime.send("group:blue", "Nobody.")
        await runtime.answer(run.run_id, True)
        await runtime.wait(run.run_id)
    assert heard(using.model, "Inside.") == heard(using.model, "Outside.") == {"talker": 0, "ally": 1, "judge": 0}
    assert heard(using.model, "Default.") == {"talker": 0, "ally": 0, "judge": 1}


async def test_stages_hear_each_other_only_within_a_group(using):
    @workflow
    async def blind(ctx):
        await ctx.task("talker", f"workflow:{ctx.run_id}/**", group="red")
        await ctx.task("ally", "Go.", group="red")
        await ctx.task("judge", "Go.")

    def talk(request):
        if len(request.messages) > 1:
            return "Done."
        targets = (request.messages[0].text, "outsider")
        return [call("intercom", action="send", to=target, message="Psst.") for target in targets]

    async with using({"talker": talk, "*": ["Done."]}) as runtime, mailbox(runtime, "outsider", print):
        assert (await finish(runtime, blind)).status == "completed"
    assert heard(using.model, "Psst.") == {"talker": 0, "ally": 1, "judge": 0}
    assert heard(using.model, "not in your group")["talker"] == 1


@pytest.mark.parametrize(
    ("stage", "host", "offered"),
    [
        ({"group": "team"}, {}, True),
        ({"tools": ["intercom"]}, {}, True),
        ({"group": "team", "tools": []}, {}, False),
        ({"group": "team", "excluded_tools": ["intercom"]}, {}, False),
        ({"group": "team"}, {"builtins": {"intercom": False}}, False),
    ],
)
async def test_the_tool_follows_the_tool_limits_and_is_the_same_for_every_stage(using, stage, host, offered):
    @workflow
    async def two(ctx):
        await ctx.task("a", "Go.", **stage)
        await ctx.task("b", "Go.", **stage)

    async with using(lambda _: "Done.", **host) as runtime:
        await finish(runtime, two)
    first, second = using.model.requests
    assert ("intercom" in [tool.name for tool in first.tools], first.tools) == (offered, second.tools)


async def test_a_stages_shell_sends_as_that_stage_calls_its_commands_and_cannot_answer(using, effects):
    def submit(count: int) -> str:
        effects.append(count)
        return "Accepted."

    @workflow
    async def shelled(ctx):
        await ctx.task("work", "Go.", commands={"submit": submit})
        message = await ctx.receive("inbox")
        return [message.sender.partition("/")[2].partition("@")[0], message.message]

    program = """
from atomic.cli.stage_socket import call_stage
for name, count in [("submit", 3), ("submit", "x"), ("workflow.answer", 1)]:
    try: print(call_stage(name, count=count))
    except Exception as error: print(error)
"""
    command = f"atomic send workflow:k/inbox From the shell; python -c '{program}'"
    async with using([call("bash", command=command), "Done."]) as runtime:
        assert (await finish(runtime, shelled, key="k")).result == ["work", "From the shell"]
    output = said(using.model.requests[-1])
    assert effects == [3] and "Accepted." in output and "arguments are wrong" in output
    assert "cannot use 'workflow.answer'" in output


@workflow
async def listening(ctx):
    got = await ctx.map(lambda name: ctx.receive(name), ["a", "b", "b"], concurrency=1)
    await ctx.ui.confirm("Done?")
    return sorted(each.message for each in got)


async def test_receive_frees_its_slot_takes_each_message_once_and_replays(runtime):
    run = await finish(runtime, listening)
    assert (run.status, run.awaiting_input, len(run.nodes)) == ("waiting", (), 3)
    assert (await runtime.send(f"workflow:{run.run_id}/**", "Not for a wait.")).status == "queued"
    for name, text in ("b2", "a1", "b3"):
        assert (await runtime.send(f"workflow:{run.run_id}/{name}", text)).status == "delivered"
    assert (await replayed(runtime, await runtime.wait(run.run_id))).result == ["1", "2", "3"]


async def test_messages_that_come_early_wait_in_order_and_never_answer_a_gate(runtime):
    @workflow
    async def later(ctx):
        await ctx.ui.confirm("Go?", name="inbox")
        return [(await ctx.receive("inbox")).message for _ in range(2)]

    run = await finish(runtime, later)
    for text in ("yes", "second"):
        await runtime.send(f"workflow:{run.run_id}/inbox", text)
    assert (await runtime.get_run(run.run_id)).awaiting_input
    await runtime.answer(run.run_id, True)
    assert (await runtime.wait(run.run_id)).result == ["yes", "second"]


async def test_a_message_makes_an_unowned_waiting_run_pending(runtime):
    @workflow
    async def hook(ctx):
        return (await ctx.receive("hook")).message

    run = await finish(runtime, hook)
    await runtime.unload(run.run_id)
    await runtime.send(f"workflow:{run.run_id}/other", "No.")
    assert (await runtime.get_run(run.run_id)).status == "waiting"
    await runtime.send(f"workflow:{run.run_id}/hook", "Paid.")
    assert (await runtime.get_run(run.run_id)).status == "pending"
    assert (await resumed(runtime, run)).result == "Paid."


async def test_receive_times_out(runtime):
    @workflow
    async def impatient(ctx):
        with pytest.raises(StepTimeout, match="No message for 'hook'"):
            await ctx.receive("hook", timeout=0)
        await ctx.ui.confirm("End?")

    await step_is(runtime, await runtime.start(impatient), "confirm", "waiting")


async def test_a_session_that_needs_approval_reaches_no_run_without_it(using):
    asked_about = []

    async def refuse(run_id):
        asked_about.append(run_id)
        raise Undeliverable("Not approved.")

    async with using([Reply(hang=True)]) as runtime:
        run_id = await runtime.start(single)
        await eventually(lambda: using.model.requests)
        async with intercom_of(runtime.host).open_session("chat", "chat", None, approve=refuse) as chat:
            stage = f"workflow:{run_id[:8]}/work"
            for attempt in (chat.mailbox.send(stage, "Go."), chat.mailbox.ask(stage, "Well?")):
                with pytest.raises(Undeliverable, match="Not approved"):
                    await attempt
            async with chat.child("helper", print) as child:
                with pytest.raises(Undeliverable, match="No other session or stage"):
                    await child.mailbox.send(f"group:workflow:{run_id}", "Go.")
        assert (asked_about, len(await reports(runtime, run_id))) == ([run_id] * 3, 0)


async def test_only_a_name_that_the_source_lacks_gets_a_warning(runtime):
    flow = write_workflow("""
        @workflow
        async def later(ctx):
            await ctx.ui.confirm("Go on?")
            await ctx.task("deploy 50%", "Go.")
            await ctx.map(lambda file: ctx.task(f"review-{file}", "Go."), os.listdir())
            for name in ("lint", "docs"):
                await ctx.task(name, "Go.")
            await ctx.receive("verdict")
    """)
    run = await finish(runtime, flow)
    expected = dict.fromkeys(["deploy 50%25", "dep*", "review-a.py", "**/review-*", "docs", "verdict"])
    expected |= dict.fromkeys(["delpoy", "reveiw-a.py", "nowhere/docs"], "notInKnownSet")
    warnings = {path: (await runtime.send(f"workflow:{run.run_id}/{path}", "Hi.")).warning for path in expected}
    assert warnings == expected
