"""How an external agent's program is started, and the checks that are the same for every agent."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import attrs
import trio

from atomic.agent.protocol import AgentOptions
from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.sandbox.confinement import Sandbox
from atomic.system.processes import Processes
from atomic.values.errors import InvalidInput
from atomic.values.records import Json
from atomic.values.settings import Settings, find_project, is_trusted
from atomic.workspace.repository import Repository

STAGE_SERVER = "atomic_stage"
"""The name of the MCP server with the stage's tools. A user may well have one called `atomic`."""
OWN_TOOLS = (*CODING_TOOL_NAMES, "web_fetch", "web_search", "subagent")
"""Atomic's names for the tools of which an external agent has its own."""

_CALL_KINDS_OF_TOOL = {"write": ("edit", "delete", "move"), "bash": ("execute",), "web_fetch": ("fetch",)}
"""The protocol's kinds of call by which a tool is known, where an agent can only be refused it."""


@attrs.frozen(kw_only=True)
class Launch:
    """All that is needed to start an agent's program and its session for one stage."""

    argv: Sequence[str]
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: Path
    sandbox: Sandbox = attrs.field(repr=False)
    """The program runs inside it if that has a `program`."""
    mode: str | None
    """The mode to put its session in."""
    session_meta: Json = attrs.Factory(dict)
    """The `_meta` with which its session is opened."""
    refused_kinds: Collection[str] = ()
    """The kinds of call for which its requests for permission are always refused."""
    notice: str = ""
    """What it is told of the sandbox, and of the secrets that it lacks."""

    async def confined(
        self, processes: Processes, nursery: trio.Nursery, argv: Sequence[str]
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        """Return the command and the environment with which to run the agent's program with these words."""
        if not self.sandbox.program:
            return argv, self.env
        return await self.sandbox.confine(processes, nursery, argv), self.sandbox.adapted(self.env)


def unsupported(options: AgentOptions, reason: str) -> InvalidInput:
    """Return the error for an option that the agent cannot honour. `reason` completes "the agent, which …"."""
    return InvalidInput(f"Stage {options.name!r} cannot run in {options.agent}, which {reason}")


def check_options(options: AgentOptions) -> None:
    """Raise `InvalidInput` for the options that no external agent can honour."""
    if options.fallback_models:
        raise unsupported(options, "takes no fallback_models.")
    if options.system_prompt is not None:
        raise unsupported(options, "keeps its own system prompt. Use system, which adds to it.")
    if not isinstance(options.model, str | None):
        raise unsupported(options, "takes a model only by name.")


def sandbox_notice(sandbox: Sandbox) -> str:
    """Return what a confined agent is told. Atomic cannot add to its commands' results, as it does for its own."""
    if not sandbox.program:
        return ""
    sentences = [
        "You run in a sandbox. Only your folder, temporary folders and package caches can be written, but not .atomic/"
        " or git's hooks and config. The user's credentials and devices are hidden."
    ]
    if sandbox.allowed:
        sentences.append(f"On the network your commands can reach: {', '.join(sandbox.allowed.entries) or 'nothing'}.")
    sentences.append(
        "If that stops you, say so: the user can change the settings sandbox.writable, sandbox.readable,"
        " sandbox.devices and sandbox.network."
    )
    return " ".join(sentences)


def is_trusted_folder(folder: Path, settings: Settings) -> bool:
    """Tell whether the user trusts a folder. A worktree has its project's trust, and a nested repository has none."""
    if is_trusted(find_project(folder)):
        return True
    repository = Repository.around(folder)
    project = Repository.around(settings.project)
    if not settings.trusted or repository is None or project is None:
        return False
    return repository.common == project.common


def kinds_to_refuse(options: AgentOptions) -> list[str]:
    """Return the kinds of call to refuse, to hold an agent to the stage's tools by refusal alone.

    Raises `InvalidInput` if the stage leaves out a tool that an agent uses without asking.
    """

    def has(name: str) -> bool:
        return name not in options.excluded_tools and (options.tools is None or name in options.tools)

    asks_first = (*_CALL_KINDS_OF_TOOL, "edit")
    unasked = [name for name in options.excluded_tools if name in OWN_TOOLS and name not in asks_first]
    if unasked or not has("read"):
        raise unsupported(options, f"cannot be kept from using {', '.join(unasked or ['read'])}.")
    if has("write") != has("edit"):
        raise unsupported(options, "takes write and edit only together.")
    refused: list[str] = []
    for name, kinds in _CALL_KINDS_OF_TOOL.items():
        if not has(name):
            refused.extend(kinds)
    if options.tools is not None:
        refused.append("other")
    return refused


@attrs.frozen
class ToolLists:
    """A stage's `tools` and `excluded_tools`, in an agent's own names."""

    only: list[str] | None
    """The only tools that it may use, or `None` if there is no such list."""
    never: list[str]

    @classmethod
    def translate(cls, options: AgentOptions, own_names: Mapping[str, Sequence[str]]) -> "ToolLists":
        """Return the stage's lists, given the agent's own names for each of Atomic's tools."""

        def theirs(names: Collection[str]) -> list[str]:
            translated = [own for name in names for own in own_names.get(name, ())]
            return list(dict.fromkeys(translated))

        never = theirs(options.excluded_tools)
        if options.tools is None:
            return cls(None, never)
        return cls([name for name in theirs(options.tools) if name not in never], never)
