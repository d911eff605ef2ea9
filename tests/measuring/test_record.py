"""`record` turns a run into a file that a test plays again."""

import json
from pathlib import Path

import pytest
import trio

import atomic
from atomic import InvalidInput, StageFailed, StepTimeout, workflow
from atomic.testing import Failure, Harness, Reply, call, recording, structured
from atomic.values.records import to_json

TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def record(atomic_harness):
    """Give a function that writes a run's recording, and returns its path."""

    async def write(run):
        async with atomic.open_runtime(journal=atomic_harness.journal, recover=False) as runtime:
            Path("run.json").write_text(json.dumps(to_json(await runtime.record(run.run_id), compact=True)))
        return Path("run.json").absolute()

    return lambda run: trio.run(write, run)


@pytest.fixture
def elsewhere(tmp_path_factory):
    """Give a harness with a folder and a journal of its own."""
    return Harness(tmp_path_factory.mktemp("test"), tmp_path_factory.mktemp("journal") / "journal")


def fixer(verb="Fix", system="Be careful."):
    @workflow
    async def fix(ctx, paths: list[str]):
        async def review(path):
            return (await ctx.task("review", f"List the faults of {path}.", schema=list[str])).value

        faults = await ctx.map(review, paths)
        try:
            await ctx.task("fix", f"You are in {ctx.cwd}.\n{verb} these: {faults}", system=system)
        except StageFailed:
            return "gave up"
        return [faults, await ctx.ui.input("Title?"), (await ctx.receive("verdict")).message]

    return fix


@pytest.fixture
def fixed(atomic_harness, tmp_path):
    replies = {
        "review": lambda request: structured({"value": [request.messages[0].text[-2]]}),
        "fix": [call("write", path=str(tmp_path / "fixed"), content="yes"), "Fixed."],
    }
    scene = {"replies": replies, "answers": {"Title?": "A fix"}, "messages": {"verdict": ["good"]}}
    return atomic_harness.run(fixer(), {"paths": ["a", "b"]}, **scene)


def test_the_commands_output_replays_in_another_folder_and_leaves_the_first_alone(
    fixed, atomic_harness, elsewhere, cli
):
    Path("run.json").write_text(cli("record", fixed.run_id, "--journal", str(atomic_harness.journal)).stdout)
    Path("fixed").unlink()
    assert elsewhere.run(fixer(), replies=recording("run.json")).unwrap() == [[["a"], ["b"]], "A fix", "good"]
    assert ((elsewhere.cwd / "fixed").read_text(), Path("fixed").exists()) == ("yes", False)


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        ({"verb": "Mend"}, r"(?s)The prompt of stage 'fix' has changed.*\n You are in <<any>>.\n-Fix .*\n\+Mend "),
        ({"system": "Be bold."}, r"(?s)The system prompt of stage 'fix' has changed.*-Be careful.\n\+Be bold."),
    ],
)
def test_a_changed_prompt_fails_the_test_by_name_although_the_workflow_catches_it(fixed, record, elsewhere, edit, told):
    with pytest.raises(AssertionError, match=told):
        elsewhere.run(fixer(**edit), replies=recording(record(fixed)))


def test_equal_prompts_failures_timeouts_checks_and_subagents_go_as_they_did(atomic_harness, record, elsewhere):
    @workflow
    async def flow(ctx):
        said = [(await ctx.task("roll", "Roll.")).text for _ in range(2)]
        for name in ("refused", "slow"):
            try:
                await ctx.task(name, "Try.", timeout=60)
            except (StageFailed, StepTimeout) as error:
                said.append(type(error).__name__)
        check = "echo $$; test -e built"
        return [*said, (await ctx.task("build", "Build.", check=check, sandbox=False)).text]

    replies = {
        "roll": ["One.", "Two."],
        "refused": [Failure(400, "No.")],
        "slow": [Reply(hang=True)],
        "build": ["Not yet.", call("subagent", task="Make it."), "Built."],
        "build/*": [call("write", path="built", content=""), "Made."],
    }
    run = atomic_harness.run(flow, replies=replies)
    assert run.unwrap() == ["One.", "Two.", "StageFailed", "StepTimeout", "Built."]
    assert elsewhere.run(flow, replies=recording(record(run))).result == run.result


def test_secrets_are_masked_and_the_recording_still_plays(atomic_harness, record, elsewhere, monkeypatch):
    @workflow
    async def flow(ctx, api_token: str):
        await ctx.task("deploy", f"Use {api_token}, {TOKEN} and from-the-environment-7.")

    Path(".env").write_text("DB_PASSWORD=from-the-env-file-7\n")
    monkeypatch.setenv("SHOP_SECRET", "from-the-environment-7")
    key = "-----BEGIN PRIVATE KEY-----\n" + "\n".join(["QUJD1" * 12, "REVG2" * 12]) + "\n-----END PRIVATE KEY-----"
    replies = [call("write", path="key", content=key), f"I used from-the-env-file-7 and {TOKEN}."]
    path = record(atomic_harness.run(flow, {"api_token": "hunter"}, replies=replies))
    assert not [each for each in ("hunter", TOKEN, "from-the-env", "QUJD1", "REVG2") if each in path.read_text()]
    assert elsewhere.run(flow, replies=recording(path)).status == "completed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recording_may_be_saved_as_a_windows_shell_saves_it(fixed, record, encoding):
    path = record(fixed)
    path.write_text(path.read_text() + "\n", encoding=encoding, newline="\r\n")
    assert recording(path).inputs == {"paths": ["a", "b"]}


@pytest.mark.parametrize(
    ("text", "told"),
    [("", "is not JSON"), ("[]", "is not what"), ('{"atomicRecording": 2}', "upgrade"), (None, "Cannot read")],
)
def test_a_file_that_is_no_recording_is_refused_with_the_cause(text, told):
    if text is not None:
        Path("run.json").write_text(text)
    with pytest.raises(InvalidInput, match=told):
        recording("run.json")
