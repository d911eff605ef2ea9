"""Runs the git commands that checkpoints need. They block, change nothing in a repository, and start no other program.

They block because a checkpoint may have to be taken in an audit hook, where nothing can be awaited. They run outside
the sandbox, in repositories whose config an agent may have written, so every way from a config to a program is closed.
"""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

import attrs

from atomic.system.processes import system_program
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import GitFailed

_KEPT_VARIABLES = ("HOME", "PATH", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_OWN_VARIABLES = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would fetch what it lacks, with a program that its config names.
    "GIT_NO_REPLACE_OBJECTS": "1",
}
_LONGEST_SECONDS = 300
"""Git waits for ever if a file that it reads, such as a `.gitignore`, is a named pipe."""
_SETTINGS = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")


@attrs.frozen
class PlainGit:
    """Runs git on the data in `git_folder`, and on the files in `root` if a command needs them."""

    git_folder: Path
    root: Path | None = None

    @classmethod
    def of(cls, repository: Repository) -> "PlainGit":
        """Return git for one of the user's repositories. Give it no command that applies filters, such as `status`."""
        return cls(repository.own, repository.root)

    def __call__(self, *words: str, input: bytes = b"", accept: int = 0) -> bytes:
        """Run git and return its output. Raises `GitFailed` unless it exits with 0 or with `accept`."""
        return self.run(*words, input=input, accept=accept).stdout

    def run(self, *words: str, input: bytes = b"", accept: int = 0) -> subprocess.CompletedProcess[bytes]:
        """Run git as a call of this object does, and return its warnings too."""
        try:
            done = subprocess.run(
                [system_program("git"), *_SETTINGS, *words],
                cwd=self.root or self.git_folder,
                env=self._environment(),
                input=input,
                capture_output=True,
                timeout=_LONGEST_SECONDS,
                start_new_session=True,  # Ctrl-C must not end the checkpoint of the call that it stops.
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(f"git did not finish in {self.root or self.git_folder}.") from None
        if done.returncode not in (0, accept):
            reason = done.stderr.decode(errors="replace").strip()
            raise GitFailed(f"git {words[0]} failed in {self.root or self.git_folder}: {reason}")
        return done

    def _environment(self) -> Mapping[str, str]:
        environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        environment |= _OWN_VARIABLES
        environment["GIT_DIR"] = str(self.git_folder)
        environment["GIT_WORK_TREE"] = str(self.root or self.git_folder)
        return environment

    def blobs(self, ids: list[str]) -> dict[str, bytes]:
        """Return the bytes of those of these objects that the repository has."""
        output = self("cat-file", "--batch", "--buffer", input="".join(f"{each}\n" for each in ids).encode())
        found = {}
        position = 0
        for each in ids:
            start = output.index(b"\n", position) + 1
            header = output[position:start].split()
            position = start
            if len(header) == 3:
                end = start + int(header[2])
                found[each] = output[start:end]
                position = end + 1
        return found
