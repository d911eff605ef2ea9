"""The tools with which an agent reads, changes and runs code."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import attrs
import msgspec

from atomic.agent.concurrency import open_background_nursery
from atomic.agent.protocol import AskPerson
from atomic.agent.tools.consent import SandboxCheck
from atomic.agent.tools.editing import Editing
from atomic.agent.tools.file_access import FileAccess
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.reading import ReadingTools
from atomic.agent.tools.searching import Searching
from atomic.agent.tools.shell import Shell
from atomic.agent.tools.tasks import Tasks
from atomic.sandbox.allow_list import Network
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.credentials import remember_configured_secrets
from atomic.sandbox.environment import SEARCH_KEY_VARIABLES, AgentEnvironment
from atomic.sandbox.policy import Refused, real
from atomic.sandbox.setting import Mode
from atomic.sandbox.workflow_places import workflow_places
from atomic.system.folders import chat_output_folder
from atomic.system.processes import Processes
from atomic.values.secrets import remember_key, remember_variables
from atomic.values.settings import Settings

CODING_TOOL_NAMES = ("read", "write", "edit", "bash", "grep", "find", "ls", "tasks")
_READ_ONLY = ("read", "grep", "find", "ls")


class CodingServices(Protocol):
    """What the coding tools need of their runtime."""

    @property
    def settings(self) -> Settings:
        """The user's and the project's settings."""

    @property
    def hidden(self) -> Sequence[Path]:
        """The paths that no agent may read, such as the journal's files."""

    @property
    def api_keys(self) -> Mapping[str, str]:
        """The API keys that the host program gave the runtime."""

    @property
    def packages(self) -> Callable[[], Sequence[Path]]:
        """Gives the folders of the installed packages."""

    @property
    def processes(self) -> Processes:
        """Starts the tools' child processes."""


class CodingTools(msgspec.Struct, frozen=True):
    """One agent's coding tools, and the commands that its shell has started."""

    tools: list[Tool]
    tasks: Tasks
    files: FileAccess


def _with_notice(tool: Any, notice: str) -> Tool:
    """Add to a function tool's description, which reaches every agent that has the tool, subagents included."""
    spec = attrs.evolve(tool.spec, description=f"{tool.spec.description}\n\n{notice}")
    described: Tool = attrs.evolve(tool, spec=spec)
    return described


def _remember_secrets(settings: Settings, api_keys: Mapping[str, str], cwd: Path) -> None:
    """Register every secret that a tool could come across, so that results mask it."""
    for key in api_keys.values():
        remember_key(key)
    remember_key(os.path.expandvars(settings.get("web.search.apiKey", str, "")))
    for name in SEARCH_KEY_VARIABLES:
        remember_key(os.environ.get(name, ""))
    remember_variables(os.environ)
    remember_configured_secrets(cwd)


def _make_tools(files: FileAccess, tasks: Tasks, processes: Processes) -> list[Tool]:
    """Return the tools in the order of `CODING_TOOL_NAMES`."""
    reading = ReadingTools(files)
    editing = Editing(files)
    searching = Searching(files, processes)
    shell = Shell(tasks)
    functions: list[Callable[..., Any]] = [
        reading.read,
        editing.write,
        editing.edit,
        shell.bash,
        searching.grep,
        searching.find,
        reading.ls,
        shell.tasks,
    ]
    secrets_notice = AgentEnvironment.with_secrets(files.sandbox.secrets).notice
    tools = []
    for function in functions:
        tool = function_tool(function, concurrent=function.__name__ in _READ_ONLY, camel_case=True)
        if secrets_notice and tool.spec.name == "bash":
            tool = _with_notice(tool, secrets_notice)
        tools.append(tool)
    return tools


@contextlib.asynccontextmanager
async def open_coding_tools(
    services: CodingServices,
    cwd: Path,
    sandbox: Mode | None = None,
    *,
    network: Network | None = None,
    on_refusal: Callable[[Refused], None] | None = None,
    ask: AskPerson | None = None,
    env: Mapping[str, str] | None = None,
    readable: Sequence[Path] = (),
    secrets: Sequence[str] = (),
    output_folder: Path | None = None,
    may_change_workflows: bool = True,
) -> AsyncIterator[CodingTools]:
    """Give one agent's coding tools. Leaving the block stops what they left running.

    `env` is added to the shell's environment. `readable` names what it may reach inside a hidden folder, such as its
    stage's own socket. `secrets` names the secret variables that the shell is given. `output_folder` keeps long output,
    which otherwise lasts only as long as the block. Without `may_change_workflows`, nothing may be written where
    workflows are loaded from. `on_refusal` is told of each host that `network` keeps from the shell. On a machine
    with no sandbox, `ask` asks the user whether commands may run without one.
    """
    _remember_secrets(services.settings, services.api_keys, cwd)
    logs = output_folder or chat_output_folder(f"unsaved-{os.urandom(8).hex()}")
    confinement = Sandbox(
        services.settings,
        cwd,
        services.hidden,
        sandbox,
        network=network,
        on_refusal=on_refusal,
        readable=lambda: [*readable, logs, *services.packages()],
        secrets=secrets,
        protected=lambda: [] if may_change_workflows else workflow_places(services.settings, services.packages()),
    )
    files = FileAccess(real(cwd), confinement)
    async with open_background_nursery() as nursery:
        check = SandboxCheck(confinement, ask)
        tasks = Tasks(files.cwd, confinement, check, services.processes, nursery, logs, env or {})
        try:
            yield CodingTools(_make_tools(files, tasks, services.processes), tasks, files)
        finally:
            await tasks.halt()
            if not output_folder:
                shutil.rmtree(logs, ignore_errors=True)
            await confinement.aclose()  # The file tools can write git data that a command has pointed to.
