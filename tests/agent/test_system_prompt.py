"""The option `system_prompt`, which replaces Atomic's own instructions."""

from pathlib import Path

import pytest

import atomic
from atomic.testing import ScriptedModel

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
