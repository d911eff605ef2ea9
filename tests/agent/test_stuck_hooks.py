"""An extension's hook that cannot be cancelled holds up no request, and records nothing late."""

import attrs
import pytest
import trio

import atomic
from atomic import workflow
from atomic.agent.resources.hooks import ExtensionFailed
from atomic.testing import ScriptedModel, call


@attrs.define
class StuckOnce:
    """A hook that ignores cancellation the first time that it is called for one agent."""

    event: str
    in_subagent: bool = False
    began: trio.Event = attrs.Factory(trio.Event)
    released: trio.Event = attrs.Factory(trio.Event)
    ended: trio.Event = attrs.Factory(trio.Event)
    refused: list[str] = attrs.Factory(list)

    def setup(self, extension):
        extension.on(self.event)(self.hook)

    async def hook(self, event, ctx):
        if self.began.is_set() or ("/" in ctx.name) != self.in_subagent:
            return
        self.began.set()
        with trio.CancelScope(shield=True):
            await self.released.wait()
            try:
                ctx.send("A late message.")
            except ExtensionFailed:
                self.refused.append("send")
            try:
                await ctx.confirm("A late question?")
            except ExtensionFailed:
                self.refused.append("confirm")
        self.ended.set()


@workflow
async def flow(ctx):
    await ctx.task("work", "Go.", timeout=60)


@pytest.mark.parametrize(
    ("event", "in_subagent"),
    [("session_start", False), ("tool_call", False), ("tool_result", False), ("tool_call", True)],
)
@pytest.mark.parametrize(("how", "status"), [("pause", "paused"), ("wait", "failed")])
async def test_a_pause_and_a_timeout_go_on_without_a_stuck_hook(event, in_subagent, how, status, mock_clock):
    stuck = StuckOnce(event, in_subagent)
    first = call("subagent", task="Look.", background=True) if in_subagent else call("ls")
    model = ScriptedModel({"work": [first, *["Done."] * 4], "work/*": [call("ls"), "Seen."]})

    async with atomic.open_runtime(journal=":memory:", models=[model], extensions=[stuck.setup]) as runtime:
        run_id = await runtime.start(flow)
        await stuck.began.wait()
        mock_clock.autojump_threshold = 0.05
        try:
            await getattr(runtime, how)(run_id)
            assert (await runtime.status(run_id)).status == status
        finally:
            mock_clock.autojump_threshold = float("inf")
            stuck.released.set()
        await stuck.ended.wait()
        assert stuck.refused == ["send", "confirm"]
        await runtime.resume(run_id)
        assert (await runtime.wait(run_id)).status == "completed"

    assert not any("A late message." in repr(request.messages) for request in model.requests)


async def test_a_pause_ends_a_shielded_dialog_and_the_resume_asks_again():
    asking = trio.Event()

    async def guard(event, ctx):
        with trio.CancelScope(shield=True):
            asking.set()
            assert await ctx.confirm("May it?")

    def setup(extension):
        extension.on("tool_call")(guard)

    model = ScriptedModel([call("ls"), "Done."])
    async with atomic.open_runtime(journal=":memory:", models=[model], extensions=[setup]) as runtime:
        run_id = await runtime.start(flow)
        await asking.wait()
        await runtime.pause(run_id)
        await runtime.resume(run_id)
        await runtime.wait(run_id)
        await runtime.answer(run_id, True)
        assert (await runtime.wait(run_id)).status == "completed"

    assert not model.requests[-1].messages[-1].is_error


async def test_an_async_shutdown_hook_finishes_when_the_whole_runtime_is_cancelled():
    finished = []

    async def clean_up(event, ctx):
        await trio.lowlevel.checkpoint()
        finished.append(ctx.name)

    with trio.CancelScope() as program:

        def setup(extension):
            extension.on("tool_call")(lambda event, ctx: program.cancel())
            extension.on("session_shutdown")(clean_up)

        model = ScriptedModel([call("ls"), "Done."])
        async with atomic.open_runtime(journal=":memory:", models=[model], extensions=[setup]) as runtime:
            await runtime.start(flow)
            await trio.sleep_forever()

    assert finished == ["work"]
