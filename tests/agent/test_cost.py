"""What an agent's requests cost: their fixed part is small, and a provider's prompt cache keeps hitting."""

import json
import subprocess
import sys

import attrs
import pytest
import trio
import trio.testing

import atomic
from atomic import workflow
from atomic.agent.conversation import transcript
from atomic.agent.protocol import BudgetSpent, Prompt
from atomic.agent.resources.hooks import Block
from atomic.agent.tools.function import function_tool
from atomic.cli.text import spend
from atomic.models.protocol import Request
from atomic.models.warming import LONGEST_WAIT_SECONDS, CacheWarming
from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model, structured
from atomic.values.messages import UserMessage
from atomic.values.usage import Usage
from benchmarks.coding_agents import fixed_bytes
from benchmarks.prompt_cache import READ_PRICE, WRITE_PRICE, PromptCache
from tests.agent.harness import ListHost, ask, names, opened, results
from tests.models.support import APIS
from tests.support import eventually, finish

LONG = "Study this. " + "A line of background. " * 1000
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@workflow
async def siblings(ctx, count: int = 2, worktree: bool = False):
    await ctx.map(lambda n: ctx.task(f"part-{n}", f"Part {n}.", worktree=worktree), range(count), concurrency=count)


@workflow
async def lone(ctx, prompt: str = "Do it."):
    await ctx.task("work", prompt)


def conversation(body):
    return json.dumps(body.get("messages") or body["input"])


def before_conversation(body):
    return {key: value for key, value in body.items() if key not in ("messages", "input")}


def continues(later, earlier):
    """Whether a request begins with all of an earlier one."""
    same_start = conversation(later).startswith(conversation(earlier).removesuffix("]"))
    return same_start and before_conversation(later) == before_conversation(earlier)


async def test_the_fixed_part_of_a_request_keeps_to_its_size(runtime, project):
    folder = len(str(project))
    async with serve_model(lambda _: "Done.") as server:
        model = server.write_models_json()
        await finish(runtime, siblings, model=model)
        assert fixed_bytes(server) - folder <= 6500
        async with atomic.open_session(model=model, journal=":memory:") as chat:
            await chat.prompt("Hello.")
        assert "workflow" in names(server.requests[-1])
        assert fixed_bytes(server) - folder <= 10_000


async def test_a_chat_can_use_the_actions_and_fields_that_the_workflow_tool_does_not_describe():
    calls = [call("workflow", action="help", topic="status"), call("workflow", action="status", limit="5")]
    model = ScriptedModel([calls, "Done."])
    async with atomic.open_session(model=model, journal=":memory:") as chat:
        await chat.prompt("Hello.")
    described, listed = results(model.requests[1])
    assert (json.loads(described.text)["fields"]["limit"]["type"], listed.text) == ("integer", "[]")


@pytest.mark.parametrize("api", APIS)
async def test_stages_in_different_folders_begin_their_requests_alike(api, project):
    async with serve_model(lambda _: "Done.") as server:
        model = server.write_models_json(api)
        for folder in (project / "one", project / "two"):
            folder.mkdir()
            (folder / "AGENTS.md").write_text("Use tabs.")
            await ask((), text=f"Work on {folder.name}.", model=model, cwd=folder)

    first, second = server.bodies
    assert before_conversation(first) == before_conversation(second)
    assert server.requests[1].system.endswith(f"Working directory: {project / 'two'}\nPlatform: {sys.platform}")
    if api == "openai-completions":
        assert first["messages"][0] == second["messages"][0]


async def test_siblings_in_worktrees_pay_once_to_cache_their_tools_and_instructions(runtime):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], [*identity, "commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run(["git", *words], check=True)
    cache, charges = PromptCache(), []

    async def answer(_request):
        charges.append(charge := cache.charge(server.bodies[-1], 0))
        await trio.testing.wait_all_tasks_blocked(0.05)
        cache.begin_answer(charge, 0)
        return "Done."

    async with serve_model(answer) as server:
        model = server.write_models_json("anthropic-messages")
        run = await finish(runtime, siblings, {"count": 3, "worktree": True}, model=model)

    first, *others = (charge.fixed for charge in charges)
    assert (run.status, len(others)) == ("completed", 2)
    assert max(others) < 1.5 * first * READ_PRICE / WRITE_PRICE


async def test_a_sibling_waits_only_until_the_first_answer_begins_and_never_for_long(autojump_clock):
    def request(common):
        return Request(common, [UserMessage.of("Go.")])

    async def waits(common):
        began = trio.current_time()
        return await warming.take_turn(request(common)), trio.current_time() - began

    warming = CacheWarming()
    begun, _ = await waits("A")
    assert await waits("A") == (None, LONGEST_WAIT_SECONDS)
    assert (await waits("B"))[1] == 0
    begun.set()
    assert await waits("A") == (None, 0)
    await trio.sleep(301)
    assert (await waits("A"))[0] is not None


@pytest.mark.parametrize("api", APIS)
async def test_a_long_conversation_keeps_its_prefix_under_a_new_schema_in_a_new_folder(api, project):
    (other := project / "other").mkdir()
    host = ListHost()
    async with serve_model(["Studied.", 'I ran:\n```sh\nls\n```\nHere:\n```json\n{"n": 3}\n```']) as server:
        model = server.write_models_json(api)
        await ask((), host, LONG, model=model)
        answer = await ask((), host, "Count.", prompt_id="p2", schema=COUNT, model=model, cwd=other)
        assert await ask((), host, "Count.", prompt_id="p2", schema=COUNT, model=model, cwd=other) == answer

    assert answer.value == {"n": 3}
    assert continues(*reversed(server.bodies))
    told = server.requests[1].messages[-1].text
    assert f"directory is now {other}" in told
    assert '"required":["n"]' in told


async def test_a_result_in_text_that_does_not_fit_is_asked_for_again_with_the_tool():
    model = ScriptedModel([structured({"value": ["a"]}), "Fine.", '{"n": "three"}', structured({"n": 3})])
    async with opened(model) as agent:
        await agent.prompt(Prompt("1", LONG, list[str]))
        await agent.prompt(Prompt("2", "Chat."))
        assert (await agent.prompt(Prompt("3", "Count.", COUNT))).value == {"n": 3}

    first, plain, in_text, forced = model.requests
    assert first.tools == plain.tools == in_text.tools
    assert "Do not call it" in plain.messages[-1].text
    assert (forced.tool_choice, forced.tools[-1].parameters) == ("structured_output", COUNT)


async def test_after_compaction_the_system_prompt_names_the_new_folder(project):
    (other := project / "other").mkdir()
    host, model = ListHost(), ScriptedModel(lambda _: "Done.")
    await ask(model, host, LONG.replace(". ", ".\n"))
    async with opened(model, host, cwd=other) as agent:
        await agent.prompt(Prompt("2", "Go on."))
        await agent.compact(share=0.1)
        await agent.prompt(Prompt("3", "And on."))
    assert [f"{other}\n" in request.system for request in model.requests] == [False, False, True]


async def test_a_resume_does_not_repeat_a_request_that_was_refused():
    def answer(_request):
        if "signature" in conversation(server.bodies[-1]) and len(server.bodies) == 2:
            return Failure(400, "Invalid `signature` in `thinking` block")
        return Reply("Done.", thinking="Hm." if len(server.bodies) == 1 else "")

    host = ListHost()
    async with serve_model(answer) as server:
        model = server.write_models_json("anthropic-messages")
        for prompt_id in "123":
            await ask((), host, prompt_id=prompt_id, model=model)
    assert ["signature" in conversation(body) for body in server.bodies] == [False, True, False, False]


@pytest.mark.parametrize("api", ["anthropic-messages", "openai-completions"])
async def test_the_wrap_up_at_a_cap_reads_the_cache(api):
    async with (
        serve_model([call("ls"), "Half done."]) as server,
        opened((), ListHost(allowance=2), model=server.write_models_json(api)) as agent,
    ):
        with pytest.raises(BudgetSpent):
            await agent.prompt(Prompt("1", "Go."))
        assert await agent.wrap_up() == "Half done."
    work, wrap_up = (body | {"max_tokens": 0} for body in server.bodies)
    assert continues(wrap_up, work)


async def test_small_files_come_with_the_prompt_masked_and_count_as_read(journal, project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "dummy-token-0123456789")
    (project / "plan.md").write_text("Step one.\n")
    (project / "notes.md").write_text("token dummy-token-0123456789\n")
    (project / "large.md").write_text("A long file.\n" * 2000)
    model = ScriptedModel([call("write", path="plan.md", content="Step two.\n"), "Done.", "Again."])

    @workflow
    async def flow(ctx):
        async with ctx.stage("work", reads=["plan.md", "large.md", "gone.md", "notes.md"]) as stage:
            await stage.prompt("Revise it.")
            await stage.prompt("More.")

    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        assert (await finish(runtime, flow)).status == "completed"

    first = model.requests[0].messages[0].text
    assert '<file path="plan.md">\n1\tStep one.\n</file>\n<file path="notes.md">\n1\ttoken [redacted]\n' in first
    assert "A long file." not in first
    assert (project / "plan.md").read_text() == "Step two.\n"
    assert model.requests[2].messages[-1].text == "More."


async def test_a_file_that_the_agent_may_not_read_stays_out_of_the_prompt(project):
    def guard(extension):
        extension.on("tool_call")(lambda event, _ctx: Block("No.") if event.args["path"] == "blocked.md" else None)

    for name in ("blocked.md", "hidden.md", "open.md"):
        (project / name).write_text(f"In {name}")
    host, model = ListHost(), ScriptedModel(["Done."])
    async with opened(model, host, services={"extensions": [guard], "hidden": [project / "hidden.md"]}) as agent:
        await agent.prompt(Prompt("1", "Go.", reads=["blocked.md", "hidden.md", "open.md"]))

    told = model.requests[0].messages[0].text
    assert [name for name in ("blocked", "hidden", "open") if f"In {name}.md" in told] == ["open"]
    assert [row.role for row in transcript(host.history)] == ["user", "note", "assistant"]


async def test_a_web_tool_that_cannot_be_used_is_offered_only_when_it_is_asked_for():
    model = ScriptedModel(lambda _: "Done.")
    await ask(model)
    await ask(model, services={"settings": {"web": {"search": {"provider": "searxng"}}}})
    await ask(model, network=False)
    await ask(model, tools=["web_search"])
    offered = [[name for name in names(request) if name.startswith("web_")] for request in model.requests]
    assert offered == [["web_fetch"], ["web_fetch", "web_search"], [], ["web_search"]]


async def test_a_lone_stage_is_told_of_intercom_only_once_somebody_names_it(journal):
    asked = trio.Event()

    async def answer(request):
        if request.messages[0].text == "Wait." and not results(request):
            await asked.wait()
            return call("ls")
        return "Done."

    model = ScriptedModel(answer)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        await finish(runtime, lone)
        await finish(runtime, siblings, {"count": 1})
        await finish(runtime, lone, {"prompt": "Tell the next stage with Intercom."})
        run_id = await runtime.start(lone, {"prompt": "Wait."})
        await eventually(lambda: len(model.requests) == 4)
        await runtime.steer(run_id, "work", "Report to me with intercom.")
        asked.set()
        await runtime.wait(run_id)

    assert ["intercom" in names(request) for request in model.requests[:5]] == [False, True, True, False, True]


def test_a_tools_schema_has_nothing_that_tells_a_model_nothing():
    @attrs.frozen
    class Label:
        title: str
        default: int | None = None

    def tag(labels: list[Label], loud: bool = False, times: int = 0):
        pass

    label = {"title": {"type": "string"}, "default": {"type": "integer"}}
    assert function_tool(tag).spec.parameters["properties"] == {
        "labels": {"type": "array", "items": {"type": "object", "properties": label, "required": ["title"]}},
        "loud": {"type": "boolean"},
        "times": {"type": "integer", "default": 0},
    }


def test_status_shows_the_share_of_input_that_came_from_the_cache():
    usage = Usage(input=50, cache_write=150, cache_read=800, output=100, cost=0.25)
    assert spend(usage) == "300 tokens, $0.2500, 80% cached"
