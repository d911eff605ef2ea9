"""Turns a stage's options into the way its agent is started, and refuses those that the agent cannot honour."""

import os
from collections.abc import Collection
from pathlib import Path

import attrs

from atomic.agent.external.table import Row
from atomic.agent.protocol import AgentOptions
from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.credentials import remember_configured_secrets
from atomic.sandbox.environment import AgentEnvironment
from atomic.values.errors import InvalidInput, StageFailed
from atomic.values.records import Json, dump
from atomic.values.secrets import remember_variables
from atomic.values.settings import Settings, find_project, is_trusted
from atomic.workspace.repository import Repository

SERVER = "atomic_stage"
"""The MCP server with the stage's tools. A user may well have one called `atomic`."""
OWN_TOOLS = (*CODING_TOOL_NAMES, "web_fetch", "web_search", "subagent")
"""The tools for which an external agent has its own."""
_HARMLESS = ("read", "grep", "glob", "list", "todowrite")
_KINDS = {"write": ("edit", "delete", "move"), "bash": ("execute",), "web_fetch": ("fetch",)}
"""The kinds of call by which a tool is known, where an agent can only be refused it."""


@attrs.frozen
class Launch:
    argv: list[str]
    env: dict[str, str] = attrs.field(repr=False)
    meta: Json
    """The `_meta` of its session."""
    mode: str | None
    barred: Collection[str]
    """The kinds of call to refuse."""
    notice: str = ""
    """What it is told of the secrets that it has and lacks."""


def cannot(options: AgentOptions, what: str) -> InvalidInput:
    return InvalidInput(f"Stage {options.name!r} cannot run in {options.agent}, which {what}")


def launch_for(row: Row, options: AgentOptions, sandbox: Sandbox, settings: Settings) -> Launch:
    if options.fallback_models:
        raise cannot(options, "takes no fallback_models.")
    if not isinstance(options.model, str | None):
        raise cannot(options, "takes a model only by name.")
    if options.sandbox or sandbox.mode == "required" or (sandbox.mode and not sandbox.network):
        raise cannot(options, "works outside Atomic's sandbox. Use agent='atomic', or do not ask for the sandbox.")
    only, never = _restriction(row, options)
    if not (program := row.program()):
        raise StageFailed(row.missing(), "agent_missing")
    remember_variables(os.environ)
    remember_configured_secrets(options.cwd)
    logins = [name for name in row.login_variables() if name in os.environ]
    environment = AgentEnvironment.with_secrets([*logins, *sandbox.secrets, *options.secrets])
    notice = attrs.evolve(environment, given=[]).notice  # Atomic cannot mask what such an agent shows its model.
    trust = {row.trust: "true"} if row.trust and _is_trusted(options.cwd.resolve(), settings) else {}
    env = trust | environment.variables | row.env | dict(options.env)
    argv, meta = [os.path.abspath(program), *row.command[1:]], {}
    if options.model and row.model_flag:
        argv += [row.model_flag, options.model]
    match row.restriction:
        case "options":
            given: Json = {"disallowedTools": never} | (
                {} if only is None else {"tools": only, "strictMcpConfig": True}
            )
            meta = {"claudeCode": {"options": given, "emitRawSDKMessages": [{"type": "assistant"}]}}
        case "flags":
            argv += [] if only is None else ["--available-tools", SERVER, *only]
            argv += ["--excluded-tools", *never] if never else []
        case "permission":
            env["OPENCODE_PERMISSION"] = dump(_rules(row, only, never)).decode()
    barred = _barred(options) if row.restriction == "refusal" else []
    return Launch(argv, env, meta, (row.restricted_mode if barred else None) or row.mode, barred, notice)


def _is_trusted(folder: Path, settings: Settings) -> bool:
    """A worktree has the trust of its project. Another repository inside the project has none."""
    if is_trusted(find_project(folder)):
        return True
    here, home = Repository.around(folder), Repository.around(settings.project)
    return bool(settings.trusted and here and home and here.common == home.common)


def _barred(options: AgentOptions) -> list[str]:
    def has(name: str) -> bool:
        return name not in options.excluded_tools and (options.tools is None or name in options.tools)

    unasked = [name for name in options.excluded_tools if name in OWN_TOOLS and name not in (*_KINDS, "edit")]
    if unasked or not has("read"):
        raise cannot(options, f"cannot be kept from using {', '.join(unasked) or 'read'}.")
    if has("write") != has("edit"):
        raise cannot(options, "takes write and edit only together.")
    barred = [kind for name, kinds in _KINDS.items() if not has(name) for kind in kinds]
    return barred if options.tools is None else [*barred, "other"]


def _restriction(row: Row, options: AgentOptions) -> tuple[list[str] | None, list[str]]:
    """In the agent's own names: the only tools that it may use, if there is such a list, and those it may not."""
    excluded = [name for name in options.excluded_tools if name in OWN_TOOLS]
    if not row.restriction and (excluded or options.tools is not None):
        raise cannot(options, f"cannot be held to {'excluded_tools' if excluded else 'a list of tools'}.")

    def theirs(names: Collection[str]) -> list[str]:
        return list(dict.fromkeys(each for name in names for each in row.tools.get(name, ())))

    never = theirs(excluded)
    return None if options.tools is None else [name for name in theirs(options.tools) if name not in never], never


def _rules(row: Row, only: list[str] | None, never: list[str]) -> dict[str, str]:
    """The last rule that matches decides. Each tool is named, so that the user's own `allow` for it is replaced."""
    rules = {"*": "ask" if only is None else "deny", "external_directory": "ask", f"{SERVER}_*": "allow"}
    for name in dict.fromkeys([*_HARMLESS, *(each for names in row.tools.values() for each in names)]):
        barred = name in never or (only is not None and name not in only)
        rules[name] = "deny" if barred else "allow" if name in _HARMLESS else "ask"
    return rules
