import contextlib
import shutil
from pathlib import Path

import pytest

from atomic import Budget, InvalidInput, StageFailed, open_runtime, workflow
from atomic.evals.work import ScoringFailed
from atomic.testing import Failure, Reply, ScriptedModel, structured
from atomic.values.errors import InsufficientState, WorkflowRunNotResumableError
from tests.evals.support import evaluate, leftovers, outcomes
from tests.fork.support import git, make_repository

TWO_CASES = "n,expected\n1,yes\n2,yes\n"


@pytest.fixture(autouse=True)
def repository():
    make_repository()


@workflow
async def ask(ctx, n: int, tone: str = "plain") -> str:
    return (await ctx.task("ask", f"{tone} {n}")).text


@workflow
async def shell(ctx, command: str) -> str:
    return (await ctx.shell("run", command)).stdout


def always(text, name="scripted/model"):
    return ScriptedModel(lambda request: text, name=name)


async def test_trials_get_the_uncommitted_files_without_the_answers_and_leave_nothing_behind():
    Path("file").write_text("edited\n")
    Path("new").touch()
    command = "echo more >> file; cat file; ls; git -c user.name=t -c user.email=t@t commit -qam Work"
    report = await evaluate(shell, f'command,expected\n{command},"edited\nmore\nfile\nnew"\n', repeat=3)
    assert outcomes(report) == ["passed"] * 3
    assert (report.variants[0].cases, Path("file").read_text(), leftovers()) == (1, "edited\n", [])
    async with open_runtime() as runtime:
        assert "+more" in str(await runtime.diff(report.trials[0].run_id))


async def test_trials_that_name_the_same_branch_do_not_meet_and_leave_it_alone():
    @workflow(worktree=True)
    async def branching(ctx, n: int):
        tree = await ctx.worktree("work", branch="feature")
        await ctx.shell("edit", "echo 1 > file", cwd=tree.path)
        await ctx.shell("own", "touch own")

    assert outcomes(await evaluate(branching, "n\n1\n2\n", check="test -e own")) == ["passed"] * 2
    assert (git("branch", "--list", "feature"), leftovers()) == ("", [])


async def test_more_variants_and_repeats_run_only_the_new_trials_and_a_corrected_answer_none():
    good, bad = models = always("yes", "a/good"), always("no", "a/bad")
    await evaluate(ask, TWO_CASES, models=models, vary=["model=a/good"])
    report = await evaluate(ask, TWO_CASES, models=models, vary=["model=a/good,a/bad"], repeat=2)
    assert [(each.name, each.passed, each.trials) for each in report.variants] == [
        ("model=a/good", 4, 4),
        ("model=a/bad", 0, 4),
    ]
    corrected = await evaluate(ask, TWO_CASES.replace("2,yes", "2,no"), models=models, vary=["model=a/bad"])
    assert (outcomes(corrected), len(good.requests), len(bad.requests)) == (["failed", "passed"], 4, 4)


async def test_an_input_can_be_varied():
    echo = ScriptedModel(lambda request: request.messages[-1].text)
    report = await evaluate(ask, 'n,expected\n1,"a, b 1"\n', models=[echo], vary=['tone=["a, b", "c"]'])
    assert outcomes(report) == ["passed", "failed"]


async def test_a_check_runs_in_the_sandbox_on_the_trials_files(tmp_path):
    check = f'touch {tmp_path}/escaped; grep -q "$ATOMIC_CASE" file && grep -q \'"result": "said' + "'"
    cases = "case,command\nright,echo right > file; echo said\nwrong,echo said\nbroken,exit 1\n"
    assert outcomes(await evaluate(shell, cases, check=check)) == ["passed", "failed", "failed"]
    assert not Path("escaped").exists()


async def test_a_score_function_can_ask_a_model_and_its_bug_costs_no_trial():
    model = ScriptedModel({"ask": lambda request: "sure", "judge": lambda request: "same"})
    source = (
        "async def score(ctx, result, expected):\n"
        "    return (await ctx.task('judge', f'{result} {expected}')).txet == 'same'\n"
    )
    Path("judge.py").write_text(source)
    options = {"cases": "n,expected\n1,yes\n", "models": [model], "score": "judge.py:score"}
    with pytest.raises(ScoringFailed, match="txet"):
        await evaluate(ask, **options)
    Path("judge.py").write_text(source.replace("txet", "text") + "\n")
    for _ in range(2):
        report = await evaluate(ask, **options)
        assert (outcomes(report), [each.label for each in model.requests]) == (["passed"], ["ask", "judge", "judge"])
    assert report.usage.cost > report.variants[0].cost > 0
    Path("judge.py").write_text("def score(result, expected):\n    assert result == 'no', 'It agreed.'\n")
    with pytest.raises(InsufficientState, match="score function's file has changed"):
        await evaluate(ask, **options)
    assert (await evaluate(ask, fresh=True, **options)).trials[0].reason == "It agreed."


async def test_the_score_function_of_the_manual_works():
    manual = (Path(__file__).parents[2] / "docs/evals.md").read_text()
    Path("judge.py").write_text(manual.partition("```python\n")[2].partition("```")[0])
    verdicts = [structured({"value": False})]
    model = ScriptedModel({"ask": ["yes"], "judge": verdicts})
    assert outcomes(await evaluate(ask, "n,expected\n1,yes\n", models=[model], score="judge.py:score")) == ["failed"]


async def test_an_outage_is_no_wrong_answer_and_is_tried_again_while_a_refusal_is_one():
    settings = {"retry": {"maxRetries": 0, "outageMs": 0}}
    replies = {"1": Failure(503), "2": Failure(401), "3": Reply("No.", stop="refusal")}
    model = ScriptedModel(lambda request: replies[request.messages[-1].text[-1]])
    first = await evaluate(ask, TWO_CASES + "3,yes\n", models=[model], settings=settings)
    assert (outcomes(first), first.variants[0].trials) == (["outage", "outage", "failed"], 1)
    async with open_runtime() as runtime:
        with pytest.raises(WorkflowRunNotResumableError, match="trial of an eval"):
            await runtime.resume(first.trials[0].run_id)
    shutil.rmtree(next(Path.home().glob(f".atomic/worktrees/{first.trials[1].run_id[:8]}-*")))
    second = await evaluate(ask, TWO_CASES + "3,yes\n", models=[always("yes")], settings=settings)
    assert (outcomes(second), leftovers()) == (["passed", "passed", "failed"], [])


async def test_an_outage_that_the_workflow_catches_is_still_an_outage():
    @workflow
    async def guessing(ctx, n: int):
        try:
            return (await ctx.task("ask", "?")).text
        except StageFailed:
            return "no"

    down = ScriptedModel(lambda request: Failure(400))
    assert outcomes(await evaluate(guessing, TWO_CASES, models=[down])) == ["outage"] * 2
    assert outcomes(await evaluate(guessing, TWO_CASES, models=[always("yes")])) == ["passed"] * 2


async def test_a_trial_and_a_score_that_start_again_still_count_towards_the_budget_and_fill_no_list():
    @workflow
    async def twice(ctx, n: int):
        await ctx.task("paid", "?")
        with contextlib.suppress(StageFailed):
            await ctx.task("flaky", "?")

    def model(flaky):
        return ScriptedModel({"paid": ["yes"], "flaky": [flaky], "judge": ["yes"]})

    async with open_runtime() as runtime:
        mine = await runtime.start(shell, {"command": "true"})
        await runtime.wait(mine)
    judge = "async def score(ctx):\n    return (await ctx.task('judge', '?')).txet == 'yes'\n"
    Path("judge.py").write_text(judge)
    options = {"cases": "n\n1\n", "score": "judge.py:score"}
    one_request = (await evaluate(twice, models=[model(Failure(400))], **options)).usage.tokens
    with pytest.raises(ScoringFailed):
        await evaluate(twice, models=[model("yes")], **options)
    Path("judge.py").write_text(judge.replace("txet", "text") + "\n")
    for _ in range(2):
        report = await evaluate(twice, models=[model("yes")], **options)
        assert (outcomes(report), report.usage.tokens, leftovers()) == (["passed"], 5 * one_request, [])
    capped = await evaluate(twice, models=[model("yes")], repeat=2, budget=Budget(tokens=5 * one_request), **options)
    assert outcomes(capped) == ["passed", "unfinished"]
    async with open_runtime() as runtime:
        assert [run.run_id for run in await runtime.list_runs(limit=1)] == [mine]
        assert len(await runtime.list_runs("trials")) == 4


async def test_starting_over_removes_the_worktrees_of_unfinished_trials():
    await evaluate(ask, TWO_CASES, models=[ScriptedModel(lambda request: Failure(401))])
    assert leftovers()
    await evaluate(ask, TWO_CASES, models=[always("yes")], fresh=True)
    assert leftovers() == []


async def test_varying_the_model_of_stages_that_name_their_own_is_pointed_out():
    @workflow
    async def pinned(ctx, n: int):
        await ctx.task("ask", "?", model="a/one")

    models = always("yes", "a/one"), always("yes", "a/two")
    report = await evaluate(pinned, "n\n1\n", models=models, vary=["model=a/one,a/two"])
    assert "Every variant was answered by a/one" in report.remarks()[0]


async def test_the_evals_budget_leaves_trials_unfinished_and_a_workflows_own_fails_them():
    model = always("yes")
    capped = await evaluate(ask, TWO_CASES, models=[model], budget=Budget(tokens=100))
    assert (outcomes(capped), len(model.requests)) == (["passed", "unfinished"], 1)

    @workflow(budget=Budget(tokens=100))
    async def wordy(ctx, n: int):
        for _ in range(3):
            await ctx.task("ask", "?")

    assert outcomes(await evaluate(wordy, "n\n1\n", models=[model])) == ["failed"]


async def test_a_question_ends_a_trial_unless_it_has_a_given_answer():
    @workflow
    async def gated(ctx, n: int):
        await ctx.shell("edit", "touch done")
        return "yes" if await ctx.ui.confirm("Go?", name="go") else "no"

    ended = await evaluate(gated, TWO_CASES)
    assert (outcomes(ended), ended.variants[0].ended_at_gates) == (["failed"] * 2, {"go": 2})
    assert "2 trials ended at 'go'" in ended.to_html().replace("&#39;", "'")
    assert outcomes(await evaluate(gated, "n\n1\n", check="test -e done")) == ["passed"]
    assert outcomes(await evaluate(gated, TWO_CASES, answers={"go": "yes"})) == ["passed"] * 2
    assert leftovers() == []
    with pytest.raises(InvalidInput, match="yes or no"):
        await evaluate(gated, TWO_CASES, answers={"go": "perhaps"})


async def test_trials_on_other_files_are_not_passed_off_as_todays():
    cases = "command,expected\ncat file,1\n"
    assert outcomes(await evaluate(shell, cases)) == ["failed"]
    Path("file").write_text("1\n")
    with pytest.raises(InsufficientState, match="Tracked files have changed"):
        await evaluate(shell, cases)
    assert outcomes(await evaluate(shell, cases, keep_results=True)) == ["failed"]
    assert outcomes(await evaluate(shell, cases, fresh=True)) == ["passed"]


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ("n,expected\n1,a\nx,b\n", {}, r"Row 2 \(line 3\): Input n"),
        ("n,expected\n1,a\n2,\n", {}, "row 2 has none"),
        ("n,expcted\n1,a\n", {}, "Did you mean"),
        ("n\n", {}, "no cases"),
        (TWO_CASES, {"vary": ["tones=a,b"]}, "Did you mean"),
        (TWO_CASES, {"vary": ["n=1,x"]}, "integer"),
        (TWO_CASES, {"score": "absent.py:score"}, "no file"),
        (TWO_CASES, {"stage": "ask"}, "go together"),
    ],
)
async def test_a_mistake_is_named_before_any_trial_starts(cases, options, message):
    with pytest.raises(InvalidInput, match=message):
        await evaluate(ask, cases, **options)
    async with open_runtime() as runtime:
        assert not await runtime.list_runs()
