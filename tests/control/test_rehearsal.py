import dataclasses
import datetime
import decimal
import enum
from pathlib import Path
from typing import Literal

import attrs
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic import workflow
from atomic.authoring.dry_run.stand_ins import example
from atomic.control.tool import workflow_tool
from atomic.testing import ScriptedModel
from tests.support import file_effects, write_workflow


class Level(enum.Enum):
    LOW = "low"


@attrs.frozen
class Review:
    approved: bool
    findings: list[str]
    level: Level
    verdict: Literal["again", "done"]
    due: datetime.date | None = None


async def test_a_dry_run_calls_nothing_stores_nothing_and_gives_typed_stand_ins(home, effects):
    def count() -> dict[str, int]:
        effects.append("counted")

    @workflow
    async def child(ctx) -> Review:
        return (await ctx.task("review", "Review it.", schema=Review, output="review.json")).value

    @workflow
    async def whole(ctx):
        tree = await ctx.worktree("tree")
        done = await ctx.shell("touch", "touch made", cwd=tree.path)
        reviews = await ctx.map(lambda _: ctx.workflow(child), "ab")
        await ctx.sleep(1e6)
        await ctx.receive("news")
        return [done.exit_code, await ctx.tool("count", count), reviews[0], await ctx.ui.confirm("Go?")]

    model = ScriptedModel([])
    run = await atomic.run(whole, model=model, dry_run=True)
    assert run.unwrap() == [0, {}, Review(True, ["<findings 1>"], Level.LOW, "again", datetime.date(2000, 1, 1)), True]
    assert (effects, model.requests, list(Path().iterdir()), list(home.iterdir())) == ([], [], [], [])
    assert [prompt.text for prompt in run.prompts] == ["Review it."] * 2


@dataclasses.dataclass
class Incident:
    title: str
    began: datetime.datetime
    alarms: list[datetime.time]
    lasted: datetime.timedelta
    cost: decimal.Decimal
    ended: datetime.datetime | None = None


async def test_a_dry_run_fills_the_times_and_amounts_of_a_stages_and_a_tools_result(runtime):
    def look_up() -> list[Incident]: ...

    @workflow
    async def report(ctx):
        found = await ctx.task("find", "Find it.", schema=Incident)
        return [found.value, *await ctx.tool("look up", look_up)]

    moment = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)
    filled = Incident("<title>", moment, [datetime.time()], datetime.timedelta(seconds=1), decimal.Decimal(1), moment)
    assert (await runtime.rehearse(report)).unwrap() == [filled, filled]


@pytest.mark.parametrize(
    ("goes_on", "status"),
    [
        (lambda review: review.findings, "completed"),
        (lambda review: review.approved, "completed"),
        (lambda review: review.verdict != "done", "completed"),
        (lambda review: True, "skipped"),
    ],
)
async def test_a_dry_run_ends_every_loop(runtime, goes_on, status):
    @workflow
    async def looping(ctx):
        for turn in range(10**9):
            reviews = await ctx.parallel([lambda turn=turn: ctx.task(f"review-{turn}", "Review.", schema=Review)])
            if not goes_on(reviews[0].value):
                return

    assert (await runtime.rehearse(looping)).status == status


async def test_a_dry_run_reports_every_mistake_at_once(runtime):
    @workflow
    async def mistaken(ctx):
        await ctx.task("a", "Go.", model="antropic/claude")
        await ctx.task("b", "Go.", tools=["reed"])
        await ctx.task("c", "Go.", agent="cloud")
        await ctx.task("d", "Go.", timout=3)

    run = await runtime.rehearse(mistaken)
    assert run.status == "failed"
    assert all(word in run.error.message for word in ("antropic/claude", "'reed'", "'cloud'", "'timout'"))


async def test_a_tool_without_a_return_type_is_no_mistake(runtime):
    @workflow
    async def untyped(ctx):
        for row in (await ctx.tool("load", lambda: {"rows": []}))["rows"]:
            await ctx.task("row", f"Look at {row.name}.")
        return await ctx.tool("count", lambda: 1) + 1

    run = await runtime.rehearse(untyped)
    assert (run.status, run.prompts[0].text) == ("skipped", "Look at <stand-in>.")
    assert "return type" in run.reason


FLOW = """
@workflow
async def flow(ctx, topic: str):
    await ctx.tool("mark", effect, "marked")
    await ctx.task("write", f"Write about {topic}.", tools=[topic])
"""


async def test_an_agent_can_rehearse_a_file(runtime):
    request = {"action": "run", "workflow": write_workflow(FLOW), "inputs": {"topic": "read"}, "dryRun": True}
    reply = await workflow_tool(runtime).perform(request)
    assert (reply["dryRun"], reply["prompts"]) == (True, [{"stage": "write", "text": "Write about read."}])
    assert await runtime.list_runs() == []


def test_the_command_prints_the_graph_the_prompts_and_the_mistake(cli, home):
    shown = cli("run", write_workflow(FLOW), "topic=owls", "--dry-run", status=1).stdout
    assert all(words in shown for words in ("mark  tool", "Write about owls.", "no tool 'owls'", "rehearsal"))
    assert (file_effects(), list(home.rglob("*.sqlite"))) == ([], [])


SCHEMAS = st.recursive(
    st.sampled_from(
        [
            {"type": "string", "minLength": 20},
            {"type": "string", "maxLength": 1},
            {"type": "integer", "minimum": 3, "maximum": 5},
            {"type": "integer", "minimum": 500},
            {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
            {"type": ["boolean", "null"]},
            {"enum": ["a", 2]},
        ]
    ),
    lambda inner: (
        inner.map(lambda item: {"type": "array", "items": item, "minItems": 2})
        | inner.map(lambda item: {"anyOf": [{"type": "null"}, item]})
        | st.dictionaries(st.sampled_from("abc"), inner).map(lambda d: {"properties": d, "required": list(d)})
    ),
    max_leaves=6,
)


@given(SCHEMAS, st.integers(0, 12))
def test_a_stand_in_fits_its_schema(schema, variant):
    assert jsonschema.Draft202012Validator(schema).is_valid(example(schema, "x", variant))


async def test_a_dry_run_names_the_calls_that_it_never_reached(runtime):
    write_workflow("""
        async def repair(ctx):
            async with ctx.stage("repair") as talk:
                await talk.prompt("Repair it.")

        async def unused(ctx):
            await ctx.task("unused", "Nothing calls this.")

        @workflow
        async def flow(context):
            tests = await (
                context
                .shell("tests", "make test", check=False)
            )
            if tests.exit_code or not await context.ui.confirm("Fine?") and await context.ui.confirm("Sure?"):
                await context.task("explain", "Why?")
                await repair(context)
    """)
    rehearsal = await runtime.rehearse("flow.py:flow")
    assert rehearsal.status == "completed"
    calls = ["ctx.stage('repair')", "talk.prompt('Repair it.')", "context.ui.confirm('Sure?')"]
    assert [each.call for each in rehearsal.unreached] == [*calls, "context.task('explain', …)"]
    assert f"flow.py:{rehearsal.unreached[-1].line}: context.task('explain', …)" in str(rehearsal)
    assert "No mistake was found" not in str(rehearsal)
