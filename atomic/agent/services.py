"""What the agents and shell steps of one runtime share. Each part loads when it is first used."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

import msgspec
import trio

from atomic.system.children import ChildTracker
from atomic.values.checking import check
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.secrets import remember_key
from atomic.values.settings import Settings
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.agent.protocol import Agent
    from atomic.agent.resources import Resources
    from atomic.agent.resources.extensions import Extension
    from atomic.forge.finding import Forges
    from atomic.forge.stand_in import ForgeStandIn
    from atomic.models.catalog import Catalog
    from atomic.models.in_flight import RequestsInFlight
    from atomic.models.protocol import Model
    from atomic.system.admission import Admission
    from atomic.system.processes import Processes
    from atomic.values.budget import SharedCap
    from atomic.workspace.writers import SharedFolders

BUILTINS = ("web", "mcp", "subagents", "workflows", "intercom", "skills", "prompts", "extensions", "context")


AgentFactory: TypeAlias = Callable[..., "contextlib.AbstractAsyncContextManager[Agent]"]
"""Takes the arguments of `backends.open_agent`."""


def real_time() -> float:
    """Return the time of day by the system's clock, in seconds since the epoch."""
    return time.time()


def _no_agents(*_arguments: object) -> NoReturn:
    raise RuntimeError("These services belong to no runtime, so they cannot open an agent.")


class Services(msgspec.Struct, frozen=True, dict=True, eq=False):
    """A runtime's dependencies. `control/opening.py` gives them all at once, and none changes afterwards."""

    settings: Settings
    nursery: trio.Nursery
    """Lasts as long as the runtime."""
    hidden: Sequence[Path] = ()
    """What no agent may read, beside the user's Atomic folders: the journal's files and the sockets' folder."""
    clock: Callable[[], float] = real_time
    """Gives the time of day, in seconds since the epoch. Everything that a run records or waits for goes by it."""
    models: "Sequence[Model]" = ()
    """The host program's own models, such as a scripted one. The first is the default."""
    api_keys: Mapping[str, str] = msgspec.field(default_factory=dict)
    packages: Callable[[], Sequence[Path]] = tuple
    """The folders of installed packages, which may hold skills, prompts, agents, extensions and themes."""
    diagnose: Callable[[str, str], None] = lambda _source, _message: None
    """Reports a problem that does not stop the work, such as a skill that cannot be read."""
    admission: "Admission | None" = None
    """The host program's limit on sessions and processes."""
    builtins: Mapping[str, bool] = msgspec.field(default_factory=dict)
    """Turns off any of `BUILTINS`. It wins over the setting of the same name."""
    extensions: "Sequence[Callable[[Extension], object]]" = ()
    """The host program's own extensions, each a `setup` function."""
    open_agent: AgentFactory = _no_agents
    """Opens the agent of a stage or a chat. The test harness gives a scripted one."""
    stage_mailbox: "Callable[..., contextlib.AbstractAsyncContextManager[Any]] | None" = None
    """Opens a stage's mailbox on Intercom."""
    shared_cap: "SharedCap | None" = None
    """Holds the requests of every run's stages to one total, as a batch does."""
    forge_stand_in: "ForgeStandIn | None" = None
    """Takes the forge's place in every step, so that nothing is published."""

    def __post_init__(self) -> None:
        # The forge's token is marked as a secret now, so that no agent is given its variable, whatever that is named.
        for layer in self.settings.layers:
            with contextlib.suppress(InvalidConfig):  # The step that needs the token says what is wrong.
                variable = layer.get("forge.token", str) or ""
                remember_key(os.environ.get(variable.strip("${}"), "").strip())

    def __repr__(self) -> str:
        return "<Services>"  # Its fields hold keys.

    def has(self, builtin: str) -> bool:
        """Return whether one of `BUILTINS` is on."""
        return self._switches.get(builtin, True)

    def session(self, *, delegated: bool = False) -> contextlib.AbstractAsyncContextManager[object]:
        """Return a block that holds one agent's place under `admission`."""
        if self.admission is None:
            return contextlib.nullcontext()
        return self.admission.acquire("session", delegated=delegated)

    def ending_children(self) -> ChildTracker:
        """Return a block for a tool's thread. A subprocess that is started in it ends if Atomic is killed."""
        return ChildTracker(self.nursery, lambda pid: self.processes.kill_if_orphaned(pid))

    @functools.cached_property
    def in_flight(self) -> "RequestsInFlight":
        """The model requests that are under way and count towards a cap."""
        from atomic.models.in_flight import RequestsInFlight

        return RequestsInFlight()

    @functools.cached_property
    def _switches(self) -> dict[str, bool]:
        switches: dict[str, bool] = {}
        for layer in reversed(self.settings.layers):
            switches |= layer.get("builtins", dict[str, bool]) or {}
        switches |= check(self.builtins, dict[str, bool], "builtins")
        if unknown := switches.keys() - BUILTINS:
            name = min(unknown)
            raise InvalidInput(f"builtins: there is none named {name!r}.{did_you_mean(name, BUILTINS)}")
        return switches

    @functools.cached_property
    def resources(self) -> "Resources":
        """The skills, prompts, agent definitions and extensions."""
        from atomic.agent.resources import Resources

        return Resources(self)

    @functools.cached_property
    def catalog(self) -> "Catalog":
        """The models, with those that extensions add."""
        from atomic.models.catalog import Catalog

        warn = functools.partial(self.diagnose, "models.json")
        catalog = Catalog(self.settings, api_keys=self.api_keys, models=self.models, clock=self.clock, warn=warn)
        self.resources.provide_for(catalog)
        return catalog

    @functools.cached_property
    def processes(self) -> "Processes":
        """Starts subprocesses, and ends those that are left when the runtime closes."""
        from atomic.sandbox.credentials import remember_configured_secrets
        from atomic.system.processes import Processes

        remember_configured_secrets(self.settings.project)  # Any command may print one of the user's settings files.
        return Processes(self.admission)

    @functools.cached_property
    def forges(self) -> "Forges":
        """The clients of GitHub and Gitea."""
        from atomic.forge.finding import Forges

        return Forges(self.settings, self.processes, self.clock)

    @functools.cached_property
    def shared_folders(self) -> "SharedFolders":
        """Takes the checkpoints of the folders in which runs write."""
        from atomic.workspace.writers import SharedFolders

        return SharedFolders(self.hidden)

    def is_loaded(self, part: Literal["resources", "catalog", "processes"]) -> bool:
        """Return whether one of the parts that load on first use has been used."""
        return part in vars(self)

    async def aclose(self) -> None:
        """Close the models' connections, and end every subprocess."""
        if "shared_folders" in vars(self):
            self.shared_folders.close()
        for name in ("catalog", "forges", "processes"):
            if name in vars(self):
                await vars(self).pop(name).aclose()
