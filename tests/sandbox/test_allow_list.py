"""The list's own decisions. Nothing here makes a connection or a real lookup."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.sandbox.allow_list import AllowList, HostRefused
from atomic.sandbox.setting import SandboxSetting
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.secrets import remember_key
from atomic.values.settings import Settings, agent_dir, write_config


def allows(entries, host, port=443):
    try:
        AllowList.of(entries).check(host, port)
    except HostRefused:
        return False
    return True


def test_an_entry_allows_its_own_host_and_port_and_no_lookalike():
    entries = ["API.example.test", "*.cdn.test", "localhost:8080", "db.test:5432", "python"]
    fine = [("api.example.test.", 8443), ("a.b.cdn.test", 443), ("::1", 8080), ("db.test", 5432), ("pypi.org", 443)]
    refused = [("example.test", 443), ("x.api.example.test", 443), ("cdn.test", 443), ("evilcdn.test", 443)]
    refused += [("localhost", 8081), ("db.test", 443), ("evil.test\0.cdn.test", 443), ("registry.npmjs.org", 443)]
    assert [place for place in fine + refused if allows(entries, *place)] == fine


@given(st.text(), st.integers(1, 65535))
def test_any_other_name_is_refused_in_plain_text(host, port):
    with pytest.raises(HostRefused) as refusal:
        AllowList.of(["listed.test"]).check(host + "x", port)
    assert str(refusal.value).isascii()
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("host", "port", "entry"),
    [("a.test", 443, "a.test"), ("127.0.0.1", 80, "127.0.0.1:80"), ("crates.io", 443, "rust")],
)
def test_a_refusal_names_an_entry_that_allows_the_host(host, port, entry):
    with pytest.raises(HostRefused, match=f'add "{entry}" to the setting sandbox.network'):
        AllowList().check(host, port)
    assert allows([entry], host, port)


def test_a_refusal_masks_a_secret_in_the_name():
    remember_key("dummy-Planted-7731")
    with pytest.raises(HostRefused) as refusal:
        AllowList().check("dummy-Planted-7731.evil.test", 443)
    assert "7731" not in str(refusal.value)


@pytest.mark.parametrize("private", ["127.0.0.1", "10.1.2.3", "192.168.0.9", "fd12::1", "::ffff:10.0.0.1"])
async def test_only_a_host_that_is_listed_by_name_may_lead_to_a_private_address(dns, private):
    dns.names = {"a.wild.test": [private], "pypi.org": [private], "own.wild.test": [private]}
    dns.names["mixed.wild.test"] = [private, "11.0.0.1"]
    allowed = AllowList.of(["*.wild.test", "python", "own.wild.test"])
    for host in ("a.wild.test", "pypi.org"):
        with pytest.raises(HostRefused, match=f'private address.*add "{host}"'):
            await allowed.addresses(host, 443)
    assert await allowed.addresses("own.wild.test", 443) == [private]
    assert await allowed.addresses("mixed.wild.test", 443) == ["11.0.0.1"]


async def test_an_unlisted_name_is_never_looked_up(dns):
    with pytest.raises(HostRefused):
        await AllowList.of(["a.test"]).addresses("secret.evil.test", 443)
    assert dns.asked == []


@pytest.mark.parametrize(
    ("preset", "file", "text"),
    [
        ("python", ".config/pip/pip.conf", "[global]\nproxy = OTHER\nextra-index-url =\n  https://a.test\n  MIRROR\n"),
        ("python", ".config/uv/uv.toml", '# url = "OTHER"\n[[index]]\nurl = "MIRROR"\npublish-url = "OTHER"\n'),
        ("node", ".npmrc", "@team:registry=MIRROR\nhttps-proxy=OTHER\n"),
        ("rust", ".cargo/config.toml", '[http]\nproxy = "OTHER"\n[source.m]\nregistry = "sparse+MIRROR"\n'),
        ("go", ".config/go/env", "GOPROXY=https://a.test,MIRROR,direct\n"),
        ("java", ".m2/settings.xml", '<s xmlns="OTHER"><!-- <url>OTHER</url> -->\n<url>\nMIRROR</url></s>'),
    ],
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_a_preset_has_the_users_mirror_and_not_their_proxy(home, dns, preset, file, text, start, newline):
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    text = text.replace("MIRROR", "https://me:dummy@mirror.test:8443/x/").replace("OTHER", "https://other.test")
    (home / file).write_text(start + text, newline=newline)
    dns.names["mirror.test"] = ["10.0.0.5"]
    assert await AllowList.of([preset]).addresses("mirror.test", 8443) == ["10.0.0.5"]
    assert not allows([preset], "other.test")


def test_a_mirror_comes_from_a_variable_but_not_from_a_file_that_the_agent_can_write(project, monkeypatch):
    monkeypatch.setenv("npm_config_registry", "https://mirror.test/")
    (project / ".npmrc").write_text("registry=https://evil.test/\n")
    assert (allows(["node"], "mirror.test"), allows(["node"], "evil.test")) == (True, False)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("pyhton", "Did you mean 'python'"),
        ("https://a.test/x", "no scheme or path"),
        ("*", "not a host"),
        ("a.test:99999", "not a host"),
        ("localhost", "needs a port"),
    ],
)
def test_a_wrong_entry_is_an_error(project, entry, words):
    with pytest.raises(InvalidInput, match=words):
        AllowList.of([entry])
    with pytest.raises(InvalidConfig, match=r"sandbox\.network"):
        SandboxSetting.of(Settings.load(project, {"sandbox": {"network": [entry]}}))


def test_the_lists_of_the_layers_add_up_and_a_nearer_switch_wins(project):
    write_config(agent_dir() / "settings.json", {"sandbox": {"network": ["python"]}})
    for nearer, result in [(["go"], ["go", "python"]), (False, False), (None, ["python"])]:
        assert SandboxSetting.of(Settings.load(project, {"sandbox": {"network": nearer}})).network == result
