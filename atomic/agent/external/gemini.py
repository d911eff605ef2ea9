"""Where Gemini CLI differs from the other agents in what it sends and takes."""

import re

from atomic.values.records import Json


def prompt(text: str) -> str:
    """It would take one that begins with either sign for a command of its own, such as `/extensions install`."""
    return f"The task:\n{text}" if re.match(r"[\s\ufeff]*[/$]", text) else text


def tool_call(call: dict[str, Json]) -> dict[str, Json]:
    """It sends no name or arguments. The title has those, and may be the model's own words, so it names no tool."""
    title = str(call.get("title"))
    rest = " ".join(each["content"].get("text", "") for each in call.get("content", ()) if "content" in each)
    match call:
        case {"_meta": {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}}:
            given = {"call": f"{title} {rest}".strip()}
            return call | {"kind": "other", "name": f"mcp__{server}__{tool}", "rawInput": given}
        case {"kind": "execute"}:
            folder = re.match(r"\[in (.*?)\](?: [(\[]|$)", rest, re.DOTALL)
            return call | {"rawInput": {"command": title} | ({"cwd": folder[1]} if folder else {})}
    return call | {"name": call.get("kind", "other"), "rawInput": {"call": title}}


def update(sent: dict[str, Json]) -> dict[str, Json]:
    match sent:
        case {"sessionUpdate": "tool_call", "status": "pending"}:  # Its request for permission follows, and says more.
            return {}
        case {"sessionUpdate": "tool_call"}:
            return tool_call(sent)
        case {"sessionUpdate": "usage_update", "used": int(used)}:  # One follows each request.
            return sent | {"requestTokens": used}
        case {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}:
            return {"sessionUpdate": "retry"}
    return sent


def usage(report: Json) -> Json:
    """Thoughts are paid for, and are in neither its output nor its total."""
    match report:
        case {"totalTokens": int(total), "thoughtTokens": int(thoughts)}:
            return report | {"totalTokens": total + thoughts}
    return report
