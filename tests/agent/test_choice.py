import json

import pytest

from atomic.agent.protocol import BudgetSpent, Prompt
from atomic.testing import Failure, ScriptedModel, call, structured
from atomic.values.errors import InvalidInput, StageFailed
from tests.agent.harness import ListHost, ask, opened


def pair(first, second):
    return ScriptedModel(first, name="lab/first"), ScriptedModel(second, name="lab/second")


async def test_auto_routes_once_and_a_resume_keeps_the_choice():
    host = ListHost(allowance=2)
    models = pair([structured({"models": ["lab/second"]})], [call("ls"), "Done."])
    with pytest.raises(BudgetSpent):
        await ask(models, host, model="auto")
    host.allowance = 9

    with pytest.raises(StageFailed, match="rules it out"):
        settings = {"modelRouting": {"excludedModels": ["lab/second"]}}
        await ask(models, host, model="auto", services={"settings": settings})
    assert (await ask(models, host, model="auto")).model == "lab/second"
    assert (len(models[0].requests), host.spent.input) == (1, 300)


async def test_a_fallback_answers_when_the_model_is_limited():
    models = pair([Failure(429, retry_after=86400)], [call("ls"), "Done."])
    assert (await ask(models, fallback_models=["lab/second"])).model == "lab/second"


async def test_a_changed_model_answers_the_next_request_and_lasts_across_a_resume():
    async def switch() -> None:
        await agent.set_model("lab/second")

    host, models = ListHost(), pair([call("switch")], ["One.", "Two."])
    async with opened(models, host, model="lab/first", custom_tools=[switch]) as agent:
        with pytest.raises(InvalidInput):
            await agent.set_model("lab/third")
        assert (await agent.prompt(Prompt("a", "Go"))).model == "lab/second"

    assert (await ask(models, host, model="lab/first")).model == "lab/second"
    edited = ScriptedModel(["Three."], name="lab/edited")
    assert (await ask((*models, edited), host, prompt_id="c", model="lab/edited")).model == "lab/edited"


async def test_the_thinking_level_reaches_the_model_and_is_recorded(home):
    folder = home / ".atomic/agent"
    folder.mkdir(parents=True)
    provider = {"baseUrl": "http://lab.invalid/v1", "models": [{"id": "small", "reasoning": True}]}
    (folder / "models.json").write_text(json.dumps({"providers": {"lab": provider}}))
    host = ListHost()
    async with opened((), host, thinking="low") as agent:
        assert agent.model.effort == "low"
        await agent.set_thinking_level("high")
        with pytest.raises(InvalidInput, match="thinking level"):
            await agent.set_thinking_level("lots")

    async with opened((), host) as agent:
        assert (agent.thinking_level, agent.model.effort) == ("high", "high")
