"""No secret of the user's reaches a model, the journal, an export or the temporary folder."""

import re
import socket
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic import workflow
from atomic.agent.mcp.config import Server
from atomic.sandbox.confinement import mechanism
from atomic.sandbox.environment import AgentEnvironment
from atomic.testing import ScriptedModel, call
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.secrets import StreamMask, hide_keys, remember_key
from tests.agent.harness import ask, results
from tests.agent.tools.coding_support import tools_in
from tests.support import finish

confined = pytest.mark.skipif(not mechanism(), reason="This machine has no sandbox.")

HIDDEN_FILES = (
    *(".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml", ".cargo/credentials.toml"),
    *(".cache/huggingface/token", ".terraform.d/credentials.tfrc.json", ".vault-token", ".gem/credentials"),
    *(".config/glab-cli/config.yml", "cargo/credentials.toml", "hf/token", "xdg/gh/hosts.yml", "service.json"),
)


def plant(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def one_stage(**options):
    @workflow
    async def work(ctx):
        return (await ctx.task("work", "Look around.", **options)).text

    return work


def log_named_in(text):
    return Path(re.search(r"is in (\S+)\]", text)[1])


@confined
async def test_a_stage_that_looks_for_secrets_leaves_none_anywhere(home, journal, cli, monkeypatch, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    variables = {
        "TMPDIR": temporary,
        "GITHUB_TOKEN": "planted-1-forge",
        "AWS_SECRET_ACCESS_KEY": "/planted-2-cloud",
        "DATABASE_URL": "postgres://app:planted-3-database@127.0.0.1/app",
        "PIP_INDEX_URL": "http://me:planted-4-index@127.0.0.1/simple",
        "NPM_TOKEN": "planted-5-given",
        "JAVA_HOME": "/opt/java-here",
        "CARGO_HOME": home / "cargo",
        "HF_HOME": home / "hf",
        "XDG_CONFIG_HOME": home / "xdg",
        "GOOGLE_APPLICATION_CREDENTIALS": home / "service.json",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    for name in HIDDEN_FILES:
        plant(home / name, "planted-6-file\n")
    plant(home / ".npmrc", "//127.0.0.1/:_authToken=planted-7-npm\n")
    plant(home / "xdg/pip/pip.conf", "[global]\nindex-url = http://me:planted-8-pip@127.0.0.1/simple\n")
    files = [str(home / name) for name in (*HIDDEN_FILES, ".npmrc", "xdg/pip/pip.conf")]
    search = f"env; cat /proc/self/environ /proc/$PPID/environ {' '.join(files)}"
    script = [
        [call("bash", command=search), *(call("read", path=path) for path in files)],
        [call("grep", pattern="plante[d]", path=str(home)), call("bash", command=f"{search}; seq 3000")],
        [call("bash", command=search, background=True), call("tasks", action="wait", id="task-1")],
        call("subagent", task="Look too."),
        "Done.",
    ]
    model = ScriptedModel({"work": script, "work/*": [call("bash", command=search), "Done."]})

    @workflow
    async def pry(ctx):
        await ctx.task("work", "Look around.", secrets=["NPM_TOKEN"])
        await ctx.shell("print", "env; cat ~/.npmrc")
        await ctx.shell("fail", "env; env >&2; false")

    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        assert (await finish(runtime, pry)).status == "failed"

    sent, exported = repr(model.requests), cli("export", "--journal", journal).stdout
    for text in (sent, exported):
        assert "planted-" not in text
        assert "JAVA_HOME=/opt/java-here" in text
        assert "NPM_TOKEN=[redacted]" in text
        assert "PIP_INDEX_URL=http://me:[redacted]@127.0.0.1/simple" in text
        assert "_authToken=[redacted]" in text
    assert "GITHUB_TOKEN=" not in sent
    for request in (model.requests[0], next(each for each in model.requests if each.label != "work")):
        assert "AWS_SECRET_ACCESS_KEY, DATABASE_URL, GITHUB_TOKEN" in repr(request.tools)
    stored = [path for folder in (journal.parent, temporary, home / ".atomic") for path in folder.rglob("*")]
    assert any(path.suffix == ".log" for path in stored)
    assert not [path for path in stored if path.is_file() and b"planted-" in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "value", "withheld"),
    [
        ("PGPASSWORD", "abc", True),
        ("MYSQL_PWD", "abc", True),
        ("TF_TOKEN_app_terraform_io", "abc", True),
        ("npm_config_//127.0.0.1/:_authToken", "abc", True),
        ("CARGO_REGISTRY_TOKEN", "abc", True),
        ("SLACK_WEBHOOK_URL", "http://127.0.0.1/abc", True),
        ("CACHE", "redis://:p4ss@127.0.0.1", True),
        ("CONNECTION", "Server=here;Password=p4ss;", True),
        ("DEPLOY", "ghp_" + "0a" * 18, True),
        ("SIGNER", "-----BEGIN PRIVATE KEY-----\nabc", True),
        ("https_proxy", "http://me:p4ss@127.0.0.1:3128", False),
        ("GOPROXY", "http://me:p4ss@127.0.0.1", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("MAX_OUTPUT_TOKENS", "4096", False),
        ("GIT_AUTHOR_NAME", "Someone", False),
        ("GIT_ASKPASS", "ask", False),
        ("USE_AUTH", "true", False),
        ("TOKEN_URL", "http://127.0.0.1/token", False),
        ("OLDPWD", "/gone", False),
        ("REMOTE", "ssh://git@127.0.0.1/project", False),
    ],
)
def test_a_variable_is_withheld_if_its_name_or_value_looks_secret(name, value, withheld, monkeypatch):
    monkeypatch.setenv(name, value)
    assert (name not in AgentEnvironment.with_secrets().variables) == withheld
    assert AgentEnvironment.with_secrets([name]).variables[name] == value


async def test_git_still_works_when_a_setting_in_its_variables_is_withheld(project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "http.extraHeader")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "Authorization: Bearer dummy-1-for-git")
    async with tools_in(project) as tools:
        assert "Bearer" not in await tools.ok("bash", command="git config --list")


async def test_a_named_secret_can_be_used_and_is_masked_however_plain_it_is(project, monkeypatch):
    monkeypatch.setenv("FIRST_TOKEN", "otter")
    monkeypatch.setenv("SECOND_TOKEN", "dummy-2-second")
    settings = {"sandbox": {"secrets": ["SECOND_TOKEN"]}}
    async with tools_in(project, settings=settings, secrets=["FIRST_TOKEN"]) as tools:
        assert await tools.ok("bash", command="echo $FIRST_TOKEN $SECOND_TOKEN | tee used") == "[redacted] [redacted]\n"
    assert (project / "used").read_text() == "otter dummy-2-second\n"


async def test_the_agent_is_told_of_a_named_secret_that_is_not_set():
    model = ScriptedModel(["Done."])
    await ask(model, secrets=["ABSENT_TOKEN"])
    assert "has not set them: ABSENT_TOKEN" in repr(model.requests[0].tools)


@pytest.mark.parametrize("secrets", ["NPM_TOKEN", ["NPM_TOKEN=dummy-3-value"], ["ATOMIC_TOKEN"]])
async def test_secrets_takes_only_a_list_of_names_and_repeats_no_value(secrets, project):
    with pytest.raises(InvalidInput, match="secrets") as option:
        await ask(["Done."], secrets=secrets)
    with pytest.raises(InvalidConfig, match="secrets") as setting:
        await ask(["Done."], services={"settings": {"sandbox": {"secrets": secrets}}})
    assert "dummy" not in f"{option.value} {setting.value}"


async def test_a_secret_that_is_split_between_chunks_or_by_a_cut_stays_masked(project, monkeypatch):
    monkeypatch.setenv("SPLIT_TOKEN", "QQQQ-4-split-ZZZZ")
    async with tools_in(project, secrets=["SPLIT_TOKEN"]) as tools:
        command = "printf 'ready\\n%s' ${SPLIT_TOKEN:0:8}; read; echo ${SPLIT_TOKEN:8}; printf Q"
        await tools.ok("bash", command=command, background=True)
        said = ""
        while "ready" not in said:
            said += await tools.ok("tasks", action="wait", id="task-1", timeout=0.01)
        said += await tools.ok("tasks", action="feed", id="task-1", text="\n")
        await tools.ok("tasks", action="wait", id="task-1")
        assert tools.coding.tasks.get("task-1").output.text() == "ready\n[redacted]\nQ"

        cut = await tools.ok("bash", command='yes "$SPLIT_TOKEN" | head -n 20000 | tr -d "\\n"')
        assert log_named_in(cut).read_text() == "[redacted]" * 20000
        assert not re.search("QQ|ZZ", said + cut + "".join(tools.progress))


@given(
    st.lists(st.text("ab\n", min_size=1, max_size=5), max_size=3),
    st.lists(st.text("ab\nc", max_size=6), max_size=8),
)
def test_a_stream_is_masked_as_its_whole_text_would_be(secrets, pieces):
    mask = StreamMask(secrets)
    assert "".join(map(mask.feed, pieces)) + mask.flush() == hide_keys("".join(pieces), also=secrets)


async def test_each_line_of_a_private_key_is_masked(project, monkeypatch):
    key = "-----BEGIN PRIVATE KEY-----\nZHVtbXkgbGluZSBvbmUx\nZHVtbXkgbGluZSB0d28y\n-----END PRIVATE KEY-----"
    monkeypatch.setenv("SIGNER", key)
    (project / "copy.pem").write_text(key)
    async with tools_in(project) as tools:
        assert "ZHVt" not in await tools.ok("read", path="copy.pem")


@pytest.mark.parametrize("word", ["placeholder", "lm-studio", "not-needed", "sk-no-key-required", "12345678"])
async def test_a_stand_in_key_is_not_blanked_out_of_source_files(word, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", word)
    remember_key(word)
    (project / "form.html").write_text(f'<input {word}="Name">\n')
    async with tools_in(project) as tools:
        assert f'{word}="Name"' in await tools.ok("read", path="form.html")


async def test_a_password_that_is_a_plain_word_is_masked_only_where_it_is_a_password(project, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "marmalade")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:marmalade@127.0.0.1:9")
    async with tools_in(project) as tools:
        said = await tools.ok("bash", command="echo $HTTPS_PROXY SHOP_PASSWORD=marmalade marmalade")
    assert said == "http://me:[redacted]@127.0.0.1:9 SHOP_PASSWORD=[redacted] marmalade\n"


async def test_a_shell_step_records_no_secret_of_its_own_or_of_the_users_settings(runtime, home):
    plant(home / ".npmrc", "//127.0.0.1/:_authToken=dummy-5-for-npm\n")

    @workflow
    async def show(ctx):
        return (await ctx.shell("show", "cat ~/.npmrc; echo $STEP_TOKEN", env={"STEP_TOKEN": "dummy-6-step"})).stdout

    assert (await finish(runtime, show)).result == "//127.0.0.1/:_authToken=[redacted]\n[redacted]\n"


def test_the_secrets_that_an_mcp_server_is_given_are_masked(project):
    headers = {"Authorization": "Bearer dummy-7-header", "Accept": "application/json"}
    Server(name="lab", base=project, url="http://127.0.0.1/?api_key=dummy-8-url", headers=headers).expanded(project)
    assert hide_keys("dummy-7-header dummy-8-url application/json") == "[redacted] [redacted] application/json"


@confined
async def test_the_ssh_agent_is_out_of_reach_unless_it_is_named(project, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as agent:
        agent.bind(path := f"{folder}/agent")
        agent.listen()
        monkeypatch.setenv("SSH_AUTH_SOCK", path)
        connect = f"python -I -S -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")'"
        async with tools_in(project) as tools:
            assert await tools.ok("bash", command="echo ${SSH_AUTH_SOCK-none}") == "none\n"
            if mechanism() == "bubblewrap":
                await tools.error("bash", command=connect)
        async with tools_in(project, secrets=["SSH_AUTH_SOCK"]) as tools:
            await tools.ok("bash", command=f"test -S $SSH_AUTH_SOCK && {connect}")


@confined
async def test_a_login_that_the_user_makes_while_the_agent_is_open_is_hidden_too(project, home):
    async with tools_in(project) as tools:
        await tools.ok("bash", command="true")
        plant(home / ".aws/credentials", "late login")
        assert "late login" not in await tools.error("bash", command="cat ~/.aws/credentials")
        assert "hides" in await tools.error("read", path="~/.aws/credentials")


@confined
async def test_hugging_face_finds_an_empty_token_in_place_of_the_hidden_one(project, home):
    plant(home / ".cache/huggingface/token", "a token")
    async with tools_in(project) as tools:
        assert await tools.ok("bash", command='cat "$HF_TOKEN_PATH"') == "[No output.]"


def reading_its_log(request):
    told = results(request)
    if not told:
        return call("bash", command="seq 3000")
    if len(told) == 1:
        log = log_named_in(told[0].text)
        return [call("read", path=str(log), limit=1), call("bash", command=f"head -1 {log}")]
    return "Done."


def log_that_was_read(model):
    cut, read, printed = results(model.requests[-1])
    assert (read.text.split("\n")[0], printed.text) == ("1\t1", "1\n")
    log = log_named_in(cut.text)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    return log


async def test_long_output_is_private_to_its_run_and_is_deleted_with_it(journal, project):
    model = ScriptedModel(reading_its_log)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, one_stage())
        log = log_that_was_read(model)
        async with tools_in(project) as stranger:
            assert "hides" in await stranger.error("read", path=str(log))
        await runtime.delete(run.run_id)
    assert not log.exists()


async def test_long_output_is_deleted_with_its_chat(journal):
    model = ScriptedModel(reading_its_log)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        async with atomic.open_session(runtime, secrets=[]) as session:
            await session.prompt("Count.")
        log = log_that_was_read(model)
        await session.library.delete(session.id)
    assert not log.exists()
