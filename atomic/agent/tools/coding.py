"""The tools with which an agent reads, changes and runs code."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from atomic.agent.tools.editing import Editing
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.reading import Reading
from atomic.agent.tools.searching import Searching
from atomic.agent.tools.shell import Shell
from atomic.agent.tools.tasks import Tasks
from atomic.agent.tools.workspace import Workspace
from atomic.system.policy import real
from atomic.system.sandbox import SEARCH_KEY_VARIABLES, Mode, Sandbox
from atomic.values.secrets import remember_key

if TYPE_CHECKING:
    from atomic.agent.services import Services

CODING_TOOL_NAMES = ("read", "write", "edit", "bash", "grep", "find", "ls", "tasks")
_READ_ONLY = ("read", "grep", "find", "ls")


@attrs.frozen
class CodingTools:
    tools: list[Tool]
    tasks: Tasks


@contextlib.asynccontextmanager
async def open_coding_tools(
    services: "Services",
    cwd: Path,
    sandbox: Mode | None = None,
    *,
    env: Mapping[str, str] | None = None,
    readable: Sequence[Path] = (),
) -> AsyncIterator[CodingTools]:
    """One agent's tools. Leaving the block stops what they left running.

    `env` is added to the shell's environment. `readable` names what it may reach inside a hidden folder, such as its
    stage's own socket.
    """
    search_key = os.path.expandvars(services.settings.get("web.search.apiKey", str, ""))
    for key in (*services.api_keys.values(), search_key, *(os.environ.get(name, "") for name in SEARCH_KEY_VARIABLES)):
        remember_key(key)
    confinement = Sandbox(
        services.settings, cwd, services.hidden, sandbox, readable=lambda: [*readable, *services.packages()]
    )
    workspace = Workspace(real(cwd), confinement)
    tasks = Tasks(workspace, services.processes, services.nursery, env or {})
    reading, editing, shell = Reading(workspace), Editing(workspace), Shell(tasks)
    searching = Searching(workspace, services.processes)
    functions: list[Callable[..., Any]] = [reading.read, editing.write, editing.edit, shell.bash]
    functions += [searching.grep, searching.find, reading.ls, shell.tasks]
    tools = [function_tool(fn, concurrent=fn.__name__ in _READ_ONLY, camel_case=True) for fn in functions]
    try:
        yield CodingTools(tools, tasks)
    finally:
        await tasks.halt()
        await confinement.aclose()  # The file tools can write git data that a command has pointed to.
