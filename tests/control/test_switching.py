"""Changing the model of a stage that has begun."""

import pytest

import atomic
from atomic import workflow
from atomic.testing import Reply, ScriptedModel
from atomic.values.errors import WorkflowRunControlError
from tests.support import eventually, resumed


@workflow
async def write(ctx):
    return (await ctx.task("writer", "Write.", model="lab/first")).text


@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_stages_new_model_outlasts_its_process(journal, is_paused):
    first = ScriptedModel([Reply("Hm", hang=True)], name="lab/first")
    models = [first, ScriptedModel(["From the second."], name="lab/second")]
    async with atomic.open_runtime(journal=journal, models=models) as runtime:
        run_id = await runtime.start(write)
        await eventually(lambda: first.requests)
        if is_paused:
            await runtime.pause(run_id, stage_id="writer")
        with pytest.raises(atomic.InvalidInput, match="secnod"):
            await runtime.switch(run_id, "writer", "lab/secnod")
        await runtime.switch(run_id, "writer", "lab/second")
        await runtime.quit(run_id)
        with pytest.raises(WorkflowRunControlError, match="Resume the run first"):
            await runtime.switch(run_id, "writer", "lab/first")
    async with atomic.open_runtime(journal=journal, models=models, workflows=[write]) as runtime:
        assert (await resumed(runtime, await runtime.get_run(run_id))).result == "From the second."
