"""What the app is told by its subscriptions."""

import trio

import atomic
from atomic.testing import Reply, ScriptedModel


@atomic.workflow
async def talk(ctx):
    await ctx.task("speaker", "Speak.")
    await ctx.ui.confirm("Done?")


async def test_one_who_attaches_in_mid_answer_gets_each_piece_once_from_any_runtime(journal):
    model = ScriptedModel([Reply("Half an answer", chunk=5, hang=(release := trio.Event()))])
    async with (
        atomic.open_runtime(journal=journal, models=[model]) as owner,
        atomic.open_runtime(journal=journal) as other,
    ):
        run_id = await owner.start(talk)
        async with owner.stream(run_id) as items:
            async for item in items:
                if item.event.get("text", "").endswith("swer"):
                    break
        async with other.stream(run_id, "speaker") as items:
            assert [entry["text"] for entry in (await items.receive()).event["entries"]] == ["Speak."]
            text = ""
            async for item in items:
                text += item.event["text"] if item.event["type"] == "delta" else ""
                if text == "Half an answer":
                    release.set()
                if item.event["type"] == "agent_end":
                    break
        assert text == "Half an answer"


async def test_observe_follows_a_run_from_one_owner_to_the_next(journal):
    async def until(status, owned):
        async for frame in frames:
            if frame.runs[0].status == status and bool(frame.runs[0].owner_pid) == owned:
                return frame.runs[0]

    async with (
        atomic.open_runtime(journal=journal, models=[ScriptedModel(["Said."])]) as first,
        atomic.open_runtime(journal=journal, workflows=[talk]) as second,
        atomic.open_runtime(journal=journal) as watcher,
    ):
        run_id = await first.start(talk)
        async with watcher.observe(run_id) as frames:
            await until("waiting", True)
            await first.quit(run_id)
            await until("paused", False)
            await second.resume(run_id)
            await until("waiting", True)
            await second.answer(run_id, True)
            assert not (await until("completed", False)).awaiting_input
