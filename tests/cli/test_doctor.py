import json
import sqlite3

import pytest
from click.testing import CliRunner

from atomic.cli.doctor import doctor
from tests.agent.fence import fence
from tests.authoring.files import flow, write


@pytest.fixture
def mine(home, monkeypatch):
    fence(monkeypatch)
    return home / ".atomic/agent"


def examine():
    result = CliRunner().invoke(doctor, ["--json"], catch_exceptions=False)
    rows = json.loads(result.stdout)
    assert result.exit_code == any(row["status"] == "error" for row in rows)
    return rows


def said(rows, check, status):
    return " ".join(str(row) for row in rows if (row["check"], row["status"]) == (check, status))


def test_a_new_user_is_told_how_to_get_a_model(mine, monkeypatch):
    rows = examine()
    assert "atomic login" in said(rows, "models", "warning")
    assert all(said(rows, check, "ok") for check in ("settings", "trust", "journal", "git", "rg", "workflows", "mcp"))

    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    assert "anthropic/" in said(examine(), "models", "ok")


def test_one_problem_hides_no_other(mine, project, monkeypatch):
    write(mine / "settings.json", "{broken")
    write(mine / "workflows/bad.py", "print('noise')\n1 / 0")
    servers = {"a": {"command": "no-such-program"}, "b": {"url": "${MISSING}"}, "c": {}}
    write(mine / "mcp.json", {"mcpServers": servers})
    monkeypatch.setenv("ATOMIC_WORKFLOW_JOURNAL_PATH", str(write(project / "notes.txt", "not a journal" * 20)))

    rows = examine()

    assert "settings.json" in said(rows, "settings", "error")
    assert "notes.txt" in said(rows, "journal", "error")
    assert "ZeroDivisionError" in said(rows, "workflows", "error")
    assert all(word in said(rows, "mcp", "error") for word in ("no-such-program", "MISSING", "command or a url"))


def test_an_untrusted_project_is_reported_and_not_run(mine, project):
    flow(project / ".atomic/workflows/a.py", above="open('ran', 'w').close()")

    assert "atomic trust" in said(examine(), "trust", "warning")
    assert not (project / "ran").exists()


def test_text_from_a_file_cannot_drive_the_terminal(mine):
    write(mine / "workflows/bad.py", r"raise ValueError('\x1b]52;c;x')")

    assert "␛]52" in CliRunner().invoke(doctor).output


def test_the_options_count_before_its_name_and_after_it(cli, journal):
    rows = json.loads(cli("--json", "--journal", journal, "doctor").stdout)
    assert str(journal) in said(rows, "journal", "ok")
    assert str(journal) in CliRunner().invoke(doctor, ["--journal", str(journal)]).stdout


def test_an_old_git_is_named(mine, project, monkeypatch):
    write(project / "bin/git", "#!/bin/sh\necho 'git version 2.24.3 (Apple Git-128)'\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(project / "bin"), prepend=":")
    assert "needs git 2.31 or later, and this is git 2.24.3" in said(examine(), "git", "error")


def test_an_old_sqlite_is_named(mine, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    assert "3.35 or later, and this Python has SQLite 3.31.1" in said(examine(), "journal", "error")
