"""GitHub Copilot CLI."""

import datetime
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import attrs

from atomic.agent.external.launch import STAGE_SERVER, Launch, ToolLists
from atomic.agent.external.vendors.base import AgentSettings, Vendor
from atomic.agent.protocol import AgentOptions
from atomic.workspace.repository import text_of

DEFAULTS = AgentSettings(
    command=["copilot", "--acp", "--no-auto-update"],
    env={"COPILOT_ALLOW_ALL": "false"},
    keys=[
        "COPILOT_GITHUB_TOKEN",
        "GH_TOKEN",
        "GITHUB_TOKEN",
        "COPILOT_PROVIDER_API_KEY",
        "COPILOT_PROVIDER_BEARER_TOKEN",
    ],
    state=["~/.copilot"],
    logins=["~/.config/github-copilot"],
    hosts=["*.githubcopilot.com", "api.github.com"],
    host_variables=["COPILOT_PROVIDER_BASE_URL"],
    install="npm install -g @github/copilot",
    login="copilot login",
    mcp="http",
    tokens="total",
    totals_restart=True,
    model_flag="--model",
    notices=r"(Info|Warning|Error): \S",
)

_TOOL_NAMES = {
    "read": ["view"],
    "write": ["create"],
    "edit": ["edit", "apply_patch"],
    "bash": ["bash"],
    "tasks": ["read_bash", "stop_bash", "list_bash"],
    "grep": ["grep", "rg"],
    "find": ["glob"],
    "ls": ["glob"],
    "web_fetch": ["web_fetch"],
    "web_search": ["web_search"],
    "subagent": ["task", "read_agent", "list_agents", "write_agent"],
}


class Copilot(Vendor):
    """Copilot CLI takes its lists of tools on the command line."""

    own_settings_paths = (".copilot", ".github/hooks", ".github/copilot", ".mcp.json")
    user_settings: ClassVar = {
        "~/.copilot/config.json": "{}\n",
        "~/.copilot/settings.json": "{}\n",
        "~/.copilot/mcp-config.json": '{"mcpServers": {}}\n',
        "~/.copilot/lsp-config.json": '{"lspServers": {}}\n',
        **{f"~/.copilot/{name}/": "" for name in ("agents", "extensions", "hooks", "installed-plugins", "skills")},
        **{f"~/.copilot/{pattern}": None for pattern in ("permissions-config.json", "*.md")},
    }
    takes_tool_lists = True

    def prepare_for_sandbox(self, settings_files: Sequence[Path]) -> None:
        """Note the time of its first launch in config.json. The text is edited, since that JSON has comments."""
        for path in settings_files:
            text = text_of(path) if path.name == "config.json" else ""
            opening = re.search(r"(?m)^\s*\{(?P<closed>\s*\})?", text)
            if opening and "firstLaunchAt" not in text:
                now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
                entry = f'{{"firstLaunchAt": "{now}"' + ("}" if opening["closed"] else ",")
                path.write_text(text[: opening.start()] + entry + text[opening.end() :], errors="surrogateescape")

    def with_tool_lists(self, launch: Launch, options: AgentOptions) -> Launch:
        lists = ToolLists.translate(options, _TOOL_NAMES)
        argv = list(launch.argv)
        if lists.only is not None:
            argv += ["--available-tools", STAGE_SERVER, *lists.only]
        if lists.never:
            argv += ["--excluded-tools", *lists.never]
        return attrs.evolve(launch, argv=argv)
