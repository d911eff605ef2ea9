"""The command that is printed for a question answers that question and no other."""

import shlex

import pytest

from atomic import WorkflowRunControlError, workflow
from tests.support import file_effects, finish, resumed, write_workflow


def test_the_printed_command_sent_twice_does_not_approve_the_next_gate(cli):
    flow = write_workflow("""
        @workflow
        async def deploy(ctx):
            for place in ("staging", "production"):
                if await ctx.ui.confirm("Deploy?"):
                    await ctx.tool("deploy", effect, place)
    """)
    command = shlex.split(cli("run", flow, status=3).stderr.rpartition("Continue with: atomic ")[2])
    cli(*command, status=3)
    assert "no longer open" in cli(*command, status=1).stderr
    assert file_effects() == ["staging"]


async def test_equal_questions_of_a_nested_workflow_each_have_their_own_command(runtime):
    @workflow
    async def child(ctx):
        return await ctx.ui.confirm("Go on?")

    @workflow
    async def parent(ctx):
        return [await ctx.workflow(child) for _ in range(2)]

    first = await finish(runtime, parent)
    question = first.awaiting_input[0].prompt_id
    assert f" --prompt {question}" in first.next_step
    await runtime.quit(first.run_id)
    await runtime.answer(first.run_id, True, prompt_id=question)
    second = await resumed(runtime, first)
    assert second.status == "waiting"
    with pytest.raises(WorkflowRunControlError, match="no longer open"):
        await runtime.answer(first.run_id, True, prompt_id=question)
