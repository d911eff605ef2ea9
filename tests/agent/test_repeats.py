import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atomic
from atomic import open_session, workflow
from atomic.agent.repeats import WARNING
from atomic.testing import ScriptedModel, call
from atomic.values.errors import Blocked
from atomic.values.messages import ToolCall
from tests.agent.harness import ask, assert_valid
from tests.support import finish, resumed

MISSING = call("read", path="missing.txt")


def look(place: int) -> str:
    """Looks somewhere."""
    return "Nothing."


def warned(model):
    """The numbers of the requests that end with the warning."""
    return [number for number, request in enumerate(model.requests, 1) if WARNING in request.messages[-1].text]


@workflow
async def one_stage(ctx):
    return (await ctx.task("work", "Do it.")).text


async def test_a_run_blocks_at_the_tenth_equal_call_and_can_be_resumed(journal):
    model = ScriptedModel([*[MISSING] * 12, "Done."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, one_stage)
        assert (run.status, run.error.code, len(model.requests), warned(model)) == ("blocked", "repeating", 10, [4])
        assert "missing.txt" in run.error.message
        assert (await resumed(runtime, run)).result == "Done."

    assert "kept repeating" in model.requests[10].messages[-1].text
    for request in model.requests:
        assert_valid(request)


async def test_a_model_that_heeds_the_warning_finishes():
    model = ScriptedModel(lambda request: "It is not there." if WARNING in request.messages[-1].text else MISSING)
    assert (await ask(model)).text == "It is not there."


@settings(max_examples=8, derandomize=True, deadline=None)
@given(length=st.integers(1, 6), lead=st.integers(0, 4))
async def test_a_cycle_is_warned_of_and_then_stopped(length, lead):
    places = itertools.chain(range(-lead, 0), itertools.cycle(range(length)))
    model = ScriptedModel(lambda _request: call("look", place=next(places)))
    with pytest.raises(Blocked):
        await ask(model, custom_tools=[look], tools=[])

    assert len(warned(model)) == 1
    assert len(model.requests) - lead <= max(length + 9, 4 * length)


async def test_spacing_and_the_order_of_arguments_do_not_hide_a_repeat():
    spaces = itertools.count()
    forms = itertools.cycle(['{"path": "x", "limit": 1}', '{"limit":1,"path":"x"}'])
    model = ScriptedModel(lambda _request: ToolCall("", "read", next(forms) + " " * next(spaces)))
    with pytest.raises(Blocked):
        await ask(model)
    assert len(model.requests) == 10


async def test_the_new_file_for_each_long_output_does_not_hide_a_repeat():
    model = ScriptedModel([call("bash", command="seq 3000; false")] * 10)
    with pytest.raises(Blocked):
        await ask(model, sandbox=False)
    assert "All of it is in" in model.requests[1].messages[-1].text


async def test_new_results_new_calls_and_a_second_reading_are_no_repeats():
    numbers = itertools.count()

    def count() -> int:
        """Gives the next number."""
        return next(numbers)

    between_others = [each for place in range(12) for each in (MISSING, call("look", place=place))]
    read_again = [call("look", place=place) for place in range(12)]
    model = ScriptedModel([*[call("count")] * 12, *between_others, *read_again, "Done."])
    assert (await ask(model, custom_tools=[count, look])).text == "Done."
    assert warned(model) == []


async def test_waiting_on_a_task_is_no_repeat_until_the_task_has_ended():
    wait = call("tasks", action="wait", id="task-1", timeout=0.001)
    start, cancel = call("bash", command="cat", background=True), call("tasks", action="cancel", id="task-1")
    model = ScriptedModel([start, *[wait] * 12, cancel, *[wait] * 10])
    with pytest.raises(Blocked):
        await ask(model, sandbox=False)
    assert (warned(model), len(model.requests)) == ([18], 24)


async def test_polling_with_a_sleep_is_no_repeat():
    def bash(command: str) -> str:
        """Stands in for the shell, so that nothing sleeps."""
        return "pending"

    model = ScriptedModel([*[call("bash", command="sleep 60; ci status")] * 12, "Done."])
    assert (await ask(model, custom_tools=[bash])).text == "Done."


@pytest.mark.parametrize("background", [False, True])
async def test_a_subagent_that_repeats_blocks_its_run_and_goes_on_after_a_resume(journal, background):
    def parent(request):
        if len(request.messages) == 1:
            return call("subagent", task="Find it.", background=background)
        return "Found." if any("Here." in message.text for message in request.messages) else "Waiting."

    model = ScriptedModel({"work": parent, "work/general": [*[MISSING] * 10, "Here."]})
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, one_stage)
        assert (run.status, run.error.code) == ("blocked", "repeating")
        assert (await resumed(runtime, run)).result == "Found."


async def test_a_chat_that_repeats_is_stopped_and_stays_usable():
    model = ScriptedModel([*[MISSING] * 10, "Sorry."])
    async with open_session(model=model, journal=":memory:") as session:
        with pytest.raises(Blocked, match="same calls"):
            await session.prompt("Read it.")
        assert (await session.prompt("It is not there.")).text == "Sorry."
