"""Taking a stage's messages back, and reaching its background tasks."""

import pytest
import trio

import atomic
from atomic.testing import Reply, ScriptedModel, call
from atomic.values.errors import InvalidInput


@atomic.workflow
async def talk(ctx):
    return (await ctx.task("speaker", "Speak.")).text


async def until(runtime, run_id, kind):
    async with runtime.stream(run_id) as items:
        async for item in items:
            if item.event["type"] == kind and item.event.get("kind") != "tool_call":
                return


@pytest.mark.parametrize("meanwhile", [None, "pause", "quit"])
async def test_a_withdrawn_message_is_never_read_even_after_a_resume(journal, meanwhile):
    release = trio.Event()
    model = ScriptedModel(lambda _request: Reply("Said.", hang=release))
    async with (
        atomic.open_runtime(journal=journal, models=[model]) as runtime,
        atomic.open_runtime(journal=journal) as other,
    ):
        run_id, user = await runtime.start(talk), other.acting_as("user:ada")
        await until(runtime, run_id, "delta")
        await user.steer(run_id, "speaker", "first")
        await runtime.steer(run_id, "speaker", "a program's")
        await user.steer(run_id, "speaker", "second", follow_up=True)
        if meanwhile:
            await getattr(runtime, meanwhile)(run_id)
        assert await user.withdraw(run_id, "speaker") == ["first", "second"]
        assert await user.withdraw(run_id, "speaker") == []
        await runtime.quit(run_id)
        release.set()
        await runtime.resume(run_id)
        assert (await runtime.wait(run_id)).status == "completed"
        entries = (await runtime.transcript(run_id, "speaker")).entries
    assert [each["text"] for each in entries if each["role"] == "user"] == ["Speak.", "a program's"]


async def test_a_message_that_was_read_is_not_given_back(journal):
    release = trio.Event()
    model = ScriptedModel([Reply("One.", hang=release), Reply("Two.", hang=True)])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        await until(runtime, run_id := await runtime.start(talk), "delta")
        await runtime.steer(run_id, "speaker", "read")
        release.set()
        async with runtime.stream(run_id) as items:
            while (await items.receive()).event.get("text") != "Two.":
                pass
        await runtime.steer(run_id, "speaker", "unread")
        assert await runtime.withdraw(run_id, "speaker") == ["unread"]


async def test_another_process_lists_and_cancels_a_live_stages_task(journal):
    model = ScriptedModel([call("bash", command="cat", background=True), Reply("Started.", hang=True)])
    async with (
        atomic.open_runtime(journal=journal, models=[model]) as runtime,
        atomic.open_runtime(journal=journal) as other,
    ):
        await until(runtime, run_id := await runtime.start(talk), "delta")
        assert [(each["text"], each["running"]) for each in await other.tasks(run_id, "speaker")] == [("cat", True)]
        with pytest.raises(InvalidInput, match="Either"):
            await other.task(run_id, "speaker", "task-1")
        with pytest.raises(InvalidInput, match="no task 'task-9'"):
            await other.task(run_id, "speaker", "task-9", cancel=True)
        assert await other.task(run_id, "speaker", "task-1", cancel=True) == "task-1 was cancelled."
        await runtime.quit(run_id)
        assert await other.tasks(run_id, "speaker") == []
