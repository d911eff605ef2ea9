import dataclasses
import json
from typing import Literal, TypedDict

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.agent.collector import TranscriptCollector
from atomic.agent.conversation import Conversation, transcript
from atomic.agent.entries import CallHeld, Delegated, InputEntry, Moved, decode, encode
from atomic.agent.protocol import Incoming, Prompt
from atomic.agent.schemas import schema_json, typed_value
from atomic.agent.tools.protocol import Call
from atomic.testing import Reply, ScriptedModel, call
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Text, ToolResult
from atomic.values.records import to_json
from tests.agent.harness import ListHost, ask, interrupt, opened

texts = st.text(max_size=20)
entries = st.one_of(
    st.builds(InputEntry, texts, texts),
    st.builds(AssistantMessage, st.tuples(st.builds(Text, texts))),
    st.builds(ToolResult, texts, texts, st.tuples(st.builds(Text, texts)), st.booleans()),
    st.builds(CallHeld, texts),
    st.builds(Delegated, texts, st.builds(InputEntry, texts)),
    st.builds(Moved, st.none() | st.integers(0, 30)),
)


@given(st.lists(entries, max_size=20))
def test_a_conversation_read_back_is_the_one_that_was_written(written):
    live, history = Conversation(), []
    for entry in written:
        if not (isinstance(entry, Moved) and (entry.to or 0) >= len(history)):
            history.append(live.add(entry))

    assert Conversation(history).entries == live.entries
    assert vars(Conversation(history).branch) == vars(live.branch)


@pytest.mark.parametrize("stored", [b'{"type": "mystery"}', b"[]", b"{", encode(Moved(0))])
def test_a_damaged_history_is_refused(stored):
    with pytest.raises(InvalidInput, match="conversation"):
        Conversation([stored])


def test_an_entry_leaves_out_its_defaults():
    assert json.loads(encode(InputEntry("Hi", "p"))) == {"type": "input", "text": "Hi", "id": "p"}
    assert decode(encode(InputEntry("Hi", "p"))) == InputEntry("Hi", "p")


async def test_navigating_branches_the_conversation_and_loses_nothing():
    host, model = ListHost(), ScriptedModel(["One.", "Two.", "Other."])
    async with opened(model, host) as agent:
        await agent.prompt(Prompt("a", "First"))
        await agent.prompt(Prompt("b", "Second"))
        assert await agent.navigate(2) == "Second"
        await agent.prompt(Prompt("c", "Instead"))
        assert [message.text for message in model.requests[2].messages] == ["First", "One.", "Instead"]
        assert await agent.navigate(3) is None

    assert [row.text for row in transcript(host.history)] == ["First", "One.", "Second", "Two."]


async def test_navigating_is_refused_during_a_prompt():
    async def jump() -> None:
        await agent.navigate(0)

    model = ScriptedModel([call("jump"), "Done."])
    async with opened(model, custom_tools=[jump]) as agent:
        await agent.prompt(Prompt("a", "Go"))
    assert "is answering a prompt" in model.requests[1].messages[-1].text


async def test_an_answered_prompt_goes_on_with_what_has_been_queued_since():
    async with opened(ScriptedModel(["One.", "Noted.", "Two."])) as agent:
        await agent.prompt(Prompt("a", "Go"))
        agent.deliver(Incoming("m", "More"))
        assert (await agent.prompt(Prompt("a", "Go"))).text == "Two."


async def test_the_collector_holds_each_part_once(autojump_clock):
    async def count(to: int, call: Call) -> str:
        call.progress("1")
        return "1 2"

    host, collector, seen = ListHost(), TranscriptCollector(), []
    script = [Reply("Lost", die=True), Reply(["Counting.", call("count", to=2)], thinking="Hm.", chunk=3), "Done."]
    await ask(script, host, custom_tools=[count])
    for event in host.events:
        json.dumps(to_json(event))
        collector.apply(event)
        seen += collector.parts()[-1:]

    thinking, text, called, last = to_json(collector.parts())
    assert (thinking["thinking"], text["text"], last["text"]) == ("Hm.", "Counting.", "Done.")
    assert (called["arguments"], called["result"]["content"], called["result"]["isPartial"]) == (
        {"to": 2},
        "1 2",
        False,
    )
    assert Text("Cou") in seen
    assert any(getattr(part, "result", None) and part.result.is_partial for part in seen)


async def test_the_collector_marks_an_aborted_call():
    host, collector = ListHost(), TranscriptCollector()
    await interrupt(
        lambda: ask([call("ask_user_question", questions=[{"question": "?"}])], host), lambda: host.questions
    )
    for event in host.events:
        collector.apply(event)
    assert collector.parts()[0].result.is_error


@attrs.frozen
class AsAttrs:
    n: int


@dataclasses.dataclass
class AsDataclass:
    n: int


class AsDict(TypedDict):
    n: int


class AsModel(pydantic.BaseModel):
    n: int


AS_JSON = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize("schema", [AsAttrs, AsDataclass, AsDict, AsModel, AS_JSON])
def test_every_kind_of_schema_types_and_checks_a_value(schema):
    assert schema_json(schema)["properties"]["n"]["type"] == "integer"
    assert typed_value(schema, {"n": 1}) == ({"n": 1} if schema is AS_JSON else schema(n=1))
    with pytest.raises(InvalidInput, match="result"):
        typed_value(schema, {"n": "many"})


def test_other_types_are_schemas_too():
    assert typed_value(tuple[Literal["a"], ...], ["a"]) == ("a",)


@pytest.mark.parametrize("schema", [{"type": "thing"}, "Review", 3, AsAttrs(1), open])
def test_what_is_no_schema_is_refused(schema):
    with pytest.raises(InvalidInput, match=r"(?i)schema"):
        schema_json(schema)


def test_a_reference_outside_the_schema_is_not_followed():
    with pytest.raises(InvalidInput, match="must point inside"):
        typed_value({"$ref": "other.json"}, {})
