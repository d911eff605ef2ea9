"""An ordinary command works in the sandbox, or its result says that the sandbox is why not, and what would allow it."""

import os
import stat
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from atomic.sandbox.confinement import Sandbox
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings
from tests.agent.tools.coding_support import tools_in
from tests.sandbox.servers import BUBBLEWRAP
from tests.sandbox.test_sandbox import wheel
from tests.system.support import git, make_repository

pytestmark = BUBBLEWRAP
UV = Path(__file__).parents[2] / ".uv/bin/uv"


@pytest.fixture
def repo(project):
    return make_repository(project / "repo")


async def test_a_command_that_meets_a_limit_is_told_which_and_any_other_failure_is_not(repo, home):
    (home / ".aws").mkdir()
    (home / ".aws/credentials").touch()
    git(repo, "init", "--bare", home / "remote.git")
    git(repo, "branch", "other")
    notes = {
        "mkdir ~/.tool 2>&1 | tail -1": f"writing {home}/.tool. The user can list it",
        "cat ~/.aws/credentials": f"hides {home}/.aws",
        "git branch -u other": "--no-track",
        "touch .git/hooks/pre-commit": "hooks read-only",
        "git push ~/remote.git main": "sandbox.writable",
        "cat /dev/nvidia0": "sandbox.devices",
        "cat missing; ls /missing": None,
        "touch own; chmod 0 own; ./own": None,
    }
    async with tools_in(repo) as tools:
        for command, note in notes.items():
            told = (await tools.output("bash", command=command)).text
            assert note in told if note else "[The sandbox" not in told


@pytest.mark.parametrize(
    ("printed", "setting"),
    [
        (
            "Caused by:\n  failed to open: HOME/.cargo/.crates.toml\n\nCaused by:\n  Read-only file system",
            ".crates.toml",
        ),
        ("go: writing go env config: open HOME/.config/go/env: no such file or directory", "sandbox.writable"),
        ("npm error enoent ENOENT: no such file or directory, mkdir 'HOME/.npm-global'", "sandbox.writable"),
        ("java.nio.file.AccessDeniedException: HOME/.m2/wrapper", "sandbox.writable"),
        ("RuntimeError: No CUDA GPUs are available", "sandbox.devices"),
        ("git@git.test: Permission denied (publickey).", "sandbox.secrets"),
        ("Cannot connect to the Docker daemon at unix:///var/run/docker.sock.", "The sandbox hides"),
        ('sudo: The "no new privileges" flag is set', "ctx.shell"),
        ("curl: (6) Could not resolve host: a.test", "sandbox.network"),
    ],
)
def test_the_errors_of_other_tools_are_recognised(repo, home, printed, setting):
    sandbox = Sandbox(Settings.load(repo), repo, network=False)
    assert setting in sandbox.explain(printed.replace("HOME", str(home)), 1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["/", "~/", "..", " EROFS ", " permission denied ", "\n", "\0", "a" * 300]) | st.text())
)
def test_any_output_can_be_explained(project, pieces):
    notes = Sandbox(Settings.load(project), project).explain("".join(pieces), 1)
    assert not notes or notes.startswith("[The sandbox")


@pytest.mark.skipif(not UV.exists(), reason="Needs the uv that `make setup` installs.")
async def test_uvx_works_and_the_users_installed_tools_stay_read_only(repo, home):
    (tools_folder := home / ".local/share/uv/tools").mkdir(parents=True)
    run = f"{UV} tool run -q --offline --from {wheel(repo)} python -c 'import tiny; print(tiny.ANSWER)'"
    async with tools_in(repo) as tools:
        assert await tools.ok("bash", command=run) == "42\n"
        assert "sandbox.writable" in await tools.error("bash", command=f"touch {tools_folder}/planted")


async def test_a_device_is_there_once_the_user_lists_it(repo):
    usual = {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "console"}
    devices = [
        path for path in Path("/dev").iterdir() if stat.S_ISCHR(os.lstat(path).st_mode) and path.name not in usual
    ]
    if not devices:
        pytest.skip("This machine has no other device.")
    for listed in ([], [f"{devices[0]}*"]):
        async with tools_in(repo, settings={"sandbox": {"devices": listed}}) as tools:
            assert (await tools.output("bash", command=f"test -c {devices[0]}")).is_error != bool(listed)


def test_a_device_must_be_under_dev(project):
    with pytest.raises(InvalidConfig, match=r"sandbox\.devices takes paths under /dev"):
        Sandbox(Settings.load(project, {"sandbox": {"devices": ["/dev/../etc"]}}), project)
