"""An external agent in the sandbox."""

import pytest

from atomic import workflow
from atomic.sandbox import bubblewrap, confinement
from tests.sandbox.servers import BUBBLEWRAP, web_server
from tests.system.support import git, make_repository

pytestmark = BUBBLEWRAP
DONE = ["say", "Done."]


def task(**options):
    @workflow(agent="mine")
    async def work(ctx):
        return (await ctx.task("work", "Work.", **options)).text

    return work


def output(mine):
    return "\n".join(entry["text"] for entry in mine.heard("output"))


async def test_it_has_its_own_state_and_host_and_no_other_agents(mine, home):
    for name in (".mine/login", ".codex/sessions/old", ".aws/credentials"):
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(f"in {name}\n")
    with web_server() as model, web_server() as unlisted:
        (home / ".mine/config.toml").write_text(f'base_url = "{model.url}/v1"\n# base_url = "{unlisted.url}"\n')
        commands = ["cat ~/.mine/login ~/.codex/sessions/old ~/.aws/credentials", "touch ~/.mine/new ~/escaped made"]
        commands += ["echo planted >> ~/.mine/config.toml", f"curl -s {model.url} {unlisted.url}"]
        row = {"state": ["~/.mine"], "keyFiles": ["~/.mine/config.toml"]}
        mine.script([["shell", f"({'; '.join(commands)}) 2>/dev/null"], DONE], row=row, sandbox=True)
        assert (await mine.run(task(network=False))).result == "Done."
    assert output(mine) == "in .mine/login\nserved GET / 0"
    assert [(home / name).exists() for name in (".mine/new", "escaped")] == [True, False]
    assert "planted" not in (home / ".mine/config.toml").read_text()
    assert "sandbox.network" in mine.prompts[0]


async def test_what_the_sandbox_holds_needs_no_permission_and_a_fetch_keeps_to_the_list(mine):
    calls = [["act", "execute", {"command": "make"}], ["act", "fetch", {"url": "https://a.test/x"}]]
    calls += [["act", "fetch", {"prompt": "Read https://a.test and https://evil.test/x"}], ["act", "fetch", {"q": "x"}]]
    mine.script([*calls, ["act", "other", {"deploy": True}]], sandbox=True)
    run = await mine.run(task(network=["a.test"]))
    assert mine.choices[:4] == ["allow_once!", "allow_once!", "reject_once!", "reject_once!"]
    assert (len(run.awaiting_input), ["evil.test" in warning for warning in run.warnings]) == (1, [True])


@pytest.mark.parametrize(("offered", "permissions"), [("landlock", None), (None, None), ("bubblewrap", "ask")])
async def test_a_command_still_asks_without_bubblewrap_or_when_the_stage_says_so(
    mine, monkeypatch, offered, permissions
):
    monkeypatch.setattr(confinement, "mechanism", lambda: offered)
    mine.script([["act", "execute", {"command": "make"}]], sandbox=True)
    [gate] = (await mine.run(task(permissions=permissions))).awaiting_input
    assert "run: make" in gate.message


@pytest.mark.parametrize("options", [{"sandbox": True}, {"network": False}, {"network": ["python"]}])
async def test_without_bubblewrap_a_stage_that_asks_for_confinement_is_refused(mine, monkeypatch, options):
    monkeypatch.setattr(confinement, "mechanism", lambda: "landlock")
    mine.script([DONE], sandbox=True)
    assert "only on Linux with bubblewrap" in (await mine.run(task(**options))).error.message


async def test_in_a_worktree_it_commits_and_cannot_move_the_users_branch(mine, project):
    make_repository(project)
    git(project, "branch", "users")
    before = git(project, "rev-parse", "users")
    commit = ["shell", "git switch -qc made; git commit -q --allow-empty -m work; git branch -f users HEAD"]
    mine.script([commit, ["wait"]], [DONE], [DONE], sandbox=True)
    assert (await mine.run(task(worktree=True))).result == "Done."
    assert (git(project, "log", "-1", "--format=%s", "made"), git(project, "rev-parse", "users")) == ("work\n", before)
    assert "refs/heads/users is put back" in mine.prompts[1]


@pytest.mark.parametrize(("nests", "mode"), [(True, "looks"), (False, "free")])
async def test_ours_takes_the_place_of_an_own_sandbox_that_cannot_start(mine, project, monkeypatch, nests, mode):
    monkeypatch.setattr(bubblewrap, "can_nest", lambda: nests)
    row = {"restriction": "refusal", "restrictedMode": "looks", "unsandboxedMode": "free"}
    mine.script([["unasked", "touch made"], DONE], row=row, sandbox=True)
    await mine.run(task(tools=["read"]))
    assert mine.heard("session/set_mode")[0]["params"]["modeId"] == mode
    assert (project / "made").exists() == nests, "This agent's own sandbox is only pretended."


@pytest.mark.parametrize("sandbox", [True, False])
async def test_the_secrets_of_the_projects_env_file_are_masked(mine, project, sandbox):
    secret = f"dummy-env-{sandbox}-93817"
    (project / ".env").write_text(f"STRIPE_KEY={secret}\n")
    mine.script([["say", f"It is {secret}"]], sandbox=sandbox)
    assert (await mine.run(task())).result == "It is [redacted]"
