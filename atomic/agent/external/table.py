"""The external agents. Each is a row, and the `agents` setting adds rows or changes them."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs

from atomic.values.budget import Budget
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json, camel, from_json, to_json
from atomic.values.secrets import PROVIDER_KEY_VARIABLES
from atomic.values.settings import Layer, Settings
from atomic.values.spelling import did_you_mean
from atomic.workspace.repository import text_of

OWN = "atomic"
_NAMED_KEY = r"""(?m)(?:^\s*env_key\s*=\s*["']|\{env:)(\w+)"""  # As Codex and OpenCode write it.


@attrs.frozen(kw_only=True)
class Row:
    name: str
    command: list[str]
    env: dict[str, str] = attrs.Factory(dict)
    keys: list[str] = attrs.Factory(list)
    """The secret variables with which it logs in. It is given no others, unless its stage names them."""
    keys_if: dict[str, list[str]] = attrs.Factory(dict)
    """More such variables, by the variable that makes it use them."""
    key_files: list[str] = attrs.Factory(list)
    """The user's own settings for it, which may name more such variables."""
    install: str | None = None
    login: str | None = None
    mode: str | None = None
    """The session mode in which it asks before it acts."""
    mcp: Literal["stdio", "http"] = "stdio"
    """How it reaches the stage's tools."""
    tokens: Literal["turn", "total", "export"] | None = None
    """What a turn's usage counts: that turn, or all so far. With `export`, a command of that name has the totals."""
    cost: bool = False
    totals_restart: bool = False
    """Whether its totals begin at zero again when it loads a session."""
    model_flag: str | None = None
    restriction: Literal["options", "flags", "permission", "refusal"] | None = None
    """Where it takes the list of tools that it may use. With `refusal` it takes none, and its requests are refused."""
    restricted_mode: str | None = None
    """The mode in which it does nothing but read unasked, if `mode` is not that."""
    tools: dict[str, list[str]] = attrs.Factory(dict)
    """Its own names for Atomic's tools."""
    notices: str | None = None
    """Matches what it says itself, and sends as if its model had."""
    dialect: Literal["gemini"] | None = None
    trust: str | None = None
    """The variable that makes it trust its folder, if it takes no MCP servers in any other."""
    idle_timeout: float = 900
    """The seconds of silence after which it has hung."""

    def program(self) -> str | None:
        return shutil.which(os.path.expanduser(self.command[0]), path=self.env.get("PATH"))

    def login_variables(self) -> list[str]:
        """Return the names of the secret variables that it needs to reach its model."""
        variables = os.environ | self.env
        chosen = [switch for switch in self.keys_if if variables.get(switch, "").lower() not in ("", "0", "false")]
        names = [*self.keys, *(name for switch in chosen for name in self.keys_if[switch])]
        for written in self.key_files:
            path = Path(os.path.expandvars(written)).expanduser()
            if path.is_absolute():  # It is relative if its variable is not set, and a project must not supply it.
                names += re.findall(_NAMED_KEY, text_of(path))
        return names

    def missing(self) -> str:
        fix = f"Install it with: {self.install}" if self.install else f"Install it, or correct agents.{self.name}."
        return f"The agent {self.name} needs the program {self.command[0]}, which was not found. {fix}"


def _names(**names: str) -> dict[str, list[str]]:
    return {ours: theirs.split() for ours, theirs in names.items()}


ROWS = (
    Row(
        name="claude",
        command=["claude-agent-acp"],
        keys=["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN"],
        keys_if={
            "CLAUDE_CODE_USE_BEDROCK": [
                "AWS_ACCESS_KEY_ID",
                "AWS_SECRET_ACCESS_KEY",
                "AWS_SESSION_TOKEN",
                "AWS_BEARER_TOKEN_BEDROCK",
            ],
            "CLAUDE_CODE_USE_FOUNDRY": ["ANTHROPIC_FOUNDRY_API_KEY"],
        },
        install="npm install -g @agentclientprotocol/claude-agent-acp",
        login="claude-agent-acp --cli auth login",
        mode="default",
        tokens="turn",
        cost=True,
        totals_restart=True,
        restriction="options",
        tools=_names(
            read="Read",
            write="Write",
            edit="Edit NotebookEdit",
            bash="Bash Monitor",
            tasks="TaskStop",
            grep="Grep",
            find="Glob",
            ls="Glob",
            web_fetch="WebFetch",
            web_search="WebSearch",
            subagent="Agent Workflow",
        ),
    ),
    Row(
        name="copilot",
        command=["copilot", "--acp", "--no-auto-update"],
        env={"COPILOT_ALLOW_ALL": "false"},
        keys=[
            "COPILOT_GITHUB_TOKEN",
            "GH_TOKEN",
            "GITHUB_TOKEN",
            "COPILOT_PROVIDER_API_KEY",
            "COPILOT_PROVIDER_BEARER_TOKEN",
        ],
        install="npm install -g @github/copilot",
        login="copilot login",
        mcp="http",
        tokens="total",
        totals_restart=True,
        model_flag="--model",
        restriction="flags",
        tools=_names(
            read="view",
            write="create",
            edit="edit apply_patch",
            bash="bash",
            tasks="read_bash stop_bash list_bash",
            grep="grep rg",
            find="glob",
            ls="glob",
            web_fetch="web_fetch",
            web_search="web_search",
            subagent="task read_agent list_agents write_agent",
        ),
        notices=r"(Info|Warning|Error): \S",
    ),
    Row(
        name="opencode",
        command=["opencode", "acp"],
        keys=[*PROVIDER_KEY_VARIABLES, "OPENCODE_API_KEY", "OPENCODE_CONFIG_CONTENT"],
        key_files=[
            *("~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc", "$OPENCODE_CONFIG"),
            *("$XDG_CONFIG_HOME/opencode/opencode.json", "$XDG_CONFIG_HOME/opencode/opencode.jsonc"),
        ],
        install="npm install -g opencode-ai",
        login="opencode auth login",
        tokens="export",
        cost=True,
        restriction="permission",
        tools=_names(
            read="read",
            write="edit",
            edit="edit",
            bash="bash",
            grep="grep",
            find="glob",
            ls="list",
            web_fetch="webfetch",
            web_search="websearch",
            subagent="task",
        ),
    ),
    Row(
        name="codex",
        command=["codex-acp"],
        keys=["OPENAI_API_KEY", "CODEX_API_KEY"],
        key_files=["~/.codex/config.toml", "$CODEX_HOME/config.toml"],
        install="npm install -g @agentclientprotocol/codex-acp",
        login="npx @openai/codex login",
        mode="workspace-write",
        restriction="refusal",
        restricted_mode="read-only",
        tokens="turn",
        totals_restart=True,
        notices=r"Warning: \S",
    ),
    Row(
        name="gemini",
        command=["gemini", "--acp"],
        keys=["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        install="npm install -g @google/gemini-cli",
        login="gemini",
        mode="default",
        restriction="refusal",
        tokens="turn",
        totals_restart=True,
        model_flag="--model",
        dialect="gemini",
        trust="GEMINI_CLI_TRUST_WORKSPACE",
    ),
)


def _written(layer: Layer) -> Mapping[str, Json]:
    return layer.get("agents", dict[str, dict[str, Json]]) or {}


def agent_names(settings: Settings) -> list[str]:
    added = [name for layer in settings.layers for name in _written(layer)]
    return list(dict.fromkeys([*(row.name for row in ROWS), *added]))


def row_for(settings: Settings, name: str) -> Row:
    """The built-in row, with the nearest layer's entry on top. Settings hold a project's only once it is trusted."""
    row = next((row for row in ROWS if row.name == name), None)
    if layer := next((layer for layer in settings.layers if name in _written(layer)), None):
        try:
            return _changed(row, name, layer)
        except InvalidInput as error:
            raise InvalidConfig(f"{layer.source}: {error}") from None
    if not row:
        hint = did_you_mean(name, [OWN, *agent_names(settings)])
        if not settings.trusted and (settings.project / ".atomic/settings.json").exists():
            hint += " This project's settings count only after: atomic trust"
        raise InvalidInput(f"There is no agent {name!r}.{hint}")
    return row


def _changed(row: Row | None, name: str, layer: Layer) -> Row:
    written, known = dict(_written(layer)[name]), [camel(field.name) for field in attrs.fields(Row)[1:]]
    for key in written.keys() - known:
        raise InvalidInput(f"agents.{name} has no setting {key!r}.{did_you_mean(key, known)}")
    if isinstance(written.get("command"), str):
        import shlex

        try:
            written["command"] = shlex.split(written["command"])
        except ValueError as error:
            raise InvalidInput(f"agents.{name}.command: {error}") from None
    changed = from_json((to_json(row) if row else {"name": name}) | written, Row, f"agents.{name}")
    if not changed.command or changed.idle_timeout <= 0:
        raise InvalidInput(f"agents.{name} needs a command that is not empty, and an idleTimeout above zero.")
    program, *arguments = changed.command
    if "/" in program:
        program = str(layer.base / os.path.expanduser(program))
    return attrs.evolve(changed, command=[program, *arguments], env=(row.env if row else {}) | changed.env)


def check_agent(settings: Settings, name: str) -> None:
    """Raises `InvalidInput` unless this names an agent."""
    if name != OWN:
        row_for(settings, name)


def check_budget(settings: Settings, name: str, budget: Budget) -> None:
    """Raises `InvalidInput` for a cap on what this agent does not report."""
    row = row_for(settings, name)
    for what, cap, reported in (("cost", budget.cost, row.cost), ("token", budget.tokens, row.tokens)):
        if cap and not reported:
            instead = "tokens or duration" if row.tokens else "duration"
            raise InvalidInput(f"The agent {name} reports no {what} use, so it cannot keep that budget. Cap {instead}.")
