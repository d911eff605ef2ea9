"""A bad input gets an error that names it. For a longer run: FUZZ_EXAMPLES=5000 pytest tests/test_fuzz.py"""

import contextlib
import copy
import datetime
import enum
import json
import math
import os
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from unittest import mock

import attrs
import httpx2
import pytest
import trio
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from atomic import AtomicError, Bounds, Budget, workflow
from atomic.agent.compaction import CompactionSettings
from atomic.agent.external.table import check_agent
from atomic.agent.tools.web_search import Choice
from atomic.authoring.discovery.registry import Registry
from atomic.authoring.inputs import read_inputs
from atomic.journal.codec import Codec
from atomic.journal.opening import choose_journal
from atomic.models.catalog import Catalog
from atomic.models.protocol import ContextOverflow, ModelFailed
from atomic.models.rate_limits import RetryPolicy
from atomic.models.routing import Constraints
from atomic.sandbox.confinement import Sandbox
from atomic.testing import Reply, call, streams
from atomic.values.errors import Blocked, InvalidConfig, InvalidInput
from atomic.values.messages import AssistantMessage, ToolResult, UserMessage
from atomic.values.records import dump, from_json, load, to_json
from atomic.values.setting_keys import unknown_keys
from atomic.values.settings import Settings, agent_dir, read_config, write_config
from tests.models.support import ask, catalog, write_models

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

AWKWARD = [None, True, -1, 0, 1.5, 10**30, math.nan, math.inf, "", "x", "\0", "\ud800", "~nobody-at-all/x", [], [1], {}]
VALUES = st.recursive(
    st.sampled_from(AWKWARD) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
).map(copy.deepcopy)
DEEP = "[" * 100_000


def places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from places(data[key])


@st.composite
def damaged(draw, sound):
    """A copy in which a few values are replaced, removed or swapped."""
    data = copy.deepcopy(sound)
    for _ in range(draw(st.integers(1, 3))):
        spots = list(places(data))
        (parent, key), (other, its_key) = (spots[draw(st.integers(0, len(spots) - 1))] for _ in range(2))
        match draw(st.sampled_from(["replace", "replace", "remove", "copy"])):
            case "replace":
                parent[key] = draw(VALUES)
            case "remove" if len(data) > 1 or parent is not data:
                del parent[key]
            case _:
                parent[key] = copy.deepcopy(other[its_key])
    return data


# Model streams

FORMATS = {
    "openai-completions": streams.completions,
    "openai-responses": streams.responses,
    "anthropic-messages": streams.messages,
}


def events_of(api):
    with mock.patch.object(streams, "_id", str):  # The same ids every time, for the same examples.
        stream = FORMATS[api](Reply(["Hi", call("read", path="a")], thinking="Hm", chunk=100), "small")
    return stream.content + stream.ending


def as_stream(events):
    return "".join(f"data: {each if each == '[DONE]' else json.dumps(each)}\n\n" for each in events).encode()


async def converse(body):
    """Reads `body` as an answer, which must then be fit to store, to charge for, and to send back."""

    async def respond(_transport, _request):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=httpx2.ByteStream(body))

    model, shown = catalog({"retry": {"maxRetries": 0}}).resolve("lab/small"), []
    with mock.patch.object(httpx2.AsyncHTTPTransport, "handle_async_request", respond):
        try:
            answer = await ask(model, shown=shown)
        except (ModelFailed, ContextOverflow, Blocked) as error:
            assert str(error)
            return None
        assert all(isinstance(delta.text, str) for delta in shown)
        stored = from_json(load(dump(to_json(answer))), AssistantMessage)
        assert min(attrs.astuple(stored.usage)) >= 0
        results = [ToolResult(each.id, each.name, ()) for each in stored.tool_calls]
        await ask(model, UserMessage.of("Hello"), stored, *results)
    return answer


@pytest.fixture(params=FORMATS)
def api(request):
    model = {"id": "small", "cost": {"input": 1, "output": 2}}
    write_models(lab={"baseUrl": "http://127.0.0.1:1/v1", "api": request.param, "models": [model]})
    assert trio.run(converse, as_stream(events_of(request.param))).text == "Hi"
    return request.param


@fuzz
@given(data=st.data())
def test_a_stream_of_wrong_events_gives_a_sound_answer_or_a_models_error(api, data):
    trio.run(converse, as_stream(data.draw(damaged(events_of(api)))))


@fuzz
@given(at=st.floats(0, 1), lost=st.integers(0, 200), noise=st.binary(max_size=8))
@example(at=0, lost=0, noise=f"data: {DEEP}\n\n".encode())
def test_a_stream_of_wrong_bytes_gives_a_sound_answer_or_a_models_error(api, at, lost, noise):
    body = as_stream(events_of(api))
    cut = int(at * len(body))
    trio.run(converse, body[:cut] + noise + body[cut + lost :])


# Command-line inputs


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Point:
    x: int
    near: "list[Point]" = attrs.Factory(list)


@workflow
async def typed(
    ctx,
    text: str = "",
    count: Annotated[int, Bounds(ge=1)] = 1,
    price: Annotated[Decimal, Bounds(ge=0)] = Decimal(1),
    ratio: float | None = None,
    flag: bool = False,
    size: Literal["s", 1] = "s",
    colour: Colour = Colour.RED,
    day: datetime.date | None = None,
    path: Path | None = None,
    names: set[str] | None = None,
    scores: dict[int, float] | None = None,
    point: Point | None = None,
    anything=None,
):
    pass


NAMES = st.sampled_from([each.name for each in typed.inputs])
ODD_TEXT = [
    "NaN",
    "1e999",
    "-0",
    "9" * 5000,
    "\udcff",
    "2025-02-30",
    '{"x": 1, "near": [{}]}',
    DEEP,
    "[" * 400 + "]" * 400,
]
TEXT = st.sampled_from(ODD_TEXT) | VALUES.map(json.dumps) | st.text(max_size=8)
WORDS = st.one_of(
    st.builds("{}={}".format, NAMES, TEXT),
    st.builds("--{}".format, NAMES),
    st.builds('{{"{}": {}}}'.format, NAMES, TEXT),
    TEXT,
)


@fuzz
@given(st.lists(WORDS, min_size=1, max_size=2))
@example(["price=NaN"])
def test_any_words_give_inputs_that_the_journal_keeps_or_an_error_about_them(words):
    try:
        inputs = typed.check_inputs(read_inputs(typed.inputs, words))
        stored = Codec(globals()).encode(inputs)
    except AtomicError as error:
        assert "input" in str(error).lower() or "stored" in str(error) or "nested" in str(error)
    else:
        assert Codec(globals()).decode(load(dump(stored))) == inputs


# Settings and models.json

SETTINGS = {
    "agents": {"mine": {"command": ["my-agent"], "env": {"A": "b"}, "notices": "^Error", "idleTimeout": 9}},
    "budget": {"maxCost": 1.5, "maxTokens": 9, "maxDurationMs": 9},
    "compaction": {"enabled": True, "reserveTokens": 9},
    "modelRouting": {"allowedModels": ["*"], "maxInputCost": 1},
    "packages": ["tools", {"source": "flows", "workflows": ["!draft_*"]}],
    "retry": {"maxRetries": 1, "baseDelayMs": 1},
    "sandbox": {"mode": True, "writable": ["."], "hidden": ["secret"]},
    "web": {"search": {"provider": "brave"}},
    "workflowPaths": ["flows"],
    "workflows": {"journal": {"path": "runs.sqlite"}},
}
RECORDS = {
    "budget": Budget,
    "compaction": CompactionSettings,
    "modelRouting": Constraints,
    "retry": RetryPolicy,
    "web.search": Choice,
}
READERS = [
    lambda settings: [settings.get(key, kind, None) for key, kind in RECORDS.items()],
    lambda settings: choose_journal(None, settings),
    lambda settings: Sandbox(settings, Path.cwd(), (), None),
    lambda settings: Registry(settings).package_folders,
    lambda settings: "mine" in str(settings.layers[-1].values) and check_agent(settings, "mine"),
]
MODELS = {
    "providers": {
        "lab": {
            "baseUrl": "http://127.0.0.1:1/v1",
            "api": "anthropic-messages",
            "apiKey": "dummy-key-1234",
            "headers": {"x-team": "web"},
            "maxConcurrency": 2,
            "requestsPerMinute": 60,
            "vendor": "anthropic",
            "models": [
                "tiny",
                {"id": "small", "maxTokens": 9, "reasoning": ["low"], "cost": {"input": 1, "output": 2}},
            ],
        },
        "openai": {"models": [{"id": "new", "contextWindow": 9}]},
    }
}


def save(name, content):
    agent_dir().mkdir(parents=True, exist_ok=True)
    (agent_dir() / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return agent_dir() / name


@fuzz
@given(damaged(SETTINGS))
@example({"sandbox": {"writable": ["~nobody-at-all"]}, "workflowPaths": ["~nobody-at-all"], "packages": ["\0"]})
def test_wrong_settings_are_named_by_whatever_reads_them(values):
    save("settings.json", values)
    assert all(line.endswith((".", "?")) for line in unknown_keys(values))
    for read in READERS:
        try:
            read(Settings.load(Path.cwd()))
        except AtomicError as error:
            assert "settings.json" in str(error) or "mine" in str(error)


@fuzz
@given(damaged(MODELS))
def test_a_wrong_models_file_is_named(values):
    save("models.json", values)
    models = Catalog(Settings.load(Path.cwd()))
    try:
        models.providers()
    except InvalidConfig as error:
        assert "models.json" in str(error)
    else:
        for each in models.available():
            with contextlib.suppress(Blocked, InvalidInput):
                assert models.resolve(f"{each.full_id}:high").context_window > 0


@fuzz
@given(st.binary(max_size=20) | VALUES.map(lambda value: json.dumps({"key": value}).encode()))
@example(DEEP.encode())
@example(b'{"key": "\\udcff"}')
def test_any_file_is_named_or_else_read_and_written_without_loss(content):
    path = save("settings.json", content)
    try:
        values = read_config(path)
    except InvalidConfig as error:
        assert str(path) in str(error)
    else:
        write_config(path, values)
        assert json.dumps(read_config(path)) == json.dumps(values)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"budjet": {"maxCost": 1}}, "Did you mean 'budget'?"),
        ({"workflows": {"journal": {"Path": "x"}}}, "Did you mean 'workflows.journal.path'?"),
        ({"sandbox.network": False}, "as an object"),
    ],
)
def test_a_misspelt_setting_is_found(values, said):
    [line] = unknown_keys(SETTINGS | values)
    assert said in line


def test_a_section_that_is_no_object_is_not_passed_over():
    with pytest.raises(InvalidConfig, match="sessionSummary: expected an object, got False"):
        Settings.load(Path.cwd(), {"sessionSummary": False}).get("sessionSummary.enabled", bool, True)
