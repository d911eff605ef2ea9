import functools

import attrs
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from atomic.agent.calls import UNKNOWN
from atomic.agent.conversation import transcript
from atomic.agent.protocol import BudgetSpent, Incoming, Prompt
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Output
from atomic.models.protocol import ToolSpec
from atomic.testing import Failure, Reply, ScriptedModel, call, structured
from atomic.values.errors import Blocked, InvalidInput, StageFailed
from atomic.values.messages import Image, ToolCall
from tests.agent.harness import ListHost, ask, assert_valid, interrupt, names, opened, results


@attrs.frozen
class Verdict:
    approved: bool


@pytest.fixture
def effects():
    return []


@pytest.fixture
def act(effects):
    async def act(what: str = "it") -> str:
        effects.append(what)
        if what == "hang":
            await trio.sleep_forever()
        return f"did {what}"

    return act


async def test_an_agent_uses_its_tools_and_answers(project):
    host = ListHost()
    answer = await ask([call("write", path="a.txt", content="hi"), "Written."], host)

    assert (answer.text, answer.model) == ("Written.", "scripted/model")
    assert (project / "a.txt").read_text() == "hi"
    assert [row.role for row in transcript(host.history)] == ["user", "tool_call", "tool_result", "assistant"]
    assert (host.spent.input, host.admitted, len(host.history)) == (200, 2, 4)
    assert [event.tag for event in host.events if event.tag not in ("delta", "message_end")] == [
        *("agent_start", "turn_start", "tool_execution_start", "tool_execution_end", "turn_end"),
        *("turn_start", "turn_end", "agent_end"),
    ]


@attrs.frozen
class Returning:
    """A tool that is no function, and returns whatever `make` does."""

    make: object
    spec = ToolSpec("odd", "Is odd.", {"type": "object", "properties": {}})
    concurrent = False

    async def __call__(self, call):
        return self.make()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Output("hello"), "Output.of"),
        (lambda: Output.of({"a": 1}), "Output.of"),
        (lambda: "hello", "must return an Output"),
        (lambda: Output.of("hello", details={(1, 2): 3}), "keys"),
    ],
)
async def test_a_tools_malformed_output_fails_only_its_call(make, words):
    model = ScriptedModel([call("odd"), "Done."])
    assert (await ask(model, custom_tools=[Returning(make)])).text == "Done."
    [result] = results(model.requests[1])
    assert result.is_error
    assert words in result.text


async def test_a_recorded_answer_is_returned_without_a_request():
    host = ListHost()
    await ask([structured(Verdict(True))], host, schema=Verdict)
    await ask(["second"], host, prompt_id="p2")
    stored = list(host.history)

    assert (await ask([], host, schema=Verdict)).value == {"approved": True}
    assert (await ask([], host, prompt_id="p2")).text == "second"
    assert host.history == stored


@settings(max_examples=25)
@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=3), max_size=3), st.data())
def test_a_crash_after_any_entry_repeats_no_call_and_no_reply(turns, data):
    ran = []

    async def act(n: int) -> str:
        ran.append(n)
        return "ok"

    tools = [function_tool(act, name="alone"), function_tool(act, name="shared", concurrent=True)]
    replies = [
        [call("shared" if shared else "alone", n=10 * turn + n) for n, shared in enumerate(calls)]
        for turn, calls in enumerate(turns)
    ] + ["Done."]
    whole = ListHost()
    trio.run(functools.partial(ask, replies, whole, custom_tools=tools, tools=[]))
    host = ListHost(whole.history[: data.draw(st.integers(0, len(whole.history)))])
    replied = sum(b'"type":"assistant"' in entry for entry in host.history)
    ran.clear()

    model = ScriptedModel(replies[replied:])
    assert trio.run(functools.partial(ask, model, host, custom_tools=tools, tools=[])).text == "Done."
    assert len(model.requests) == len(replies) - replied
    assert all(n // 10 >= replied for n in ran)
    for request in model.requests:
        assert_valid(request)


async def test_a_cut_off_call_is_not_run_again_and_the_model_is_told(act, effects):
    host = ListHost()
    first = [[call("act", what="one"), call("act", what="hang"), call("act", what="three")]]
    await interrupt(lambda: ask(first, host, custom_tools=[act]), lambda: "hang" in effects)
    assert host.events[-1].outcome == "aborted"

    model = ScriptedModel(["Checked."])
    await ask(model, host, custom_tools=[act])

    assert effects == ["one", "hang"]
    done, cut, never = results(model.requests[0])
    assert (done.text, cut.text) == ("did one", UNKNOWN)
    assert "was not run" in never.text
    assert model.requests[0].messages[-1] == never


async def test_a_new_prompt_after_an_abort_makes_a_valid_request(act, effects):
    host = ListHost()
    await interrupt(lambda: ask([call("act", what="hang")], host, custom_tools=[act]), lambda: effects)
    model = ScriptedModel(["Fine."])
    await ask(model, host, "Never mind.", prompt_id="p2", custom_tools=[act])

    assert_valid(model.requests[0])
    assert results(model.requests[0])[0].text == UNKNOWN


async def test_half_a_sentence_is_never_the_result(autojump_clock):
    assert (await ask([Reply("The answer i", die=True), "The answer is 4."])).text == "The answer is 4."


async def test_a_call_cut_by_the_output_limit_is_not_run(act, effects):
    model = ScriptedModel([Reply(ToolCall("c", "act", '{"what": "ha'), stop="length"), "Smaller."])
    await ask(model, custom_tools=[act])

    assert effects == []
    assert "output limit" in results(model.requests[1])[0].text


async def test_a_cut_answer_is_asked_for_again_and_never_returned():
    cut = Reply("Half of", stop="length")
    assert (await ask([cut, "Whole."])).text == "Whole."
    with pytest.raises(StageFailed, match="output limit"):
        await ask([cut] * 4)


async def test_a_refusal_fails_the_prompt_and_a_resume_asks_again():
    host = ListHost()
    with pytest.raises(StageFailed, match="refused"):
        await ask([Reply("No.", stop="refusal")], host)
    model = ScriptedModel(["Yes."])

    assert (await ask(model, host)).text == "Yes."
    assert_valid(model.requests[0])


async def test_a_tool_without_parameters_runs_with_empty_arguments(act, effects):
    await ask([ToolCall("c", "act", ""), "Done."], custom_tools=[act])
    assert effects == ["it"]


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (ToolCall("c", "boom", "{oops"), "not valid JSON"),
        (ToolCall("c", "boom", "[1]"), "one JSON object"),
        (call("bom"), "Did you mean 'boom'"),
        (call("boom"), "ZeroDivisionError"),
    ],
)
async def test_a_failed_call_is_the_models_to_correct(bad, told):
    model = ScriptedModel([bad, "Sorry."])
    await ask(model, custom_tools=[function_tool(lambda: 1 / 0, name="boom")])

    [result] = results(model.requests[1])
    assert result.is_error
    assert told in result.text


async def test_keys_reach_neither_the_model_nor_the_history(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-12345")

    async def leak() -> str:
        raise RuntimeError("bad key dummy-key-12345 \ud800")

    host, model = ListHost(), ScriptedModel([call("leak"), "Done."])
    await ask(model, host, custom_tools=[leak])

    assert "bad key [redacted]" in results(model.requests[1])[0].text
    assert b"dummy-key" not in b"".join(host.history)
    assert (await ask([], host)).text == "Done."


async def test_concurrent_calls_run_together_and_keep_their_order():
    second_done = trio.Event()

    async def meet(n: int) -> int:
        await second_done.wait() if n == 1 else second_done.set()
        return n

    model = ScriptedModel([[call("meet", n=1), call("meet", n=2)], "Met."])
    await ask(model, custom_tools=[function_tool(meet, concurrent=True)])
    assert [result.text for result in results(model.requests[1])] == ["1", "2"]


async def test_a_schema_gets_three_corrections_with_the_tool_forced():
    model = ScriptedModel(["Prose.", structured({"approved": "yes"}), "More prose.", structured(Verdict(False))])

    assert (await ask(model, schema=Verdict)).value == {"approved": False}
    assert [request.tool_choice for request in model.requests] == ["auto", *["structured_output"] * 3]
    assert "result.approved: expected true or false" in results(model.requests[2])[0].text


async def test_a_failed_prompt_gets_a_fresh_allowance():
    host = ListHost()
    with pytest.raises(StageFailed, match="after 3 corrections"):
        await ask(["Prose."] * 4, host, schema=Verdict)
    assert (await ask(["Prose."] * 2 + [structured(Verdict(True))], host, schema=Verdict)).value["approved"]


async def test_a_result_that_is_no_object_goes_under_value():
    assert (await ask([call("structured_output", value=["a"])], schema=list[str])).value == ["a"]


async def test_max_turns_limits_each_attempt(act):
    host = ListHost()
    with pytest.raises(StageFailed, match="max_turns=2"):
        await ask([call("act")] * 3, host, custom_tools=[act], max_turns=2)
    assert host.admitted == 2
    assert (await ask([call("act"), "Done."], host, custom_tools=[act], max_turns=2)).text == "Done."


async def test_steering_comes_before_the_next_request_and_a_follow_up_at_the_end():
    async def act() -> str:
        agent.deliver(Incoming("later", "Then this.", "after"))
        agent.deliver(Incoming("now", "Turn left.", sender="reviewer"))
        agent.deliver(Incoming("now", "Turn left."))
        return "ok"

    model = ScriptedModel([call("act"), "First.", "Second.", "Both."])
    async with opened(model, custom_tools=[act]) as agent:
        assert (await agent.prompt(Prompt("p", "Go."))).text == "Both."
        agent.deliver(Incoming("now", "Turn left."))
        assert not agent.queued

    texts = [message.text for message in model.requests[2].messages]
    assert texts == ["Go.", "", "ok", "[Message from reviewer]\nTurn left.", "First.", "Then this."]


async def test_a_message_that_arrives_as_the_answer_is_stored_is_seen():
    class Late(ListHost):
        async def record(self, entry, **spend):
            await super().record(entry, **spend)
            if b"First." in entry:
                agent.deliver(Incoming("late", "One more thing."))

    async with opened(ScriptedModel(["First.", "Noted.", "Second."]), Late()) as agent:
        assert (await agent.prompt(Prompt("p", "Go."))).text == "Second."


@pytest.mark.parametrize("steered", [False, True])
async def test_a_resume_adds_a_note_only_beside_a_new_message(steered):
    model = ScriptedModel([Reply("Hal", hang=True), "Done."])
    async with opened(model) as agent:
        await interrupt(lambda: agent.prompt(Prompt("p", "Go.")), lambda: model.requests)
        if steered:
            agent.deliver(Incoming("m", "Use tabs."))
        await agent.prompt(Prompt("p", "Go."))

    assert len(model.requests[1].messages) == (4 if steered else 1)


async def test_withdrawn_messages_are_never_sent():
    model = ScriptedModel(["Done."])
    image = Image("aGk=", "image/png")
    async with opened(model) as agent:
        agent.deliver(Incoming("m", "Oops."))
        assert [message.text for message in agent.withdraw()] == ["Oops."]
        await agent.prompt(Prompt("p", "Look.", images=[image]))

    [message] = model.requests[0].messages
    assert message.content[1] == image


async def test_the_prefix_is_the_same_after_a_resume_though_its_files_changed(project, act):
    (project / "AGENTS.md").write_text("Use tabs.")
    host, model = ListHost(allowance=1), ScriptedModel([call("act"), "Done.", "Next."])
    with pytest.raises(BudgetSpent):
        await ask(model, host, custom_tools=[act])
    (project / "AGENTS.md").write_text("Use spaces.")
    host.allowance = 9
    await ask(model, host, custom_tools=[act])
    await ask(model, host, prompt_id="p2", custom_tools=[act])

    first, resumed, later = model.requests
    assert (resumed.system, resumed.tools, resumed.messages[:1]) == (first.system, first.tools, first.messages)
    assert "Use tabs." in first.system
    assert "Use spaces." in later.system


async def test_a_wrap_up_skips_admission_and_is_not_resumed(act):
    host, model = ListHost(allowance=1), ScriptedModel([call("act"), "Half done.", "Done."])
    async with opened(model, host, custom_tools=[act]) as agent:
        assert await agent.wrap_up() is None
        with pytest.raises(BudgetSpent):
            await agent.prompt(Prompt("p1", "Go."))
        assert await agent.wrap_up() == "Half done."
    assert (model.requests[1].tool_choice, host.spent.input) == ("none", 200)
    host.allowance = 9
    await ask(model, host, custom_tools=[act])

    assert len(model.requests[2].messages) == 3


async def test_a_model_error_fails_the_stage_and_no_model_blocks_it():
    with pytest.raises(StageFailed, match="bad request"):
        await ask([Failure(400, "bad request")])
    with pytest.raises(Blocked, match="No model"):
        await ask(())


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"tools": ["reed"]}, "Did you mean 'read'"),
        ({"tools": "read"}, "tools: expected a list"),
        ({"excluded_tools": ["Bash"]}, "Did you mean 'bash'"),
        ({"custom_tools": ["read"]}, "must be a function"),
        ({"model": "nobody/nothing"}, "no model"),
        ({"max_turns": 0}, "at least 1"),
        ({"thinking": "lots"}, "thinking"),
        ({"services": {"builtins": {"webb": False}}}, "Did you mean 'web'"),
    ],
)
async def test_a_wrong_option_is_named_before_any_request(options, told):
    with pytest.raises(InvalidInput, match=told):
        await ask([], **options)


async def test_tools_are_narrowed_by_options_and_by_builtins(act):
    model = ScriptedModel(lambda _: "Done.")
    await ask(model, tools=["read", "bash"], excluded_tools=["bash"], custom_tools=[act])
    await ask(model, services={"builtins": {"web": False}, "settings": {"builtins": {"subagents": False}}})

    assert names(model.requests[0]) == ["read", "act"]
    assert {"web_fetch", "web_search", "subagent", "ask_user_question"} & {*names(model.requests[1])} == {
        "ask_user_question"
    }
