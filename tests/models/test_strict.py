"""What a vendor would refuse is not sent, or costs one refusal and not the stage."""

import base64
import io
import json
import random

import attrs
import jsonschema
import PIL.Image
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from atomic.agent.tools.protocol import Output
from atomic.models.formats.gemini import tool_for_gemini
from atomic.models.formats.openai import tool_for_openai
from atomic.models.images import fitted
from atomic.models.protocol import ModelFailed, ToolSpec
from atomic.testing import Failure, Reply, call, serve_model, structured
from atomic.testing.requests import read_request
from atomic.testing.strict import RULES
from atomic.testing.strict.common import SentRequest
from atomic.values import limits
from atomic.values.messages import AssistantMessage, Image, Text, Thinking, ToolCall, ToolResult, UserMessage
from tests.agent import harness
from tests.models.support import APIS, READ, VENDORS, ask, picture, raw, served, sse, strictly, write_models

HELLO = UserMessage.of("Hello")
ANTHROPIC, OPENAI, _, _, DEEPSEEK, MISTRAL, _ = VENDORS
TEXT = {"type": "string"}
NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}}}
ODD_SCHEMAS = [
    {"type": "object", "properties": {"a": TEXT, "b": TEXT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"anyOf": [{"properties": {"a": TEXT}, "required": ["a"]}, {"$ref": "#/$defs/node"}], "$defs": {"node": NODE}},
    {"allOf": [{"properties": {"a": TEXT}}, {"properties": {"b": {"type": "array"}}, "required": ["b"]}]},
    {"$ref": "#/$defs/node", "$defs": {"node": NODE}, "$schema": "https://json-schema.org/draft/2020-12/schema"},
    {"type": "object", "properties": {"pair": {"type": "array", "prefixItems": [TEXT, TEXT], "maxItems": 2}}},
    {},
]
ODD_TOOLS = [ToolSpec(f"odd{number}", "Odd.", schema) for number, schema in enumerate(ODD_SCHEMAS)]


@attrs.frozen
class Odd:
    spec: ToolSpec
    concurrent = False

    async def __call__(self, call):
        return Output((Text("It broke."), picture()), is_error=True)


def images_in(request):
    return [part for message in request.messages for part in message.content if isinstance(part, Image)]


def opened(image):
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.data)))


def with_result(*content, call_id="c", is_error=False):
    return [AssistantMessage((ToolCall(call_id, "read", "{}"),)), ToolResult(call_id, "read", content, is_error)]


@pytest.mark.parametrize(("vendor", "api", "model_id"), VENDORS)
async def test_an_agent_with_odd_tools_and_images_finishes_two_prompts(vendor, api, model_id, project):
    (project / "page.png").write_bytes(base64.b64decode(picture(128, 9000).data))
    looking = Reply([call("read", path="page.png"), call("odd0", a="x")], thinking="Look first.")
    script = [looking, Reply("Seen.", thinking="Done."), "Prose.", structured({"n": 1})]
    host = harness.ListHost()
    async with serve_model(script, strict=vendor) as server:
        write_models(lab={"baseUrl": f"{server.url}/v1", "api": api, "apiKey": "dummy", "vendor": vendor})
        options = {"model": f"lab/{model_id}", "custom_tools": [Odd(tool) for tool in ODD_TOOLS]}
        assert (await harness.ask((), host, **options)).text == "Seen."
        assert (await harness.ask((), host, prompt_id="p2", schema=dict[str, int], **options)).value == {"n": 1}

    if vendor == "deepseek":  # Nothing but its refusals says that it cannot see, and cannot be forced.
        assert 1 <= len(server.refusals) <= 2
    else:
        assert server.refusals == []
        assert [opened(image).height for image in images_in(server.requests[-1])] == [2000, 8]


@pytest.mark.parametrize(
    ("vendor", "change", "words"),
    [
        ("anthropic", {"tools": [{"name": "a", "input_schema": ODD_SCHEMAS[0]}]}, "oneOf"),
        ("anthropic", {"messages": [{"role": "user", "content": " "}]}, "non-whitespace"),
        ("anthropic", {"system": [{"type": "text", "text": "a", "cache_control": {}}] * 5}, "maximum of 4"),
        ("anthropic", {"thinking": {"budget_tokens": 5000}}, "budget_tokens"),
        ("openai", {"tool_choice": "none"}, "only allowed when"),
        ("openai", {"messages": [{"role": "tool", "tool_call_id": "c", "content": "a"}]}, "answers no call"),
        ("azure", {}, "api-key"),
        ("google", {"tools": [{"name": "a", "parameters": NODE}]}, "$ref"),
        ("openrouter", {"model": "openai/gpt", "tools": [{"name": "a", "parameters": ODD_SCHEMAS[4]}]}, "items"),
    ],
)
def test_the_strict_server_knows_what_its_vendor_refuses(vendor, change, words):
    body = {"model": "gpt-4", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]} | change
    sent = SentRequest("completions", {"anthropic-version": "1"}, body, read_request(body))
    assert words in next(RULES[vendor](sent))


@pytest.mark.parametrize("server_of", [DEEPSEEK, MISTRAL])
async def test_a_dialect_is_learnt_from_one_refusal_and_kept_by_the_conversation(server_of):
    messages = [HELLO, *with_result(Text("ok")), HELLO]
    async with strictly([Reply("One", thinking="Hmm.")], *server_of) as (model, server):
        answer = await ask(model, *messages, tools=[READ])
    assert len(server.refusals) == 1
    async with strictly(["Two"], *server_of) as (model, server):
        await ask(model, *messages, answer, HELLO, tools=[READ])
    assert server.refusals == []
    if server_of is DEEPSEEK:
        assert server.bodies[0]["messages"][-2]["reasoning_content"] == "Hmm."


async def test_a_schema_that_is_refused_for_any_other_reason_goes_into_its_tools_description():
    odd = ToolSpec("odd", "Odd.", {"type": "object", "properties": {"filter[name]": TEXT}})
    async with strictly(["One", "Two"], *ANTHROPIC) as (model, server):
        for _ in range(2):
            await ask(model, tools=[READ, odd])
    plain, loosened = server.requests[-1].tools
    assert (plain, len(server.refusals)) == (READ, 1)
    assert "filter[name]" in loosened.description


NAMES = st.sampled_from("abc")
LEAVES = st.sampled_from([TEXT, {"type": "integer"}, {"type": "array"}, {"$ref": "#/$defs/node"}, True])
FORMS = st.fixed_dictionaries({"properties": st.dictionaries(NAMES, LEAVES), "required": st.lists(NAMES, unique=True)})


@given(
    keyword=st.sampled_from(["oneOf", "anyOf", "allOf"]),
    forms=st.lists(FORMS, min_size=1, max_size=3),
    values=st.fixed_dictionaries({name: st.sampled_from(["x", 1, [], {"children": [{}]}]) for name in "abc"}),
)
def test_arguments_that_one_form_of_a_schema_describes_fit_the_rewritten_one(keyword, forms, values):
    schema = {keyword: forms, "$defs": {"node": NODE}}
    for form in forms:
        arguments = {name: values[name] for name in form["properties"]}
        fits = [
            jsonschema.Draft202012Validator(each | {"$defs": {"node": NODE}}).is_valid(arguments)
            for each in (form, schema)
        ]
        for rewrite in (tool_for_gemini, tool_for_openai) if all(fits) else ():
            assert jsonschema.Draft202012Validator(rewrite(ToolSpec("t", "", schema)).parameters).is_valid(arguments)


def test_references_that_double_at_each_level_are_not_written_out_for_ever():
    levels = {str(n): {"properties": {name: {"$ref": f"#/$defs/{n + 1}"} for name in "ab"}} for n in range(40)}
    rewritten = tool_for_gemini(ToolSpec("t", "", {"$ref": "#/$defs/0", "$defs": levels}))
    assert len(json.dumps(rewritten.parameters)) < 20_000


async def test_claude_streams_a_tools_input_eagerly_unless_a_gateway_refuses_that():
    refusal = Failure(400, "tools.0.custom.eager_input_streaming: Extra inputs are not permitted")
    async with served([refusal, "Hi"], "anthropic-messages") as (model, server):
        await ask(model, tools=[READ])
    assert [body["tools"][0].get("eager_input_streaming") for body in server.bodies] == [True, None]


async def test_a_damaged_image_is_replaced_by_a_note_and_the_others_stay():
    messages = [UserMessage((Text("See"), picture())), *with_result(Image("aGk=", "image/png"))]
    async with strictly(["One", "Two"], *ANTHROPIC) as (model, server):
        answer = await ask(model, *messages)
        await ask(model, *messages, answer, UserMessage((picture(9),)))
    assert [opened(image).width for image in images_in(server.requests[-1])] == [8, 9]
    assert "the provider refused it" in server.requests[-1].messages[2].text


async def test_of_too_many_images_the_newest_stay():
    messages = [UserMessage(tuple(picture() for _ in range(100))), *with_result(picture(9))]
    async with strictly(["Hi"], *ANTHROPIC) as (model, server):
        await ask(model, *messages)
    assert [opened(image).width for image in images_in(server.requests[0])] == [9]


@pytest.mark.parametrize(
    ("status", "message"), [(404, "No endpoints found that support image input"), (500, "image input is not supported")]
)
async def test_a_model_that_turns_out_not_to_see_gets_notes(status, message):
    blind = f"HTTP/1.1 {status} No\r\n\r\n".encode() + json.dumps({"error": {"message": message}}).encode()
    async with raw(blind, sse({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]})) as (model, bodies):
        await ask(model, UserMessage((picture(),)))
    assert "left out" in bodies[1]["messages"][1]["content"]


def test_an_image_is_sent_upright_small_enough_and_under_its_true_type():
    assert fitted(attrs.evolve(picture(kind="JPEG"), mime_type="image/png")) == (picture(kind="JPEG"),)

    def encoded(image, kind, **options):
        file = io.BytesIO()
        image.save(file, kind, **options)
        return Image(base64.b64encode(file.getvalue()).decode(), "image/png")

    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # The camera was held on its side.
    note, upright = fitted(encoded(PIL.Image.new("L", (4000, 40)), "JPEG", exif=exif))
    assert opened(upright).size == (20, 2000)
    assert "shown at 20x2000" in note.text

    noise = PIL.Image.frombytes("RGB", (1200, 1100), random.Random(0).randbytes(1200 * 1100 * 3))
    (lighter,) = fitted(encoded(noise, "PNG", compress_level=0))
    assert len(base64.b64decode(lighter.data)) <= limits.IMAGE_BYTES

    cut = base64.b64encode(base64.b64decode(picture(100, 3000).data)[:100]).decode()
    assert "damaged" in fitted(Image(cut, "image/png"))[0].text


def test_an_animation_that_is_cut_short_anywhere_does_not_fail_the_request():
    file = io.BytesIO()
    first, second = (PIL.Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(file, "GIF", save_all=True, append_images=[second])
    sent = [fitted(Image(base64.b64encode(file.getvalue()[:end]).decode(), "image/gif")) for end in range(file.tell())]
    assert (Text("[An image is left out: its file is damaged.]"),) in sent


@pytest.mark.parametrize(
    ("name", "sent"),
    [("gpt-4.1", None), ("gpt-4.1:high", None), ("gpt-5:max", "high"), ("gpt-5:off", "minimal"), ("o3:minimal", "low")],
)
async def test_an_unlisted_model_gets_the_nearest_effort_that_it_has(name, sent):
    async with strictly(lambda _: "Hi", "openai", "openai-responses", name) as (model, server):
        async with trio.open_nursery() as nursery:  # A refusal that several stages meet at once counts once.
            for _ in range(3):
                nursery.start_soon(ask, model)
        refusals = len(server.refusals)
        await ask(model, HELLO, await ask(model), HELLO)
    assert server.bodies[-1].get("reasoning", {}).get("effort") == sent
    assert len(server.refusals) == refusals > 0


async def test_a_server_that_takes_no_effort_is_in_the_end_sent_none():
    refusal = Failure(400, "reasoning_effort is not supported")
    async with served([refusal, refusal, "Hi"], effort=":xhigh") as (model, server):
        await ask(model)
    assert [body.get("reasoning_effort") for body in server.bodies] == ["xhigh", "high", None]


async def test_a_claude_under_a_gateways_name_keeps_its_effort():
    refusal = Failure(400, '"thinking.type.enabled" is not supported. Use "adaptive" and "output_config.effort".')
    async with served([refusal, "Hi"], "anthropic-messages", effort=":xhigh") as (model, server):
        await ask(model)
    assert server.bodies[1]["output_config"] == {"effort": "xhigh"}


@pytest.mark.parametrize("api", APIS)
async def test_a_refusal_that_nothing_cures_is_reported_after_one_request(api):
    async with served([Failure(400, "No such image, schema or effort.")], api) as (model, _):
        with pytest.raises(ModelFailed, match="No such image"):
            await ask(model, tools=[READ])


async def test_reasoning_and_the_item_after_it_have_their_ids_together_or_not_at_all():
    reasoning = Thinking("", {"id": "rs_1", "encrypted_content": "x"})
    stored = AssistantMessage((reasoning, Text("Hi")), "lab/gpt-6.2-sol", opaque=["commentary"])
    async with strictly([Reply(["Hi", call("read")], thinking="Hmm."), "Bye"], *OPENAI) as (model, server):
        answer = await ask(model, HELLO, stored, HELLO)
        await ask(model, HELLO, answer, ToolResult(answer.tool_calls[0].id, "read", (Text("ok"),)))
    assert server.refusals == []
    assert [(item.get("id"), item.get("phase")) for item in server.bodies[0]["input"][1:3]] == [
        (None, None),
        (None, "commentary"),
    ]
    assert all("id" in item for item in server.bodies[1]["input"][1:4])


async def test_reasoning_that_azure_encrypts_only_at_the_end_is_kept():
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    said = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi"}]}
    stream = sse(
        *({"type": "response.output_item.done", "item": item} for item in (thought, said)),
        {"type": "response.completed", "response": {"output": [thought | {"encrypted_content": "late"}, said]}},
    )
    async with raw(stream, stream, api="openai-responses") as (model, bodies):
        await ask(model, HELLO, await ask(model), HELLO)
    assert bodies[1]["input"][1]["encrypted_content"] == "late"
