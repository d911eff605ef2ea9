"""Holds an agent that calls `diff`, `undo` or `apply` to what its own tools could read and write."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.policy import Access, real
from atomic.sandbox.workflow_places import workflow_places
from atomic.values.secrets import hide_keys
from atomic.values.tool_limits import NO_LIMIT, ToolLimit
from atomic.workspace.working_files import is_safe


@attrs.frozen
class AgentAccess:
    """The rights of an agent. The sandbox's rules hold even where it is off, since a chat may turn it on for itself.

    Its methods block.
    """

    _sandbox: Sandbox
    _tools: ToolLimit

    @classmethod
    def of(cls, host: Host, caller: Caller) -> "AgentAccess | None":
        """Return the caller's rights, or `None` for a person or a program that has all of the user's."""
        if caller.origin != "agent" and caller.tool_limit == NO_LIMIT:
            return None
        services = host.services
        sandbox = Sandbox(
            services.settings,
            host.cwd,
            services.hidden,
            protected=lambda: workflow_places(services.settings, services.packages()),
        )
        return cls(sandbox, caller.tool_limit)

    def unreadable(self, folder: Path, paths: Iterable[str]) -> list[str]:
        """Return those of a folder's paths whose contents the agent may not see."""
        may_read = self._tools.allows("read") or self._tools.allows("bash")
        return [path for path in paths if not may_read or self._access(folder, path) == "none"]

    def unwritable(self, folder: Path, paths: Iterable[str]) -> list[str]:
        """Return those of a folder's paths that the agent may not change."""
        may_write = self._tools.allows("write") or self._tools.allows("bash")
        return [path for path in paths if not may_write or self._access(folder, path) != "write"]

    def masked(self, text: str) -> str:
        """Return text without the secrets that the agent's own tools would hide."""
        self._sandbox.remember_project_secrets()
        return hide_keys(text)

    def _access(self, folder: Path, path: str) -> Access:
        if not is_safe(path):
            return "none"
        return self._sandbox.policy.access(real(folder) / path)  # A merge follows no link inside the folder.
