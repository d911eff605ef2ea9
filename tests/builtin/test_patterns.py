from pathlib import Path

import pytest

import atomic
from atomic import ChildStopped, workflow
from atomic.builtin.goal import goal
from atomic.testing import Reply, call, serve_model, structured
from tests.support import eventually, finish, resumed

ASK = {"prompt": "Do it."}


def always(value):
    return lambda _request: value if isinstance(value, str) else structured(value)


def in_turn(*values):
    return [*map(structured, values)]


def writes(path, content, then="Done."):
    return [call("write", path=path, content=content), then]


def guess(category, confidence):
    return in_turn({"reason": "Because.", "category": category, "confidence": confidence})


def verdict(holds):
    return {"evidence": "It holds." if holds else "Zero breaks it.", "holds": holds}


def criteria(*met):
    return {f"criterion_{n}": {"evidence": f"Saw {each}.", "met": each} for n, each in enumerate(met, 1)}


def scored(score):
    return in_turn({"reason": "So.", "score": score})


def prefer_the_highest(request):
    first, second = request.label.split("-")[1:]
    return structured({"reason": "Higher.", "better": "first" if first > second else "second"})


def draw(request):
    if request.messages[-1].tag != "user":
        return "Drawn."
    return call(
        "write", path=str(next(Path().glob("atomic-artifacts/*")) / "preview.html"), content=request.messages[-1].text
    )


GENERATED = {
    "generate-1": in_turn({"candidates": ["Red", "Blue"]}),
    "generate-*": in_turn({"candidates": [" red", "Crimson"]}),
    "deduplicate": in_turn({"repeats": [3]}),
}
RALPH = {"research-*": ["Facts."], "plan-*": ["Steps."], "implement-*": writes("b.txt", "b\n", "Add b")}
APPROVED = always({"findings": [], "approved": True})

SUCCESS = {
    "classify-and-act": (ASK, {"classify": guess("question", 0.9), "act-question": ["It is so."]}),
    "fan-out-and-synthesize": (
        ASK,
        {"split": in_turn({"parts": ["A?", "B?"]}), "part-*": lambda r: f"Found {r.label}.", "synthesize": ["Both."]},
    ),
    "adversarial-verification": (ASK, {"work": ["Claim."], "verify-*": always(verdict(True))}),
    "generate-and-filter": (ASK, GENERATED | {"score-1": scored(6), "score-2": scored(9)}),
    "tournament": (ASK | {"attempts": 3}, {"attempt-*": writes("b.txt", "b\n"), "judge-*": prefer_the_highest}),
    "loop-until-done": (ASK | {"command": "test -f b.txt"}, {"work-1": writes("b.txt", "b\n")}),
    "goal": (
        {"objective": "Be good."},
        {"criteria": in_turn({"criteria": ["A", "B"]}), "work-*": ["Did."], "review-*": always(criteria(True, True))},
    ),
    "ralph": (ASK, RALPH | {"review-*": APPROVED, "describe": ["# Add b"]}),
    "design": (ASK, {"design": draw}),
}
LAST_STAGE = {
    "classify-and-act": "act-question",
    "fan-out-and-synthesize": "synthesize",
    "adversarial-verification": "verify-3",
    "generate-and-filter": "score-2",
    "tournament": "judge-3-2",
    "loop-until-done": "work-1",
    "goal": "review-2",
    "ralph": "describe",
    "design": "design",
}
BOUND = {
    "adversarial-verification": ({"max_repairs": 1}, {"work": always("Claim."), "verify-*": always(verdict(False))}),
    "generate-and-filter": ({"min_score": 10}, {}),
    "tournament": ({}, {"attempt-*": ["I could not."]}),
    "loop-until-done": ({"max_rounds": 1}, {"work-1": ["Tried."]}),
    "goal": ({"max_rounds": 2}, {"review-2": always(criteria(True, False))}),
    "ralph": ({"max_rounds": 2}, {"review-tests": always({"findings": [], "approved": False})}),
    "design": ({"max_rounds": 2}, {"design": always("I wrote nothing.")}),
}


@pytest.fixture
def succeed(scripted, repository):
    async def run(name, inputs=(), script=()):
        async with scripted(SUCCESS[name][1] | dict(script)) as runtime:
            return await finish(runtime, name, SUCCESS[name][0] | dict(inputs))

    return run


async def answered(runtime, run, *answers):
    for answer in answers:
        await runtime.quit(run.run_id)
        await runtime.answer(run.run_id, answer)
        run = await resumed(runtime, run)
    return run


@pytest.mark.parametrize("name", SUCCESS)
async def test_one_that_is_cut_off_in_its_last_stage_resumes_and_repeats_no_finished_stage(scripted, repository, name):
    inputs, script = SUCCESS[name]
    async with scripted(script | {LAST_STAGE[name]: [Reply("Half", hang=True)]}) as runtime:
        run_id = await runtime.start(name, inputs)
        await eventually(lambda: scripted.asked(LAST_STAGE[name]))
        await runtime.quit(run_id)
        run = await runtime.get_run(run_id)
    async with scripted(script) as runtime:
        ended = await answered(runtime, await resumed(runtime, run), *[True] * (name == "design"))
    assert str(ended.unwrap()) != repr(ended.result)
    finished = {node.name for node in run.nodes if node.status == "completed"}
    assert finished.isdisjoint(request.label for request in scripted.model.requests)


@pytest.mark.parametrize("name", [*SUCCESS, "hotspots"])
async def test_each_passes_a_dry_run_that_touches_nothing(name):
    run = await atomic.run(name, SUCCESS[name][0] if name in SUCCESS else {}, dry_run=True)
    assert (run.status, list(Path().iterdir())) == ("completed", []), run.error


@pytest.mark.parametrize("name", BOUND)
async def test_reaching_a_bound_is_never_success_and_keeps_the_work(succeed, name):
    run = await succeed(name, *BOUND[name])
    assert (run.status, run.resumable) == ("blocked", False), run.error
    assert all(bound in run.reason for bound in BOUND[name][0])
    assert str(run.result) != repr(run.result)


async def test_a_fork_with_a_higher_bound_goes_on_from_where_it_stopped(scripted):
    async with scripted({"work-*": ["Did."], "review-1": in_turn(criteria(False), criteria(True))}) as runtime:
        run = await finish(runtime, goal, {"objective": "A", "criteria": ["A"], "reviewers": 1, "max_rounds": 1})
        forked = await runtime.fork(run.run_id, {"max_rounds": 2})
        assert (await runtime.wait(forked.run_id)).unwrap().rounds == 2


async def test_as_a_child_one_returns_its_result_or_raises_with_it(scripted):
    @workflow
    async def parent(ctx):
        met = await ctx.workflow(goal, {"objective": "A", "criteria": ["A"], "reviewers": 1})
        try:
            await ctx.workflow(goal, {"objective": "B", "criteria": ["B"], "reviewers": 1, "max_rounds": 1})
        except ChildStopped as stopped:
            return [ledger.entries[0].confirmed for ledger in (met, stopped.outputs)]

    async with scripted({"work-1": always("Did."), "review-1": in_turn(criteria(True), criteria(False))}) as runtime:
        assert (await finish(runtime, parent)).unwrap() == [True, False]


async def test_a_bound_of_zero_is_refused_before_any_request(succeed, scripted):
    with pytest.raises(atomic.InvalidInput, match="Input reviewers must be 1 or more, not 0"):
        await succeed("goal", {"reviewers": 0})
    assert scripted.model.requests == []


async def test_a_confident_class_is_acted_on_with_only_its_routes_rights(succeed, scripted):
    handled = (await succeed("classify-and-act")).unwrap()
    assert (handled.category, handled.asked, handled.answer) == ("question", False, "It is so.")
    assert {tool.name for tool in scripted.model.requests[-1].tools} <= {"read", "grep", "find", "ls", "intercom"}


@pytest.mark.parametrize(("answer", "status"), [("refund", "completed"), ("none of these", "skipped")])
async def test_an_unsure_class_is_put_to_a_person(scripted, answer, status):
    routes = {name: {"when": name, "do": f"Handle the {name}."} for name in ("refund", "thanks")}
    async with scripted({"classify": guess("thanks", 0.5), "act-refund": ["Refunded."]}) as runtime:
        run = await finish(runtime, "classify-and-act", ASK | {"routes": routes})
        assert run.awaiting_input[0].choices == ("refund", "thanks", "none of these")
        assert (await answered(runtime, run, answer)).status == status


async def test_parts_are_bounded_and_pass_as_files_that_git_ignores(succeed, scripted, git):
    split = in_turn({"parts": ["A?", "B?", "C?"]}, {"parts": ["A?", "B?"]})
    parts = (await succeed("fan-out-and-synthesize", {"max_parts": 2}, {"split": split})).unwrap().parts
    assert [part.findings.read_text() for part in parts] == ["Found part-1.", "Found part-2."]
    assert str(parts[1].findings) in scripted.asked("synthesize")[0]
    assert git("git status --porcelain") == ""


async def test_one_refutation_sends_the_work_back_and_fresh_verifiers_see_the_repair(succeed, scripted):
    script = {"work": ["First.", "Second."], "verify-2": in_turn(verdict(False), verdict(True))}
    verified = (await succeed("adversarial-verification", script=script)).unwrap()
    assert (verified.result, verified.repairs) == ("Second.", 1)
    assert "Zero breaks it." in scripted.asked("work")[1]
    assert all(len(each.messages) == 1 for each in scripted.model.requests if each.label != "work")


async def test_duplicates_in_words_or_in_meaning_are_not_scored(succeed):
    shortlist = (await succeed("generate-and-filter")).unwrap()
    assert ([each.text for each in shortlist.kept], shortlist.duplicates) == (["Blue", "Red"], 4)


async def test_the_winner_is_on_a_branch_and_nothing_is_merged(succeed, git):
    standings = (await succeed("tournament")).unwrap()
    assert [(match.winner, match.loser, match.tied) for match in standings.matches] == [(2, 1, False), (3, 2, False)]
    assert git(f"git show {standings.winner.branch}:b.txt") == "b\n"
    assert git("git status --porcelain; git log --format=%s main") == "a\n"


async def test_a_judge_that_prefers_a_position_decides_nothing(succeed):
    run = await succeed("tournament", {"attempts": 2}, {"judge-*": always({"reason": "Last.", "better": "second"})})
    assert [(match.winner, match.tied) for match in run.unwrap().matches] == [(1, True)]


def test_the_loop_repairs_a_failing_test_through_real_tool_calls(cli, monkeypatch):
    Path("add.py").write_text("def add(a, b):\n    return a - b\n")
    Path("test_add.py").write_text("from add import add\nassert add(2, 2) == 4, 'two and two'\n")
    fix = [call("read", path="add.py"), call("edit", path="add.py", oldText="a - b", newText="a + b"), "Fixed."]
    with serve_model(fix) as server:
        monkeypatch.setenv("ATOMIC_MODEL", server.write_models_json("anthropic-messages"))
        run = cli.json("run", "loop-until-done", "prompt=Fix the test.", "command=python -B test_add.py")
    assert (run["result"]["done"], run["result"]["rounds"]) == (True, ["Fixed."])
    assert "AssertionError: two and two" in str(server.bodies[0])


async def test_the_loop_stops_when_only_the_timings_of_a_failure_change(succeed):
    command = 'echo >> count; echo "1 failed in 0.$(grep -c "" count)s"; false'
    run = await succeed("loop-until-done", {"command": command}, {"work-1": ["Tried."], "work-*": ["Again."]})
    assert ("no progress" in run.reason, run.result.rounds) == (True, ["Tried.", "Again."])


async def test_without_a_command_an_evaluator_ends_the_loop(succeed, scripted):
    checks = in_turn(*({"feedback": "No b.", "done": done, "progressed": True} for done in (False, True)))
    assert (await succeed("loop-until-done", {"command": None}, {"evaluate": checks})).unwrap().done
    assert "No b." in scripted.asked("work-1")[0]


async def test_a_criterion_that_later_work_breaks_is_open_again(succeed, scripted):
    reviews = in_turn(criteria(True, False), criteria(False, True), criteria(True, True))
    assert (await succeed("goal", script={"review-2": reviews})).unwrap().rounds == 3
    assert "1. [ ] A\n   - Saw False.\n2. [x] B" in scripted.asked("work-3")[0]


async def test_findings_start_another_round_and_approval_ends_on_a_branch(succeed, scripted, git):
    reviews = in_turn({"findings": ["No test."], "approved": False}, {"findings": [], "approved": True})
    change = (await succeed("ralph", script={"review-tests": reviews})).unwrap()
    assert (change.rounds, change.description) == (2, "# Add b")
    assert "No test." in scripted.asked("research-2")[0]
    assert git(f"git diff --name-only main {change.branch}; git status --porcelain") == "b.txt\n"


async def test_ralph_reviews_only_what_passes_and_its_later_rounds_know_the_diff_and_the_findings(
    succeed, scripted, git
):
    script = {
        "implement-1": [*writes("b.txt", "b\n"), "Still.", "No."],
        "implement-2": [call("write", path=".venv/x", content="x"), *writes("c.txt", "c\n")],
        "implement-3": [call("bash", command="rm -r .venv"), "Add c"],
    }
    change = (await succeed("ralph", {"check": "cat c.txt"}, script)).unwrap()
    [research], [review] = scripted.asked("research-3"), scripted.asked("review-tests")
    assert "change-2.diff" in research and ".venv/ is a folder of dependencies" in research.partition("<open-")[2]
    assert all("did not pass its check" in each.partition("</earlier-")[0] for each in (research, review))
    assert git(f"git diff --name-only main {change.branch}") == "b.txt\nc.txt\n"


async def test_an_attempt_that_fails_the_check_is_withdrawn(succeed):
    standings = (
        await succeed("tournament", {"attempts": 2, "check": "cat b.txt"}, {"attempt-1": always("No.")})
    ).unwrap()
    assert standings.winner.number == 2 and "Attempt 1 is withdrawn" in standings.withdrawn[0]


async def test_no_criterion_is_reviewed_while_the_check_fails(succeed, scripted):
    script = {"work-1": always("No."), "work-2": writes("b.txt", "b\n")}
    assert (await succeed("goal", {"check": "cat b.txt"}, script)).unwrap().rounds == 2
    assert "No such file" in scripted.asked("work-2")[0] and len(scripted.asked("review-1")) == 1


async def test_a_design_is_refined_on_feedback_across_resumes(scripted):
    async with scripted({"design": draw}) as runtime:
        run = await answered(runtime, await finish(runtime, "design", ASK), False, "More blue.", True)
    assert run.unwrap().feedback == ["More blue."]
    assert "More blue." in run.result.preview.read_text()


async def test_a_fork_of_a_tournament_pays_for_nothing_again_and_has_the_work_on_its_own_branch(succeed, scripted, git):
    run = await succeed("tournament", {"attempts": 2})
    async with scripted(SUCCESS["tournament"][1]) as runtime:
        winner = (await runtime.wait((await runtime.fork(run.run_id)).run_id)).unwrap().winner
    assert winner.branch != run.unwrap().winner.branch
    assert (git(f"git show {winner.branch}:b.txt"), scripted.model.requests) == ("b\n", [])
