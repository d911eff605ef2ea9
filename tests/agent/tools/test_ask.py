import pytest
import trio

from atomic.agent.protocol import Incoming, Prompt
from atomic.agent.tools.ask import READY, Item, Option, read_replies
from atomic.testing import ScriptedModel, call, structured
from atomic.values.errors import InvalidInput
from atomic.values.messages import ToolCall
from tests.agent.harness import ListHost, ask, interrupt, opened, results, until

WHICH = call("ask_user_question", questions=[{"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}])
COLOURS = [Option("Red"), Option("Blue")]


async def test_a_question_survives_a_resume_under_the_same_key():
    host = ListHost()
    await interrupt(lambda: ask([WHICH], host), lambda: host.questions)
    host.replies = ["blue"]
    model = ScriptedModel(["Blue it is."])
    await ask(model, host, readiness_gate=False)

    assert host.questions[0] == host.questions[1]
    assert (host.questions[0][1].kind, host.questions[0][1].choices) == ("questionnaire", ("Red", "Blue"))
    assert results(model.requests[0])[0].text == "Question: Which?\nAnswer: Blue"


async def test_two_questions_with_one_call_id_get_their_own_answers():
    same = ToolCall("call_0", WHICH.name, WHICH.arguments)
    model = ScriptedModel([same, same, "Done."])
    await ask(model, ListHost(replies=["Red", "Blue"]), readiness_gate=False)
    assert [result.details["answers"][0]["answer"] for result in results(model.requests[2])] == ["Red", "Blue"]


async def test_an_answer_that_does_not_fit_is_asked_for_again():
    host = ListHost(replies=[["Red", "Blue"], "Red"])
    await ask([WHICH, "Done."], host, readiness_gate=False)
    assert "takes one of its options" in host.questions[1][1].message


@pytest.mark.parametrize(
    "given",
    [
        ["Green", ["red", "Blue"]],
        {"answers": [{"questionIndex": 1, "selected": ["Red", "Blue"]}, {"questionIndex": 0, "answer": "Green"}]},
    ],
)
def test_answers_are_read_in_either_form(given):
    replies = read_replies([Item("One?", COLOURS), Item("Many?", COLOURS, multiSelect=True)], given)
    assert [(reply.kind, reply.answer) for reply in replies] == [("custom", "Green"), ("multi", ("Red", "Blue"))]


@pytest.mark.parametrize("given", ["Red", ["Red"], ["Red", " "], [{"questionIndex": 1}] * 2, ["Red", ["Pink"]], {}])
def test_an_incomplete_answer_is_refused(given):
    with pytest.raises(InvalidInput):
        read_replies([Item("One?", COLOURS), Item("Two?", COLOURS)], given)


async def test_a_stage_that_asked_ends_only_when_the_person_is_ready():
    host = ListHost(replies=["Red", "Darker, please.", {"cancelled": True}, "Add a border.", READY])
    model = ScriptedModel([WHICH, "Red.", "Noted.", "Dark red.", "Noted.", "Bordered."])

    assert (await ask(model, host)).text == "Bordered."
    assert [request.messages[-1].text for request in model.requests[2::2]] == ["Darker, please.", "Add a border."]
    assert host.questions[-1][1].details["kind"] == "readiness_gate"
    assert (await ask([], host)).text == "Bordered."


async def test_a_message_reaches_a_stage_that_waits_at_the_gate():
    host, model = ListHost(replies=["Red"]), ScriptedModel([WHICH, "Red.", "Noted.", "Changed."])
    async with opened(model, host) as agent, trio.open_nursery() as nursery:
        nursery.start_soon(agent.prompt, Prompt("p", "Go"))
        await until(lambda: len(host.questions) == 2)
        host.replies.append(True)
        agent.deliver(Incoming("m", "Change it."))
    assert model.requests[2].messages[-1].text == "Change it."


async def test_a_structured_result_opens_no_gate():
    host = ListHost(replies=["Red"])
    await ask([WHICH, structured({"a": 1})], host, schema=dict[str, int])
    assert len(host.questions) == 1
