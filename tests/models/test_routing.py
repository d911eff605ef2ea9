import contextlib
import json
from types import SimpleNamespace

import pytest

from atomic.agent.protocol import BudgetSpent
from atomic.models.protocol import RouterChoice
from atomic.models.routing import choose, revalidate
from atomic.testing import Failure, ScriptedModel, structured
from atomic.values.errors import Blocked, StageFailed
from atomic.values.records import from_json, to_json
from tests.models.support import catalog, write_models


def routed(*replies, **routing):
    listed = [{"id": "big", "reasoning": True, "cost": {"input": 5, "output": 25}}, "small", "spare"]
    write_models(lab={"baseUrl": "http://127.0.0.1:1/v1", "apiKey": "dummy-lab-key", "models": listed})
    router = ScriptedModel(replies)
    return catalog({"modelRouting": routing}, models=[router]), router


def ranking(*names):
    return structured({"models": names})


async def test_the_ranking_is_recorded_and_tried_before_fallbacks_and_the_default():
    models, router = routed(ranking("lab/big:high", "lab/big", "lab/small"))
    selection = await choose(models, "review", "Check dummy-lab-key")
    assert (selection.ranked, selection.warning) == (("lab/big:high", "lab/small"), None)
    assert len(selection.candidates) == 4 and selection.usage.cost > 0
    asked = json.loads(router.requests[0].messages[0].text)
    assert (asked["stage"], asked["task"]) == ("review", "Check [redacted]")
    assert asked["models"][1]["dollarsPerMillionTokens"] == {"input": 5, "output": 25}
    chain = revalidate(models, from_json(to_json(selection), RouterChoice), ["lab/spare"])
    assert [link.model.name for link in chain.links] == ["lab/big", "lab/small", "lab/spare", "scripted/model"]
    assert chain.effort == "high"


async def test_a_bad_answer_is_corrected_up_to_three_times():
    models, router = routed("Hmm", ranking("lab/none"), ranking("lab/small:high"), ranking("lab/small"))
    assert (await choose(models, "s", "p")).ranked == ("lab/small",)
    assert "'lab/none' is not one" in router.requests[2].messages[-1].text


@pytest.mark.parametrize("replies", [["Hmm"] * 4, [Failure(400)], [Failure(402)]])
async def test_failed_routing_uses_the_default_with_a_warning_only_if_that_is_eligible(replies):
    selection = await choose(routed(*replies)[0], "s", "p")
    assert selection.ranked == ("scripted/model",)
    assert "Routing failed" in selection.warning
    with pytest.raises(StageFailed, match="rules out the default"):
        await choose(routed(*replies, allowedModels=["lab/*"])[0], "s", "p")


async def test_one_candidate_needs_no_router_and_none_is_an_error():
    assert (await choose(routed(allowedModels=["*/big"])[0], "s", "p")).ranked == ("lab/big",)
    with pytest.raises(StageFailed, match="modelRouting"):
        await choose(routed(minContextWindow=10**9)[0], "s", "p")
    write_models()
    with pytest.raises(Blocked, match="No model is configured"):
        await choose(catalog(), "s", "p")


async def test_a_cost_cap_rules_out_dearer_models_and_those_with_no_price():
    assert (await choose(routed(maxInputCost=5, maxOutputCost=25)[0], "s", "p")).candidates == ("lab/big",)
    with pytest.raises(StageFailed, match="modelRouting"):
        await choose(routed(maxOutputCost=24.9)[0], "s", "p")


async def test_only_allowed_efforts_are_offered_and_used_by_fallbacks_too():
    models, router = routed(ranking("lab/big:high"), ranking("lab/small"), allowedEfforts=["minimal", "low"])
    selection = await choose(models, "s", "p")
    assert json.loads(router.requests[0].messages[0].text)["models"][1]["efforts"] == ["low"]
    chain = revalidate(models, selection, ["lab/big:high"])
    assert [(link.model.name, link.effort) for link in chain.links[:2]] == [("lab/small", None), ("lab/big", "low")]


async def test_a_budget_is_asked_before_the_router_is():
    async def refuse(_):
        raise BudgetSpent

    models, router = routed()
    account = SimpleNamespace(admit=refuse, track_request=contextlib.nullcontext)
    account.reserve = lambda *_: contextlib.nullcontext()
    with pytest.raises(BudgetSpent):
        await choose(models, "s", "p", account=account)
    assert router.requests == []


@pytest.mark.parametrize(
    ("chosen", "error"), [("lab/big", StageFailed), ("lab/gone", StageFailed), ("openai/gpt-6-luna", Blocked)]
)
def test_a_choice_that_is_no_longer_eligible_is_not_replaced(chosen, error):
    with pytest.raises(error, match=chosen):
        revalidate(routed(excludedModels=["lab/big"])[0], RouterChoice((chosen, "lab/small"), ()))


async def test_a_ranking_that_is_sent_as_json_text_needs_no_correction():
    models, _ = routed(structured({"models": '["lab/small"]'}))
    assert (await choose(models, "s", "p")).ranked == ("lab/small",)
