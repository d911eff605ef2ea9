"""A bad input gets an error that names it. For a longer run: FUZZ_EXAMPLES=5000 pytest tests/test_fuzz.py"""

import contextlib
import copy
import datetime
import enum
import functools
import html.parser
import io
import json
import math
import os
import re
import shlex
import shutil
import time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from unittest import mock
from urllib.parse import quote, urlencode, urlsplit

import attrs
import httpx2
import pytest
import trio
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import atomic
from atomic import AtomicError, Bounds, Budget, Launch, Poll, Webhook, workflow
from atomic.agent.compaction import CompactionSettings
from atomic.agent.external.table import check_agent
from atomic.agent.tools.web_search import Choice
from atomic.authoring.discovery.registry import Registry
from atomic.authoring.inputs import read_inputs
from atomic.batch.checked import CheckedRows
from atomic.control import command_words
from atomic.control.table import OPERATIONS
from atomic.evals.cases import add_cases
from atomic.evals.expected import matches
from atomic.evals.variants import variants_of
from atomic.forge.gitea import Gitea
from atomic.forge.github import GitHub
from atomic.forge.http import Api
from atomic.forge.watching import Wait, Watch
from atomic.journal.codec import Codec
from atomic.journal.opening import choose_journal
from atomic.models.catalog import Catalog
from atomic.models.protocol import ContextOverflow, ModelFailed
from atomic.models.rate_limits import RetryPolicy
from atomic.models.routing import Constraints
from atomic.notifications.links import DeadLink, QuestionLink
from atomic.pages.text import markdown
from atomic.sandbox.allow_list import AllowList, HostRefused
from atomic.sandbox.confinement import Sandbox
from atomic.system.processes import Processes
from atomic.testing import Reply, ScriptedModel, call, recording, streams
from atomic.ui.terminal.lines import fit
from atomic.ui.widgets.output import last_output_rows, output_rows
from atomic.values.command_text import without_colours
from atomic.values.errors import Blocked, InvalidConfig, InvalidInput
from atomic.values.messages import AssistantMessage, ToolResult, UserMessage
from atomic.values.records import dump, from_json, load, to_json
from atomic.values.setting_keys import unknown_keys
from atomic.values.settings import Settings, agent_dir, read_config, set_trusted, write_config
from atomic.values.terminal import printable
from atomic.web.viewers import ticket_link
from atomic.workspace.prepared_files import copy_included
from atomic.workspace.worktrees import Git
from tests.fork.support import git, make_repository
from tests.models.support import ask, catalog, write_models
from tests.triggers.support import SECRET, signature
from tests.web.support import Served
from tests.workspace.trees import read_tree, write_tree

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
slow_fuzz = settings(fuzz, max_examples=fuzz.max_examples // 5)
"""For a property whose examples each take a run, a request or a process."""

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


# Text for pages and terminals


def made_of(*pieces, most=12):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=most).map("".join)


class Tags(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.open, self.seen = [], set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.seen |= {tag, *(name for name, _ in attributes)}
        if tag not in ("br", "hr"):
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag


PROSE = "div p br hr pre code em strong s blockquote ul ol li table thead tbody tr th td h1 h2 h3 h4 h5 h6 class start"
MARKUP = ["\n", "\n\n", "```", "`", "* ", "1. ", "> ", "# ", "**", "~~", "|a|\n|:-:|\n", "|", "    ", "\\", '"', "&#0;"]


@fuzz
@given(made_of(*MARKUP, "[a](b)", "![a](b)", "<b>", "</div>", "<!--", "\x1b", "\ud800", "\0", most=20))
@example("> " * 20_000)
@example("* " * 20_000)
def test_any_markdown_gives_balanced_html_of_plain_prose(text):
    page = markdown(text)
    tags = Tags(page)
    assert not tags.open and tags.seen <= set(PROSE.split()) and printable(page) == page


ESCAPES = ["\x1b", "\x1b[", "\x1b]", "\x1bP", "\x1b\\", "\x1b[31m", "38;5;", "48:2::", "999", ";", "m", "G", "\x9b"]


@fuzz
@given(made_of(*ESCAPES, "\x07", "\x08", "\r", "\n", "\t", "漢", "\u0301", "\udcff"), st.integers(1, 20))
def test_no_control_character_of_a_command_s_output_reaches_the_terminal(output, width):
    for row in (*output_rows(output, width), *last_output_rows(output, width, 2)):
        for style, text in fit(row, width):
            assert printable(text) == text and "\n" not in text
            assert all(int(number) < 256 for number in re.findall(r"\d+", style))
    assert without_colours(f"{output}\n\nplain").endswith("\nplain")


# Command words

OPTIONS = ["--max-cost", "--max-duration", "--max-tokens", "--from-file", "--model", "--step", "--limit", "--", "all"]
COMMAND_WORDS = st.lists(WORDS | st.sampled_from([*OPTIONS, "text=\0", "text=.", "text=-", "nan", "inf"]), max_size=4)


@fuzz
@given(made_of('"', "'", "\\", " ", "\n", "\xa0", "a=", "[", "]", "{", "}", '"a b"', "#"), st.lists(st.text()))
@example(DEEP, [])
def test_any_line_gives_words_or_an_error_and_quoted_words_come_back(line, words):
    with contextlib.suppress(InvalidInput):
        command_words.split(line)
    assert command_words.split(shlex.join(words)) == words


@fuzz
@given(st.sampled_from(sorted(OPERATIONS)), COMMAND_WORDS)
@example("resume", ["--from-file", "text=\0"])
def test_any_words_give_an_operation_its_arguments_or_an_error(name, words):
    with contextlib.suppress(InvalidInput):
        command_words.parse_operation(OPERATIONS[name], ["abc", *words])
    with contextlib.suppress(InvalidInput):
        command_words.parse_run(typed, ["typed", *words], Path.cwd())


# Host lists

HOSTS = made_of("a", "example.com", "*.", ".", ":", "80", "0", "[", "]", "::1", "localhost", "\u212a", "\n", most=5)


@fuzz
@given(HOSTS | VALUES, HOSTS)
def test_an_entry_of_a_host_list_is_refused_or_allows_only_its_own_host(entry, host):
    try:
        Poll(list, network=[entry]).check()
    except InvalidInput as error:
        assert str(error).startswith("network") and str(error).isprintable()
        return
    allowed = AllowList.of([entry])
    with pytest.raises(HostRefused):
        allowed.check(f"{host}.unlisted.test", 80)
    with contextlib.suppress(HostRefused):
        allowed.check(host, 80)


# Evals and recordings


@fuzz
@given(st.lists(st.builds("{}={},{}".format, NAMES | TEXT, TEXT, TEXT) | WORDS, min_size=1, max_size=2))
@example([f"text={DEEP}"])
def test_any_words_after_vary_give_variants_or_an_error(words):
    with contextlib.suppress(AtomicError):
        assert all(json.dumps(each.identity) for each in variants_of(words, typed, None, None))


CASES = [{"case": "one", "count": 2, "point": {"x": 1}, "expected": "yes"}, {"anything": [1], "expected": {"a": 1}}]
CELLS = ["case", "expected", "count", "anything", ",", ";", "\t", '"', "\n", "\r\n", "1", "NaN", "[", "\ufeff", "\0"]


@fuzz
@given(
    damaged(CASES).map(lambda rows: "\n".join(map(json.dumps, rows)))
    | made_of(*CELLS).map("case,anything,expected\n{}".format)
    | made_of(*CELLS)
)
@example(f'{{"expected": {DEEP}}}')
def test_any_file_gives_cases_or_an_error(text):
    Path("cases").write_bytes(text.encode(errors="surrogatepass"))
    variants = variants_of(["text=a,b"], typed, None, None)
    with contextlib.closing(CheckedRows(typed)) as rows, contextlib.suppress(InvalidInput):
        add_cases(rows, "cases", variants, ignore_extra=False, has_scorer=False)
        assert rows.size and rows.size % 2 == 0


@fuzz
@given(VALUES, VALUES | TEXT)
@example(1.5, 10**400)
@example([1], DEEP)
def test_any_result_can_be_compared_with_any_expected_value(result, expected):
    assert matches(result, expected) in (True, False)


RECORDING = {
    "atomicRecording": 1,
    "workflow": "chats",
    "inputs": {},
    "answers": {"confirm": [True]},
    "prompts": [
        {"stage": "ask", "prompt": ["Go."], "replies": [{"calls": [{"tool": "ls", "arguments": {}}]}, {"text": "Hi"}]}
    ],
}


@workflow
async def chats(ctx):
    return (await ctx.task("ask", "Go.", tools=[])).text


@slow_fuzz
@given(damaged(RECORDING).map(json.dumps))
@example(json.dumps(RECORDING))
@example(DEEP)
def test_a_wrong_recording_is_named_or_plays(text):
    Path("recorded.json").write_text(text)
    try:
        script = recording("recorded.json")
    except InvalidInput as error:
        assert "recorded.json" in str(error)
        return
    run = atomic.run_sync(chats, journal=":memory:", models=[ScriptedModel(script)])
    assert run.status == "completed" or script.problems or "400" in run.error.message, run.error


# The forges' replies

NOW = "2030-01-01T00:00:00Z"
SAID = {"id": 1, "user": {"login": "ann"}, "body": "1", "created_at": NOW}
NUMBERED = SAID | {"number": 1, "html_url": "u", "updated_at": NOW}
FORGE = {
    "issues": [NUMBERED | {"title": "t", "labels": [{"name": "agent"}]}],
    "events": [SAID | {"event": "labeled", "actor": {"login": "ann"}, "label": {"name": "agent"}}],
    "timeline": [SAID | {"type": "label", "label": {"name": "agent"}}],
    "permission": {"permission": "write"},
    "pulls": [NUMBERED | {"state": "open"}],
    "comments": [SAID | {"path": "a", "diff_hunk": "@@"}],
    "reviews": [SAID | {"state": "APPROVED", "submitted_at": NOW}],
    "check-runs": {"check_runs": [{"id": 1, "name": "ci", "conclusion": "failure", "output": {"title": "t"}}]},
    "status": {"statuses": [{"id": 1, "state": "error", "status": "error", "context": "ci"}]},
}
ODD_TIMES = ["2030-01-01T00:00:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00+01:00"]
RATE_HEADERS = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]
FORGE_HEADERS = st.dictionaries(
    st.sampled_from(["date", "link", "etag", "location", "retry-after", *RATE_HEADERS]),
    st.sampled_from([b"0", b"9", b"9" * 400, b"9" * 5000, b"nan", b"\xb2", b"//[", b"1 Jan 99999999999 0:0 GMT", b"<"]),
)


async def follow_forge(kind, respond):
    """Returns the labelled issues and a pull request's events, as far as the forge's replies allow."""
    found = []

    async def token():
        return "dummy-token"

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(respond)) as http:
        forge = kind("http://127.0.0.1:1", "o/r", Api(http, "http://127.0.0.1:1/o/r", {}, token, time.time))
        watch, wait = Watch(forge, time.time, 1e-9), Wait("u", "o/r", 1, 0, "abc")
        try:
            found += await forge.labelled_issues("agent")
            for _ in range(2):
                await watch.poll([wait], found.append)
            while (event := await watch.event(wait)) and event.id not in wait.seen:
                found.append(event)
                wait = attrs.evolve(wait, seen=(*wait.seen, event.id))
        except Blocked as error:
            assert error.until is None or datetime.datetime.fromtimestamp(error.until)
        except AtomicError as error:
            assert "forge" in str(error) or "Gitea" in str(error)
    return found


def forge_that_sends(replies, status=200, headers=None):
    def respond(request):
        reply = replies.get(request.url.path.rpartition("/")[2])
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        return httpx2.Response(status, headers=headers, content=content)

    return respond


@st.composite
def at_an_odd_time(draw):
    parts = json.dumps(FORGE).split(NOW)
    place = draw(st.integers(1, len(parts) - 1))
    return json.loads(NOW.join(parts[:place]) + draw(st.sampled_from(ODD_TIMES)) + NOW.join(parts[place:]))


@pytest.mark.parametrize(("kind", "count"), [(GitHub, 5), (Gitea, 4)])
def test_the_sound_replies_of_a_forge_give_an_issue_and_each_kind_of_event(kind, count):
    assert len(trio.run(follow_forge, kind, forge_that_sends(FORGE))) == count


@fuzz
@given(st.sampled_from([GitHub, Gitea]), damaged(FORGE) | at_an_odd_time())
@example(GitHub, {"issues": b'[{"title": "\xff"}]'})
@example(GitHub, {"issues": f'[{{"more": {DEEP}}}]'.encode()})
def test_wrong_replies_of_a_forge_give_its_error(kind, replies):
    trio.run(follow_forge, kind, forge_that_sends(replies))


@fuzz
@given(st.sampled_from([200, 204, 301, 304, 401, 403, 429, 500]), FORGE_HEADERS)
def test_wrong_headers_of_a_forge_give_its_error(status, headers):
    trio.run(follow_forge, GitHub, forge_that_sends(FORGE, status, headers))


# Webhooks, links and forms


@workflow(on=[Webhook("go", lambda event: Launch(**event.body), secret="SHARED_WORD")], worktree=False)
async def hooked(ctx, count: int = 0, anything=None):
    pass


@pytest.fixture
def served(journal, monkeypatch):
    set_trusted(Path.cwd(), True)
    monkeypatch.setenv("SHARED_WORD", SECRET)
    monkeypatch.setattr(atomic, "open_runtime", functools.partial(atomic.open_runtime, workflows=[hooked], worker=True))
    with Served().open(journal, notify=[]) as opened:
        yield opened
        opened.problems.clear()


DELIVERY = {"inputs": {"count": 1, "anything": {"a": [1]}}, "key": "k", "group": "g", "label": "l"}
HEADER_VALUES = st.sampled_from(
    [b"x" * 9000, b"Bearer \xff", b"sha256=\xff", b"x-www-form-urlencoded", b"null", b"a=\\"]
)
HEADER_NAMES = ["Authorization", "X-GitHub-Delivery", "X-Gitea-Delivery", "Content-Type", "Cookie", "Origin"]
HEADERS = st.dictionaries(st.sampled_from(HEADER_NAMES), HEADER_VALUES, max_size=2)
BODIES = damaged(DELIVERY).map(json.dumps)


@fuzz
@given((BODIES | BODIES.map(lambda text: f"payload={quote(text)}")).map(str.encode) | st.binary(max_size=9), HEADERS)
@example(DEEP.encode(), {})
@example(b'{"key": "\\ud800"}', {})
@example(b'{"group": "\\ud800"}', {})
@example(b'{"label": "\\ud800"}', {})
@example(b'{"inputs": {"\\ud800": 1}}', {})
@example(b'{"\\ud800": 1}', {})
def test_any_delivery_has_a_run_or_is_told_what_is_wrong(served, body, headers):
    assert served.client.post("/hooks/go", content=body, headers=headers).status_code == 401
    reply = served.client.post("/hooks/go", content=body, headers=headers | signature(body))
    if reply.status_code == 202:
        assert served.get_run(reply.json()["runId"]).name == "hooked"
    else:
        problem = reply.json()["error"]
        assert reply.status_code in (400, 422) or problem.startswith("<lambda> raised"), problem


@fuzz
@given(made_of(".", "1", "-", "é", "\0", "\udcff", "f" * 32))
def test_a_link_that_was_never_signed_is_dead(text):
    with pytest.raises(DeadLink):
        QuestionLink.read(text, b"key", 0)


PAGES = ["/answer/{}", "/runs/{}", "/runs/RUN/steps/{}", "/runs/RUN/questions/{}", "/runs/RUN/timeline?from={}"]
ADDRESS_PARTS = made_of("\0", ".", "%", "*", "9" * 30, "²", "-1", "\udcff", "gate", most=3)


@slow_fuzz
@given(st.sampled_from([*PAGES, "/?limit={}", "SESSION/sign-in?ticket=1&next={}"]), ADDRESS_PARTS, HEADERS)
def test_any_address_gives_a_page_and_no_failure(served, page, part, headers):
    run_id = served.finish(hooked, key="once").run_id
    page = page.replace("RUN", run_id).replace("SESSION", urlsplit(ticket_link(served.site)).path.rpartition("/")[0])
    address = page.format(quote(part, safe="", errors="surrogateescape"))
    for sent in (headers, headers | served.bearer):
        assert served.client.get(address, headers=sent).status_code < 500, served.problems


@workflow
async def asks(ctx, kind: str):
    if kind == "select":
        return await ctx.ui.select("Which?", ["a", "b"])
    if kind == "custom":
        return await ctx.ui.custom(dict, "What?")
    return await getattr(ctx.ui, kind)("Well?")


ANSWERS = TEXT | st.sampled_from(["yes", "a", '"\\ud800"'])
FIELDS = st.lists(st.tuples(st.sampled_from(["answer", "answer", "feedback", "attempt"]), ANSWERS), max_size=2)
FORMS = FIELDS.map(lambda fields: urlencode(fields, errors="surrogatepass").encode()) | st.binary(max_size=9)


@slow_fuzz
@given(st.sampled_from(["confirm", "input", "editor", "select", "custom"]), FORMS)
@example("custom", b"answer=NaN")
@example("custom", b'answer="\\ud800"')
@example("custom", b"answer=" + b"[" * 400 + b"]" * 400)
def test_any_form_answers_its_question_or_leaves_it_open(served, kind, form):
    run = served.finish(asks, {"kind": kind})
    page = f"/runs/{run.run_id}/questions/{run.awaiting_input[0].prompt_id.partition(':')[2]}"
    status = served.client.post(page, content=form, headers=served.bearer).status_code
    assert status in (303, 409, 410, 422), served.problems
    assert served.wait(run.run_id).status == ("completed" if status == 303 else "waiting")


# .worktreeinclude and exports

IGNORED = {"secret.env": b"1", "build/two words": b"2", "build/:(top)*": b"3", "build/link": ("link", b"../file")}
PATTERNS = ["*", "**", "/", "!", "\n", "\r\n", "build", ".env", "..", "[", "\\", "\0", "\ufeff", "#", ".git", "file"]


@slow_fuzz
@given(made_of(*PATTERNS, most=6))
@example("*")
def test_any_worktreeinclude_copies_only_ignored_files(patterns):
    if not Path(".git").exists():
        Path(".gitignore").write_text("*.env\nbuild/\n")
        make_repository()
        write_tree(Path.cwd(), IGNORED | {"untracked": b"4"})
        git("worktree", "add", "-q", str(Path.home() / "tree"))
    tree = Path.home() / "tree"
    Path(".worktreeinclude").write_text(patterns)

    async def copy_files():
        async with contextlib.aclosing(Processes()) as processes:
            await copy_included(Path.cwd(), Git(processes, tree), [])

    trio.run(copy_files)
    copied = {path: data for path, data in read_tree(tree).items() if path not in (".git", ".gitignore", "file")}
    assert copied == IGNORED if patterns == "*" else copied.items() <= IGNORED.items()
    shutil.rmtree(tree / "build", ignore_errors=True)
    (tree / "secret.env").unlink(missing_ok=True)


@workflow
async def writes(ctx):
    await ctx.shell("first", "seq 9 > file")
    await ctx.shell("second", "seq 10 > file")
    await ctx.ui.confirm("Go?")


@pytest.fixture
def exported():
    """The lines of an export of one run, with the contents of its files."""
    make_repository()
    file = io.BytesIO()

    async def export():
        async with atomic.open_runtime() as runtime:
            await runtime.export_runs(lambda: contextlib.nullcontext(file))

    atomic.run_sync(writes)
    trio.run(export)
    return [json.loads(line) for line in file.getvalue().splitlines()]


@fuzz
@given(data=st.data())
def test_a_damaged_export_gives_whole_runs_that_can_be_shown_or_says_what_is_left_out(exported, data):
    header, run, count = exported
    part = data.draw(st.sampled_from(["rows", "contents"]))
    text = "\n".join(map(json.dumps, [header, run | {part: data.draw(damaged(run[part]))}, count]))

    async def import_and_show():
        async with atomic.open_runtime(journal=":memory:") as runtime:
            tally = runtime.import_runs(io.BytesIO(text.encode()), here=True)
            runs = await runtime.list_runs()
            assert tally.done + len(tally.problems) == 1 and len(runs) <= tally.done
            for each in runs:
                for show in (runtime.get_run, runtime.diff, runtime.report):
                    with contextlib.suppress(AtomicError):
                        await show(each.run_id)

    trio.run(import_and_show)
