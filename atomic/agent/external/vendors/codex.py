"""OpenAI's Codex, through its adapter for the Agent Client Protocol."""

from atomic.agent.external.vendors.base import AgentSettings, Vendor

DEFAULTS = AgentSettings(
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
)


class Codex(Vendor):
    """Codex takes no list of tools. In its usual mode it writes without asking, so a restricted stage uses another."""

    own_settings_paths = (".codex",)
