"""Keys from commands, tokens, and Azure OpenAI, beside what the vendors' own SDKs send to the same server."""

import base64
import contextlib
import json
import time

import pytest
import trio

from atomic.models.providers import built_in, with_file
from atomic.testing import Failure, serve_model
from atomic.values.errors import Blocked, InvalidConfig
from atomic.values.secrets import hide_keys
from tests.models.support import ask, catalog, served, write_models

HELLO = [{"role": "user", "content": "Hello"}]
COUNTING = "!echo x >> runs; echo dummy-token-$(wc -l < runs)"


def logins(server):
    names = ("authorization", "api-key", "x-api-key")
    return [{name: headers[name] for name in names if name in headers} for headers in server.headers]


def tokens(server):
    return [headers["authorization"].removeprefix("Bearer ") for headers in server.headers]


def ask_by_name(name):
    async def main():
        async with contextlib.aclosing(catalog()) as models:
            return await ask(models.resolve(name))

    return trio.run(main)


async def test_a_keys_command_runs_once_for_all_stages_and_again_when_its_key_is_refused():
    async with served(["A", "B", "C", Failure(401), "D"], apiKey=COUNTING) as (model, server):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(ask, model)
        assert (await ask(model)).text == "D"
    assert tokens(server) == ["dummy-token-1"] * 4 + ["dummy-token-2"]
    assert hide_keys("dummy-token-2") == "[redacted]"


async def test_a_commands_key_is_renewed_when_it_is_old():
    async with served(["A", "B"], apiKey=COUNTING, apiKeyLifetimeMs=0) as (model, server):
        await ask(model)
        await ask(model)
    assert tokens(server) == ["dummy-token-1", "dummy-token-2"]


@pytest.mark.parametrize(("seconds_left", "runs"), [(30, 2), (3600, 1)])
async def test_a_web_token_is_renewed_before_it_expires(seconds_left, runs, home):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + seconds_left}).encode()).decode()
    async with served(["A", "B"], apiKey=f"!echo >> runs; echo dummy.{claims.rstrip('=')}.dummy") as (model, _):
        await ask(model)
        await ask(model)
    assert (home / "runs").read_text() == "\n" * runs


@pytest.mark.parametrize(
    ("command", "words", "requests"),
    [
        ("echo Please log in >&2; exit 3", "exited with 3: Please log in", 0),
        ("true", "printed nothing", 0),
        ("echo two words", "a space", 0),
        ("echo dummy", "HTTP 401", 2),
    ],
)
async def test_a_command_that_gives_no_good_key_blocks_and_says_why(command, words, requests):
    async with served(lambda _: Failure(401), apiKey=f"!{command}") as (model, server):
        with pytest.raises(Blocked, match=f"{words}.*apiKey command of 'scripted'") as caught:
            await ask(model)
    assert (caught.value.code, len(server.bodies)) == ("auth_required", requests)


def test_listing_models_runs_no_command_and_a_project_cannot_give_one(home, project):
    write_models(lab={"baseUrl": "http://127.0.0.1:9", "apiKey": COUNTING, "models": ["m"]})
    assert [model.full_id for model in catalog().available()] == ["lab/m"]
    assert not (home / "runs").exists()
    with pytest.raises(InvalidConfig, match=r"only your models\.json"):
        with_file(built_in(), project, {"providers": {"openai": {"apiKey": COUNTING}}}, project=True, warn=print)


@pytest.mark.parametrize("variables", [["AUTH_TOKEN"], ["API_KEY"], ["API_KEY", "AUTH_TOKEN"]])
def test_anthropic_is_sent_the_credentials_that_its_sdk_sends(variables, monkeypatch):
    import anthropic

    with serve_model(["Hi", "Hi"], strict="anthropic") as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        for name in variables:
            monkeypatch.setenv(f"ANTHROPIC_{name}", f"dummy-{name}")
        with anthropic.Anthropic() as client:
            client.messages.create(model="claude-opus-5-6", messages=HELLO, max_tokens=9)
        ask_by_name(None)
    theirs, ours = logins(server)
    for_older_gateways = {"x-api-key": "dummy-API_KEY"} if "API_KEY" in variables else {}
    assert ours == theirs | for_older_gateways
    assert server.urls[0] == server.urls[1]


@pytest.mark.parametrize("variables", [["API_KEY"], ["AD_TOKEN"], ["API_KEY", "AD_TOKEN"]])
def test_azure_is_sent_the_urls_and_credentials_that_openais_sdk_sends(variables, monkeypatch):
    import openai

    with serve_model(["Hi"] * 4, strict="azure") as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/")
        monkeypatch.setenv("OPENAI_API_VERSION", "2025-04-01-preview")
        for name in variables:
            monkeypatch.setenv(f"AZURE_OPENAI_{name}", f"dummy-{name}")
        with openai.AzureOpenAI() as client:
            client.responses.create(model="gpt-6.2-sol", input="Hello")
            client.chat.completions.create(model="team-gpt", messages=HELLO)
        assert ask_by_name("azure-openai/gpt-6.2-sol").usage.cost > 0
        write_models(**{"azure-openai": {"api": "openai-completions"}})
        ask_by_name("azure-openai/team-gpt")
    assert server.urls[2:] == server.urls[:2]
    assert logins(server)[2:] == logins(server)[:2]


@pytest.mark.parametrize("path", ["", "/openai", "/openai/v1/", "/openai/v1/responses"])
def test_azure_without_a_version_is_asked_at_v1(path):
    with serve_model(["Hi"], strict="azure") as server:
        entry = {"baseUrl": server.url + path, "api": "openai-responses", "vendor": "azure"}
        write_models(work=entry | {"apiKey": "!echo dummy", "authHeader": True})
        ask_by_name("work/team-gpt")
    assert (server.urls, logins(server)) == (["/openai/v1/responses"], [{"authorization": "Bearer dummy"}])
