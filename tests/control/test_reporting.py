import http.server
import json
import subprocess
import sys
import threading
from typing import Annotated

import pytest
import trio
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import atomic
from atomic import Budget, workflow
from atomic.agent.tools.protocol import Call
from atomic.control import tool
from atomic.control.forwarding import reach
from atomic.control.operations.declaring import as_method, operation
from atomic.control.table import OPERATIONS
from atomic.testing import Reply, ScriptedModel
from atomic.values import limits
from tests.support import eventually, finish, replayed, write_workflow


@workflow
async def gated(ctx):
    await ctx.tool("first", int)
    return await ctx.ui.confirm("Go?")


async def collect(nursery, subscription):
    items = []

    async def read(task_status):
        async with subscription as received:
            nursery.start_soon(mark, task_status)
            async for item in received:
                items.append(item)

    async def mark(task_status):
        await trio.testing.wait_all_tasks_blocked()
        task_status.started()

    await nursery.start(read)
    return items


async def use(runtime, **arguments):
    output = await tool.workflow_tool(runtime)(Call("1", arguments))
    return json.loads(output.content[0].text), output.is_error


async def test_lifecycle_events_say_who_did_what_and_replay_repeats_none(runtime, nursery):
    events = await collect(nursery, runtime.lifecycle())
    await replayed(runtime.acting_as("user:ada"), await finish(runtime, gated))
    await eventually(lambda: events and events[-1].status == "completed" and events[-1].target == "run")
    assert [(event.target, event.status, event.actor) for event in events] == [
        ("run", "running", "program"),
        ("tool", "running", None),
        ("tool", "completed", None),
        ("gate", "waiting", None),
        ("run", "waiting", None),
        ("run", "paused", "user:ada"),
        ("gate", "completed", "user:ada"),
        ("run", "running", "user:ada"),
        ("run", "completed", None),
    ]
    assert {event.origin for event in events} == {"program"}


async def test_a_chat_hears_of_its_own_runs_and_not_of_what_its_agent_asked_for(runtime, nursery):
    agent = runtime.acting_as("agent", session="chat")
    notices = await collect(nursery, agent.notices())
    await runtime.cancel((await finish(runtime, gated)).run_id)
    await replayed(agent.acting_as("user"), await finish(agent, gated))
    await eventually(lambda: len(notices) == 4)
    assert [(each.kind, each.wakes, each.for_model) for each in notices] == [
        ("awaiting_input", False, False),
        ("quit", False, True),
        ("resumed", False, True),
        ("completed", True, True),
    ]
    assert "which you started" in notices[-1].text


async def test_only_a_chats_runs_are_summarised_and_heartbeats_report_progress(journal, nursery):
    @workflow(heartbeat_interval=0.02)
    async def slow(ctx):
        await ctx.task("work", "Go.")

    release = trio.Event()
    model = ScriptedModel(lambda request: "Going well." if request.label == "summary" else Reply("ok", hang=release))
    settings = {"workflowNotifications": {"notifyOn": ["budget_warning"]}}
    async with atomic.open_runtime(journal=journal, models=[model], settings=settings) as runtime:
        chat = runtime.acting_as("agent", session="chat")
        notices = await collect(nursery, chat.notices())
        budget = Budget(tokens=10_000_000, warn_at_percent=0.001)  # Summaries may come before the stage's request.
        plain, chatted = await runtime.start(slow), await chat.start(slow, budget=budget)
        await eventually(lambda: any("At work: work. Going well." in notice.text for notice in notices))
        release.set()
        assert [(await runtime.wait(each)).summary for each in (plain, chatted)] == [None, "Going well."]
        await eventually(lambda: {notice.kind for notice in notices} == {"heartbeat", "budget_warning"})


async def test_an_extension_hears_workflow_events_before_the_runtime_closes(journal):
    heard = []

    def setup(extension):
        async def hear(event, _ctx):
            await trio.sleep(0.005)
            heard.append((event.target, event.status))

        extension.on("workflow_lifecycle")(hear)

    await atomic.run(gated, journal=journal, extensions=[setup])
    assert heard[:3] == [("run", "running"), ("tool", "running"), ("tool", "completed")]
    assert heard[-1] == ("run", "waiting")


def test_spans_follow_the_genai_conventions_and_hold_no_content():
    program = write_workflow("""
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from atomic.testing import ScriptedModel, call

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(export.SimpleSpanProcessor(spans := InMemorySpanExporter()))

        @workflow
        async def traced(ctx):
            await ctx.tool("fetch", str, "private")
            await ctx.task("review", "private")

        atomic.run_sync(traced, model=ScriptedModel([call("ls"), "private"])).unwrap()
        names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
        ended = spans.get_finished_spans()
        print(json.dumps([[s.name, s.parent and names[s.parent.span_id], dict(s.attributes)] for s in ended]))
    """)
    output = subprocess.run([sys.executable, program], capture_output=True, text=True, check=True).stdout
    assert "private" not in output
    assert [span[:2] for span in json.loads(output)] == [
        ["execute_tool fetch", "invoke_workflow traced"],
        ["chat model", "invoke_agent review"],
        ["execute_tool ls", "invoke_agent review"],
        ["chat model", "invoke_agent review"],
        ["invoke_agent review", "invoke_workflow traced"],
        ["invoke_workflow traced", None],
    ]
    assert json.loads(output)[-2][2]["gen_ai.usage.input_tokens"] == 200


async def test_the_workflow_tool_launches_inspects_and_answers(journal):
    async with atomic.open_runtime(journal=journal, workflows=[gated]) as runtime:
        run, _ = await use(runtime, action="run", workflow="gated", budget={"maxDurationMs": 500_000})
        assert (await runtime.wait(run["runId"])).budget == Budget(duration=500)
        summary, _ = await use(runtime, action="status", runId=run["runId"], summary=True)
        assert [node["kind"] for node in summary["nodes"]] == ["gate"]
        await use(runtime, action="answer", runId=run["runId"], text="yes")
        assert (await use(runtime, action="wait", runId=run["runId"]))[0]["result"] is True
        for wrong, word in [
            ({"action": "stat"}, "status"),
            ({"action": "run", "workflow": "gated", "budget": {"cost": 1}}, "cost"),
        ]:
            reply, failed = await use(runtime, **wrong)
            assert failed
            assert word in reply["error"]["message"]


async def test_a_request_that_misses_the_tools_deadline_says_whether_its_outcome_is_unknown(runtime, monkeypatch):
    monkeypatch.setattr(limits, "WORKFLOW_TOOL_SECONDS", 0.01)
    monkeypatch.setattr(runtime.host, "find", lambda _selector: trio.sleep_forever())
    for action, unknown in [("cancel", True), ("status", False)]:
        reply, failed = await use(runtime, action=action, runId="abcdef01")
        assert (failed, "unknown" in reply["error"]["message"]) == (True, unknown)


@given(
    st.recursive(
        st.text(max_size=3).map(lambda text: text * 900),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    )
)
def test_a_tools_reply_is_bounded_and_whole_if_it_fits(data):
    reply = tool.bounded(data, 2000)
    assert len(reply if isinstance(reply, str) else tool.dump(reply)) <= 2010
    assert reply == data or len(tool.dump(data)) > 2000


@pytest.fixture
def greet(monkeypatch):
    @operation()
    async def greet(host, caller, first_name: Annotated[str, "Whom"], *, times: Annotated[int, "How often"] = 1) -> str:
        """Say hello."""
        return f"hello {first_name} " * times

    monkeypatch.setattr(atomic.Runtime, "greet", as_method(greet), raising=False)
    yield
    del OPERATIONS["greet"]


async def test_one_declaration_puts_an_operation_in_every_adapter(greet, runtime):
    from atomic.cli.root import root

    await finish(runtime, gated)
    assert await runtime.greet("ada", times=2) == (expected := "hello ada hello ada ")
    assert await use(runtime, action="greet", firstName="ada", times=2) == (expected, False)
    workflows = tool.workflow_tool(runtime)
    assert "greet(firstName, times?): Say hello." in await workflows.perform({"action": "help"})
    assert (await workflows.perform({"action": "help", "topic": "greet"}))["fields"]["times"]["type"] == "integer"
    assert "greet" not in str(workflows.spec)
    async with reach(runtime.host.owner, "user") as client:
        assert await client.call(OPERATIONS["greet"], {"firstName": "ada", "times": 2}) == expected
    shell = await trio.to_thread.run_sync(CliRunner().invoke, root, ["greet", "ada", "--times", "2"])
    assert shell.output == expected + "\n"


async def test_the_workflow_tool_lists_a_chats_own_runs_briefly(runtime):
    chat = runtime.acting_as("agent", session="chat-1")
    own = await finish(chat, gated)
    others = [await finish(runtime.acting_as("agent", session=session), gated) for session in ("chat-12", None)]
    [listed], _ = await use(chat, action="status", limit=1)
    assert (listed["runId"], listed["status"]) == (own.run_id, "waiting")
    assert listed["awaitingInput"][0]["message"] == "Go?"
    assert len(json.dumps(listed)) < 500
    everyones, _ = await use(chat, action="status", wholeProject=True)
    assert {run["runId"] for run in everyones} == {run.run_id for run in (own, *others)}


def test_the_command_sends_traces_to_the_collector_that_the_environment_names(cli, monkeypatch):
    received = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            received.extend(request.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    flow = write_workflow("""
        @workflow
        async def traced(ctx):
            await ctx.tool("fetch", str)
    """)
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.timeout = 60
        collecting = threading.Thread(target=server.handle_request)
        collecting.start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TRACEPARENT", f"00-{'ab' * 16}-{'cd' * 8}-01")
        cli("run", flow)
        collecting.join()
    step, run = received
    assert (step.name, step.parent_span_id) == ("execute_tool fetch", run.span_id)
    assert (run.name, run.trace_id.hex(), run.parent_span_id.hex()) == ("invoke_workflow traced", "ab" * 16, "cd" * 8)
