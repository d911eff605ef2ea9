"""OpenCode."""

import tempfile
from typing import ClassVar

import attrs
import trio

from atomic.agent.concurrency import open_background_nursery
from atomic.agent.external.launch import STAGE_SERVER, Launch, ToolLists
from atomic.agent.external.usage import UsageMeter, token_counts
from atomic.agent.external.vendors.base import AgentSettings, Vendor
from atomic.agent.protocol import AgentOptions
from atomic.system.processes import Processes
from atomic.values.records import Json, dump, load
from atomic.values.secrets import PROVIDER_KEY_VARIABLES
from atomic.values.usage import NO_USAGE, Usage

DEFAULTS = AgentSettings(
    command=["opencode", "acp"],
    keys=[*PROVIDER_KEY_VARIABLES, "OPENCODE_API_KEY", "OPENCODE_CONFIG_CONTENT"],
    key_files=[
        "~/.config/opencode/opencode.json",
        "~/.config/opencode/opencode.jsonc",
        "$OPENCODE_CONFIG",
        "$XDG_CONFIG_HOME/opencode/opencode.json",
        "$XDG_CONFIG_HOME/opencode/opencode.jsonc",
    ],
    state=["~/.local/share/opencode", "~/.local/state/opencode", "~/.config/opencode"],
    hosts=[
        *("opencode.ai", "models.dev", "api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com"),
        *("generativelanguage.googleapis.com", "openrouter.ai", "*.githubcopilot.com"),
    ],
    install="npm install -g opencode-ai",
    login="opencode auth login",
    cost=True,
)

_TOOL_NAMES = {
    "read": ["read"],
    "write": ["edit"],
    "edit": ["edit"],
    "bash": ["bash"],
    "grep": ["grep"],
    "find": ["glob"],
    "ls": ["list"],
    "web_fetch": ["webfetch"],
    "web_search": ["websearch"],
    "subagent": ["task"],
}
_HARMLESS_TOOLS = ("read", "grep", "glob", "list", "todowrite")


class OpenCodeMeter(UsageMeter):
    """Ignores the usage at the end of a turn, which counts only the turn's last request."""

    def end_turn(self, report: Json) -> None:
        if self._reports:  # The user's settings say that this build counts properly.
            super().end_turn(report)


class OpenCode(Vendor):
    """OpenCode takes rules for its tools in a variable, and gives a session's totals only through `export`."""

    own_settings_paths = (".opencode", "opencode.json", "opencode.jsonc")
    user_settings: ClassVar = {
        "~/.config/opencode/": "",
        # It does not start unless this exists or it can write it.
        "~/.config/opencode/.gitignore": "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n",
    }
    takes_tool_lists = True
    meter_class = OpenCodeMeter

    def with_tool_lists(self, launch: Launch, options: AgentOptions) -> Launch:
        rules = _permission_rules(ToolLists.translate(options, _TOOL_NAMES))
        return attrs.evolve(launch, env={**launch.env, "OPENCODE_PERMISSION": dump(rules).decode()})

    @property
    def reports_tokens(self) -> bool:
        return True

    async def fetch_totals(self, processes: Processes, launch: Launch, session_id: str) -> Usage:
        if self.settings.tokens:
            return NO_USAGE
        # The user's command may have words before `acp`, as in `npx opencode-ai acp`.
        program_words = launch.argv.index("acp") if "acp" in launch.argv else 1
        command = [*launch.argv[:program_words], "export", session_id]
        # OpenCode cuts a long export short on a pipe, so it is given a file.
        with tempfile.TemporaryFile() as file, trio.move_on_after(self.settings.idle_timeout):
            async with open_background_nursery() as nursery:
                argv, env = await launch.confined(processes, nursery, command)  # It loads the project's plugins.
                async with processes.open(argv, cwd=launch.cwd, env=env, stdout=file, delegated=True) as child:
                    await child.wait()
            file.seek(0)
            return _totals_in_export(file.read())
        return NO_USAGE


def _permission_rules(lists: ToolLists) -> dict[str, str]:
    """Return OpenCode's rules, of which the last that matches decides.

    Each tool is named, so that the user's own `allow` for it is replaced.
    """
    rules = {"*": "ask" if lists.only is None else "deny", "external_directory": "ask", f"{STAGE_SERVER}_*": "allow"}
    translated = [name for names in _TOOL_NAMES.values() for name in names]
    for name in (*_HARMLESS_TOOLS, *translated):
        if name in lists.never or (lists.only is not None and name not in lists.only):
            rules[name] = "deny"
        elif name in _HARMLESS_TOOLS:
            rules[name] = "allow"
        else:
            rules[name] = "ask"
    return rules


def _totals_in_export(export: bytes) -> Usage:
    try:
        session = load(export)
    except (ValueError, RecursionError):
        return NO_USAGE
    match session:
        case {"info": {"tokens": dict(tokens), "cost": int() | float() as cost}}:
            inputs, outputs, thoughts = token_counts(tokens, ("input", "output", "reasoning"))
            cache_read, cache_write = token_counts(tokens.get("cache"), ("read", "write"))
            return Usage(inputs, outputs + thoughts, cache_read, cache_write, cost)
    return NO_USAGE
