"""OpenAI's Codex, through its adapter for the Agent Client Protocol."""

from typing import ClassVar

from atomic.agent.external.vendors.base import AgentSettings, Vendor

DEFAULTS = AgentSettings(
    command=["codex-acp"],
    keys=["OPENAI_API_KEY", "CODEX_API_KEY"],
    key_files=["~/.codex/config.toml", "$CODEX_HOME/config.toml"],
    state=["~/.codex"],
    hosts=["api.openai.com", "chatgpt.com", "auth.openai.com"],
    host_variables=["OPENAI_BASE_URL"],
    unsandboxed_mode="agent-full-access",
    install="npm install -g @agentclientprotocol/codex-acp",
    login="npx @openai/codex login",
    mode="workspace-write",
    restriction="refusal",
    restricted_mode="read-only",
    tokens="turn",
    totals_restart=True,
    notices=r"Warning: \S",
)


class Codex(Vendor):
    """Codex takes no list of tools. In its usual mode it writes without asking, so a restricted stage uses another."""

    own_settings_paths = (".codex",)
    user_settings: ClassVar = {
        "~/.codex/hooks.json": "{}\n",
        **{f"~/.codex/{name}": "" for name in ("config.toml", ".env", "AGENTS.md", "plugins/", "rules/", "skills/")},
        "~/.codex/packages": None,
    }
