"""Confines an agent's commands with whatever the OS offers."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec
import trio

from atomic.sandbox import bubblewrap, landlock, landlock_rules, seatbelt
from atomic.sandbox.allow_list import AllowList, Network
from atomic.sandbox.credentials import hugging_face_tokens, uv_tools
from atomic.sandbox.env_files import find_env_files, remember_env_file
from atomic.sandbox.environment import AgentEnvironment
from atomic.sandbox.git_guard import GitGuard
from atomic.sandbox.hints import hints_for
from atomic.sandbox.policy import Policy, Refused, SandboxUnavailable, build_policy, real
from atomic.sandbox.setting import Mode, SandboxSetting
from atomic.sandbox.workflow_places import configured_places
from atomic.system.processes import Command, Finished, OutputListener, Processes, shell_argv, succeeds
from atomic.system.sockets import socket_folder
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.reasons import first_error
from atomic.values.secrets import hide_keys
from atomic.values.settings import Settings, agent_dir, atomic_home, find_project
from atomic.workspace.worktree_environment import environment_in

if TYPE_CHECKING:
    from atomic.sandbox.private_network import PrivateNetwork

Mechanism: TypeAlias = Literal["bubblewrap", "landlock", "seatbelt"]

_INSTALL = "Install bubblewrap (apt install bubblewrap), and allow it to use user namespaces."
_HINTED_CHARACTERS = 20_000
_MOST_REFUSALS = 10
"""How many refused hosts one command's result names."""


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


_forget_mechanism = mechanism.cache_clear
"""It has a name of its own so that it still works where a test has replaced `mechanism`."""


class ProgramNeeds(msgspec.Struct, frozen=True, kw_only=True):
    """This is what sets an external agent's program apart from a command, when it runs in the sandbox."""

    writable: Sequence[Path] = ()
    """Its state."""
    readable: Sequence[Path] = ()
    """Its login, which other commands may not read."""
    guarded: Sequence[Path] = ()
    """The user's settings inside its state. They can name programs, which would run when the user next starts it."""
    hidden: Sequence[Path] = ()
    """The other agents' state."""
    hosts: Sequence[str] = ()
    """The public hosts of its models, which it reaches however the network is limited."""
    urls: Sequence[str] = ()
    """Those that the user has configured in their place."""
    replaces_own_sandbox: bool = False
    """Whether it has a sandbox of its own, which cannot start inside this one."""
    may_write: bool = True
    """Whether it may change its folder."""


class Sandbox:
    """A sandbox confines the commands and file tools of an agent in one folder. Making one touches no file."""

    def __init__(
        self,
        settings: Settings,
        cwd: Path,
        hidden: Sequence[Path] = (),
        mode: Mode | None = None,
        *,
        network: Network | None = None,
        on_refusal: Callable[[Refused], None] | None = None,
        readable: Callable[[], Iterable[Path]] = tuple,
        secrets: Sequence[str] = (),
        protected: Callable[[], Iterable[Path]] = tuple,
        program: ProgramNeeds | None = None,
    ) -> None:
        """Make the sandbox for an agent that works in `cwd`. A `mode` or `network` of None follows the settings.

        `on_refusal` is told of what the user should know was refused, such as a host.
        `hidden` gives places that may not be read, and `readable` gives exceptions inside hidden folders.
        `secrets` names variables that commands are given, beside those of the setting `sandbox.secrets`.
        `protected` gives places that may not be written. The file tools keep to that even with the sandbox off.
        `program` is given if the command is an external agent.

        Raises `SandboxUnavailable` if the sandbox is required and this machine cannot keep all of its promises.
        """
        if not (mode is None or isinstance(mode, bool) or mode == "required"):
            raise InvalidInput(f"sandbox must be True, False or 'required', not {mode!r}.")
        self._setting = SandboxSetting.of(settings)
        self._settings = settings
        self._cwd = cwd
        self._hidden = hidden
        self._readable = readable
        self._protected = protected
        self.secrets = [*secrets, *self._setting.secrets]
        self._guard: GitGuard | None = None
        self._withdraw_cleanup: Callable[[], None] | None = None
        self._hint: str | None = None
        """What to tell the agent when a command first fails. It is empty once it has been given."""
        self.mode: Mode = self._setting.mode if mode is None else mode
        if self.mode and self._setting.mode == "required":
            self.mode = "required"  # A caller's `True` does not weaken the user's setting.
        self.network: Network = self._setting.network if network is None else network
        if mode is False and network is None:
            self.network = True  # The setting is for confined commands, and the caller has asked for none.
        self._network_was_asked = network not in (None, True)
        self.allowed = self._setting.allow_list(self.network)
        """The hosts that commands may reach, or None if they may reach all."""
        self.program = program
        if program and self.allowed:
            self.allowed = self.allowed.adding(hosts=program.hosts, urls=program.urls)
        self._on_refusal = on_refusal
        self._untold_refusals: dict[str, None] = {}
        self._private_network: PrivateNetwork | None = None
        self._network_lock = trio.Lock()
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
        return "narrow" if self._setting.strict else "none"

    @property
    def shortfall(self) -> str | None:
        """Return a warning for the user if the sandbox is on and this machine cannot keep all of its promises."""
        advice = f" {_INSTALL}" if sys.platform == "linux" else ""
        if self.mechanism == "landlock":
            gaps = "; ".join(landlock_rules.gaps(self.network is True, self._landlock_guard))
            return f"This machine offers only Landlock, so {gaps}.{advice}"
        if self.mode and not self.mechanism:
            return f"This machine offers no sandbox, so no agent can use its shell.{advice}"
        return None

    def require(self) -> None:
        """Return only if commands will be confined as was asked, or the user has turned the sandbox off. It blocks.

        Raises `SandboxUnavailable` if the network cannot be limited here, and `Blocked` if there is no sandbox at all.
        """
        if self.mode and not self.mechanism:
            _forget_mechanism()  # The user may have installed one since.
        is_list = not isinstance(self.network, bool)
        if not self.mode and (is_list or self._network_was_asked):
            raise SandboxUnavailable("The network cannot be limited, because the sandbox is turned off.")
        if is_list and self.mechanism != "bubblewrap":
            advice = _INSTALL if sys.platform == "linux" else "Set network to true or false."
            raise SandboxUnavailable(f"A list of hosts for the network needs Linux and bubblewrap. {advice}")
        if not self.mode or self.mechanism:
            return
        if self._network_was_asked:
            raise SandboxUnavailable(f"The network cannot be turned off. {self.shortfall}")
        # The settings are read again, since a worker or the app outlasts the user's change to them.
        if SandboxSetting.of(Settings.load(self._settings.project)).mode and self._setting.mode:
            raise Blocked(
                "no_sandbox",
                f"{self.shortfall}\nOr let agents run commands with all of your rights: "
                "atomic config set sandbox.mode false",
            )

    @functools.cached_property
    def policy(self) -> Policy:
        """Return what the agent may read and write. It is worked out from the disk at first use."""
        # A secret such as SSH_AUTH_SOCK is of no use without the socket or file that it names.
        named: list[Path] = []
        for value in self.secret_values():
            named += [Path(path) for path in value.split(os.pathsep) if os.path.isabs(path)]
        program = self.program or ProgramNeeds()
        policy = build_policy(
            self._cwd,
            hidden=[*self._hidden, *self._setting.hidden, *filter(os.path.exists, program.hidden)],
            writable=[*self._setting.writable, *program.writable],
            readable=[agent_dir() / "skills", *self._readable()],
            lent=[*filter(os.path.exists, named), *self._setting.readable, *program.readable],
            network=self.network is True,
            devices=self._setting.devices,
        )
        # A place that holds the agent's whole folder is what the user has asked it to work on.
        loaded_code = [
            place for place in configured_places(self._settings) if not policy.cwd.is_relative_to(real(place))
        ]
        if not program.may_write:
            git_data = [policy.repository.common, policy.repository.own] if policy.repository else []
            policy = policy.protecting([policy.cwd, *git_data, *self._setting.writable])
        return policy.protecting([*loaded_code, *self._protected(), *program.guarded])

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
        return self.adapted(environment_in(self._cwd, given, keep=self.secrets))

    def adapted(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return an environment with the variables that tools need to work in the sandbox. Call it after `confine`."""
        variables = dict(given)
        if self.mechanism and any(self.policy.rules.get(real(path)) == "none" for path in hugging_face_tokens()):
            variables["HF_TOKEN_PATH"] = os.devnull  # Even a public download fails on a token that it may not read.
        if self.mechanism and self.policy.rule_for(real(uv_tools()))[1] != "write":
            # `uvx` takes a lock in this folder. The user's own holds programs that run outside the sandbox.
            variables["UV_TOOL_DIR"] = str(self.policy.caches[0] / "atomic-sandbox/uv-tools")
        if self._guard:
            variables = self._guard.with_git_settings(variables)
        if self._private_network:
            variables |= self._private_network.variables(variables)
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
            self._guard = GitGuard.over(
                self.policy, enforced=self.mechanism != "landlock" or landlock_rules.can_mount()
            )
        policy = self._guard.policy
        if self.mechanism == "bubblewrap":
            return bubblewrap.prefix(policy, self._private_network.prefix if self._private_network else ()) + command
        if self.mechanism == "seatbelt":
            return seatbelt.prefix(policy) + command
        guard = self._landlock_guard
        if self._hint is None and guard == "narrow" and landlock_rules.guarded_within(policy):
            self._hint = f"[Under this sandbox, {landlock_rules.NARROW}. The write tool can add files there.]\n"
        return landlock_rules.prefix(policy, guard) + command

    async def confine(self, processes: Processes, nursery: trio.Nursery, command: Command) -> list[str]:
        """Return the confined command to run. Await `disarm` when it has ended, and `aclose` after the last one.

        The proxy for a list of hosts starts in the first command's `nursery`, and serves until that is cancelled.
        """
        if self.allowed and (self.program or not isinstance(self.network, bool)):
            async with self._network_lock:
                if not self._private_network:
                    self._private_network = await nursery.start(self._serve_network, self.allowed)
        argv = await trio.to_thread.run_sync(self.wrap, command)
        if self._guard and not self._withdraw_cleanup:
            self._withdraw_cleanup = processes.clean_up_if_killed(GitGuard.__module__, self._guard.as_word())
        return argv

    async def _serve_network(self, allowed: AllowList, task_status: "trio.TaskStatus[PrivateNetwork]") -> None:
        from atomic.sandbox.private_network import serve_private_network  # Most agents have the whole network.

        try:
            await serve_private_network(allowed, self._refuse, task_status)
        finally:
            self._private_network = None

    def allow_server(self, url: str) -> None:
        """Let commands reach one of Atomic's own servers. Call it before `confine`."""
        if self.allowed:
            self.allowed = self.allowed.adding(urls=[url])

    def _refuse(self, refusal: Refused) -> None:
        if len(self._untold_refusals) < _MOST_REFUSALS:
            self._untold_refusals[f"[{refusal}]\n"] = None
        if self._on_refusal:
            self._on_refusal(refusal)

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
        if not self._guard:
            return ""
        with trio.CancelScope(shield=True):
            notes = await trio.to_thread.run_sync(self._guard.after_command)
            if warning := await trio.to_thread.run_sync(self._guard.settle_tracked_places):
                self._refuse(Refused(warning, subject=str(self.policy.cwd)))
        return notes

    def explain(self, output: str, exit_code: int | None) -> str:
        """Return notes on how the sandbox stood in the way of a command that printed this, or "" if it did not."""
        if not self.mechanism:
            return ""
        notes = "".join(self._untold_refusals)
        self._untold_refusals.clear()
        if exit_code and self._hint:
            notes += self._hint
            self._hint = ""
        policy = self._guard.policy if self._guard else self.policy
        is_list = not isinstance(self.network, bool)
        return notes or hints_for(output[-_HINTED_CHARACTERS:], policy, failed=exit_code != 0, has_listed_hosts=is_list)

    async def run(
        self,
        processes: Processes,
        command: Command,
        *,
        env: Mapping[str, str],
        input: str | None = None,
        listener: OutputListener | None = None,
    ) -> Finished:
        """Run a command to its end with an agent's rights and environment, to which `env` adds.

        Call `require` first. The result has secrets masked, and the sandbox's notes at the end of its stderr.
        """
        try:
            async with trio.open_nursery() as nursery:
                argv = await self.confine(processes, nursery, command)
                variables = {**self.environment(), **env}
                done = await processes.run(argv, cwd=self._cwd, env=variables, input=input, listener=listener)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise first_error(group) from None
        finally:
            note = await self.aclose()
        stdout = hide_keys(done.stdout, also=self.secret_values())
        stderr = hide_keys(done.stderr, also=self.secret_values())
        return Finished(done.exit_code, stdout, stderr + note + self.explain(stdout + stderr, done.exit_code))
