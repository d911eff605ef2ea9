"""Skills, prompt templates, agent definitions and extensions. Each kind is found when it is first needed."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import trio

from atomic.agent.events import AgentEvent, Show
from atomic.agent.resources import hooks
from atomic.agent.resources.context import check_project_file, standing_instructions, subfolder_instructions
from atomic.agent.resources.documents import Documents, find_documents, shared_resource_folders
from atomic.agent.resources.extensions import Command, Extensions, Hook, Setup, load_extensions
from atomic.agent.tools.file_access import FileAccess
from atomic.sandbox.confinement import Sandbox
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidConfig, InvalidInput
from atomic.values.settings import Settings

if TYPE_CHECKING:
    from atomic.models.catalog import Catalog


class ResourceSources(Protocol):
    """What `Resources` needs of its runtime."""

    @property
    def settings(self) -> Settings:
        """The user's and the project's settings."""

    @property
    def hidden(self) -> Sequence[Path]:
        """The paths that no agent may read."""

    @property
    def packages(self) -> Callable[[], Sequence[Path]]:
        """Gives the folders of the installed packages."""

    @property
    def extensions(self) -> Sequence[Setup]:
        """The host program's own extensions."""

    @property
    def diagnose(self) -> Callable[[str, str], None]:
        """Reports a problem that does not stop the work, given its source and a message."""

    @property
    def nursery(self) -> trio.Nursery:
        """Where async hooks run. It lasts as long as the runtime."""

    def has(self, builtin: str, /) -> bool:
        """Tell whether the feature with this key in the `builtins` setting is on."""


class Resources:
    """What the user, the project and the installed packages add to the agents of one runtime."""

    def __init__(self, sources: ResourceSources) -> None:
        self._sources = sources
        self._catalog: Catalog | None = None
        self._loaded: Extensions | InvalidConfig | None = None
        """The extensions, or why they cannot be loaded. It is `None` until they are first needed."""
        self._backlog: deque[tuple[str, object]] = deque()
        """The workflow events, each with its name, that the hooks have not finished with."""
        self._backlog_emptied = trio.Event()
        self._reported: set[str] = set()
        self.watchers: list[Show] = []
        """Each is given the notices and status lines of hooks on workflow events."""

    @property
    def _folders(self) -> list[Path]:
        return [*self._sources.settings.folders, *self._sources.packages()]

    @functools.cached_property
    def documents(self) -> Documents:
        """The skills, prompt templates and agent definitions."""
        sources = self._sources
        settings = sources.settings
        project = settings.project
        in_project = shared_resource_folders(project) if settings.trusted else []
        *own_of_project, own_of_user = settings.folders
        folders = [*own_of_project, *in_project, own_of_user, Path.home() / ".agents", *sources.packages()]
        files = functools.cache(lambda: FileAccess(project, Sandbox(settings, project, sources.hidden)))

        def check(path: Path) -> None:
            if any(map(path.is_relative_to, in_project)):  # An agent can write there, and so could leave a link.
                check_project_file(path, project, files())

        return find_documents(folders, sources.has, sources.diagnose, check)

    def standing_instructions(self, files: FileAccess) -> dict[str, str]:
        """Return the instructions that apply in an agent's folder, by path. They are read each time."""
        if not self._sources.has("context"):
            return {}
        return standing_instructions(files, self._report_once)

    def subfolder_instructions(self, paths: Iterable[str], files: FileAccess) -> dict[str, str]:
        """Return the further instructions that apply to these files below an agent's folder, by path."""
        if not self._sources.has("context"):
            return {}
        return subfolder_instructions(paths, files, self._report_once)

    def warn(self, path: Path, warnings: Iterable[str]) -> None:
        """Report what a file asks for and does not get, each thing once."""
        for warning in warnings:
            self._report_once(path.name, f"{path}: {warning}")

    def _report_once(self, source: str, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            self._sources.diagnose(source, message)

    @property
    def extensions(self) -> Extensions:
        """What the extensions added. Raises `InvalidConfig` if one cannot be loaded, since it may guard the tools."""
        loaded = self._extensions_or_error()
        if isinstance(loaded, InvalidConfig):
            raise InvalidConfig(str(loaded))
        return loaded

    def _extensions_or_error(self) -> Extensions | InvalidConfig:
        if self._loaded is None:
            try:
                self._loaded = self._load_extensions()
            except InvalidInput as error:
                self._sources.diagnose("extensions", str(error))
                self._loaded = InvalidConfig(str(error))
        return self._loaded

    def _load_extensions(self) -> Extensions:
        folders = self._folders if self._sources.has("extensions") else []
        return load_extensions(folders, self._sources.extensions)

    def reload(self) -> None:
        """Read everything again. If an extension fails, this raises `InvalidConfig` and the old set stays."""
        old = self._loaded
        self._loaded = self._load_extensions()
        vars(self).pop("documents", None)
        self._reported.clear()
        if self._catalog and isinstance(old, Extensions):
            for name in old.providers:
                self._catalog.unregister(name)
            self.provide_for(self._catalog)

    def provide_for(self, catalog: "Catalog") -> None:
        """Give the catalog the extensions' providers and models, now and after each reload."""
        for addition in self.extensions.providers.values():
            catalog.register(addition)
        catalog.more_headers = self._headers
        self._catalog = catalog

    async def _headers(self, model: str, asker: str) -> Mapping[str, str]:
        header_hooks = self.extensions.hooks_on("provider_headers")
        if not header_hooks:
            return {}
        context = hooks.HookContext(asker, self._sources.settings.project, self._show)
        return await hooks.headers_from(header_hooks, model, context, self._sources.nursery)

    @property
    def commands(self) -> Mapping[str, str]:
        """The names that may follow a slash, each with its description."""
        commands = {
            f"skill:{name}": skill.description for name, skill in self.documents.skills.items() if skill.is_command
        }
        commands |= {name: template.description for name, template in self.documents.prompts.items()}
        commands |= {name: command.description for name, command in self.extensions.commands.items()}
        return commands

    def expand(self, text: str) -> str:
        """Return the prompt that `/skill:name …` or `/template …` stands for. Any other text is returned as it is."""
        if not text.startswith("/"):
            return text
        return self.documents.expand(text, lambda used: self.warn(used.path, used.warnings))

    async def call_hook(self, hook: Hook | Command, event: object, context: hooks.HookContext) -> object:
        """Call one hook or command, and return its result. Raises `ExtensionFailed` if it fails."""
        return await hooks.call(hook, event, context, self._sources.nursery)

    async def notify(self, name: str, event: object, context: hooks.HookContext) -> None:
        """Call the hooks on an event that they only watch. One that fails is reported, and stops nothing."""
        for hook in self.extensions.hooks_on(name):
            try:
                await self.call_hook(hook, event, context)
            except AtomicError as error:
                self._sources.diagnose(hook.source, str(error))

    def publish(self, name: str, event: object) -> None:
        """Queue a workflow event for its hooks, which get events in order. It never waits, and never raises."""
        loaded = self._extensions_or_error()
        if isinstance(loaded, InvalidConfig) or not loaded.hooks_on(name):
            return
        limit = limits.EXTENSION_EVENT_BACKLOG
        if len(self._backlog) >= limit:
            self._sources.diagnose("extensions", f"Hooks are {limit} events behind, so {name} was dropped.")
            return
        self._backlog.append((name, event))
        if len(self._backlog) == 1:
            self._backlog_emptied = trio.Event()
            self._sources.nursery.start_soon(self._work_through_backlog)

    async def settled(self) -> None:
        """Wait until the hooks have had every event published so far."""
        while self._backlog:
            await self._backlog_emptied.wait()

    async def _work_through_backlog(self) -> None:
        context = hooks.HookContext("workflows", self._sources.settings.project, self._show)
        try:
            while self._backlog:
                name, event = self._backlog[0]
                await self.notify(name, event, context)
                self._backlog.popleft()
        finally:
            self._backlog.clear()
            self._backlog_emptied.set()

    def _show(self, event: AgentEvent) -> None:
        for watcher in tuple(self.watchers):
            watcher(event)
