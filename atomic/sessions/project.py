"""The few things that a session needs from the runtime around it."""

from collections.abc import Mapping

import attrs

from atomic.agent.resources.documents import split_command
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations import definitions, inspection
from atomic.values.errors import InvalidInput


@attrs.frozen
class SessionProject:
    """A project's commands and runs, as one session sees them."""

    _host: Host
    _caller: Caller

    @property
    def commands(self) -> Mapping[str, str]:
        """The names that may follow a slash, with their descriptions."""
        return self._host.services.resources.commands

    def expand_for_queue(self, text: str) -> str:
        """Return the text with its template or skill filled in. Raises `InvalidInput` for an extension's command."""
        resources = self._host.services.resources
        if text.startswith("/"):
            name, _ = split_command(text)
            if name == "workflow" or name in resources.extensions.commands:
                raise InvalidInput(f"/{name} is a command, which cannot be queued. Send it as a prompt.")
        return resources.expand(text)

    async def reload(self) -> None:
        """Read extensions, skills, prompts and workflows again."""
        self._host.services.resources.reload()
        await definitions.reload(self._host, self._caller)

    async def wait_for_runs(self) -> None:
        """Wait until each of the session's runs in this process has ended, or can go no further alone."""
        for run_id, hosted in list(self._host.runs.value.items()):
            if hosted.session == self._caller.session:
                await inspection.wait(self._host, self._caller, run_id)
