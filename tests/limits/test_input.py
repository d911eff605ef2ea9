import os
from pathlib import Path

import pytest

import atomic
from atomic.testing import ScriptedModel
from atomic.values import limits
from atomic.values.settings import agent_dir
from tests.agent.harness import ListHost, ask
from tests.authoring.plans.sample import ASKS_FOR_PATCH, PLAN, replans, submits, write_plan
from tests.limits.support import ROOM, capped, huge, limit
from tests.support import write_workflow

NODE = '[[nodes]]\ntitle = "t"\ninstructions = "i"\noutput = "o"\n'


@pytest.fixture
def refused(cli):
    """What a command says when its standard input, and the file `huge`, are larger than its memory."""

    def run(line):
        with open(huge("huge")) as endless:
            process = cli.start(*line.split(), stdin=endless, preexec_fn=capped)
            _, said = process.communicate()
        assert process.returncode in (1, 2) and "Traceback" not in said, said
        return said

    return run


@limit("A JSON file", "SETTINGS_FILE_BYTES")
@pytest.mark.parametrize("name", ["settings.json", "models.json", "auth.json"])
async def test_a_huge_json_file_is_refused(name):
    huge(agent_dir() / name)
    with pytest.raises(atomic.AtomicError, match=f"{name} is larger than 16 MiB"):
        async with atomic.open_session(storage="memory", model="openai/gpt-6.2-sol"):
            pass


@limit("A skill", "RESOURCE_FILE_BYTES")
async def test_a_huge_skill_template_or_definition_is_reported_and_left_out():
    for name in ("skills/big/SKILL.md", "prompts/big.md", "agents/big.md"):
        huge(agent_dir() / name)
    assert (await ask(["Done."], host := ListHost())).text == "Done."
    assert ["512 KiB" in problem for problem in host.problems] == [True] * 3


@limit("A [plan]", "PLAN_BYTES")
@limit("A plan's nodes", "PLAN_NODES")
@limit("A plan's handoff", "PLAN_HANDOFF_BYTES")
async def test_a_plan_that_is_too_large_is_refused_before_a_run_exists(runtime):
    Path("wide.toml").write_text('title = "t"\n' + NODE * 501)
    Path("handoff.toml").write_text(f'title = "t"\n[[handoffs]]\nname = "a"\nsource = "{huge("huge.toml")}"\n{NODE}')
    for name, words in {"huge": "larger than 1 MiB", "wide": "may have 500", "handoff": "16 MiB"}.items():
        with pytest.raises(atomic.AtomicError, match=words):
            await runtime.start(f"{name}.toml")
    assert await runtime.list_runs() == []


@limit("Patches", "PLAN_PATCHES")
async def test_a_node_that_asks_for_patches_without_end_waits_for_a_person(lower):
    lower(1)
    model = ScriptedModel({"Research*": ASKS_FOR_PATCH, "Replan*": replans(PLAN), "*": submits("Fine.")})
    run = await atomic.run(write_plan(), models=[model])
    assert [each.name for each in run.awaiting_input] == ["help Research (2)"]


@limit("A line or cell", "BATCH_CELL_BYTES")
def test_a_batch_or_an_import_refuses_an_endless_line(refused):
    write_workflow("@workflow\nasync def flow(ctx, text: str): pass")
    assert "64 MiB" in refused("batch flow.py huge")
    assert "not what `atomic export` writes" in refused("import huge")


@limit("Standard input", "STANDARD_INPUT_BYTES")
def test_endless_standard_input_is_refused(refused):
    assert "over 16 MiB" in refused("-p Hello")


@pytest.mark.parametrize("file", ["long", "-"])
def test_an_input_from_a_file_is_refused_past_the_same_limit(cli, file):
    Path("echo.py").write_text("from atomic import workflow\n@workflow\nasync def echo(ctx, text: str): ...")
    Path("long").write_text("x" * (limits.STANDARD_INPUT_BYTES + 1))
    os.truncate("long", 8 * ROOM)
    with open("long") as endless:
        process = cli.start("run", "echo.py", "--from-file", f"text={file}", stdin=endless, preexec_fn=capped)
        assert "is over 16 MiB" in process.communicate()[1]


@limit("A key", "API_KEY_CHARACTERS")
def test_an_endless_key_is_refused(refused):
    assert "Nothing was saved" in refused("login openai")


@limit("An image", "IMAGE_BYTES")
def test_a_huge_image_is_refused(cli):
    assert "3,750,000" in cli("-p", "Look", "--image", huge("huge.png"), status=2, preexec_fn=capped).stderr


@limit("An [Intercom]", "MESSAGE_BYTES")
@pytest.mark.parametrize("line", ["send kim -", "send kim Hello --attach huge"])
def test_a_huge_message_or_attachment_is_refused(refused, line):
    assert "256 KiB" in refused(line)
