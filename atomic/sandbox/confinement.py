"""Confines an agent's commands with whatever the OS offers."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import attrs
import trio

from atomic.sandbox import bubblewrap, landlock, landlock_rules, seatbelt
from atomic.sandbox.credentials import hugging_face_tokens
from atomic.sandbox.env_files import find_env_files, remember_env_file
from atomic.sandbox.environment import AgentEnvironment, check_secrets
from atomic.sandbox.git_guard import GitGuard
from atomic.sandbox.policy import Policy, SandboxUnavailable, build_policy, real
from atomic.sandbox.workflow_places import configured_places
from atomic.system.processes import Command, Finished, Processes, shell_argv, succeeds
from atomic.system.sockets import socket_folder
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.settings import Layer, Settings, agent_dir, atomic_home, find_project
from atomic.values.spelling import did_you_mean
from atomic.workspace.worktree_environment import environment_in

Mechanism: TypeAlias = Literal["bubblewrap", "landlock", "seatbelt"]
Mode: TypeAlias = bool | Literal["required"]


@functools.cache
def mechanism() -> Mechanism | None:
    """Return the best sandbox that works on this machine, or None. The first call takes a few milliseconds."""
    if sys.platform == "darwin":
        return "seatbelt" if succeeds(seatbelt.probe()) else None
    if succeeds(bubblewrap.probe()):
        return "bubblewrap"
    if sys.platform == "linux" and landlock.version() >= landlock.OLDEST:
        return "landlock"
    return None


@attrs.frozen
class _SandboxSetting:
    """This is the `sandbox` key of one layer of settings. A field is None where the layer does not set it."""

    mode: bool | Literal["required"] | None = None
    network: bool | None = None
    strict: bool | None = None
    writable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    secrets: Sequence[str] = ()

    @classmethod
    def of(cls, layer: Layer) -> "_SandboxSetting":
        """Return the layer's setting with its paths made absolute, or raise `InvalidConfig`."""
        written = layer.values.get("sandbox")
        if not isinstance(written, dict):
            return cls(layer.get("sandbox", Mode))
        known = attrs.fields_dict(cls)
        for key in written.keys() - known.keys():
            raise InvalidConfig(f"{layer.source}: sandbox has no setting {key!r}.{did_you_mean(key, known)}")
        found: _SandboxSetting = layer.get("sandbox", cls)
        try:
            check_secrets(found.secrets, "sandbox.secrets")
        except InvalidInput as error:
            raise InvalidConfig(f"{layer.source}: {error}") from None

        def absolute(paths: Sequence[Path]) -> list[Path]:
            return [layer.base / os.path.expanduser(path) for path in paths]

        return attrs.evolve(
            found, writable=absolute(found.writable), hidden=absolute(found.hidden), readable=absolute(found.readable)
        )


class Sandbox:
    """A sandbox confines the commands and file tools of an agent in one folder. Making one touches no file."""

    def __init__(
        self,
        settings: Settings,
        cwd: Path,
        hidden: Sequence[Path] = (),
        mode: Mode | None = None,
        *,
        readable: Callable[[], Iterable[Path]] = tuple,
        secrets: Sequence[str] = (),
        protected: Callable[[], Iterable[Path]] = tuple,
    ) -> None:
        """Make the sandbox for an agent that works in `cwd`. A `mode` of None follows the settings.

        `hidden` gives places that may not be read, and `readable` gives exceptions inside hidden folders.
        `secrets` names variables that commands are given, beside those of the setting `sandbox.secrets`.
        `protected` gives places that may not be written. The file tools keep to that even with the sandbox off.

        Raises `SandboxUnavailable` if the sandbox is required and this machine cannot keep all of its promises.
        """
        if not (mode is None or isinstance(mode, bool) or mode == "required"):
            raise InvalidInput(f"sandbox must be True, False or 'required', not {mode!r}.")
        self._layers = [_SandboxSetting.of(layer) for layer in settings.layers]
        self._settings = settings
        self._cwd = cwd
        self._hidden = hidden
        self._readable = readable
        self._protected = protected
        self.secrets = [*secrets, *(name for layer in self._layers for name in layer.secrets)]
        self._guard: GitGuard | None = None
        self._withdraw_cleanup: Callable[[], None] | None = None
        self._hint: str | None = None
        """What to tell the agent when a command first fails. It is empty once it has been given."""
        configured = next((layer.mode for layer in self._layers if layer.mode is not None), True)
        self.mode: Mode = configured if mode is None else mode
        if self.mode and configured == "required":
            self.mode = "required"  # A caller's `True` does not weaken the user's setting.
        self.network = next((layer.network for layer in self._layers if layer.network is not None), True)
        if self.mode == "required" and self.shortfall:
            raise SandboxUnavailable(f"The sandbox is required. {self.shortfall}")

    @property
    def mechanism(self) -> Mechanism | None:
        """Return what confines the commands, or None if the sandbox is off or this machine has none."""
        return mechanism() if self.mode else None

    @property
    def _landlock_guard(self) -> landlock_rules.Guard:
        if landlock_rules.can_mount():
            return "mounts"
        strict = next((layer.strict for layer in self._layers if layer.strict is not None), True)
        return "narrow" if strict else "none"

    @property
    def shortfall(self) -> str | None:
        """Return a warning for the user if the sandbox is on and this machine cannot keep all of its promises."""
        advice = " Install bubblewrap, and allow it to use user namespaces." if sys.platform == "linux" else ""
        if self.mechanism == "landlock":
            gaps = "; ".join(landlock_rules.gaps(self.network, self._landlock_guard))
            return f"This machine offers only Landlock, so {gaps}.{advice}"
        if self.mode and not self.mechanism:
            return f"This machine offers no sandbox, so the shell is not confined.{advice}"
        return None

    @functools.cached_property
    def policy(self) -> Policy:
        """Return what the agent may read and write. It is worked out from the disk at first use."""
        # A secret such as SSH_AUTH_SOCK is of no use without the socket or file that it names.
        named: list[Path] = []
        for value in self.secret_values():
            named += [Path(path) for path in value.split(os.pathsep) if os.path.isabs(path)]
        policy = build_policy(
            self._cwd,
            hidden=[*self._hidden, *(path for layer in self._layers for path in layer.hidden)],
            writable=[path for layer in self._layers for path in layer.writable],
            readable=[agent_dir() / "skills", *self._readable()],
            lent=[*filter(os.path.exists, named), *(path for layer in self._layers for path in layer.readable)],
            network=self.network,
        )
        # A place that holds the agent's whole folder is what the user has asked it to work on.
        loaded_code = [
            place for place in configured_places(self._settings) if not policy.cwd.is_relative_to(real(place))
        ]
        return policy.protecting([*loaded_code, *self._protected()])

    @functools.cached_property
    def _env_files(self) -> list[Path]:
        # A worktree lacks the ignored files of the project, and its agent can still read them there.
        roots = {find_project(self._cwd), self._settings.project}
        return [file for root in roots for file in find_env_files(root)]

    def remember_project_secrets(self) -> None:
        """Have the secrets that are now in the project's `.env` files masked, with the sandbox off too. It blocks."""
        for file in self._env_files:
            remember_env_file(file)

    def protects(self, path: Path) -> bool:
        """Return whether a real path is in a protected place. Case is ignored, as macOS ignores it."""
        return any(f"{path}/".lower().startswith(f"{real(place)}/".lower()) for place in self._protected())

    def secret_values(self) -> list[str]:
        """Return the values of the secrets that commands are given."""
        return [os.environ[name] for name in self.secrets if name in os.environ]

    def environment(self) -> dict[str, str]:
        """Return the environment of a command, which has no secrets but the named ones. Call it after `confine`."""
        given = AgentEnvironment.with_secrets(self.secrets).variables
        variables = environment_in(self._cwd, given, keep=self.secrets)
        if self.mechanism and any(self.policy.rules.get(real(path)) == "none" for path in hugging_face_tokens()):
            variables["HF_TOKEN_PATH"] = os.devnull  # Even a public download fails on a token that it may not read.
        return variables

    def wrap(self, argv: Command) -> list[str]:
        """Return the command to run in place of `argv`.

        This blocks, and depends on what is on the disk now, so call it in a thread just before the command runs.
        """
        self.remember_project_secrets()
        command = shell_argv(argv)
        if not self.mechanism:
            return command
        for folder in (atomic_home(), agent_dir(), socket_folder(), *self.policy.caches):
            with contextlib.suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        if self.policy.repository:  # `git add -A` fails on a file that it cannot read.
            self.policy.repository.exclude(map(real, self._hidden))
        if self._guard is None:
            self._guard = GitGuard.over(self.policy)
        policy = self._guard.policy
        if self.mechanism == "bubblewrap":
            return bubblewrap.prefix(policy) + command
        if self.mechanism == "seatbelt":
            return seatbelt.prefix(policy) + command
        guard = self._landlock_guard
        if self._hint is None and guard == "narrow" and landlock_rules.guarded_within(policy):
            self._hint = f"[Under this sandbox, {landlock_rules.NARROW}. The write tool can add files there.]\n"
        return landlock_rules.prefix(policy, guard) + command

    async def confine(self, processes: Processes, command: Command) -> list[str]:
        """Return the confined command to run. Await `disarm` when it has ended, and `aclose` after the last one."""
        argv = await trio.to_thread.run_sync(self.wrap, command)
        if self._guard and not self._withdraw_cleanup:
            self._withdraw_cleanup = processes.clean_up_if_killed(GitGuard.__module__, self._guard.as_word())
        return argv

    async def aclose(self) -> str:
        """Disarm a last time, return its notes, and withdraw the cleanup that would have run if Atomic were killed."""
        try:
            return await self.disarm()
        finally:
            if withdraw := self._withdraw_cleanup:
                self._withdraw_cleanup = None
                withdraw()

    async def disarm(self) -> str:
        """Disable new git hooks and unsafe git settings, and publish a worktree's refs, even if cancelled.

        Return what to tell the agent about that.
        """
        with trio.CancelScope(shield=True):
            notes = await trio.to_thread.run_sync(self._guard.after_command) if self._guard else ""
        return notes

    def hint(self, exit_code: int | None) -> str:
        """Return a note on a limit of the sandbox for the first command that fails, and otherwise ""."""
        if not exit_code or not self._hint:
            return ""
        hint = self._hint
        self._hint = ""
        return hint

    async def run(
        self, processes: Processes, command: Command, *, env: Mapping[str, str], input: str | None = None
    ) -> Finished:
        """Run a command to its end with an agent's rights and environment, to which `env` adds.

        The result has secrets masked, and the sandbox's notes at the end of its stderr.
        """
        argv = await self.confine(processes, command)
        try:
            done = await processes.run(argv, cwd=self._cwd, env={**self.environment(), **env}, input=input)
        finally:
            note = await self.aclose()
        stdout = hide_keys(done.stdout, also=self.secret_values())
        stderr = hide_keys(done.stderr, also=self.secret_values())
        return Finished(done.exit_code, stdout, stderr + note + self.hint(done.exit_code))
