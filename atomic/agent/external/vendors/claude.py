"""Claude Code, through its adapter for the Agent Client Protocol."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import attrs

from atomic.agent.external.launch import Launch, ToolLists
from atomic.agent.external.usage import TokenReports, UsageMeter, token_counts, usage_of
from atomic.agent.external.vendors.base import AgentSettings, Vendor
from atomic.agent.protocol import AgentOptions
from atomic.models.prices import published
from atomic.values.records import Json
from atomic.values.usage import NO_USAGE, Usage

DEFAULTS = AgentSettings(
    command=["claude-agent-acp"],
    keys=["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN"],
    key_files=["~/.claude/settings.json"],
    keys_if={
        "CLAUDE_CODE_USE_BEDROCK": [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
            "AWS_BEARER_TOKEN_BEDROCK",
        ],
        "CLAUDE_CODE_USE_FOUNDRY": ["ANTHROPIC_FOUNDRY_API_KEY"],
    },
    state=["~/.claude"],
    logins=["~/.claude.json"],
    logins_if={
        "CLAUDE_CODE_USE_BEDROCK": ["~/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_WEB_IDENTITY_TOKEN_FILE"],
        "CLAUDE_CODE_USE_VERTEX": ["~/.config/gcloud", "$GOOGLE_APPLICATION_CREDENTIALS"],
    },
    hosts=["api.anthropic.com", "platform.claude.com", "console.anthropic.com"],
    host_variables=[f"ANTHROPIC_{cloud}BASE_URL" for cloud in ("", "BEDROCK_", "VERTEX_", "FOUNDRY_")],
    install="npm install -g @agentclientprotocol/claude-agent-acp",
    login="claude-agent-acp --cli auth login",
    mode="default",
    tokens="turn",
    cost=True,
    totals_restart=True,
)

_TOOL_NAMES = {
    "read": ["Read"],
    "write": ["Write"],
    "edit": ["Edit", "NotebookEdit"],
    "bash": ["Bash", "Monitor"],
    "tasks": ["TaskStop"],
    "grep": ["Grep"],
    "find": ["Glob"],
    "ls": ["Glob"],
    "web_fetch": ["WebFetch"],
    "web_search": ["WebSearch"],
    "subagent": ["Agent", "Workflow"],
}
_TOKEN_KEYS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class ClaudeMeter(UsageMeter):
    """Counts each request as it is answered, and leaves out the cost that a loaded session carries over.

    A loaded session's tokens begin at zero. Its cost goes on from what it was at Claude's last clean exit, and Claude
    does not say which exit that was.
    """

    def __init__(
        self, reports: TokenReports | None, charged: Usage = NO_USAGE, earlier_costs: Sequence[float] = ()
    ) -> None:
        super().__init__(reports, charged, earlier_costs)
        self._requests: dict[str, Usage] = {}
        """The usage of each request in this turn, by the id of its reply."""
        self._price: Callable[[Usage], float] | None = None
        self._carried_cost = None if earlier_costs else 0.0
        """The part of the reported cost that is an earlier process's. It is `None` until that is known."""

    def begin_turn(self) -> None:
        super().begin_turn()
        self._requests = {}

    def estimate_turn(self, tokens: int) -> None:
        if not self._requests:
            super().estimate_turn(tokens)

    def on_notification(self, method: str, params: Json) -> None:
        match method, params:
            case "_claude/sdkMessage", {"message": {"message": dict(reply)}}:
                self._count_request(reply)

    def _count_request(self, reply: dict[str, Json]) -> None:
        """Count one request. Together they are a floor for the turn, until the turn's own figures come."""
        usage = Usage(*token_counts(reply.get("usage"), _TOKEN_KEYS))
        listing = published("anthropic", str(reply.get("model")))
        if listing:
            usage = attrs.evolve(usage, cost=listing.price(usage))
            self._price = self._price or listing.price
        self._requests[str(reply.get("id"))] = usage
        self.raise_totals(sum(self._requests.values(), self._before_turn))

    def end_turn(self, report: Json) -> None:
        super().end_turn(report)
        if self._carried_cost is None and self.reported_cost:
            # The carried cost is the highest earlier one that leaves room for the price of this turn.
            room = self.reported_cost - self._price(usage_of(report)) if self._price else 0.0
            self._carried_cost = max((cost for cost in self._earlier_costs if cost <= room + 1e-9), default=0.0)
        self._count_cost()

    def _count_cost(self) -> None:
        if self._carried_cost is not None:
            self.raise_totals(Usage(cost=self.reported_cost - self._carried_cost))


class Claude(Vendor):
    """Claude Code takes its lists of tools as options of the session."""

    own_settings_paths = (".claude", ".mcp.json")
    user_settings: ClassVar = {
        "~/.claude/settings.json": "{}\n",
        "~/.claude/CLAUDE.md": "",
        **{f"~/.claude/{name}/": "" for name in ("agents", "commands", "hooks", "plugins", "rules", "skills")},
        **{f"~/.claude/{pattern}": None for pattern in (".claude.json", "local", "*.sh", "*.py", "*.js")},
    }
    takes_tool_lists = True
    meter_class = ClaudeMeter

    def meter(self, charged: Usage = NO_USAGE, reported_costs: Sequence[float] = ()) -> UsageMeter:
        # If Atomic is killed in the middle of a turn, Claude can still exit cleanly, and saves a cost that it never
        # reported. That includes the requests which were charged one by one, so their sum may be carried over too.
        if charged.cost:
            reported_costs = [*reported_costs, charged.cost]
        return super().meter(charged, reported_costs)

    def with_tool_lists(self, launch: Launch, options: AgentOptions) -> Launch:
        lists = ToolLists.translate(options, _TOOL_NAMES)
        session_options: dict[str, Json] = {"disallowedTools": lists.never}
        if lists.only is not None:
            session_options["tools"] = lists.only
            session_options["strictMcpConfig"] = True  # This keeps out the user's own MCP servers.
        # The raw replies are asked for because they hold each request's usage, which `ClaudeMeter` reads.
        meta = {"claudeCode": {"options": session_options, "emitRawSDKMessages": [{"type": "assistant"}]}}
        return attrs.evolve(launch, session_meta=meta)
