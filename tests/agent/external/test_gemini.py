"""What is particular to Gemini CLI, without the program. test_real.py has the rest."""

import subprocess

import pytest

from atomic import workflow
from atomic.agent.external.program import failure
from atomic.agent.external.tool_call import ExternalCall
from atomic.agent.external.vendors.gemini import DEFAULTS, Gemini
from atomic.values.settings import set_trusted
from atomic.values.usage import Usage

GEMINI = Gemini("gemini", DEFAULTS)


def call_with(**fields):
    call = ExternalCall("1")
    call.update(GEMINI.translate_call(fields), ["deploy"])
    return call


def from_server(name):
    return {"gemini-cli": {"mcp": {"server_name": name, "tool_name": "deploy"}}}


@pytest.mark.parametrize(
    ("meta", "title", "served"),
    [
        (from_server("atomic_stage"), "any command argument", "deploy"),
        (from_server("other"), "atomic_stage_deploy", None),
        (None, "deploy (atomic_stage MCP Server)", None),
    ],
)
def test_a_stages_tool_is_known_by_its_server_and_never_by_a_title_that_a_model_chose(meta, title, served):
    assert call_with(kind="other", title=title, _meta=meta).stage_tool == served


def test_a_command_is_told_apart_by_its_folder_and_not_by_its_description():
    content = [{"type": "content", "content": {"type": "text", "text": "[in a [b]] (Tidy [up])"}}]
    assert call_with(kind="execute", title="rm *", content=content).input == {"command": "rm *", "cwd": "a [b]"}


def test_thoughts_are_charged_as_output():
    report = {"inputTokens": 107, "outputTokens": 6, "cachedReadTokens": 7, "thoughtTokens": 4, "totalTokens": 113}
    meter = GEMINI.meter()
    meter.end_turn(report)
    assert meter.take_due() == Usage(100, 10, 7)


def test_a_bad_key_blocks_the_run_for_a_login():
    assert failure(GEMINI, "API key not valid. Please pass a valid API key.", 400).code == "auth_required"


@pytest.mark.parametrize(
    ("trusted", "folder", "told"),
    [(False, ".", None), (True, ".", "true"), (True, "../tree", "true"), (True, "clone", None)],
)
async def test_it_trusts_only_what_the_user_has_and_fails_early_without_the_stages_tools(
    mine, project, monkeypatch, trusted, folder, told
):
    commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a"
    script = f"git init -q own && cd own && {commit} && git worktree add -q ../tree && git init -q clone"
    subprocess.run(script, shell=True, check=True)
    monkeypatch.chdir("own")
    set_trusted(project / "own", trusted)
    mine.script([["act", "execute", {"command": "make"}]], row={"trust": "TRUSTED"})

    @workflow(agent="mine")
    async def work(ctx):
        await ctx.task("work", "Count.", schema=int, cwd=folder, permissions="allow")

    run = await mine.run(work)
    assert mine.heard("environment")[0]["values"].get("TRUSTED") == told
    assert "did not take the stage's tools (structured_output)" in run.error.message
    assert "allow_once!" not in mine.choices
