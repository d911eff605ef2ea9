import contextlib
import json

import pytest

from atomic.models.protocol import ContextOverflow, ToolSpec
from atomic.values.messages import AssistantMessage, Text, ToolResult, UserMessage
from tests.models.llama import CONTEXT_WINDOW, llama_server  # noqa: F401
from tests.models.support import APIS, ask, catalog

VERDICT = ToolSpec(
    "structured_output",
    "Gives the result.",
    {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": False},
)
VOLUME = ToolSpec(
    "set_volume",
    "Sets the volume.",
    {"type": "object", "properties": {"level": {"type": "integer"}}, "required": ["level"]},
)


@pytest.fixture(params=APIS)
async def model(request, llama_server):  # noqa: F811
    async with contextlib.aclosing(catalog()) as models:
        yield models.resolve(llama_server.write_models_json(request.param))


async def test_a_forced_call_is_made_and_fits_its_schema(model):
    answer = await ask(model, UserMessage.of("Say hello."), tools=[VOLUME, VERDICT], tool_choice=VERDICT.name)
    (made,) = answer.tool_calls
    assert (answer.stop, made.name) == ("tool_use", VERDICT.name)
    assert json.loads(made.arguments) in ({"ok": True}, {"ok": False})


async def test_a_tool_loop_streams_and_reads_the_prompt_cache(model):
    order, shown = UserMessage.of("Call set_volume to make it 3."), []
    first = await ask(model, order, tools=[VOLUME], system="")
    (made,) = first.tool_calls
    assert (made.name, json.loads(made.arguments)) == ("set_volume", {"level": 3})
    history = [order, first, ToolResult(made.id, made.name, (Text("Done."),))]
    history += [AssistantMessage((Text("It is set."),)), UserMessage.of("Say hello.")]
    last = await ask(model, *history, tools=[VOLUME], system="", max_output=4, shown=shown)
    assert shown and last.usage.output > 0
    assert last.usage.cache_read >= first.usage.input + first.usage.cache_read


async def test_a_cut_answer_says_so(model):
    answer = await ask(model, UserMessage.of("Write a long story about a fox."), max_output=16, system="")
    assert (answer.stop, answer.usage.output) == ("length", 16)
    assert answer.text


async def test_too_long_a_prompt_is_an_overflow(model):
    with pytest.raises(ContextOverflow):
        await ask(model, UserMessage.of("fox " * 2 * CONTEXT_WINDOW))
