import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

from atomic.authoring.discovery.registry import Registry
from atomic.cli.setup import config, install, trust, uninstall
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.settings import Settings
from tests.authoring.files import flow, write


def run(command, *words):
    result = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def names(project):
    return lambda: [each.workflow.name for each in Registry(Settings.load(project)).all() if each.origin != "builtin"]


@pytest.fixture
def pack(project):
    flow(project / "pack/workflows/a.py")
    flow(project / "pack/workflows/b.py")
    return project / "pack"


@pytest.fixture
def settings_file(home):
    return home / ".atomic/agent/settings.json"


def commit(repository):
    script = "git init -q && git add . && git -c user.name=t -c user.email=t@test commit -qm change"
    subprocess.run(script, shell=True, cwd=repository, check=True, capture_output=True)


def test_trust_is_granted_and_revoked_from_anywhere_in_the_project(project, names):
    flow(project / ".atomic/workflows/a.py")
    (project / "deep").mkdir()

    run(trust, "deep")
    assert names() == ["a"]
    run(trust, "--revoke")
    assert names() == []


def test_a_folder_is_installed_once_and_uninstalled(pack, names, settings_file):
    write(settings_file, {"theme": "dark"})

    run(install, "pack")
    run(install, "./pack/")
    assert names() == ["a", "b"]
    assert json.loads(settings_file.read_text()) == {"theme": "dark", "packages": [str(pack)]}
    run(uninstall, "pack")
    assert names() == []
    assert (pack / "workflows/a.py").exists()


def test_a_local_install_is_relative_and_needs_trust(project, pack, names):
    assert "atomic trust" in run(install, "-l", pack)
    assert json.loads((project / ".atomic/settings.json").read_text()) == {"packages": ["pack"]}
    assert names() == []
    run(trust)
    assert names() == ["a", "b"]


def test_a_git_package_is_cloned_updated_and_pinned(pack, names):
    commit(pack)
    subprocess.run(["git", "tag", "v1"], cwd=pack, check=True)
    run(install, pack.as_uri())
    flow(pack / "workflows/c.py")
    commit(pack)
    assert names() == ["a", "b"]

    run(install, pack.as_uri())
    assert names() == ["a", "b", "c"]
    run(install, f"{pack.as_uri()}@v1")
    assert names() == ["a", "b"]
    with pytest.raises(InvalidInput, match="git cannot fetch"):
        run(install, f"{pack.as_uri()}@v9")
    assert names() == ["a", "b"]


def test_a_git_package_in_settings_is_fetched_only_on_request(project, pack, names, settings_file):
    commit(pack)
    write(settings_file, {"packages": [pack.as_uri()]})

    assert any("atomic install" in each.message for each in Registry(Settings.load(project)).diagnostics)
    run(install)
    assert names() == ["a", "b"]


def test_a_git_package_can_serve_one_launch(project, pack, names):
    commit(pack)

    assert Registry(Settings.load(project), packages=[pack.as_uri()]).find("a", project).name == "a"
    assert names() == []


def test_a_mistake_changes_nothing(pack, settings_file):
    write(settings_file, "{broken")

    with pytest.raises(InvalidInput, match="neither a folder nor a git URL"):
        run(install, "nowhere")
    with pytest.raises(InvalidConfig, match=r"settings\.json"):
        run(install, pack)
    assert settings_file.read_text() == "{broken"


def test_packages_and_their_files_are_turned_off_and_on(pack, names):
    run(install, pack)

    run(config, "disable", "pack", "a")
    assert names() == ["b"]
    assert [row["enabled"] for row in json.loads(run(config, "list", "--json"))] == [True, False, True]
    run(config, "disable", "pack")
    assert names() == []
    run(config, "enable", "pack", "workflows/a.py")
    assert names() == ["a", "b"]


def test_on_a_terminal_a_number_switches_a_file(pack, names):
    run(install, pack)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"3\n\n")

    code = "from atomic.cli.setup import config; config()"
    subprocess.run([sys.executable, "-c", code], stdin=terminal, stdout=terminal, check=True)

    os.close(keyboard)
    os.close(terminal)
    assert names() == ["a"]


def test_a_file_name_cannot_drive_the_terminal(pack):
    flow(pack / "workflows/\x1b]52;c;x.py", "odd")

    assert "\x1b" not in run(install, pack) + run(config)


def test_a_setting_is_set_read_and_removed(project):
    run(config, "set", "sandbox.network", "False")
    run(config, "set", "defaultModel", "lab/small")

    assert Settings.load(project).get("sandbox.network", bool, True) is False
    assert run(config, "get", "defaultModel") == '"lab/small"\n'
    with pytest.raises(InvalidInput, match="has no x"):
        run(config, "set", "defaultModel.x", "1")
    with pytest.raises(InvalidInput, match="not valid JSON"):
        run(config, "set", "web.allow", "[localhost]")
    run(config, "set", "defaultModel", "null")
    with pytest.raises(InvalidInput, match="not set"):
        run(config, "get", "defaultModel")


def test_removing_a_setting_that_is_not_there_adds_nothing(settings_file):
    run(config, "set", "sandbx.network", "null")
    assert json.loads(settings_file.read_text()) == {}


def test_json_before_the_name_prints_json_on_standard_output(cli):
    run(config, "set", "theme", "light")
    assert json.loads(cli("--json", "config", "get", "theme").stdout) == "light"
    assert json.loads(cli("--json", "config", "list").stdout) == []
