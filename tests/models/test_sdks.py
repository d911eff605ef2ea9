"""Our requests against the types in the vendors' SDKs, and our scripted streams against their parsers."""

import collections.abc
import importlib
import json
import types
import typing

import pytest
import typing_extensions

from atomic.models.formats.registry import wire_for
from atomic.models.protocol import Request
from atomic.models.providers import ModelSpec, Provider, built_in
from atomic.testing import Failure, Reply, call, serve_model
from atomic.values.messages import Image, Text, ToolResult, UserMessage
from atomic.values.usage import Usage
from tests.models.support import READ, ask, served

REPLY = Reply(["Looking.", call("read", path="a")], thinking="Hmm.", usage=Usage(200, 10, 800), chunk=3)
HELLO = [{"role": "user", "content": "Hello"}]
PARAMS = {
    "openai-completions": "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
    "openai-responses": "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
    "anthropic-messages": "anthropic.types.message_create_params:MessageCreateParamsStreaming",
}


def fits(value, kind):
    """Strict, where the SDKs themselves send anything: no unknown key, and no missing one."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, member) for member in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, collections.abc.Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(kind):
        fields = typing.get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(item, fields[name]) for name, item in value.items())
    return kind in (object, origin or type(value)) if origin is None else origin is dict and isinstance(value, dict)


@pytest.mark.parametrize(
    ("api", "model_id"),
    [
        *zip(PARAMS, ["gpt-5.5", "gpt-6.2-sol", "claude-opus-5-6"], strict=True),
        ("anthropic-messages", "claude-opus-4-5"),
    ],
)
async def test_requests_fit_the_sdks_types(api, model_id):
    reply = Reply(REPLY.content) if api == "openai-completions" else REPLY  # OpenAI sends no reasoning there.
    async with served([reply], api) as (model, _):
        answer = await ask(model)
    picture = (Text("See"), Image("aGk=", "image/png"))
    history = [UserMessage(picture), answer, ToolResult(answer.tool_calls[0].id, "read", picture, is_error=True)]
    module, _, name = PARAMS[api].partition(":")
    params = getattr(importlib.import_module(module), name)
    provider = Provider("scripted", "http://127.0.0.1", api, vendor=module.partition(".")[0])
    for effort, choice in [(None, "auto"), ("high", "read"), ("off", "none")]:
        wire = wire_for(provider, ModelSpec(model_id), effort)
        wire.name = answer.model
        body = json.loads(wire.body(Request("Be brief.", history, [READ], choice, 9000)))
        assert fits(body, params), body
    assert not fits(body | {"unheard_of": 1}, params)


def test_built_in_models_are_ones_that_the_sdks_know():
    from anthropic.types import Model
    from openai.types import ChatModel

    known = {"anthropic": typing.get_args(typing.get_args(Model)[0]), "openai": typing.get_args(ChatModel)}
    for name, ids in known.items():
        assert {spec.id for spec in built_in()[name].models} <= set(ids)


def test_the_openai_sdk_reads_scripted_completions():
    import openai

    with serve_model([REPLY, REPLY, Failure(429, retry_after=7)]) as server:
        client = openai.OpenAI(
            base_url=f"{server.url}/v1", api_key="dummy", max_retries=0, _strict_response_validation=True
        )
        with client, client.chat.completions.stream(model="m", messages=HELLO) as stream:
            for answer in (stream.get_final_completion(), client.chat.completions.create(model="m", messages=HELLO)):
                message = answer.choices[0].message
                assert (message.content, message.tool_calls[0].function.arguments) == ("Looking.", '{"path":"a"}')
                assert (answer.usage.prompt_tokens, answer.usage.prompt_tokens_details.cached_tokens) == (1000, 800)
            with pytest.raises(openai.RateLimitError):
                client.chat.completions.create(model="m", messages=HELLO)


def test_the_openai_sdk_reads_scripted_responses():
    import openai

    with serve_model([REPLY, REPLY]) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="dummy")
        with client, client.responses.stream(model="m", input="Hello") as stream:
            for answer in (stream.get_final_response(), client.responses.create(model="m", input="Hello")):
                assert (answer.output_text, answer.output[2].arguments) == ("Looking.", '{"path":"a"}')
                assert answer.usage.input_tokens_details.cached_tokens == 800


def test_the_anthropic_sdk_reads_scripted_messages():
    import anthropic

    options = {"model": "m", "messages": HELLO}
    with serve_model([REPLY, REPLY]) as server:
        client = anthropic.Anthropic(base_url=server.url, api_key="dummy", _strict_response_validation=True)
        with client, client.messages.stream(max_tokens=9, **options) as stream:
            for answer in (stream.get_final_message(), client.messages.create(max_tokens=9, **options)):
                thought, said, made = answer.content
                assert (thought.thinking, said.text, made.input) == ("Hmm.", "Looking.", {"path": "a"})
                assert (answer.usage.input_tokens, answer.usage.cache_read_input_tokens) == (200, 800)
            assert client.messages.count_tokens(**options).input_tokens > 0


async def test_messages_name_the_version_whose_types_the_sdk_has():
    import anthropic

    async with served(["Hi"], "anthropic-messages") as (model, server):
        await ask(model)
    with anthropic.Anthropic(api_key="dummy", base_url=server.url) as client:
        assert server.headers[0]["anthropic-version"] == client.default_headers["anthropic-version"]
