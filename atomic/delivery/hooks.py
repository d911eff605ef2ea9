"""Runs git's hooks in the sandbox, since they can run code that an agent has edited.

Git itself is never left to run them. It would do so with the user's rights, and with every token of the environment.
"""

import os
import tempfile
from pathlib import Path

import attrs

from atomic.actors.branch import current_step
from atomic.authoring.results import ShellResult
from atomic.authoring.tools import shell_failure
from atomic.delivery.checkout import Checkout
from atomic.delivery.steps import DeliverySteps
from atomic.values.secrets import fit_to_publish
from atomic.workspace.ref_files import read_file
from atomic.workspace.worktrees import Git


@attrs.frozen
class Hooks:
    """The hooks of one checkout, for the step that is at work. They see the checkout's `index`."""

    _steps: DeliverySteps
    _checkout: Checkout
    _folder: Path

    @classmethod
    async def of(cls, steps: DeliverySteps, checkout: Checkout) -> "Hooks":
        """Return the hooks that git would run in this checkout."""
        git = Git(steps.processes, checkout.root)
        return cls(steps, checkout, Path(await git("rev-parse", "--path-format=absolute", "--git-path", "hooks")))

    def has(self, name: str) -> bool:
        """Return whether there is such a hook."""
        return os.path.isfile(self._folder / name) and os.access(self._folder / name, os.X_OK)

    async def run(self, name: str, *arguments: str, check: bool = True, input: str | None = None) -> None:
        """Run a hook if there is one. With `check`, raise `ShellFailed` if it fails."""
        if not self.has(name):
            return
        step = current_step()
        index = self._checkout.index or self._checkout.repository.own / "index"
        # The shell can also run a hook that has no `#!` line, as git can.
        command = ["/bin/sh", "-c", '"$0" "$@"', str(self._folder / name), *arguments]
        env = {"GIT_INDEX_FILE": str(index), "GIT_EDITOR": ":"}
        done = await self._steps.confinement.run(step.index, command, self._checkout.root, env=env, input=input)
        if done.exit_code and check:
            result = ShellResult(done.exit_code, done.stdout, done.stderr)
            raise shell_failure(step.name, f"git's {name} hook", result)

    async def finish_message(self, message: str) -> str:
        """Return a commit's message as the hooks leave it, with trailers that name the run and the step."""
        with tempfile.TemporaryDirectory(prefix="atomic-message-", dir=self._checkout.repository.own) as folder:
            file = Path(folder, "COMMIT_EDITMSG")
            file.write_text(f"{fit_to_publish(message).strip()}\n", errors="replace")
            await self.run("prepare-commit-msg", str(file), "message")
            await self.run("commit-msg", str(file))
            message = read_file(file.parent, file.name)
        tidied = await self._checkout("stripspace", input=message.replace("\0", ""))
        trailers = (f"--trailer=Atomic-Run: {self._steps.run_id}", f"--trailer={step_trailer()}")
        words = ("interpret-trailers", "--no-divider", *trailers)
        return await self._checkout.away_from_files(*words, input=f"{tidied}\n") + "\n"


def step_trailer() -> str:
    """Return the line by which a step that was cut off finds the commit that it had made."""
    return f"Atomic-Step: {current_step().idempotency_key}"
