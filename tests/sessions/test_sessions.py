import json
from pathlib import Path

import pytest
import trio

import atomic
from atomic import open_session, workflow
from atomic.actors.chat.messages import SessionBusy, SessionClosed
from atomic.agent.collector import TranscriptCollector
from atomic.testing import Failure, Reply, ScriptedModel, call
from atomic.values import limits
from tests.support import eventually, file_effects, is_running, write_workflow

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def chat(script, **options):
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    settings = {"sessionSummary": {"enabled": False}}
    return open_session(model=model, settings=settings, **{"journal": ":memory:"} | options)


def said(session, *roles):
    return [row.text for row in session.transcript() if row.role in (roles or ("user", "assistant"))]


async def test_a_prompt_streams_its_events_and_returns_the_answer():
    Path("a.png").write_bytes(PNG)
    model, collector, tags = ScriptedModel([call("ls"), Reply("One image.", chunk=3)]), TranscriptCollector(), []
    async with chat(model) as session:
        session.subscribe(collector.apply)
        with session.events() as events:
            answer = await session.prompt("What is here?", images=["a.png"])
            while not tags or tags[-1] != "idle":
                tags.append((await events.receive()).tag)
        assert (session.usage.input, session.context.window) == (200, 200_000)

    assert answer.text == "One image."
    assert model.requests[0].messages[0].content[1].mime_type == "image/png"
    assert (tags[0], tags[-2], tags.count("delta")) == ("agent_start", "agent_end", 5)
    assert collector.parts()[0].result.content == "a.png"
    with pytest.raises(SessionClosed):
        await session.prompt("More?")


async def test_bad_prompts_and_options_are_refused_and_leave_no_trace():
    Path("a.png").write_text("text")
    async with chat([]) as session:
        for text, images, problem in [(" ", (), "empty"), ("x", ["a.png"], "PNG"), ("x", ["b.png"], "No such")]:
            with pytest.raises(atomic.InvalidInput, match=problem):
                await session.prompt(text, images=images)
        assert await session.library.list() == []
    with pytest.raises(atomic.InvalidInput, match="no tool 'raed'"):
        async with chat([], tools=["raed"]):
            pass
    with pytest.raises(TypeError, match="modle"):
        async with open_session(modle="x"):
            pass


async def test_steering_enters_before_the_next_request_and_a_follow_up_after_the_answer():
    model = ScriptedModel([Reply(call("ls"), hang=(go := trio.Event())), "first", "second"])
    async with chat(model) as session:
        assert await session.submit("start") == "started"
        await eventually(lambda: model.requests)
        with pytest.raises(SessionBusy):
            await session.prompt("again")
        await session.follow_up("later")
        assert await session.submit("sooner") == "queued"
        go.set()
        await session.wait_until_idle()
        assert said(session) == ["start", "sooner", "first", "later", "second"]


async def test_a_message_wakes_an_idle_session_but_not_a_new_or_aborted_one():
    model = ScriptedModel(["one", "two", Reply("half", hang=True), "three"])
    async with chat(model) as session:
        await session.steer("early")
        assert not session.busy
        await session.prompt("start")
        await session.steer("wake")
        await session.wait_until_idle()
        await session.submit("slow")
        await eventually(lambda: len(model.requests) == 3)
        await session.abort()
        await session.steer("waits")
        assert not session.busy
        await session.prompt("go")
        assert said(session) == ["start", "early", "one", "wake", "two", "slow", "half", "go", "waits", "three"]


async def test_a_held_queue_keeps_everything_from_the_agent_and_its_release_starts_no_turn():
    model = ScriptedModel([Reply("one", hang=(go := trio.Event())), "two", "three"])
    async with chat(model) as session:
        await session.submit("start")
        await eventually(lambda: model.requests)
        await session.steer("a")
        session.hold_queue()
        go.set()
        await session.wait_until_idle()
        assert await session.prompt("b") is None
        assert [message.text for message in session.queued] == ["a", "b"]
        assert (session.release_queue(), session.release_queue(), session.busy) == (True, False, False)
        await session.prompt("c")
        assert said(session) == ["start", "one", "c", "a", "two", "b", "three"]


async def test_the_queue_is_bounded_and_can_be_taken_back():
    async with chat([]) as session:
        for number in range(limits.CHAT_QUEUED_MESSAGES):
            await session.follow_up(str(number))
        with pytest.raises(SessionBusy, match="already waiting"):
            await session.steer("too many")
        assert (len(session.withdraw()), session.queued) == (limits.CHAT_QUEUED_MESSAGES, [])


async def test_cancelling_a_prompt_stops_its_command_and_the_session_goes_on():
    model = ScriptedModel([call("bash", command="echo $$ > p; mv p pid; sleep 600"), "fine"])
    async with chat(model, sandbox=False) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.prompt, "wait")
            await eventually(Path("pid").exists)
            nursery.cancel_scope.cancel()
        assert not is_running(int(Path("pid").read_text()))
        assert (await session.prompt("and now?")).text == "fine"


async def test_a_failed_turn_raises_and_a_failing_listener_stops_nothing():
    problems = []
    async with chat([Failure(400, "bad"), "fine"], on_diagnostic=lambda *problem: problems.append(problem)) as session:
        session.subscribe(lambda event: 1 / 0)
        with pytest.raises(atomic.StageFailed, match="bad"):
            await session.prompt("one")
        assert (await session.prompt("two")).text == "fine"
    assert "ZeroDivisionError" in problems[0][1]


async def test_the_agent_hears_when_a_background_command_ends():
    async with chat([call("bash", command="read x", background=True), "Started.", "It ended."]) as session:
        await session.prompt("go")
        await session.tasks.feed("task-1", "\n")
        await eventually(lambda: "It ended." in said(session))
        assert "task-1 exited with status 0" in said(session)[-2]


async def test_settle_waits_for_a_background_subagent():
    script = {"chat": [call("subagent", task="look", background=True), "Waiting.", "Heard."]}
    async with chat(script | {"chat/general": [Reply("Found.", hang=(go := trio.Event()))]}) as session:
        await session.prompt("go")
        go.set()
        await session.settle()
        assert said(session)[-2:] == ["Found.", "Heard."]


async def interrupted_by(send, replies):
    """Return the answer to a prompt during whose first request `send` is called, and the number of requests."""
    model = ScriptedModel([Reply("The full answer.", hang=(go := trio.Event())), *replies])

    async def interrupt():
        await eventually(lambda: model.requests)
        await send(session)
        await eventually(lambda: session.queued)
        go.set()

    async with chat(model) as session, trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        answer = await session.prompt("Explain it.")
    return answer.text, len(model.requests)


async def test_a_prompt_does_not_end_on_the_reply_to_a_late_message():
    def send(session):
        return session.workflows.send(session.id, "I am done too.")

    assert await interrupted_by(send, ["Noted.", "The full answer, again."]) == ("The full answer, again.", 3)


async def test_the_reply_to_the_users_own_steering_is_the_answer():
    assert await interrupted_by(lambda session: session.steer("Shorter."), ["Short."]) == ("Short.", 2)


async def test_a_prompt_that_settles_is_answered_again_only_if_the_agent_heard_more():
    script = {"chat": ["Hello.", call("subagent", task="look", background=True), "Waiting.", "Noted.", "It is found."]}
    async with chat(script | {"chat/general": [Reply("Found.", hang=(go := trio.Event()))]}) as session:
        assert (await session.prompt("hi", settle=True)).text == "Hello."
        session.subscribe(lambda event: event.tag == "idle" and go.set())
        assert (await session.prompt("go", settle=True)).text == "It is found."


async def test_the_model_and_thinking_level_last_across_openings(journal):
    first, second = ScriptedModel(["a"]), ScriptedModel(["b"], name="scripted/other")
    async with open_session(models=[first, second], journal=journal) as session:
        await session.set_model("scripted/other")
        await session.set_thinking_level("high")
        assert (await session.prompt("hi")).text == "b"
    async with open_session(models=[first, second], journal=journal, latest=True) as session:
        assert (session.model, session.thinking_level) == ("scripted/other", "high")


async def test_navigating_branches_the_tree_and_a_fork_leaves_the_original_alone():
    async with chat(["a", "b", "c", "d"]) as session:
        await session.prompt("one")
        await session.prompt("two")
        assert await session.navigate(session.tree()[2].entry_id) == "two"
        await session.prompt("three")
        tree = session.tree()
        assert [row.text for row in tree if row.parent_id == tree[1].entry_id] == ["two", "three"]
        assert [row.text for row in tree if row.active] == said(session) == ["one", "a", "three", "c"]

        forked = await session.fork(tree[3].entry_id)
        async with open_session(session.workflows, resume=forked.id) as fork:
            await fork.prompt("four")
            assert (said(fork), fork.info.forked_from) == (["one", "a", "two", "b", "four", "d"], session.id)
        assert said(session) == ["one", "a", "three", "c"]


async def test_compacting_shrinks_the_context_and_keeps_the_transcript():
    long = "\n".join(f"line {number}" for number in range(3000))
    async with chat([long, "b", "c"]) as session:
        for text in "xyz":
            await session.prompt(text)
        done = await session.compact("line 7")
        assert session.context.tokens == done.tokens_after < done.tokens_before
        assert long in said(session)


async def test_commands_templates_and_dialogs_reach_the_person(home):
    (home / ".atomic/agent/prompts").mkdir(parents=True)
    (home / ".atomic/agent/prompts/fix.md").write_text("Fix $1.")

    def setup(extension):
        @extension.command("ship")
        async def ship(arguments, ctx):
            return "Ship it." if await ctx.confirm("Sure?") else None

    async def never(request):
        await trio.sleep_forever()

    async with chat(["a", "b"], extensions=[setup]) as session:
        assert {"fix", "ship"} <= session.commands.keys()
        with pytest.raises(atomic.AtomicError, match="Nobody is here"):
            await session.prompt("/ship")
        with pytest.raises(atomic.InvalidInput, match="cannot be queued"):
            await session.steer("/ship")
        session.bind_human_input(never)
        for reply in (False, True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.prompt, "/ship")
                [question] = await eventually(lambda: session.questions)
                session.answer(question.prompt_id, reply)
        await session.steer("/fix bug")
        await session.wait_until_idle()
        assert said(session) == ["Ship it.", "a", "Fix bug.", "b"]


async def test_abort_closes_a_question_of_the_agent_or_of_a_command():
    def setup(extension):
        @extension.command("ship")
        async def ship(arguments, ctx):
            await ctx.confirm("Sure?")

    async def never(request):
        await trio.sleep_forever()

    async def ship():
        with pytest.raises(atomic.AtomicError, match="did not answer"):
            await session.prompt("/ship")

    asking = call("ask_user_question", questions=[{"question": "Which?"}])
    async with chat([asking], human_input=never, extensions=[setup]) as session, trio.open_nursery() as nursery:
        await session.submit("go")
        nursery.start_soon(ship)
        await eventually(lambda: len(session.questions) == 2)
        await session.abort()
        await eventually(lambda: not session.questions and not session.busy)


@workflow
async def gated(ctx):
    return await ctx.ui.confirm("Deploy?")


async def test_the_model_launches_a_run_and_is_told_how_it_ended():
    async with chat([call("workflow", action="run", workflow="gated"), "Begun.", "Done."], workflows=[gated]) as mine:
        async with open_session(mine.workflows) as other:
            await mine.prompt("deploy")
            await mine.settle()
            [run] = await mine.workflows.list_runs()
            await other.workflows.answer(run.run_id, True)
            await mine.settle()
            assert other.transcript() == []
        assert "Result: true" in said(mine)[-2]
        assert said(mine)[-1] == "Done."


async def test_a_session_has_a_notice_by_the_time_that_a_wait_for_its_run_ends():
    events = []
    async with chat([], on_event=events.append) as session:
        await session.workflows.wait(await session.workflows.start(gated))
        assert [event.notice.kind for event in events if event.tag == "workflow_notice"] == ["awaiting_input"]


async def test_what_the_user_did_to_a_run_is_known_at_the_next_prompt_and_costs_no_turn():
    model, events = ScriptedModel(["I see."]), []
    async with chat(model, on_event=events.append) as session:
        await session.workflows.acting_as("user").start(gated)
        await session.settle()
        assert not model.requests
        await session.prompt("Well?")
    assert [event.notice.kind for event in events if event.tag == "workflow_notice"] == ["started", "awaiting_input"]
    assert ["The user started" in message.text for message in model.requests[0].messages] == [True, False]


@pytest.mark.parametrize("reply", [None, False, "yes", True])
async def test_a_workflow_file_that_the_model_names_runs_only_after_a_real_yes(reply):
    async def person(request):
        return reply

    write_workflow("effect('imported')\n@workflow\nasync def flow(ctx):\n    pass\n")
    script = [call("workflow", action="get", workflow="flow.py:flow"), "ok"]
    async with chat(script, human_input=None if reply is None else person) as session:
        await session.prompt("go")
    assert file_effects() == ["imported"] * (reply is True)


async def test_the_model_cannot_confirm_a_gate_or_raise_a_budget_by_itself():
    calls = []
    async with chat(lambda request: calls.pop() if calls else "ok") as session:
        run_id = await session.workflows.start(gated)
        await session.workflows.wait(run_id)
        calls += [call("workflow", action="answer", runId=run_id, text="yes")]
        calls += [call("workflow", action="resume", runId=run_id, budget={"maxCost": 100})]
        await session.prompt("go")
        assert ["needs the user's approval" in text for text in said(session, "tool_result")] == [True, True]

        async def agree(request):
            return True

        session.bind_human_input(agree)
        calls += [call("workflow", action="answer", runId=run_id, response=True)]
        await session.prompt("go")
        assert json.loads(said(session, "tool_result")[-1])["action"] == "answer"
        assert (await session.workflows.wait(run_id)).result is True


async def test_builtins_takes_tools_away():
    async with chat([], builtins={"workflows": False, "intercom": False, "web": False}) as session:
        assert not {"workflow", "intercom", "web_fetch"} & set(session.tools)


async def test_an_intercom_message_wakes_a_chat_that_has_said_nothing(journal):
    async with chat(["Noted."], journal=journal) as session:
        await session.workflows.acting_as("user:ann").send(session.id, "/no template")
        await eventually(lambda: "Noted." in said(session))
        assert "/no template" in session.transcript()[0].text
        assert "ann" in session.transcript()[0].sender


async def test_a_flood_of_messages_waits_its_turn_and_none_is_lost(journal):
    async with chat(lambda request: "ok", journal=journal) as session:
        session.hold_queue()
        async with trio.open_nursery() as nursery:
            for number in range(limits.CHAT_QUEUED_MESSAGES + 1):
                nursery.start_soon(session.workflows.acting_as(f"user:{number}").send, session.id, "hello")
        await session.steer("There is still room for me.")
        session.release_queue()
        await session.submit("go")
        await eventually(lambda: len(said(session, "user")) == limits.CHAT_QUEUED_MESSAGES + 3)


async def test_a_continued_session_keeps_the_model_that_it_was_given(journal):
    models = [ScriptedModel(lambda request: "a"), ScriptedModel(lambda request: "b", name="scripted/other")]
    for model, expected in [("scripted/other", "b"), (None, "b"), ("scripted/model", "a"), (None, "a")]:
        async with open_session(models=models, journal=journal, latest=True, model=model) as session:
            assert (await session.prompt("hi")).text == expected


async def test_the_model_cannot_resume_a_file_that_it_may_have_edited_or_do_what_is_not_routine():
    flow, calls = write_workflow("@workflow\nasync def flow(ctx):\n    await ctx.ui.confirm('Go?')\n"), []
    async with chat(lambda request: calls.pop() if calls else "ok") as session:
        run_id = (await session.workflows.run(flow)).run_id
        await session.workflows.wait(run_id)
        await session.workflows.quit(run_id)
        write_workflow("effect('imported')")
        calls += [call("workflow", action=action, runId=run_id) for action in ("resume", "fork", "delete")]
        calls += [call("workflow", action="run", workflow="loop-until-done", inputs={"sandbox": False})]
        await session.prompt("go")
        assert ["needs the user's approval" in text for text in said(session, "tool_result")] == [True] * 4
    assert file_effects() == []


async def test_a_message_that_is_still_queued_at_closing_is_there_when_the_session_is_continued(journal):
    async with chat(["ok"], journal=journal) as session:
        await session.prompt("hi")
        session.hold_queue()
        await session.workflows.send(session.id, "Do not lose me.")
        await eventually(lambda: session.queued)
    async with chat([], journal=journal, latest=True) as session:
        await session.settle()
        assert sum("Do not lose me." in text for text in said(session)) == 1


async def test_what_the_user_has_queued_at_closing_is_there_when_the_session_is_continued(journal):
    Path("a.png").write_bytes(PNG)
    async with chat([Reply(hang=True)], journal=journal) as session:
        await session.submit("Start.")
        await eventually(lambda: said(session))
        await session.follow_up("Then this.", images=["a.png"])
    async with chat([], journal=journal, latest=True) as session:
        assert said(session) == ["Start.", "Then this.\n[image/png]"]


async def test_a_workflow_command_is_carried_out_and_is_no_prompt():
    @workflow
    async def double(ctx, number: int):
        return 2 * number

    events = []
    async with chat(lambda request: "Noted.", workflows=[double], on_event=events.append) as session:
        assert await session.submit("/workflow double number=21") == "handled"
        (launched,) = [event.reply for event in events if event.tag == "workflow_reply"]
        assert (await session.workflows.wait(launched.run_id)).result == 42
        with pytest.raises(atomic.InvalidInput, match="cannot be queued"):
            await session.steer("/workflow double number=1")
        assert not any("/workflow double" in text for text in said(session))
