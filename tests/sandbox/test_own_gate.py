"""The sandbox against the real command line."""

import json

import pytest
import trio

from atomic.sandbox.confinement import mechanism
from tests.agent.tools.coding_support import tools_in

WORKFLOW = """
from atomic import Context, workflow

@workflow
async def deploy(ctx: Context) -> bool:
    return await ctx.ui.confirm("Deploy?")
"""


@pytest.mark.skipif(mechanism() is None, reason="Needs a sandbox.")
async def test_an_agent_cannot_answer_a_gate_that_its_user_can(processes, project):
    (project / "deploy.py").write_text(WORKFLOW)
    with trio.fail_after(60):
        run_id = json.loads((await processes.run("atomic run deploy.py --json")).stdout)["runId"]
        async with tools_in(project) as tools:
            assert "journal" in await tools.error("bash", command=f"atomic answer {run_id} yes")
        assert json.loads((await processes.run(f"atomic status {run_id} --json")).stdout)["awaitingInput"]
        assert (await processes.run(f"atomic answer {run_id} yes")).exit_code == 0
