"""What is particular to Gemini CLI, without the program. test_real.py has the rest."""

import subprocess

import pytest

from atomic import workflow
from atomic.agent.external import gemini
from atomic.agent.external.cards import Card
from atomic.agent.external.meter import usage_of
from atomic.agent.external.program import failure
from atomic.agent.external.table import ROWS
from atomic.values.settings import set_trusted
from atomic.values.usage import Usage


def card_for(**call):
    card = Card("1")
    card.update(gemini.tool_call(call), ["deploy"])
    return card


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
    assert card_for(kind="other", title=title, _meta=meta).served == served


def test_a_command_is_told_apart_by_its_folder_and_not_by_its_description():
    content = [{"type": "content", "content": {"type": "text", "text": "[in a [b]] (Tidy [up])"}}]
    assert card_for(kind="execute", title="rm *", content=content).input == {"command": "rm *", "cwd": "a [b]"}


def test_thoughts_are_charged_as_output():
    report = {"inputTokens": 107, "outputTokens": 6, "cachedReadTokens": 7, "thoughtTokens": 4, "totalTokens": 113}
    assert usage_of(gemini.usage(report)) == Usage(100, 10, 7)


def test_a_bad_key_blocks_the_run_for_a_login():
    assert failure(ROWS[-1], "API key not valid. Please pass a valid API key.", 400).code == "auth_required"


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
