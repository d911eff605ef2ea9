"""Opens a worktree for a workflow, and prepares a new one with the set-up command."""

import os
from pathlib import Path

import trio

from atomic.actors.branch import Branch, current_step
from atomic.actors.parts import RunParts
from atomic.actors.steps import Steps, value_of
from atomic.actors.tool import DEFAULT_POLICY, ToolNode
from atomic.actors.worktrees import open_worktree
from atomic.authoring.results import ShellResult
from atomic.authoring.tools import shell_failure
from atomic.journal.events import Warned
from atomic.journal.replay import digest
from atomic.journal.state import Node
from atomic.values.secrets import hide_keys
from atomic.values.settings import Settings
from atomic.workspace.prepared_files import recording_changes
from atomic.workspace.repository import Repository
from atomic.workspace.worktree_environment import environment_in
from atomic.workspace.worktree_lifecycle import pending_setup_marker
from atomic.workspace.worktrees import Worktree

_STEP_NAME = "worktree setup"
_INSTALL_COMMANDS = {
    "node_modules": {
        "pnpm-lock.yaml": "pnpm install",
        "yarn.lock": "yarn install",
        "bun.lock": "bun install",
        "package-lock.json": "npm ci",
        "package.json": "npm install",
    },
    ".venv": {"uv.lock": "uv sync", "poetry.lock": "poetry install", "pdm.lock": "pdm install"},
    "venv": {},
    "vendor": {"composer.json": "composer install", "Gemfile": "bundle install", "go.mod": "go mod vendor"},
}
"""For each folder of installed dependencies, the files that show which command makes it, the most telling first."""


async def open_prepared_worktree(
    parts: RunParts,
    steps: Steps,
    caller: Branch,
    opener: Node,
    label: str,
    repo: Path,
    *,
    base: str | None = None,
    branch: str | None = None,
    setup: str | None = None,
    temporary: bool = False,
) -> Worktree:
    """Make a worktree or find it again, run its set-up command if that has yet to succeed there, and return it.

    `opener` is the step that asks for it, and `label` goes into the names of its folder and its default branch.
    A `setup` of None follows the settings, and "" is no command. A worktree that was made without a command never gets
    one later, since it may hold work by then. Raises `ShellFailed` if the command fails.
    """
    recorder = parts.recorder
    source = Repository.around(repo.resolve())
    command = setup_command(parts.services.settings, repo, setup)
    tree = await open_worktree(
        recorder,
        parts.services,
        opener,
        label,
        repo,
        base=base,
        branch=None if recorder.state.created.trial else branch,  # Trials would meet on it, and it may be the user's.
        temporary=temporary,
        needs_setup=bool(command),
    )
    await finish_setup(parts, steps, caller, tree.path, repo, setup)
    if command is None and source:
        advice = await trio.to_thread.run_sync(advice_on_dependencies, source.root, tree.path)
        if advice:
            recorder.record(Warned(recorder.clock(), "worktree", advice, subject="setup"))
    return tree


async def finish_setup(
    parts: RunParts, steps: Steps, caller: Branch, root: Path, repo: Path, setup: str | None
) -> None:
    """Run the set-up of the worktree at `root`, which was made from `repo`, if that has yet to succeed there."""
    marker = pending_setup_marker(root)
    if not marker.exists():
        return
    if command := setup_command(parts.services.settings, repo, setup):
        await _run_setup(parts, steps, caller, command, root)
    marker.unlink(missing_ok=True)


def setup_command(settings: Settings, repo: Path, given: str | None) -> str | None:
    """Return the command that prepares a worktree of `repo`: the `given` one, or else that of the settings.

    The setting is meant for the project, so a worktree of another repository gets "".
    """
    if given is not None:
        return given
    source = Repository.around(repo.resolve())
    project = Repository.around(settings.project)
    if project and source and project.common != source.common:
        return ""
    return settings.get("worktree.setup", str, None)


async def _run_setup(parts: RunParts, steps: Steps, caller: Branch, command: str, root: Path) -> None:
    """Run the command in a worktree as a step, and record the files that it makes as prepared.

    It has the user's rights, unless an agent has had a hand in the files that it runs. Then it has an agent's.
    """

    async def run() -> ShellResult:
        from atomic.actors.command_log import command_log  # A run without a set-up command never loads these.
        from atomic.actors.confinement import RunConfinement
        from atomic.delivery.provenance import has_agents_work

        services = parts.services
        is_confined = await has_agents_work(services.processes, parts.recorder.state, root)
        async with recording_changes(root):
            if is_confined:
                confinement = RunConfinement(parts.recorder, parts.activity, services)
                done = await confinement.run(current_step().index, command, root)
            else:
                env = environment_in(root, os.environ)
                async with command_log(parts.recorder.state, current_step().index) as log:
                    done = await services.processes.run(command, cwd=root, env=env, listener=log)
        result = ShellResult(done.exit_code, hide_keys(done.stdout), hide_keys(done.stderr))
        if result.exit_code:
            raise shell_failure(_STEP_NAME, command, result)
        return result

    step = ToolNode(
        caller,
        parts.recorder,
        parts.lifecycle,
        parts.services,
        steps.ask_person,
        function=run,
        args=(),
        policy=DEFAULT_POLICY,
        recipe=f"{digest(command)}:",
    )
    value_of(await steps.perform_setup(step, root.name, _STEP_NAME, command), caller.frame.codec)


def advice_on_dependencies(source: Path, root: Path) -> str | None:
    """Return what to add to the settings if the checkout has installed dependencies that its worktree lacks."""
    for name, commands in _INSTALL_COMMANDS.items():
        for folder in (source / name, *sorted(source.glob(f"*/{name}"))):
            relative = folder.relative_to(source)
            if not os.path.isdir(folder) or not (root / relative).parent.is_dir() or (root / relative).exists():
                continue
            known = [command for file, command in commands.items() if (source / file).exists()]
            example = known[0] if known else "YOUR INSTALL COMMAND"
            return (
                f"Your checkout has {relative}, which git does not track, so a worktree lacks it. To make it in each "
                f'worktree, add this to .atomic/settings.json: {{"worktree": {{"setup": "{example}"}}}}'
            )
    return None
