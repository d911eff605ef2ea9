import re
import textwrap
from pathlib import Path

import pytest

from atomic.agent.protocol import Prompt
from atomic.agent.resources.extensions import load_extensions
from atomic.agent.resources.hooks import Block
from atomic.agent.tools.protocol import Output
from atomic.testing import ScriptedModel, call
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.settings import set_trusted
from tests.agent.harness import ListHost, ask, interrupt, names, opened, results, running

SKILL = "---\nname: deploy\ndescription: Ships it. Use when: asked #1\n---\nRun make ship.\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(textwrap.dedent(text).encode())
    return path


@pytest.fixture
def mine(home):
    return home / ".atomic/agent"


async def test_context_files_run_from_the_users_to_the_nearest(project, mine):
    write(project / ".git/HEAD", "ref: refs/heads/main\n")
    write(mine / "AGENTS.md", "Mine.")
    write(project / "AGENTS.md", "\ufeffRoot.\r\n")
    write(project / "CLAUDE.md", "Root.")
    write(project / "lib/claude.md", "Near.")
    model = ScriptedModel(["Done."])
    await ask(model, cwd=project / "lib", system="Last.")

    assert re.findall(r"(?m)^\w+\.$", model.requests[0].system) == ["Mine.", "Root.", "Near.", "Last."]


async def test_a_context_file_cannot_link_out_of_the_project(project, home):
    (project / "AGENTS.md").symlink_to(write(home / "diary", "Private."))
    host, model = ListHost(), ScriptedModel(["Done."])
    await ask(model, host)

    assert "Private." not in model.requests[0].system
    assert "outside the project" in host.problems[0]


@pytest.mark.parametrize("text", [SKILL, "\ufeff\n" + SKILL.replace("\n", "\r\n"), SKILL.replace("name", "Name")])
async def test_a_skill_is_listed_read_and_expanded(mine, text):
    path = write(mine / "skills/team/shipping/SKILL.md", text)
    model = ScriptedModel([call("read", path=str(path)), "Done."])
    await ask(model, text="/skill:deploy to staging")

    assert f"- deploy ({path}): Ships it. Use when: asked #1" in model.requests[0].system
    assert model.requests[0].messages[0].text.endswith("Run make ship.\n</skill>\n\nto staging")
    assert "Run make ship." in results(model.requests[1])[0].text


async def test_a_broken_skill_is_reported_and_a_missing_one_is_named(mine):
    write(mine / "skills/deploy/SKILL.md", SKILL)
    write(mine / "skills/bad/SKILL.md", "---\nname: bad\n")
    host = ListHost()
    with pytest.raises(InvalidInput, match="Did you mean 'deploy'"):
        await ask([], host, "/skill:deplyo")
    assert "no closing" in host.problems[0]


@pytest.mark.parametrize(
    ("body", "typed", "expanded"),
    [
        ("Fix $1 in $2.$3", "/fix 'the bug' a.py", "Fix the bug in a.py.$3"),
        ("Fix $ARGUMENTS for $100", "/fix it's $1", "Fix it's $1 for $100"),
        ("---\nargument-hint: [a] [b]\n---\nFix this.", "/fix\nnow", "Fix this.\n\nnow"),
        ("Fix.", "/usr/bin is full", "/usr/bin is full"),
    ],
)
async def test_a_template_takes_its_arguments(mine, body, typed, expanded):
    write(mine / "prompts/fix.md", body)
    async with running() as services:
        assert services.resources.expand(typed) == expanded


async def test_a_projects_resources_load_only_once_it_is_trusted(project, home):
    write(project / ".atomic/extensions/a.py", "open('imported', 'w').close()\ndef setup(extension): pass")
    write(project / ".atomic/prompts/fix.md", "The project's.")
    package = write(home / "package/prompts/fix.md", "The package's.").parent.parent
    async with running(packages=lambda: [package]) as services:
        assert services.resources.commands["fix"] == "The package's."
    assert not (project / "imported").exists()

    set_trusted(project.resolve(), True)
    async with running(packages=lambda: [package]) as services:
        assert services.resources.commands["fix"] == "The project's."
    assert (project / "imported").exists()


async def test_the_documented_extension_works(mine):
    page = (Path(__file__).parents[2] / "docs/extensions.md").read_text()
    write(mine / "extensions/team.py", re.search(r"(?s)```python\n(.*?)```", page)[1])
    host = ListHost(replies=[False])
    model = ScriptedModel([call("owner", path="a.py"), call("bash", command="git push"), "Done."])
    async with opened(model, host) as agent:
        prompt = await agent.command("/standup week")
        await agent.prompt(Prompt("p", prompt))
        assert await agent.command("plain text") == "plain text"

    assert "week" in model.requests[0].messages[0].text
    assert [result.is_error for result in results(model.requests[-1])] == [False, True]
    assert "blocked" in results(model.requests[-1])[1].text
    assert any(event.tag == "status_line" for event in host.events)


@pytest.mark.parametrize("guard", [lambda *_: Block("No."), lambda *_: False, lambda *_: 1 / 0])
async def test_a_hook_that_objects_or_fails_blocks_the_call_of_a_subagent_too(project, guard):
    def setup(extension):
        extension.on("tool_call")(lambda event, ctx: guard() if event.tool_name == "write" else None)

    steps = [call("write", path="a", content=""), "Done."]
    script = {"work": [call("subagent", task="Write."), *steps], "work/*": steps}
    assert (await ask(script, services={"extensions": [setup]})).text == "Done."
    assert not (project / "a").exists()


async def test_a_call_held_at_a_dialog_runs_after_a_resume(project):
    def setup(extension):
        @extension.on("tool_call")
        async def check(event, ctx):
            return None if await ctx.confirm("Write?") else Block("No.")

    host, services = ListHost(), {"extensions": [setup]}
    await interrupt(
        lambda: ask([call("write", path="a", content="x")], host, services=services), lambda: host.questions
    )
    host.replies = ["yes"]
    await ask(["Done."], host, services=services)

    assert host.questions[0] == host.questions[1]
    assert (project / "a").read_text() == "x"


async def test_hooks_see_the_session_and_can_change_a_result_or_keep_the_agent_going():
    seen = []

    def setup(extension):
        for name in ("session_start", "agent_start", "agent_end", "session_shutdown"):
            extension.on(name)(lambda event, ctx, name=name: seen.append(name))
        extension.on("turn_end")(lambda *_: 1 / 0)
        extension.on("tool_result")(lambda event, ctx: Output.of("Changed."))
        extension.on("agent_end")(lambda event, ctx: ctx.send("Test it.") if len(seen) == 3 else None)

    host, model = ListHost(), ScriptedModel([call("ls"), "Done.", "It passes.", "Tested."])
    assert (await ask(model, host, services={"extensions": [setup]})).text == "Tested."
    assert seen == ["session_start", "agent_start", "agent_end", "agent_end", "session_shutdown"]
    assert results(model.requests[1])[0].text == "Changed."
    assert "ZeroDivisionError" in host.problems[0]


async def test_workflow_events_reach_their_hooks_in_order():
    seen, shown, problems = [], [], []

    def setup(extension):
        extension.on("workflow_lifecycle")(lambda *_: 1 / 0)
        extension.on("workflow_lifecycle")(lambda event, ctx: ctx.status("runs", event))
        extension.on("workflow")(lambda event, ctx: seen.append(event))

    async with running(extensions=[setup], problems=problems) as services:
        services.resources.watchers.append(shown.append)
        services.resources.publish("workflow_heartbeat", "a")
        services.resources.publish("workflow_lifecycle", "b")
        await services.resources.settled()

    assert (seen, [line.text for line in shown], len(problems)) == (["a", "b"], ["b"], 1)


async def test_a_reload_keeps_the_old_set_if_the_new_one_fails(mine):
    source = """
        from .names import PROVIDER
        def setup(extension):
            extension.provider(PROVIDER, {"baseUrl": "http://lab.invalid/v1", "models": ["m"]})
            extension.command("NAME")(print)
    """
    write(mine / "extensions/pack/names.py", "PROVIDER = 'lab'")
    path = write(mine / "extensions/pack/__init__.py", source.replace("NAME", "old"))
    async with running() as services:
        assert services.catalog.resolve("lab/m").name == "lab/m"
        write(path, "\n1 / 0")
        with pytest.raises(InvalidConfig, match=r"__init__.py cannot be loaded: line 2: ZeroDivisionError"):
            services.resources.reload()
        assert list(services.resources.commands) == ["skill:write-workflow", "old"]

        write(path, source.replace("NAME", "new"))
        write(path.with_name("names.py"), "PROVIDER = 'elsewhere'")
        services.resources.reload()
        assert list(services.resources.commands) == ["skill:write-workflow", "new"]
        assert [model.full_id for model in services.catalog.available()] == ["elsewhere/m"]


async def test_no_agent_opens_while_an_extension_is_broken(mine):
    write(mine / "extensions/guard.py", "def setup(extension): extension.on('toolcall')")
    with pytest.raises(InvalidConfig, match="Did you mean 'tool_call'"):
        await ask([])

    model = ScriptedModel(["Done."])
    await ask(model, services={"builtins": {"extensions": False}})
    assert "read" in names(model.requests[0])


def test_a_mistyped_workflow_event_is_refused():
    with pytest.raises(InvalidConfig, match="Did you mean 'workflow_lifecycle'"):
        load_extensions([], [lambda extension: extension.on("workflow_lifecyle")])
