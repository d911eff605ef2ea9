import functools
import json
import threading
from pathlib import Path
from typing import Annotated, Literal

import attrs
import jsonschema
import pytest
import trio

from atomic import aio
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.values.errors import InvalidInput


@attrs.frozen
class Stop:
    city: str


def book(stops: list[Stop], seat_count: Annotated[int, "How many."] = 1, cabin: Literal["a", "b"] | None = None):
    """Book a trip."""
    return {"first": stops[0], "seats": seat_count, "ticket": Path("t.pdf")}


async def test_a_typed_function_describes_itself_and_returns_json():
    tool = function_tool(book, camel_case=True)
    arguments = {"stops": [{"city": "Oslo"}], "seatCount": 2}
    jsonschema.validate(arguments, tool.spec.parameters)
    assert (tool.spec.name, tool.spec.description, tool.spec.parameters["required"]) == (
        "book",
        "Book a trip.",
        ["stops"],
    )
    assert tool.spec.parameters["properties"]["seatCount"] == {
        "type": "integer",
        "description": "How many.",
        "default": 1,
    }
    output = await tool(Call("1", arguments))
    assert json.loads(output.content[0].text) == {"first": {"city": "Oslo"}, "seats": 2, "ticket": "t.pdf"}


async def test_every_wrong_argument_is_named_at_once():
    with pytest.raises(ToolError) as caught:
        await function_tool(book)(Call("1", {"seat_count": "2", "cabins": "a"}))
    for part in ("stops: is required", "seat_count: expected an integer", "Did you mean 'cabin'?"):
        assert part in str(caught.value)


async def test_the_model_cannot_override_what_a_partial_binds():
    async def query(call: Call, sql: "str", user: str):
        return Output.of(f"{call.id} {sql} {user}")

    tool = function_tool(functools.partial(query, user="guest"))
    assert await tool(Call("7", {"sql": "q"})) == Output.of("7 q guest")
    with pytest.raises(ToolError, match="no parameter 'user'"):
        await tool(Call("7", {"sql": "q", "user": "root"}))


async def test_a_sync_tool_reports_progress_on_the_loop_and_can_be_abandoned():
    release, threads = threading.Event(), []

    def slow(call: Call):
        call.progress("working")
        release.wait()

    def progress(_text):
        threads.append(threading.current_thread())
        scope.cancel()

    with trio.CancelScope() as scope:
        await function_tool(slow)(Call("1", {}, progress))
    release.set()
    assert scope.cancelled_caught
    assert threads == [threading.current_thread()]


async def test_an_asyncio_tool_reports_progress_on_the_loop_too():
    threads = []

    @aio.tool
    async def working(call: Call):
        call.progress("working")

    await function_tool(working)(Call("1", {}, lambda _text: threads.append(threading.current_thread())))
    assert threads == [threading.current_thread()]


async def test_progress_that_is_no_text_fails_the_call_and_not_the_runtime():
    def counting(call: Call):
        call.progress(1)

    with pytest.raises(InvalidInput, match="progress"):
        await function_tool(counting)(Call("1", {}, str.strip))


@pytest.mark.parametrize(("fn", "name", "cause"), [(lambda: 1, None, "cannot be named"), (lambda *a: 1, "f", r"\*a")])
def test_a_function_that_cannot_be_a_tool_is_refused(fn, name, cause):
    with pytest.raises(InvalidInput, match=cause):
        function_tool(fn, name=name)


def test_two_parameters_may_hold_different_classes_of_one_name():
    bus_stop = attrs.make_class("Stop", {"number": attrs.field(type=int)})

    def compare(by_air: list[Stop], by_bus: list[bus_stop]): ...

    schema = function_tool(compare).spec.parameters
    jsonschema.validate({"by_air": [{"city": "Oslo"}], "by_bus": [{"number": 7}]}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"by_air": [{"number": 7}], "by_bus": []}, schema)
