"""The option `system_prompt`, which replaces Atomic's own instructions."""

from pathlib import Path

import pytest

import atomic
from atomic.testing import ScriptedModel
from tests.support import finish

MINIMAL = "You are a minimal assistant."


async def test_a_session_can_replace_atomics_instructions_and_keeps_the_projects(journal):
    Path("AGENTS.md").write_text("Use tabs.")
    model = ScriptedModel(["Hello."])
    async with atomic.open_session(journal=journal, model=model, system_prompt=MINIMAL, system="Be brief.") as session:
        await session.prompt("Hi.")
    system = model.requests[0].system
    assert system.startswith(MINIMAL)
    assert ("You are Atomic" in system, "Use tabs." in system, "Be brief." in system) == (False, True, True)


async def test_an_empty_one_is_refused(journal):
    with pytest.raises(atomic.InvalidInput, match="system_prompt is empty"):
        async with atomic.open_session(journal=journal, model=ScriptedModel([]), system_prompt=" "):
            pass


async def test_a_stage_keeps_its_system_prompt_in_a_later_chat(journal):
    @atomic.workflow
    async def flow(ctx):
        await ctx.task("work", "Go.", system_prompt=MINIMAL)

    model = ScriptedModel(["Done.", "Because."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        await runtime.chat((await finish(runtime, flow)).run_id, "work", "Why?")
    assert [request.system.startswith(MINIMAL) for request in model.requests] == [True, True]
