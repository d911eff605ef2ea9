from atomic import workflow
from atomic.models.protocol import Delta
from tests.agent.harness import ListHost, ask


async def test_an_agent_has_its_login_and_the_named_secrets_and_no_others(mine, monkeypatch, home):
    (home / "mine.toml").write_text('env_key = "FILE_KEY"\nexclude = ["GITHUB_TOKEN"]\n')
    for name in ("OWN_TOKEN", "FILE_KEY", "LAB_KEY", "CLOUD_KEY", "NPM_TOKEN", "GITHUB_TOKEN"):
        monkeypatch.setenv(name, f"dummy-1-{name}")
    monkeypatch.setenv("USE_LAB", "1")
    row = {"keys": ["OWN_TOKEN"], "keysIf": {"USE_LAB": ["LAB_KEY"], "USE_CLOUD": ["CLOUD_KEY"]}}
    row["keyFiles"] = ["~/mine.toml"]
    mine.script([["say", "I have dummy-1-"], ["say", "NPM_TOKEN"]], row=row)

    @workflow(agent="mine")
    async def work(ctx):
        return (await ctx.task("work", "Publish.", secrets=["NPM_TOKEN"])).text

    assert (await mine.run(work)).result == "I have [redacted]"
    seen = mine.heard("environment")[0]["values"]
    given = {name for name, value in seen.items() if "dummy" in value}
    assert given == {"OWN_TOKEN", "FILE_KEY", "LAB_KEY", "NPM_TOKEN"}
    assert "withheld from your commands: CLOUD_KEY, GITHUB_TOKEN" in mine.prompts[0]


async def test_a_secret_that_is_split_between_streamed_pieces_is_masked(mine, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "dummy-2-streamed")
    mine.script([["say", "I have dummy-2-"], ["say", "streamed, and a dummy"]])
    host = ListHost()
    await ask([], host, agent="mine", secrets=["NPM_TOKEN"])
    assert "".join(event.text for event in host.events if isinstance(event, Delta)) == "I have [redacted], and a dummy"
