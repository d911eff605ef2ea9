"""A run on another host: its owner has no socket that can be opened from here, and another home folder."""

import os
import re

import pytest
import trio

import atomic
from atomic import workflow
from atomic.testing import Reply, ScriptedModel, call
from tests.postgres.conftest import postgres  # noqa: F401
from tests.support import eventually, mailbox, step_is


@workflow
async def flow(ctx):
    await ctx.task("work", "Go.")
    return (await ctx.receive("paid")).message


@pytest.fixture(params=["sqlite", "postgres"])
def shared(request, journal):
    if request.param == "sqlite":
        return journal
    (server := request.getfixturevalue("postgres")).sql("drop schema if exists atomic cascade")
    return server.url


@pytest.mark.parametrize("replies", [True, False])
async def test_a_stage_on_another_host_is_steered_and_answers_a_question(shared, replies, monkeypatch, home):
    def agent(request):
        said = "\n".join(message.text for message in request.messages)
        version = "v2" if said.count("Use v2.") == 1 else "v1"
        if not (question := re.search(r'replyTo "(\w+)"', said)):
            return Reply(call("find", pattern=f"{len(request.messages)}.txt"), delay=0.02)
        if replies and "Sent to" not in said:
            return call("intercom", action="reply", replyTo=question[1], message=version)
        return "Done." if replies else version

    monkeypatch.setattr("atomic.intercom.asking._NOTICE_SECONDS", 0)  # No notice can come from another host.
    options = {"journal": shared, "models": [ScriptedModel(agent)]}
    async with atomic.open_runtime(**options) as there, atomic.open_runtime(**options) as here:
        there.host.listen()
        os.unlink(there.host.owner.socket)
        async with mailbox(there, "someone", print):  # From now on it keeps to the first home's sessions.
            pass
        monkeypatch.setenv("HOME", str(home / "here"))
        run_id = await there.start(flow)
        await step_is(there, run_id, "work", "running")
        async with mailbox(here, "ann", print) as ann:
            for _ in range(2):
                await ann.send(f"workflow:{run_id}/**", "Use v2.", message_id="one")
            assert (await ann.ask(f"workflow:{run_id}/work", "Which API?", timeout=30)).message == "v2"
            await ann.send(f"workflow:{run_id}/paid", "Invoice 17")
        assert (await there.wait(run_id)).result == "Invoice 17"


async def test_each_user_of_a_journal_has_names_and_mail_of_their_own(shared, monkeypatch, home):
    ours, theirs = [], []
    async with (
        atomic.open_runtime(journal=shared) as first,
        atomic.open_runtime(journal=shared) as second,
        atomic.open_runtime(journal=shared) as stranger,
        mailbox(first, "bot", ours.append),
        mailbox(second, "ann", print) as ann,
    ):
        monkeypatch.setenv("HOME", str(home / "stranger"))
        async with mailbox(stranger, "bot", theirs.append) as their_bot:
            assert [each["name"] for each in (await their_bot.directory())["sessions"]] == ["bot"]
            with pytest.raises(atomic.AtomicError, match="No session is named 'ann'"):
                await their_bot.send("ann", "Hello.")
            await stranger.send("group:default", "Theirs.")
            await ann.send("bot", "Ours.")
            await eventually(lambda: ours and theirs)
    assert [each.text for each in ours + theirs] == ["Ours.", "Theirs."]


async def test_a_message_arrives_although_its_sender_is_cancelled_during_the_commit(shared):
    got = []
    async with atomic.open_runtime(journal=shared) as runtime, mailbox(runtime, "ann", got.append) as ann:
        for count in (1, 2, 3):  # The first may be found by the look that follows the mailbox's opening.
            with trio.CancelScope() as sending:
                sending.cancel()
                await ann.send("ann", "Hello.")
            await eventually(lambda count=count: len(got) == count)
