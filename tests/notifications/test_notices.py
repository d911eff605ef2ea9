import json
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.notifications import sender
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.environment import AgentEnvironment
from atomic.values.settings import Settings, agent_dir, set_trusted, write_config
from atomic.web.server import open_web
from tests.notifications.test_journal import SETTINGS, ship
from tests.support import finish, until, write_workflow

PING = """#!/bin/sh
[ -e up ] && exec cat >> notices
[ -e down ] && echo "No route." >&2 && exit 3
touch tried
sleep 100
"""
APPEND = {"command": ["sh", "-c", "cat >> notices"]}


def notices(name="notices"):
    text = Path(name).read_text() if Path(name).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


async def test_a_command_is_told_what_needs_a_person_and_how_to_answer(journal, cli):
    @workflow
    async def ends(ctx, how: str):
        if how == "blocked":
            ctx.exit("blocked", reason="No way on.")
        assert how == "completed"

    async with atomic.open_runtime(journal=journal, settings={"notify": [APPEND]}) as runtime:
        run = await finish(runtime, ship)
        for how in ("completed", "failed", "blocked"):
            await finish(runtime, ends, {"how": how})
    question, *others = notices()
    assert [each["kind"] for each in others] == ["failed", "blocked"]
    assert question.keys() == {"id", "kind", "runId", "workflow", "message", "link"}
    assert (question["runId"], question["workflow"], question["link"]) == (run.run_id, "ship", None)
    assert f"atomic answer {run.run_id[:8]} yes --prompt {run.awaiting_input[0].prompt_id}" in question["message"]


async def test_a_link_starts_with_the_public_address_or_else_with_a_running_server_s(journal):
    limited = {"command": ["sh", "-c", "cat >> limited"], "answer": False}

    async def links(**settings):
        async with atomic.open_runtime(journal=journal, settings={"notify": [APPEND, limited], **settings}) as runtime:
            await finish(runtime, ship)
        return notices()[-1]["link"], notices("limited")[-1]["link"]

    async with atomic.open_runtime(journal=journal) as server, open_web(server) as site:
        signed, unsigned = await links()
        assert signed.startswith(site.url) and unsigned.startswith(site.url)
        assert (await links(serve={"publicUrl": "https://a.example/"}))[0].startswith("https://a.example/")
    assert await links() == (None, None)


async def test_a_notice_holds_no_secret_and_no_file_content(journal, receiver, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "dummy-71be04c9d2")
    Path("private.txt").write_text("the file's content")
    Path(".env").write_text("API_TOKEN=dummy-5a0c13e7f4")

    @workflow
    async def asks(ctx):
        await ctx.ui.editor(
            "Use dummy-71be04c9d2 or dummy-5a0c13e7f4?\nthe file's content", initial="the file's content"
        )

    @workflow
    async def fails(ctx):
        await ctx.shell("show", "cat private.txt >&2; false")

    async with atomic.open_runtime(journal=journal, settings=SETTINGS) as runtime:
        await finish(runtime, asks)
        assert "content" in (await finish(runtime, fails)).error.message
        question, failure = await receiver.got(2)
    assert "Use [redacted] or [redacted]?" in question and "has failed" in failure
    assert "content" not in json.dumps(receiver.attempts)
    assert "PING" in AgentEnvironment.with_secrets().withheld


async def test_a_thousand_gates_send_a_summary(journal, receiver, monkeypatch):
    monkeypatch.setattr(sender, "_LOOK_SECONDS", 100)  # So that the count does not depend on this machine's speed.

    @workflow
    async def many(ctx):
        await ctx.map(lambda number: ctx.ui.confirm(f"Row {number}?"), range(1000), concurrency=1000)

    async with atomic.open_runtime(journal=journal, settings=SETTINGS) as runtime:
        await finish(runtime, many)
    assert receiver.taken == ["many: 1,000 new questions.\nSee: atomic status"]


async def test_gates_that_open_slowly_are_summed_up_after_a_burst(journal, receiver):
    async with atomic.open_runtime(journal=journal, settings=SETTINGS) as runtime:
        for count in range(1, 11):
            await finish(runtime, ship)
            await receiver.got(count)
        for _ in range(3):
            await finish(runtime, ship)
    assert len(receiver.taken) == 11 and "3 new questions" in receiver.taken[-1]


async def test_nobody_is_told_of_a_dry_run_a_test_or_an_untrusted_project_s_run(journal, receiver, atomic_harness):
    write_config(Path(".atomic/settings.json"), {"notify": [APPEND]})
    write_config(agent_dir() / "settings.json", {"notify": [{"url": "$PING", "on": ["completed"]}]})

    @workflow
    async def done(ctx):
        await ctx.ui.confirm("Sure?")

    await atomic.run(done, dry_run=True)
    await trio.to_thread.run_sync(lambda: atomic_harness.run(done, answers={"*": True}))
    await atomic.run(done, journal=journal)
    assert not receiver.attempts and not notices()
    set_trusted(Path.cwd(), True)
    await atomic.run(done, journal=journal)
    assert len(notices()) == 1


@pytest.mark.parametrize(
    ("entry", "words"),
    [({}, "either"), ({"url": "topic"}, "such as"), ({"url": "$PING", "on": ["done"]}, "done"), ({"uri": "x"}, "uri")],
)
async def test_a_wrong_notifier_is_reported_and_stops_no_run(journal, entry, words):
    problems = []
    options = {"settings": {"notify": [entry]}, "on_diagnostic": lambda _, text: problems.append(text)}
    assert (await atomic.run(ship, journal=journal, **options)).status == "waiting"
    assert words in problems[0]


def test_agents_cannot_rewrite_a_notifier_s_program():
    for name in ("ping", "ping.py", "other.py"):
        Path(name).touch()
    settings = Settings.load(Path.cwd(), {"notify": [{"command": ["./ping"]}, {"command": ["python", "ping.py"]}]})
    policy = Sandbox(settings, Path.cwd()).policy
    assert [policy.access(Path.cwd() / name) for name in ("ping", "ping.py", "other.py")] == ["read", "read", "write"]


def test_a_kill_loses_no_notice_and_doctor_shows_a_failing_receiver(cli):
    Path("ping").write_text(PING)
    Path("ping").chmod(0o755)
    write_config(Path(".atomic/settings.json"), {"notify": [{"command": ["./ping"]}]})
    set_trusted(Path.cwd(), True)
    flow = write_workflow("@workflow\nasync def ship(ctx):\n    await ctx.ui.confirm('Ship it?')\n")
    run = cli.start("run", flow)
    until(Path("tried").exists)
    run.kill()
    run.wait()

    Path("down").touch()
    worker = cli.start("worker")
    assert any("No route." in line for line in worker.stderr)
    (finding,) = [each for each in cli.json("doctor", status=1) if each["check"] == "notify"]
    assert finding["status"] == "error" and "No route." in finding["message"]
    Path("up").touch()
    assert [each["kind"] for each in until(notices)] == ["question"]
