"""Confines an agent's commands with whatever the OS offers."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import attrs
import trio

from atomic.sandbox import bubblewrap, seatbelt
from atomic.sandbox.credentials import hugging_face_tokens
from atomic.sandbox.environment import AgentEnvironment, check_secrets
from atomic.sandbox.git_guard import GitGuard
from atomic.sandbox.policy import Policy, SandboxUnavailable, build_policy, real
from atomic.system.processes import Command, Finished, Processes, shell_argv, succeeds
from atomic.system.sockets import socket_folder
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.settings import Layer, Settings, agent_dir, atomic_home
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.sandbox.landlock_rules import Guard

Mechanism: TypeAlias = Literal["bubblewrap", "landlock", "seatbelt"]
Mode: TypeAlias = bool | Literal["required"]


@functools.cache
def mechanism() -> Mechanism | None:
    """The best sandbox that works on this machine. The first call tries it, which takes a few milliseconds."""
    if sys.platform == "darwin":
        return "seatbelt" if succeeds(seatbelt.probe()) else None
    if succeeds(bubblewrap.probe()):
        return "bubblewrap"
    from atomic.sandbox import landlock

    return "landlock" if sys.platform == "linux" and landlock.version() >= landlock.OLDEST else None


@attrs.frozen
class _Setting:
    """One layer's `sandbox` key."""

    mode: bool | Literal["required"] | None = None
    network: bool | None = None
    strict: bool | None = None
    writable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    secrets: Sequence[str] = ()

    @classmethod
    def of(cls, layer: Layer) -> "_Setting":
        written = layer.values.get("sandbox")
        if not isinstance(written, dict):
            return cls(layer.get("sandbox", Mode))
        known = attrs.fields_dict(cls)
        for key in written.keys() - known.keys():
            raise InvalidConfig(f"{layer.source}: sandbox has no setting {key!r}.{did_you_mean(key, known)}")
        found: _Setting = layer.get("sandbox", cls)
        try:
            check_secrets(found.secrets, "sandbox.secrets")
        except InvalidInput as error:
            raise InvalidConfig(f"{layer.source}: {error}") from None
        writable, hidden, readable = (
            [layer.base / os.path.expanduser(path) for path in paths]
            for paths in (found.writable, found.hidden, found.readable)
        )
        return attrs.evolve(found, writable=writable, hidden=hidden, readable=readable)


class Sandbox:
    """The confinement of one folder's commands and file tools. Making one touches no file."""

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
        """`mode=None` follows the settings. `readable` gives exceptions inside hidden folders.

        `secrets` names variables that commands are given, beside those of the setting `sandbox.secrets`.
        `protected` gives places that may not be written. The file tools keep to that even with the sandbox off.

        Raises `SandboxUnavailable` if the sandbox is required and this machine cannot keep all of its promises.
        """
        if not (mode is None or isinstance(mode, bool) or mode == "required"):
            raise InvalidInput(f"sandbox must be True, False or 'required', not {mode!r}.")
        self._layers = [_Setting.of(layer) for layer in settings.layers]
        self._cwd, self._hidden, self._readable = cwd, hidden, readable
        self._protected = protected
        self.secrets = [*secrets, *(name for layer in self._layers for name in layer.secrets)]
        self._guard: GitGuard | None = None
        self._withdraw_cleanup: Callable[[], None] | None = None
        self._hint: str | None = None
        """For the first command that fails. It is empty once it has been given."""
        configured = next((layer.mode for layer in self._layers if layer.mode is not None), True)
        self.mode: Mode = configured if mode is None or (mode and configured) == "required" else mode
        self.network = next((layer.network for layer in self._layers if layer.network is not None), True)
        if self.mode == "required" and self.shortfall:
            raise SandboxUnavailable(f"The sandbox is required. {self.shortfall}")

    @property
    def mechanism(self) -> Mechanism | None:
        return mechanism() if self.mode else None

    @property
    def _landlock_guard(self) -> "Guard":
        from atomic.sandbox.landlock_rules import can_mount

        strict = next((layer.strict for layer in self._layers if layer.strict is not None), True)
        return "mounts" if can_mount() else "narrow" if strict else "none"

    @property
    def shortfall(self) -> str | None:
        """What a person should know if the sandbox is on, and this machine cannot keep all of its promises."""
        advice = " Install bubblewrap, and allow it to use user namespaces." if sys.platform == "linux" else ""
        if self.mechanism == "landlock":
            from atomic.sandbox.landlock_rules import gaps

            return (
                f"This machine offers only Landlock, so {'; '.join(gaps(self.network, self._landlock_guard))}.{advice}"
            )
        if self.mode and not self.mechanism:
            return f"This machine offers no sandbox, so the shell is not confined.{advice}"
        return None

    @functools.cached_property
    def policy(self) -> Policy:
        # A secret such as SSH_AUTH_SOCK is of no use without the socket or file that it names.
        named = [
            Path(path) for value in self.secret_values() for path in value.split(os.pathsep) if os.path.isabs(path)
        ]
        policy = build_policy(
            self._cwd,
            hidden=[*self._hidden, *(path for layer in self._layers for path in layer.hidden)],
            writable=[path for layer in self._layers for path in layer.writable],
            readable=[agent_dir() / "skills", *self._readable()],
            lent=[*filter(os.path.exists, named), *(path for layer in self._layers for path in layer.readable)],
            network=self.network,
        )
        return policy.protecting(self._protected())

    def protects(self, path: Path) -> bool:
        """Tell whether a real path is in a protected place. Another letter case names the same file on macOS."""
        return any(f"{path}/".lower().startswith(f"{real(place)}/".lower()) for place in self._protected())

    def secret_values(self) -> list[str]:
        """Return the values of the secrets that commands are given."""
        return [os.environ[name] for name in self.secrets if name in os.environ]

    def environment(self) -> dict[str, str]:
        """Return the environment of a command, which has no secrets but the named ones. Call it after `confine`."""
        variables = AgentEnvironment.with_secrets(self.secrets).variables
        if self.mechanism and any(self.policy.rules.get(real(path)) == "none" for path in hugging_face_tokens()):
            variables["HF_TOKEN_PATH"] = os.devnull  # Even a public download fails on a token that it may not read.
        return variables

    def wrap(self, argv: Command) -> list[str]:
        """The command to run in place of `argv`. It looks at the disk, so call it just before, and in a thread."""
        command = shell_argv(argv)
        if not self.mechanism:
            return command
        for folder in (atomic_home(), agent_dir(), socket_folder(), *self.policy.caches):
            with contextlib.suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        if self.policy.repository:  # `git add -A` fails on a file that it cannot read.
            self.policy.repository.exclude(map(real, self._hidden))
        self._guard = self._guard or GitGuard.over(self.policy)
        if self.mechanism == "landlock":
            from atomic.sandbox import landlock_rules

            policy, guard = self._guard.policy, self._landlock_guard
            if self._hint is None and guard == "narrow" and landlock_rules.guarded_within(policy):
                self._hint = f"[Under this sandbox, {landlock_rules.NARROW}. The write tool can add files there.]\n"
            return landlock_rules.prefix(policy, guard) + command
        return (bubblewrap.prefix if self.mechanism == "bubblewrap" else seatbelt.prefix)(self._guard.policy) + command

    async def confine(self, processes: Processes, command: Command) -> list[str]:
        """The command to run. Await `disarm` when it has ended, and `aclose` after the last."""
        argv = await trio.to_thread.run_sync(self.wrap, command)
        if self._guard and not self._withdraw_cleanup:
            self._withdraw_cleanup = processes.clean_up_if_killed(GitGuard.__module__, self._guard.as_word())
        return argv

    async def aclose(self) -> str:
        """Disarms a last time. Until now, the watcher would have done so if Atomic had died."""
        try:
            return await self.disarm()
        finally:
            if withdraw := self._withdraw_cleanup:
                self._withdraw_cleanup = None
                withdraw()

    async def disarm(self) -> str:
        """Deal with what commands did to git's data, even if cancelled, and return what to tell the agent of it."""
        with trio.CancelScope(shield=True):
            notes = await trio.to_thread.run_sync(self._guard.after_command) if self._guard else ""
        return notes

    def hint(self, exit_code: int | None) -> str:
        """Explains a limit that the error of a command would not."""
        if not (exit_code and (hint := self._hint)):
            return ""
        self._hint = ""
        return hint

    async def run(
        self, processes: Processes, command: Command, *, env: Mapping[str, str], input: str | None = None
    ) -> Finished:
        """Runs a command to its end, with an agent's rights and environment. `env` adds to that."""
        argv = await self.confine(processes, command)
        try:
            done = await processes.run(argv, cwd=self._cwd, env={**self.environment(), **env}, input=input)
        finally:
            note = await self.aclose()
        stdout, stderr = (hide_keys(text, also=self.secret_values()) for text in (done.stdout, done.stderr))
        return Finished(done.exit_code, stdout, stderr + note + self.hint(done.exit_code))
