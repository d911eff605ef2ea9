"""Gemini CLI, and the agents that are built on it, which say so with `"dialect": "gemini"`."""

import re
from typing import ClassVar

from atomic.agent.external.usage import UsageMeter, token_counts
from atomic.agent.external.vendors.base import RETRY_UPDATE, AgentSettings, Vendor
from atomic.values.records import Json

DEFAULTS = AgentSettings(
    command=["gemini", "--acp"],
    keys=["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    state=["~/.gemini"],
    logins_if={"GOOGLE_GENAI_USE_VERTEXAI": ["~/.config/gcloud", "$GOOGLE_APPLICATION_CREDENTIALS"]},
    hosts=[f"{name}.googleapis.com" for name in ("generativelanguage", "cloudcode-pa", "aiplatform", "oauth2")],
    host_variables=["GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"],
    install="npm install -g @google/gemini-cli",
    login="gemini",
    mode="default",
    restriction="refusal",
    tokens="turn",
    totals_restart=True,
    model_flag="--model",
    dialect="gemini",
    trust="GEMINI_CLI_TRUST_WORKSPACE",
)


class GeminiMeter(UsageMeter):
    """Counts the size of each request as input until the turn ends, and then adds the thoughts to the turn's total."""

    _request_tokens = 0
    """The sum of the sizes of this turn's requests."""

    def begin_turn(self) -> None:
        super().begin_turn()
        self._request_tokens = 0

    def estimate_turn(self, tokens: int) -> None:
        super().estimate_turn(max(tokens, self._request_tokens))

    def on_usage_update(self, update: dict[str, Json]) -> None:
        """Read the update that follows each request, in which `used` is the size of that request."""
        super().on_usage_update(update)
        [used] = token_counts(update, ["used"])
        if used:
            self._request_tokens += used
            self.estimate_turn(0)

    def end_turn(self, report: Json) -> None:
        match report:
            case {"totalTokens": int(total), "thoughtTokens": int(thoughts)}:
                # Thoughts are paid for, but Gemini counts them in neither its output nor its total.
                report = report | {"totalTokens": total + thoughts}
        super().end_turn(report)


class Gemini(Vendor):
    """Gemini CLI describes its tool calls only in prose, and drops a cancelled turn from its session."""

    own_settings_paths = (".gemini",)
    user_settings: ClassVar = {
        "~/.gemini/settings.json": "{}\n",
        "~/.gemini/trustedFolders.json": "{}\n",
        "~/.gemini/GEMINI.md": "",
        **{f"~/.gemini/{name}/": "" for name in ("agents", "commands", "extensions", "policies", "skills")},
        "~/.gemini/.env": None,  # An empty one would keep Gemini from reading the user's ~/.env.
    }
    forgets_cancelled_turns = True
    meter_class = GeminiMeter

    def prompt_text(self, text: str) -> str:
        """Put a heading before a leading `/` or `$`, which Gemini takes for a command such as `/extensions install`."""
        if re.match(r"[\s\ufeff]*[/$]", text):
            return f"The task:\n{text}"
        return text

    def translate_update(self, update: dict[str, Json]) -> dict[str, Json]:
        match update:
            case {"sessionUpdate": "tool_call", "status": "pending"}:
                return {}  # Its request for permission follows, and says more.
            case {"sessionUpdate": "tool_call"}:
                return self.translate_call(update)
            case {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}:
                return {"sessionUpdate": RETRY_UPDATE}
        return update

    def translate_call(self, call: dict[str, Json]) -> dict[str, Json]:
        """Add the name and the arguments, which Gemini does not send.

        Both are in the title. That may be the model's own words, so it is never taken for the name of a tool.
        """
        title = str(call.get("title"))
        texts = [each["content"].get("text", "") for each in call.get("content", ()) if "content" in each]
        description = " ".join(texts)
        match call:
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}}:
                arguments = {"call": f"{title} {description}".strip()}
                return call | {"kind": "other", "name": f"mcp__{server}__{tool}", "rawInput": arguments}
            case {"kind": "execute"}:
                arguments = {"command": title}
                folder = re.match(r"\[in (.*?)\](?: [(\[]|$)", description, re.DOTALL)
                if folder:
                    arguments["cwd"] = folder[1]
                return call | {"rawInput": arguments}
        return call | {"name": call.get("kind", "other"), "rawInput": {"call": title}}
