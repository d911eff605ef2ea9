"""Commands and subagents belong to the block in which their agent is open."""

from pathlib import Path

import pytest
import trio

from atomic.agent.backends import open_agent
from atomic.agent.protocol import AgentOptions, Prompt
from atomic.testing import ScriptedModel
from atomic.testing.model import Reply, call
from tests.agent.harness import ListHost, opened, running, until


async def test_cancelling_an_agents_block_ends_its_commands_and_subagents_and_none_ran_in_the_runtimes_nursery():
    def script(request):
        if request.label != "work":
            return Reply("Half", hang=True)
        if len(request.messages) == 1:
            return Reply(
                [call("bash", command="sleep 600", background=True), call("subagent", task="Look.", background=True)]
            )
        return "Started."

    options = AgentOptions(name="work", cwd=Path.cwd(), wait_for_subagents=False)
    async with running(ScriptedModel(script)) as services:
        with trio.CancelScope() as scope:
            async with open_agent(options, [], ListHost(), services) as agent:
                await agent.prompt(Prompt("p1", "Go."))
                [command] = agent.tasks.list()
                await until(command.started.is_set)
                assert (command.status, len(agent.subagents.running)) == ("running", 1)
                assert not services.nursery.child_tasks
                scope.cancel()
                await trio.sleep_forever()
        assert (command.status, agent.subagents.running) == ("cancelled", [])


async def test_an_error_leaves_an_agents_block_as_it_is():
    cause = OSError("The disk is full.")
    with pytest.raises(ValueError, match="Mine") as raised:
        async with opened(ScriptedModel(["Done."])):
            raise ValueError("Mine.") from cause
    assert raised.value.__cause__ is cause
