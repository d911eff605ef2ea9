import sys
from pathlib import Path

import pytest

from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model, structured
from atomic.values.errors import StageFailed
from tests.agent.harness import ListHost, ask, assert_valid, interrupt, names
from tests.models.support import APIS


@pytest.mark.parametrize("api", APIS)
async def test_a_resume_over_http_sends_the_request_in_flight_again_unchanged(api, project):
    (project / "long.txt").write_text("an ordinary line\n" * 500)
    looking = Reply([call("read", path="long.txt"), call("ls")], thinking="Look first.")
    script = [looking, Reply("Hal", hang=True), Failure(400, "prompt is too long"), "Prose.", structured({"n": 500})]
    host = ListHost()
    async with serve_model(script) as server:
        options = {"model": server.write_models_json(api), "schema": dict[str, int]}
        await interrupt(lambda: ask((), host, **options), lambda: len(server.requests) == 2)
        assert (await ask((), host, **options)).value == {"n": 500}

    assert server.bodies[1] == server.bodies[2]
    assert len(str(server.bodies[3])) < len(str(server.bodies[2])) - 3000
    for request in server.requests:
        assert_valid(request)


async def test_a_server_named_by_the_mcp_option_is_offered_whatever_tools_says():
    server = {"command": sys.executable, "args": [str(Path(__file__).parent / "mcp/server.py")]}
    model = ScriptedModel([call("mcp__lab__add", a=1, b=2), Failure(400)])
    with pytest.raises(StageFailed):
        await ask(model, tools=["read"], mcp={"lab": server})

    own, *served = names(model.requests[0])
    assert (own, {name[:10] for name in served}) == ("read", {"mcp__lab__"})
    assert "3" in model.requests[1].messages[-1].text


async def test_search_keys_reach_neither_the_shell_nor_the_model(project, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", "dummy-tavily-key")
    monkeypatch.setenv("MY_SEARCH", "dummy-search-key")
    (project / ".env").write_text("dummy-tavily-key dummy-search-key")
    model, settings = ScriptedModel([call("bash", command="cat .env; env"), "Done."]), {"apiKey": "$MY_SEARCH"}
    await ask(model, services={"settings": {"web": {"search": settings}}})
    seen = model.requests[1].messages[-1].text
    assert seen.startswith("[redacted] [redacted]")
    assert "MY_SEARCH" not in seen
