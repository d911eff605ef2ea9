import json
import re
from pathlib import Path

import pytest

import atomic
from atomic.agent.resources.documents import authoring_guide
from atomic.testing import ScriptedModel, call
from tests.support import file_effects, write_workflow

GUIDE = authoring_guide()


@pytest.mark.parametrize("example", re.findall(r"(?s)```python\n(.*?)```", GUIDE.body), ids=["review", "loop"])
async def test_an_example_passes_a_dry_run(example):
    Path("example.py").write_text(example)
    run = await atomic.run("example.py", dry_run=True, model=ScriptedModel([]))
    assert (run.status, run.error, len(run.nodes) >= 3) == ("completed", None, True)


@pytest.mark.parametrize("approved", [True, False])
async def test_the_chats_agent_reads_it_writes_a_file_and_runs_that_only_with_the_users_leave(approved):
    source = Path(
        write_workflow("effect('imported')\n@workflow\nasync def flow(ctx):\n    await ctx.tool('t', effect, 'ran')")
    ).read_text()
    launch, asked = {"action": "run", "workflow": "workflows/mine.py"}, []
    steps = [call("read", path=str(GUIDE.path)), call("write", path=launch["workflow"], content=source)]
    model = ScriptedModel([*steps, call("workflow", **launch, dryRun=True), call("workflow", **launch), "Ok", "Ok"])

    async def user(question):
        asked.append((file_effects(), "outside the sandbox" in question.message))
        return approved

    options = {"journal": ":memory:", "settings": {"sessionSummary": {"enabled": False}}}
    async with atomic.open_session(model=model, human_input=user, **options) as session:
        assert "skill:write-workflow" in session.commands
        await session.prompt("Automate it.")
        await session.settle()

    read, _, rehearsed = (request.messages[-1].text for request in model.requests[1:4])
    assert str(GUIDE.path) in model.requests[0].system
    assert "# Writing an Atomic workflow" in read
    assert asked == [([], True), (["imported"] * approved, True)]
    assert file_effects() == ["imported", "ran"] * approved
    assert json.loads(rehearsed)["dryRun"] if approved else "did not approve" in rehearsed
