"""GitHub Copilot CLI."""

import attrs

from atomic.agent.external.launch import STAGE_SERVER, Launch, ToolLists
from atomic.agent.external.vendors.base import AgentSettings, Vendor
from atomic.agent.protocol import AgentOptions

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
    takes_tool_lists = True

    def with_tool_lists(self, launch: Launch, options: AgentOptions) -> Launch:
        lists = ToolLists.translate(options, _TOOL_NAMES)
        argv = list(launch.argv)
        if lists.only is not None:
            argv += ["--available-tools", STAGE_SERVER, *lists.only]
        if lists.never:
            argv += ["--excluded-tools", *lists.never]
        return attrs.evolve(launch, argv=argv)
