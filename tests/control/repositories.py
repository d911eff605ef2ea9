"""Git repositories for the tests of runs that change files."""

import subprocess
from pathlib import Path


def git(*words, cwd="."):
    return subprocess.run(["git", *words], cwd=cwd, check=True, capture_output=True, text=True).stdout


def introduce_user(home):
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")


def make_repository(folder="."):
    """Commit what is in the folder, with a `file` that holds 0, and have git ignore the name `ignored`."""
    introduce_user(Path.home())
    Path(folder, "file").write_text("0\n")
    Path(folder, ".gitignore").write_text("ignored\n__pycache__\n")
    git("init", "-q", "-b", "main", cwd=folder)
    git("add", ".", cwd=folder)
    git("commit", "-qm", "First", cwd=folder)
