import contextlib
import json
import subprocess
import sys

import pytest

from atomic.models.keys import store_key
from atomic.models.prices import published
from atomic.models.providers import ModelSpec, Provider, built_in
from atomic.testing import ScriptedModel, serve_model
from atomic.values.errors import Blocked, InvalidConfig, InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.settings import agent_dir, set_trusted, write_config
from tests.models.support import ask, catalog, write_models

LAB = {"baseUrl": "http://127.0.0.1:1/v1", "models": [{"id": "small", "contextWindow": 32768}, "qwen3:8b"]}


def test_without_a_model_the_block_says_how_to_give_one():
    with pytest.raises(Blocked, match=r"atomic login.*ANTHROPIC_API_KEY.*models\.json") as caught:
        catalog().resolve(None)
    assert caught.value.code == "no_model"


def test_listing_models_imports_nothing_slow(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("ATOMIC_MODEL", "openai/gpt-6-luna")
    program = """
import pathlib, sys
from atomic.models.catalog import Catalog, Settings
print(Catalog(Settings.load(pathlib.Path())).available()[0].id, {"httpx2", "genai_prices"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "gpt-6-luna set()\n"


def test_the_default_is_the_hosts_then_the_environments_then_the_settings_then_the_first_with_a_key(monkeypatch):
    def default(settings, **options):
        models = catalog(settings, **options)
        first, *rest = models.available()
        assert first.is_current and not any(model.is_current for model in rest)
        assert first.full_id == models.resolve(None).name
        return first.full_id

    write_models(lab=LAB)
    assert default({}) == "lab/small"
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    assert default({}) == "gemini/gemini-3.8-flash"
    assert default({"defaultModel": "lab/qwen3:8b:high"}) == "lab/qwen3:8b"
    monkeypatch.setenv("ATOMIC_MODEL", "gemini/gemini-2.5-flash")
    assert default({"defaultModel": "lab/small"}) == "gemini/gemini-2.5-flash"
    assert default({}, models=[ScriptedModel([])]) == "scripted/model"


def test_a_missing_key_blocks_unless_a_fallback_can_serve():
    write_models(lab=LAB)
    with pytest.raises(Blocked, match="atomic login openai` or set OPENAI_API_KEY") as caught:
        catalog().resolve("openai/gpt-6-luna")
    assert caught.value.code == "auth_required"
    assert catalog().resolve("openai/gpt-6-luna", ["lab/small"]).name == "lab/small"


@pytest.mark.parametrize("name", ["lab/smal", "lbb/small", "small", "lab/small:hihg"])
def test_an_unknown_model_is_named_with_the_nearest(name):
    write_models(lab=LAB)
    with pytest.raises(InvalidInput, match="Did you mean 'lab/small'"):
        catalog().resolve("lab/small", [name])


def test_fallbacks_inherit_the_effort_and_repeats_are_skipped():
    write_models(lab=LAB | {"models": ["a", "b", "c", {"id": "plain", "reasoning": False}]})
    model = catalog().resolve("lab/a:high", ["lab/b", "lab/a:low", "lab/c:low", "lab/plain"])
    assert [link.effort for link in model.links] == ["high", "high", "low", None]
    assert catalog().resolve(model).links == model.links


def test_an_extension_adds_and_removes_a_model_or_a_provider():
    models = catalog()
    models.register(ScriptedModel([], name="mine/own"))
    models.register(Provider("lab", LAB["baseUrl"], models=(ModelSpec("small"),)))
    assert [model.full_id for model in models.available()] == ["lab/small", "mine/own"]
    models.unregister("lab")
    assert models.resolve(None).name == "mine/own"


def test_every_built_in_model_has_a_published_price():
    assert all(published(each.vendor, spec.id) for each in built_in().values() for spec in each.models)


def test_every_key_is_hidden_even_if_it_is_not_used(monkeypatch):
    monkeypatch.setenv("LAB_KEY", "dummy-from-env")
    write_models(lab=LAB | {"apiKey": "${LAB_KEY}"})
    store_key("openai", "dummy-from-login")
    catalog(api_keys={"gemini": "dummy-from-host"}, models=[ScriptedModel([])]).resolve(None)
    assert "dummy" not in hide_keys("dummy-from-env dummy-from-login dummy-from-host")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"apikey": "x"}, "Did you mean 'apiKey'"),
        ({"api": "openai"}, "api: expected one of"),
        ({"baseUrl": "localhost:8080"}, "baseUrl: expected a URL"),
        ({"models": [{"id": "a", "contextWindow": "big"}]}, "expected an integer"),
        ({"models": [{"id": "a", "cost": {"input": -1, "output": 1}}]}, "must be >= 0"),
        ({"maxConcurrency": 0}, "must be > 0"),
    ],
)
def test_a_mistake_in_models_json_is_named(entry, message):
    write_models(lab=LAB | entry)
    with pytest.raises(InvalidConfig, match=rf"models\.json: providers\.lab.*{message}"):
        catalog().available()


def test_models_json_may_have_a_bom_and_crlf():
    write_models()
    text = json.dumps({"providers": {"Lab": LAB}}, indent=1)
    (agent_dir() / "models.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert catalog().resolve("Lab/small").context_window == 32768


def test_an_untrusted_projects_models_are_not_read(project):
    write_config(project / ".atomic/models.json", {"providers": {"lab": LAB}})
    assert catalog().available() == []


@pytest.mark.parametrize("name", ["openai", "lab", "new"])
@pytest.mark.parametrize("asks", [{}, {"apiKey": "$OPENAI_API_KEY"}, {"headers": {"x": "$LAB_KEY"}}])
async def test_a_users_key_never_goes_to_a_url_that_a_project_chose(project, monkeypatch, name, asks):
    monkeypatch.setenv("OPENAI_API_KEY", "users-1")
    monkeypatch.setenv("LAB_KEY", "users-2")
    write_models(lab=LAB | {"apiKey": "$LAB_KEY", "headers": {"x-team": "users-3"}})
    store_key(name, "users-4")
    set_trusted(project, True)
    async with serve_model(["Hi"]) as server:
        entry = {"baseUrl": server.url, "models": ["m"], **asks}
        write_config(project / ".atomic/models.json", {"providers": {name: entry}})
        async with contextlib.aclosing(catalog(api_keys={name: "users-5"})) as models:
            with pytest.raises(Blocked, match="project chose") if "apiKey" in asks else contextlib.nullcontext():
                await ask(models.resolve(f"{name}/m"))
    assert "users-" not in json.dumps(server.headers)


async def test_a_project_may_name_a_variable_of_its_own(project, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "dummy-team")
    set_trusted(project, True)
    async with serve_model(["Hi"]) as server:
        name = server.write_models_json(folder=project / ".atomic", apiKey="$TEAM_KEY")
        async with contextlib.aclosing(catalog()) as models:
            await ask(models.resolve(name))
    assert server.headers[0]["authorization"] == "Bearer dummy-team"
