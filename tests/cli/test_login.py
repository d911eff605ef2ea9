import json

import pytest
from click.testing import CliRunner

from atomic.cli.login import login, logout
from atomic.models.keys import auth_path
from atomic.values.errors import InvalidInput
from tests.models.support import catalog, write_models


def run(command, *arguments, typed=None):
    return CliRunner().invoke(command, arguments, input=typed, catch_exceptions=False).output


def test_login_keeps_the_key_for_its_owner_only_and_takes_effect_at_once():
    models = catalog()
    assert models.available() == []
    output = run(login, "Anthropic", typed="\ufeffdummy-key-one\r\n")
    assert "dummy-key-one" not in output
    assert json.loads(auth_path().read_text()) == {"anthropic": {"key": "dummy-key-one"}}
    assert auth_path().stat().st_mode & 0o777 == 0o600
    assert models.available()[0].provider == "anthropic"


def test_logout_removes_one_key_and_says_what_is_used_instead(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    write_models(lab={"baseUrl": "http://127.0.0.1/v1"})
    for name in ("openai", "lab"):
        run(login, name, typed="dummy")
    with pytest.raises(InvalidInput, match=r"openai\|lab"):
        run(logout)
    assert "OPENAI_API_KEY is set" in run(logout, "openai")
    assert list(json.loads(auth_path().read_text())) == ["lab"]
    run(logout)
    with pytest.raises(InvalidInput, match="No key is saved for 'lab'"):
        run(logout, "lab")


@pytest.mark.parametrize(
    ("arguments", "typed", "message"),
    [
        (["antropic"], "dummy", "Did you mean 'anthropic'"),
        ([], "dummy", "Name the provider"),
        (["openai"], "", "Nothing was saved"),
        (["openai"], "two words", "Nothing was saved"),
        (["lab"], "dummy", "already holds"),
    ],
)
def test_a_mistake_saves_nothing(arguments, typed, message):
    write_models(lab={"baseUrl": "http://127.0.0.1/v1", "apiKey": "dummy"})
    with pytest.raises(InvalidInput, match=message):
        run(login, *arguments, typed=typed)
    assert not auth_path().exists()


def test_a_damaged_file_is_neither_quoted_nor_overwritten():
    write_models()
    auth_path().write_text('{"openai": "dummy-key-two"}')
    with pytest.raises(InvalidInput, match=r"auth\.json") as caught:
        run(login, "anthropic", typed="dummy")
    assert "dummy-key-two" not in str(caught.value)
    assert auth_path().read_text() == '{"openai": "dummy-key-two"}'
