"""Skills, prompt templates, agent definitions and extensions. Each kind is found when it is first needed."""

import functools
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from atomic.agent.resources.extensions import Extensions, load_extensions
from atomic.values import limits
from atomic.values.errors import InvalidConfig, InvalidInput

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent
    from atomic.agent.resources.documents import Documents
    from atomic.agent.services import Services
    from atomic.models.catalog import Catalog


class Resources:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._catalog: Catalog | None = None
        self._backlog: deque[tuple[str, object]] = deque()
        self.watchers: list[Callable[[AgentEvent], None]] = []
        """Each is given the notices and status lines of hooks on workflow events."""

    @property
    def _folders(self) -> list[Path]:
        return [*self._services.settings.folders, *self._services.packages()]

    @functools.cached_property
    def documents(self) -> "Documents":
        from atomic.agent.resources.documents import find_documents

        return find_documents(self._folders, self._services)

    @functools.cached_property
    def _loaded(self) -> Extensions | InvalidConfig:
        try:
            return self._load()
        except InvalidInput as error:
            self._services.diagnose("extensions", str(error))
            return InvalidConfig(str(error))

    def _load(self) -> Extensions:
        return load_extensions(self._folders if self._services.has("extensions") else (), self._services.extensions)

    @property
    def extensions(self) -> Extensions:
        """Raises `InvalidConfig` if one cannot be loaded, since it may be the one that guards the tools."""
        if isinstance(self._loaded, InvalidConfig):
            raise InvalidConfig(str(self._loaded))
        return self._loaded

    def reload(self) -> None:
        """Reads everything again. If an extension fails, this raises `InvalidConfig` and the old set stays."""
        old, self._loaded = vars(self).get("_loaded"), self._load()
        vars(self).pop("documents", None)
        if self._catalog and isinstance(old, Extensions):
            for name in old.providers:
                self._catalog.unregister(name)
            self.provide_for(self._catalog)

    def provide_for(self, catalog: "Catalog") -> None:
        """Gives the catalog the extensions' providers and models, now and after each reload."""
        for addition in self.extensions.providers.values():
            catalog.register(addition)
        self._catalog, catalog.more_headers = catalog, self._headers

    async def _headers(self, model: str, asker: str) -> Mapping[str, str]:
        if not (found := self.extensions.hooks_on("provider_headers")):
            return {}
        from atomic.agent.resources.hooks import HookContext, headers_from

        return await headers_from(found, model, HookContext(asker, self._services.settings.project, self._show))

    @property
    def commands(self) -> Mapping[str, str]:
        """What may follow a slash, with its description."""
        skills = {f"skill:{name}": skill for name, skill in self.documents.skills.items()}
        return {
            name: each.description
            for kind in (skills, self.documents.prompts, self.extensions.commands)
            for name, each in kind.items()
        }

    def expand(self, text: str) -> str:
        """The prompt that `/skill:name …` or `/template …` stands for. Any other text is returned as it is."""
        return self.documents.expand(text) if text.startswith("/") else text

    def publish(self, name: str, event: object) -> None:
        """Gives a workflow event to its hooks, which get events in order. It never waits, and never raises."""
        if isinstance(self._loaded, InvalidConfig) or not self._loaded.hooks_on(name):
            return
        if len(self._backlog) >= limits.EXTENSION_EVENT_BACKLOG:
            self._services.diagnose(
                "extensions", f"Hooks are {limits.EXTENSION_EVENT_BACKLOG} events behind, so {name} was dropped."
            )
            return
        self._backlog.append((name, event))
        if len(self._backlog) == 1:
            self._services.nursery.start_soon(self._dispatch)

    async def settled(self) -> None:
        """Waits until the hooks have had every event published so far."""
        while self._backlog:
            await trio.sleep(0.01)

    async def _dispatch(self) -> None:
        from atomic.agent.resources.hooks import HookContext, notify

        context = HookContext("workflows", self._services.settings.project, self._show)
        try:
            while self._backlog:
                await notify(self._services, *self._backlog[0], context)
                self._backlog.popleft()
        finally:
            self._backlog.clear()

    def _show(self, event: "AgentEvent") -> None:
        for watcher in tuple(self.watchers):
            watcher(event)
