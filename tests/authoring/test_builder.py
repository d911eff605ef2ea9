import re
from pathlib import Path

import pytest

import atomic
from atomic import Input, InvalidDefinition, InvalidInput, define_workflow
from atomic.authoring.discovery.registry import Registry
from atomic.authoring.inputs import read_inputs
from atomic.testing.model import ScriptedModel
from atomic.values.settings import Settings
from tests.support import finish, replayed

INPUTS = [
    Input("greeting", "string", required=True, description="What to say"),
    Input("style", "enum", required=True, values=["formal", "casual"], default="casual"),
    Input("side-notes", "text"),
]


async def echo(ctx):
    return ctx.inputs


def hello(inputs=INPUTS, **options):
    return define_workflow(name="hello", description="Says hello.", inputs=inputs, **options)


async def test_inputs_are_flags_and_stay_text(runtime):
    flow = hello().run(echo).compile()
    run = await finish(runtime, flow, read_inputs(flow.inputs, ["--greeting=007", "--side-notes", "null\ntrue"]))
    assert run.unwrap() == {"greeting": "007", "style": "casual", "side-notes": "null\ntrue"}
    with pytest.raises(InvalidInput, match=r"(?s)greeting is required.*formal"):
        await runtime.start(flow, {"style": "rude"})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: hello([Input("a", "enum")]), "needs `values`"),
        (lambda: hello([Input("a", "enum", values="xy")]), "values"),
        (lambda: hello([Input("a", "enum", values=["x"], default="y")]), "default"),
        (lambda: hello([Input("a", "number")]), "type"),
        (lambda: hello([Input("a b")]), "no input name"),
        (lambda: hello([Input("a"), Input("a")]), "Two inputs"),
        (lambda: hello([{"name": "a"}]), "list of Input"),
        (lambda: hello(min_version="999.0"), "needs Atomic 999.0"),
        (lambda: hello().compile(), "no body"),
        (lambda: hello().run(lambda ctx: None), "async def"),
        (lambda: hello().for_agent(None), "agent's name"),
    ],
)
def test_a_wrong_definition_is_explained(make, words):
    with pytest.raises(InvalidDefinition, match=words):
        make()


async def test_stage_names_are_unique_and_only_finished_stages_can_be_read(journal):
    async def body(ctx):
        async with ctx.stage("talk") as stage:
            await stage.prompt("Hello.")
            for read in (ctx.transcript, ctx.messages):
                with pytest.raises(InvalidInput, match="has finished"):
                    read("talk")
        await ctx.ui.confirm("Go on?")
        with pytest.raises(InvalidInput, match="Two stages are named 'talk'"):
            await ctx.task("talk", "Again.")
        return [row.text for row in ctx.transcript("talk")]

    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(["Hi."])]) as runtime:
        run = await replayed(runtime, await finish(runtime, hello([]).run(body).compile()))
    assert run.unwrap() == ["Hello.", "Hi."]


def test_variants_with_an_imported_body_are_found_and_recovered(project):
    Path("bodies.py").write_text(
        "from atomic import define_workflow\n"
        "async def body(ctx): ...\n"
        "def variant(agent):\n"
        "    return define_workflow('hello', '').for_agent(agent).run(body).compile()\n"
    )
    Path("flows.py").write_text("from bodies import variant\na, b = variant('claude'), variant('copilot')\n")
    found = Registry(Settings.load(project)).find("flows.py", project, "copilot")
    assert found.source == project / "flows.py"
    assert Registry(Settings.load(project)).recover("hello", str(found.source), found.agent).agent == "copilot"


def test_the_example_in_the_docs_lists_its_inputs_in_help(cli, pytestconfig):
    page = (pytestconfig.rootpath / "docs/builder.md").read_text()
    Path("hello.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    shown = cli("run", "hello.py", "--agent", "claude", "--help").stdout
    assert re.search(r"--greeting=GREETING +The opening words.*required", shown)
    assert re.search(r"--style=STYLE .*formal.*default: 'casual'", shown)


def test_a_mistyped_agent_gets_a_suggestion_wherever_the_workflow_is_looked_for(cli, home):
    folder = home / ".atomic/agent/workflows"
    folder.mkdir(parents=True)
    (folder / "hello.py").write_text(
        "import atomic\nasync def body(ctx): ...\n"
        "hello = atomic.define_workflow('hello', 'Hi.').for_agent('cluade').run(body).compile()\n"
    )
    assert "Did you mean 'claude'?" in cli.json("list")["diagnostics"][0]["message"]
    for words in (["run", "hello"], ["run", "hello", "--agent", "claude"]):
        assert "Did you mean 'claude'?" in cli(*words, status=2).stderr


async def test_a_stages_handle_has_its_name_id_and_result(journal):
    async def body(ctx):
        async with ctx.stage("talk") as stage:
            await stage.prompt("One.")
            with pytest.raises(InvalidInput, match="has not finished"):
                ctx.transcript(stage)
        handles = [stage, await ctx.task("ask", "Two.")]
        return [[each.name, each.id, each.result, ctx.transcript(each)[0].text] for each in handles]

    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(["Yes.", "No."])]) as runtime:
        run = await finish(runtime, hello([]).run(body).compile())
    talk, ask = run.nodes
    assert run.unwrap() == [["talk", talk.id, "Yes.", "One."], ["ask", ask.id, "No.", "Two."]]
