import contextlib

import pytest
import trio

from atomic.agent.conversation import transcript
from atomic.agent.protocol import BudgetSpent, Prompt
from atomic.agent.tools.function import function_tool
from atomic.testing import Failure, Reply, ScriptedModel, call
from tests.agent.harness import ListHost, ask, interrupt, names, opened, results, until


def of(model, label):
    return [request for request in model.requests if request.label == label]


async def test_a_subagent_has_a_fresh_context_and_spends_through_the_host():
    host = ListHost()
    model = ScriptedModel({"work": [call("subagent", task="Look."), "Done."], "work/*": [call("ls"), "Empty."]})
    await ask(model, host, host_tools=[function_tool(lambda: "", name="workflow")])

    child = of(model, "work/general")[0]
    assert [message.text for message in child.messages] == ["Look."]
    assert {*names(model.requests[0])} - {*names(child)} == {"subagent", "ask_user_question", "workflow"}
    assert results(model.requests[-1])[0].text == "Empty."
    assert (host.admitted, host.spent.input, len(transcript(host.history))) == (4, 400, 4)


async def test_a_definition_narrows_the_parents_tools_and_never_widens_them(home):
    folder = home / ".atomic/agent/agents"
    folder.mkdir(parents=True)
    (folder / "scout.md").write_text("---\ndescription: Finds: things\ntools: Read, Glob, Bash\n---\nBe a scout.")
    calls = [call("subagent", task="Look.", agent="scout"), call("subagent", task="Run.", tools=["bash"])]
    model = ScriptedModel({"work": [calls, "Done."], "work/scout": [call("bash", command="true"), "Seen."]})
    await ask(model, excluded_tools=["bash"])

    first, second = of(model, "work/scout")
    assert "scout: Finds: things" in model.requests[0].system
    assert (names(first), first.system_parts.role.endswith("Be a scout.")) == (["read", "find"], True)
    assert "There is no tool 'bash'" in results(second)[0].text
    assert "cannot have bash" in results(model.requests[-1])[1].text


async def test_parallel_tasks_run_together_and_one_failure_spares_the_rest():
    both = trio.Event()

    async def child(request):
        if request.messages[0].text == "bad":
            both.set()
            return Failure(400, "broken")
        await both.wait()
        return "fine"

    tasks = call("subagent", tasks=[{"task": "good"}, {"task": "bad"}])
    model = ScriptedModel({"work": [tasks, "Done."], "work/*": child})
    await ask(model)

    [result] = results(model.requests[-1])
    assert result.text.startswith("## Task 1 (general)\nfine\n\n## Task 2 (general)\nThe subagent failed")
    assert not result.is_error


@pytest.mark.parametrize("background", [False, True])
async def test_a_subagent_resumes_inside_its_own_conversation(background):
    def parent(request):
        if len(request.messages) == 1:
            return call("subagent", task="Look.", background=background)
        return "Got it." if any("Found." in message.text for message in request.messages) else "Waiting."

    host = ListHost()
    before = ScriptedModel({"work": parent, "work/*": [call("ls"), Reply("Fou", hang=True)]})
    await interrupt(lambda: ask(before, host), lambda: len(of(before, "work/general")) == 2)
    after = ScriptedModel({"work": parent, "work/*": ["Found."]})

    assert (await ask(after, host)).text == "Got it."
    assert of(after, "work/general")[0].messages == of(before, "work/general")[1].messages


async def test_a_finished_background_result_survives_a_crash():
    host = ListHost()
    script = {"work": [call("subagent", task="Look.", background=True), "Waiting."], "work/*": ["Found."]}
    async with opened(ScriptedModel(script | {"work/*": lambda _: late()}), host, wait_for_subagents=False) as agent:
        idle = trio.Event()

        async def late():
            await idle.wait()
            return "Found."

        assert (await agent.prompt(Prompt("p1", "Go"))).text == "Waiting."
        idle.set()
        await until(lambda: agent.queued)

    model = ScriptedModel({"work": ["Thanks.", "Got it."]})
    assert (await ask(model, host)).text == "Got it."
    assert model.requests[0].messages[-1].text.endswith("Found.")


@pytest.mark.parametrize("background", [False, True])
async def test_a_spent_budget_stops_the_parent_too(background):
    class Stingy(ListHost):
        async def admit(self, model, *, priced):
            if any(b"delegated" in entry and b"toolResult" in entry for entry in self.history):
                raise BudgetSpent

    script = {"work": [call("subagent", task="Look.", background=background), "Waiting."], "work/*": [call("ls")]}
    with pytest.raises(BudgetSpent):
        await ask(script, Stingy())


async def test_halting_stops_background_tasks_and_cancelling_ends_them():
    script = {
        "work": [call("subagent", task="Look.", background=True), "Waiting.", "Noted.", "Gave up."],
        "work/*": lambda _: Reply(hang=True),
    }
    async with opened(ScriptedModel(script), wait_for_subagents=False) as agent:
        await agent.prompt(Prompt("p", "Go"))
        await agent.halt()
        assert not agent.subagents.running
        await agent.prompt(Prompt("p", "Go"))
        [task] = agent.subagents.running
        agent.subagents.cancel(task.id)
        assert (await agent.prompt(Prompt("p", "Go"))).text == "Gave up."
        await until(lambda: not agent.subagents.running)


async def test_admission_counts_sessions_and_processes_and_may_refuse_a_child():
    log = []

    class OneAtATime:
        @contextlib.asynccontextmanager
        async def acquire(self, kind, *, delegated):
            if delegated:
                raise RuntimeError("No capacity.")
            log.append(f"+{kind}")
            yield
            log.append(f"-{kind}")

    model = ScriptedModel([call("bash", command="true"), call("subagent", task="Look."), "Done."])
    await ask(model, sandbox=False, services={"admission": OneAtATime()})

    assert log == ["+session", "+process", "-process", "-session"]
    assert "No capacity." in results(model.requests[-1])[1].text


async def test_a_task_that_looks_like_a_command_stays_text(home):
    folder = home / ".atomic/agent/skills/deploy"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\ndescription: Ships it.\ndisable-model-invocation: true\n---\nRun make ship.")
    model = ScriptedModel({"work": [call("subagent", task="/skill:deploy now"), "Done."], "work/*": ["No."]})
    await ask(model)
    assert [message.text for message in of(model, "work/general")[0].messages] == ["/skill:deploy now"]
