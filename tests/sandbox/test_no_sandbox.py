"""A machine with no sandbox runs no agent's command until the user has chosen."""

import pytest

import atomic
from atomic import workflow
from atomic.sandbox import confinement, landlock_rules
from atomic.sandbox.setting import turn_off_for_user
from atomic.testing import ScriptedModel, call
from atomic.values.settings import agent_dir, read_config
from tests.support import finish, resumed

TOUCH = call("bash", command="touch ran")
OFFERED = confinement.mechanism()


@pytest.fixture(autouse=True)
def no_sandbox(monkeypatch):
    monkeypatch.setattr(confinement, "mechanism", lambda: None)


@workflow
async def stage(ctx, tools: list[str] | None = None):
    await ctx.task("work", "Work.", tools=tools)


@workflow
async def step(ctx):
    await ctx.shell("check", "touch ran", sandbox=True)


@pytest.mark.parametrize("flow", [stage, step])
@pytest.mark.parametrize("remedy", ["turn it off", "install one"])
async def test_a_run_blocks_until_the_user_has_chosen(journal, project, monkeypatch, flow, remedy):
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel([TOUCH, "Done."])]) as runtime:
        run = await finish(runtime, flow)
        assert (run.status, run.error.code, (project / "ran").exists()) == ("blocked", "no_sandbox", False)
        assert "atomic config set sandbox.mode false" in run.error.message
        if remedy == "install one" and OFFERED:
            monkeypatch.setattr(confinement, "mechanism", lambda: OFFERED)
        else:
            turn_off_for_user()
        assert (await resumed(runtime, run)).status == "completed"
    assert (project / "ran").exists()


async def test_a_stage_without_a_shell_needs_no_sandbox(journal):
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(["Done."])]) as runtime:
        assert (await finish(runtime, stage, {"tools": ["read"]})).status == "completed"


async def test_landlock_alone_is_a_sandbox(journal, monkeypatch):
    monkeypatch.setattr(confinement, "mechanism", lambda: "landlock")
    monkeypatch.setattr(landlock_rules, "can_mount", lambda: False)
    monkeypatch.setattr(landlock_rules.landlock, "version", lambda: 4)
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(["Done."])]) as runtime:
        run = await finish(runtime, stage)
    assert (run.status, "only Landlock" in run.warnings[0]) == ("completed", True)


@pytest.mark.parametrize("answer", [True, False, None])
async def test_a_chat_asks_once(project, answer):
    asked = []

    def human(request):
        asked.append(request.message)
        return answer

    model = ScriptedModel([TOUCH, call("bash", command="touch ran again"), "Done."])
    async with atomic.open_session(models=[model], storage="memory", human_input=human) as session:
        await session.prompt("Work.")
    assert (len(asked), (project / "ran").exists()) == (1, bool(answer))
    assert read_config(agent_dir() / "settings.json") == ({"sandbox": {"mode": False}} if answer else {})
    assert answer or "offers no sandbox" in model.requests[-1].messages[-1].text
