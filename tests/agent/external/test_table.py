import json
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from atomic.agent.external.table import vendor_for
from atomic.agent.external.usage import usage_of
from atomic.agent.external.vendors import BUILT_IN
from atomic.cli.doctor import doctor
from atomic.models.prices import published
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings, agent_dir, write_config
from atomic.values.usage import Usage

COUNT = st.integers(1, 10**6)


@given(COUNT, COUNT, st.integers(0, 10**6), st.integers(0, 10**6), st.booleans())
def test_cached_tokens_are_counted_once_whether_or_not_input_includes_them(fresh, made, read, written, included):
    report = {"inputTokens": fresh + included * (read + written), "outputTokens": made, "thoughtTokens": 0}
    report |= {"cachedReadTokens": read, "cachedWriteTokens": written, "totalTokens": fresh + made + read + written}
    assert usage_of(report) == Usage(fresh, made, read, written)


def test_a_setting_changes_only_what_it_gives(project):
    vendor = vendor_for(Settings.load(project, {"agents": {"claude": {"command": "npx 'my claude'"}}}), "claude")
    assert (vendor.settings.command, vendor.settings.mode) == (["npx", "my claude"], "default")


@pytest.mark.parametrize(
    ("entry", "words"),
    [({}, "command"), ({"command": []}, "command"), ({"comand": ["x"]}, "Did you mean 'command'"), ("x", "agents")],
)
def test_a_wrong_entry_is_explained(project, entry, words):
    with pytest.raises(InvalidConfig, match=words):
        vendor_for(Settings.load(project, {"agents": {"mine": entry}}), "mine")


def test_doctor_finds_agents_and_says_how_to_install_the_default(monkeypatch, home):
    monkeypatch.setenv("PATH", str(home))
    settings = {"defaultAgent": "copilot", "agents": {"mine": {"command": [sys.executable]}}}
    write_config(agent_dir() / "settings.json", settings)
    findings = json.loads(CliRunner().invoke(doctor, ["--json"]).stdout)
    copilot, mine, rest = (each for each in findings if each["check"] == "agents")
    assert (copilot["status"], mine["status"], rest["status"]) == ("error", "ok", "ok")
    assert "npm install -g @github/copilot" in copilot["message"]


def test_the_docs_name_every_agent_with_its_commands(pytestconfig):
    page = (pytestconfig.rootpath / "docs/external-agents.md").read_text()
    for vendor in BUILT_IN:
        for words in (vendor.name, vendor.settings.install, vendor.settings.login):
            assert f"`{words}`" in page


@pytest.mark.parametrize("carried", [0, 1.5, 4.0])
def test_claude_is_not_charged_again_for_a_cost_that_it_carries_into_a_loaded_session(project, carried):
    meter = vendor_for(Settings.load(project), "claude").meter(Usage(cost=4.0), [4.0, 1.5])
    price = published("anthropic", "claude-opus-4-5").price(Usage(100_000, 10_000))
    meter.begin_turn()
    reply = {"id": "a", "model": "claude-opus-4-5", "usage": {"input_tokens": 100_000}}
    meter.on_notification("_claude/sdkMessage", {"message": {"message": reply}})
    meter.on_usage_update({"cost": {"amount": carried + price, "currency": "USD"}})
    meter.end_turn({"inputTokens": 100_000, "outputTokens": 10_000, "totalTokens": 110_000})
    assert meter.take_due() == Usage(100_000, 10_000, cost=pytest.approx(price))


def test_claude_is_not_charged_again_for_requests_whose_cost_it_saved_but_never_reported(project):
    meter = vendor_for(Settings.load(project), "claude").meter(Usage(cost=4.0), [0.0])
    price = published("anthropic", "claude-opus-4-5").price(Usage(100_000, 10_000))
    never_charged = 0.25
    meter.begin_turn()
    reply = {"id": "a", "model": "claude-opus-4-5", "usage": {"input_tokens": 100_000}}
    meter.on_notification("_claude/sdkMessage", {"message": {"message": reply}})
    meter.on_usage_update({"cost": {"amount": 4.0 + never_charged + price, "currency": "USD"}})
    meter.end_turn({"inputTokens": 100_000, "outputTokens": 10_000, "totalTokens": 110_000})
    assert meter.take_due().cost == pytest.approx(never_charged + price)
