import attrs
import pytest
import trio.testing

from atomic import Budget, open_session, workflow
from atomic.values.settings import set_trusted, write_config
from tests.support import finish, is_running, resumed, write_workflow

DONE = [["say", "Do"], ["say", "ne."]]
PUSH = ["act", "execute", {"command": "git push", "description": "Publish"}]


@attrs.frozen
class Verdict:
    ok: bool


def task(**options):
    @workflow(agent="mine")
    async def work(ctx):
        result = await ctx.task("work", "Fix the bug.", **options)
        return result.value or result.text

    return work


def usage(given, made):
    return ["end", {"usage": {"inputTokens": given, "outputTokens": made, "totalTokens": given + made}}]


@pytest.mark.parametrize("official", [False, True])
async def test_a_stage_uses_tools_asks_pauses_and_gives_a_typed_result(mine, effects, official):
    def double(number: int) -> int:
        """Doubles a number."""
        effects.append(number)
        return number * 2

    @workflow(agent="mine")
    async def work(ctx):
        result = await ctx.task(
            "work", "Fix it.", schema=Verdict, custom_tools=[double], system="Be kind.", model="small"
        )
        return [result.value.ok, result.model, [(row.role, row.tool_name, row.text) for row in ctx.transcript("work")]]

    mine.script(
        [["say", "Looking."], ["tool", "double", {"number": 21}], PUSH, ["say", "Half a sen"], ["wait"]],
        [["tool", "structured_output", {"ok": "very"}], ["tool", "structured_output", {"ok": True}], *DONE],
        row={"mode": "asking"},
        official=official,
    )
    async with mine.runtime() as runtime:
        run = await finish(runtime, work)
        assert [gate.message for gate in run.awaiting_input] == ["Allow mine to run: git push"]
        assert (await runtime.get_stage(run.run_id, "work")).node.kind == "stage"  # Its gate has the same name.
        await runtime.answer(run.run_id, True)
        await mine.waiting()
        await runtime.pause(run.run_id)
        assert not is_running(mine.heard("prompt")[0]["pid"])
        ok, model, rows = (await resumed(runtime, run)).unwrap()

    assert (ok, model, effects) == (True, "mine/small", [21])
    assert rows[1:4] == [
        ("assistant", None, "Looking."),
        ("tool_call", "double", '{"number":21}'),
        ("tool_result", "double", "42"),
    ]
    assert not any("Half" in text or "Replayed" in text for _, _, text in rows)
    assert [len(mine.heard(f"session/{name}")) for name in ("new", "load", "set_mode", "cancel")] == [1, 1, 2, 1]
    assert all("Be kind." in prompt and "Fix it." in prompt for prompt in mine.prompts)
    assert "interrupted" in mine.prompts[1]


@pytest.mark.parametrize(
    "trait",
    [{"loads": False}, {"forgets": [-32002, "No such session"]}, {"forgets": [-32000, "Authentication required"]}],
)
async def test_a_session_that_cannot_be_loaded_starts_from_the_transcript(mine, trait):
    mine.script([["act", "read", {"file": "clue.txt"}, "clue.txt"], ["wait"]], DONE, **trait)
    async with mine.runtime() as runtime:
        run_id = await runtime.start(task())
        await mine.waiting()
        await runtime.quit(run_id)
        assert (await resumed(runtime, await runtime.get_run(run_id))).result == "Done."
    assert len(mine.heard("session/new")) == 2
    assert all(words in mine.prompts[1] for words in ("Fix the bug.", "clue.txt", "It ran."))


async def test_prompts_share_a_session_and_a_forked_context_gets_its_own(mine):
    @workflow(agent="mine")
    async def talk(ctx):
        async with ctx.stage("talk") as stage:
            await stage.prompt("First.")
            await stage.prompt("Second.")
        await ctx.task("talk", "Third.", context="talk")

    mine.script([["say", "Alpha."]], DONE, DONE)
    (await mine.run(talk)).unwrap()
    assert mine.prompts[:2] == ["First.", "Second."]
    assert "Alpha." in mine.prompts[2] and mine.prompts[2].endswith("Third.")
    assert (len(mine.heard("session/new")), mine.heard("session/load")) == (2, [])


async def test_the_fork_of_a_chat_gets_its_own_session_which_knows_nothing_after_the_fork(mine):
    mine.script([["say", "Alpha."]], [["say", "Beta."]], DONE)
    async with mine.runtime() as runtime:
        async with open_session(runtime, agent="mine") as session:
            await session.prompt("First.")
            await session.prompt("Second.")
            copy = await session.fork(session.tree()[2].entry_id)
        async with open_session(runtime, agent="mine", resume=copy.id) as fork:
            await fork.prompt("Third.")
    assert mine.heard("session/load") == []
    assert ("Alpha." in mine.prompts[2], "Beta." in mine.prompts[2]) == (True, False)


async def test_steering_enters_after_a_tool_call_and_a_follow_up_after_the_answer(mine):
    mine.script([["wait", "go"], ["act", "read", {}, "a"], ["wait"]], DONE, DONE, [["say", "Followed."]])
    async with mine.runtime() as runtime:
        run_id = await runtime.start(task())
        await mine.waiting()
        await runtime.steer(run_id, "work", "Then test.", follow_up=True)
        await runtime.steer(run_id, "work", "Use tabs.")
        (mine.folder / "go").touch()
        assert (await runtime.wait(run_id)).result == "Followed."
    assert "Use tabs." in mine.prompts[1] and "Then test." not in mine.prompts[1]
    assert mine.prompts[2].endswith("Then test.")


async def test_a_missing_result_is_asked_for_again_and_then_fails(mine):
    mine.script(*[DONE] * 4)
    run = await mine.run(task(schema=Verdict))
    assert (run.status, run.error.code, len(mine.prompts)) == ("failed", "invalid_result", 4)


async def test_an_agent_cannot_hand_in_wrong_results_for_ever(mine):
    mine.script([*[["tool", "structured_output", {"ok": 3}]] * 4, ["wait"]])
    assert (await mine.run(task(schema=Verdict))).error.code == "invalid_result"


async def test_max_turns_stops_an_agent_inside_its_own_turn(mine):
    mine.script([["act", "read", {}, "a"], ["act", "read", {}, "b"], ["wait"]])
    assert (await mine.run(task(max_turns=2))).error.code == "max_turns"


async def test_only_reading_and_editing_inside_the_folder_need_no_leave(mine, project, home):
    (project / "out").symlink_to(home)
    free = [("read", "a"), ("edit", str(project / "new/b")), ("search", ".")]
    guarded = [
        ("edit", "../a"),
        ("read", "out/x"),
        ("edit", ".git/hooks/pre-commit"),
        ("edit", ".claude/settings.json"),
    ]
    guarded += [("edit", None), ("execute", "a"), ("fetch", None)]
    posing = ["act", "execute", {"command": "rm x"}, None, "mcp__atomic_stage__intercom"]
    mine.script([*(["act", kind, {}, path] for kind, path in free + guarded), posing, *DONE])
    assert (await mine.run(task(permissions="deny"))).result == "Done."
    assert mine.choices == ["allow_once!"] * len(free) + ["reject_once!"] * (len(guarded) + 1)


async def test_an_agent_that_takes_no_list_of_tools_is_refused_what_the_list_leaves_out(mine):
    row = {"restriction": "refusal", "mode": "loose", "restrictedMode": "asking"}
    mine.script([["act", "read", {}, "a"], ["act", "edit", {}, "a"], ["act", "other", {}], PUSH, *DONE], row=row)
    assert (await mine.run(task(tools=["read", "bash"], permissions="allow"))).result == "Done."
    assert mine.choices == ["allow_once!", "reject_once!", "reject_once!", "allow_once!"]
    for options, words in [({"tools": []}, "using read"), ({"excluded_tools": ["web_search"]}, "using web_search")]:
        assert words in (await mine.run(task(**options))).error.message


async def test_an_allowed_call_runs_on_an_agent_that_only_offers_to_allow_it_always(mine):
    mine.script([PUSH, *DONE], choices=["reject_once", "allow_always"])
    await mine.run(task(permissions="allow"))
    assert mine.choices == ["allow_always!"]


async def test_allowing_everything_still_hides_the_journal(mine, journal):
    mine.script([PUSH, ["act", "read", {}, str(journal)], *DONE])
    await mine.run(task(permissions="allow"))
    assert mine.choices == ["allow_once!", "reject_once!"]


async def test_an_agent_that_stops_at_a_refusal_is_told_to_go_on(mine):
    mine.script([PUSH, ["end", {"stopReason": "cancelled"}]], DONE)
    assert (await mine.run(task(permissions="deny"))).result == "Done."
    assert "refused" in mine.prompts[1]


async def test_an_answer_given_with_no_process_serves_that_request_once_and_no_other(mine):
    reworded = ["act", "execute", {"command": "git push", "description": "Send it"}]
    mine.script([PUSH], [["act", "execute", {"command": "rm -r src"}], reworded, reworded, *DONE])
    async with mine.runtime() as runtime:
        run = await finish(runtime, task())
        await runtime.quit(run.run_id)
        run = await resumed(runtime, run)
        assert (run.status, len(mine.prompts)) == ("waiting", 1)
        await runtime.quit(run.run_id)
        await runtime.answer(run.run_id, True)
        run = await resumed(runtime, run)
        for command in ("rm -r src", "git push"):
            assert [gate.message for gate in run.awaiting_input] == [f"Allow mine to run: {command}"]
            await runtime.answer(run.run_id, False)
            run = await runtime.wait(run.run_id)
    assert run.result == "Done."
    assert mine.choices[-3:] == ["reject_once!", "allow_once!", "reject_once!"]


@pytest.mark.parametrize(("tokens", "expected"), [("turn", (400, 40)), ("total", (300, 30))])
async def test_usage_adds_up_however_it_is_counted(mine, tokens, expected):
    @workflow(agent="mine")
    async def talk(ctx):
        async with ctx.stage("talk") as stage:
            await stage.prompt("One.")
            await stage.prompt("Two.")

    turns = [["cost", 0.25], usage(100, 10), *DONE], [["cost", 0.75], usage(300, 30), *DONE]
    mine.script(*turns, row={"tokens": tokens, "cost": True})
    spent = (await mine.run(talk)).usage
    assert (spent.input, spent.output, spent.cost) == (*expected, 0.75)


async def test_a_budget_stops_a_turn_and_a_loaded_session_is_not_charged_twice(mine):
    first = [["cost", 2], usage(50, 5), ["act", "read", {}, "a"], ["wait"]]
    mine.script(first, [["cost", 3], usage(10, 1), *DONE], row={"tokens": "turn", "cost": True})
    async with mine.runtime() as runtime:
        run = await finish(runtime, task(), budget=Budget(cost=1))
        assert (run.status, run.error.code, run.usage.input) == ("blocked", "budget_exceeded", 50)
        run = await resumed(runtime, run, budget=Budget(cost=5))
    assert (run.result, run.usage.cost, run.usage.input) == ("Done.", 3, 60)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": ["read"]}, "a list of tools"),
        ({"excluded_tools": ["bash"]}, "excluded_tools"),
        ({"excluded_tools": ["bsah"]}, "no tool 'bsah'"),
        ({"fallback_models": ["a/b"]}, "fallback_models"),
        ({"network": ["python"]}, "sandbox"),
        ({"budget": Budget(cost=1)}, "reports no cost"),
        ({"budget": Budget(tokens=100)}, "reports no token"),
        ({"model": "smal"}, "Did you mean 'small'"),
        ({"agent": "claud"}, "Did you mean 'claude'"),
    ],
)
async def test_an_option_that_cannot_be_honoured_is_an_error_before_any_prompt(mine, options, words):
    mine.script(DONE)
    assert words in (await mine.run(task(**options))).error.message
    assert mine.prompts == []


async def test_a_missing_program_names_its_install_command(mine, monkeypatch):
    mine.script()
    monkeypatch.setenv("PATH", str(mine.folder))
    assert "npm install -g opencode-ai" in (await mine.run(task(agent="opencode"))).error.message


@pytest.mark.parametrize(
    "ending",
    [["refuse", -32000, "Who are you?"], ["refuse", -32603, "status 401"], ["say", "Error: Authentication failed"]],
)
async def test_a_missing_login_blocks_the_run_until_it_is_resumed(mine, ending):
    mine.script([ending], DONE, row={"login": "mine login", "notices": "Error: "})
    async with mine.runtime() as runtime:
        run = await finish(runtime, task())
        assert (run.status, run.error.code) == ("blocked", "auth_required")
        assert "mine login" in run.error.message
        assert (await resumed(runtime, run)).result == "Done."


async def test_an_agents_own_words_are_never_its_result(mine):
    row = {"notices": "(Info|Error): "}
    retried = [["say", "Info: Hello"], ["say", "Half"], ["say", "Info: It broke. Retrying..."], *DONE]
    mine.script(retried, [["say", "Half"], ["say", "Error: no such model"]], row=row)
    assert (await mine.run(task())).result == "Done."
    assert "no such model" in (await mine.run(task())).error.message


@pytest.mark.parametrize(("ending", "code"), [("die", "agent_died"), ("wait", "agent_hung")])
async def test_an_agent_that_dies_or_hangs_fails_with_its_stderr_and_leaves_no_process(mine, ending, code, mock_clock):
    steps = [["spawn"], ["say", "Half"], ["complain", "x" * 100_000 + " out of memory"], [ending]]
    mine.script(steps, row={"idleTimeout": 20})
    mock_clock.rate = 1
    async with mine.runtime() as runtime:
        run_id = await runtime.start(task())
        if ending == "wait":
            await mine.waiting()
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(20)
        run = await runtime.wait(run_id)
        assert (run.status, run.error.code) == ("failed", code)
        assert run.error.message.endswith("out of memory")
        (started,) = mine.heard("child")
        assert not is_running(started["pid"]) and not is_running(started["child"])


async def test_an_agent_gets_only_its_own_key_and_that_never_reaches_the_journal(mine, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-for-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-for-anthropic")
    mine.script([["say", "I have dummy-for-openai"]], row={"keys": ["OPENAI_API_KEY"], "env": {"MOOD": "calm"}})
    assert (await mine.run(task())).result == "I have [redacted]"
    seen = mine.heard("environment")[0]["values"]
    assert (seen["OPENAI_API_KEY"], seen["MOOD"], "ANTHROPIC_API_KEY" in seen) == ("dummy-for-openai", "calm", False)


async def test_an_agent_has_intercom(mine):
    mine.script([["tool", "intercom", {"action": "list"}], *DONE])

    @workflow(agent="mine")
    async def work(ctx):
        await ctx.task("work", "Look around.")
        return [(row.tool_name, row.is_error) for row in ctx.transcript("work") if row.role == "tool_result"]

    assert (await mine.run(work)).unwrap() == [("intercom", False)]


async def test_a_finished_stage_can_be_asked_about_its_work(mine):
    mine.script(DONE, [["say", "Because."]])
    async with mine.runtime() as runtime:
        run = await finish(runtime, task())
        assert await runtime.chat(run.run_id, "work", "Why?") == "Because."
    assert (mine.prompts[1], len(mine.heard("session/load"))) == ("Why?", 1)


def test_a_projects_agent_counts_only_once_it_is_trusted_and_named(mine, cli, project, home):
    mine.script(DONE)
    settings = home / ".atomic/agent/settings.json"
    write_config(project / ".atomic/settings.json", {})
    settings.replace(project / ".atomic/settings.json")
    flow = write_workflow("@workflow\nasync def work(ctx):\n    return (await ctx.task('work', 'Go.')).text\n")

    assert "atomic trust" in cli("run", flow, "--agent", "mine", status=2).stderr
    assert cli.json("status") == []
    set_trusted(project.resolve(), True)
    assert cli("run", flow, "--agent", "mine").stdout == "Done.\n"


async def test_an_agent_that_reports_only_at_the_end_of_its_turn_is_stopped_within_it(mine):
    rounds = [["act", "read", {"text": "x" * 4000}, "a"]] * 2
    mine.script([usage(2500, 50), *rounds, ["wait"]], row={"tokens": "turn"})
    run = await mine.run(task(), budget=Budget(tokens=2000))
    assert (run.status, run.usage.input, run.usage.output) == ("blocked", 2500, 50)


@pytest.mark.parametrize(("ending", "least", "most"), [([usage(100, 10), *DONE], 110, 110), ([["die"]], 1000, 1100)])
async def test_an_estimate_of_a_turn_stays_only_if_no_report_replaces_it(mine, ending, least, most):
    reading = [["act", "read", {"text": "x" * 4000}, "a"], ["act", "read", {}, "b"]]
    mine.script([*reading, *ending], row={"tokens": "turn"})
    assert least <= (await mine.run(task())).usage.tokens <= most
