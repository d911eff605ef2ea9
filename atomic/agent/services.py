"""What the agents and shell steps of one runtime share. Each part loads when it is first used."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from atomic.values.settings import Settings

if TYPE_CHECKING:
    from atomic.models.catalog import Catalog
    from atomic.models.protocol import Model
    from atomic.system.processes import Processes


@attrs.define(slots=False, eq=False, repr=False)
class Services:
    settings: Settings
    nursery: trio.Nursery
    """Lasts as long as the runtime."""
    hidden: Sequence[Path] = ()
    """What no agent may read, beside the user's Atomic folders: the journal's files and the sockets' folder."""
    models: "Sequence[Model]" = ()
    """The host program's own models, such as a scripted one. The first is the default."""
    api_keys: Mapping[str, str] = attrs.Factory(dict)
    packages: Callable[[], Sequence[Path]] = tuple
    """The folders of installed packages, which may hold skills, prompts, agents, extensions and themes."""
    diagnose: Callable[[str, str], None] = lambda _source, _message: None
    """Reports a problem that does not stop the work, such as a skill that cannot be read."""

    @functools.cached_property
    def catalog(self) -> "Catalog":
        from atomic.models.catalog import Catalog

        return Catalog(self.settings, api_keys=self.api_keys, models=self.models)

    @functools.cached_property
    def processes(self) -> "Processes":
        from atomic.system.processes import Processes

        return Processes()

    async def aclose(self) -> None:
        for name in ("catalog", "processes"):
            if name in vars(self):
                await vars(self).pop(name).aclose()
