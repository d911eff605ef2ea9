"""Converts the entries of a version 1 conversation.

Version 1 kept nine kinds of fact in entries of the type `note`. Each is now an entry type of its own. Every other entry
stays byte for byte as it was, because the results of prompts quote them by offset.
"""

from atomic.values.records import Json, dump, load


def convert_entry(body: bytes) -> bytes:
    """Return one entry of a conversation in today's format. An entry that is already in it is returned unchanged."""
    if b'"note"' not in body:  # This only saves parsing the many entries that cannot be notes.
        return body
    entry = load(body)
    converted = _convert(entry)
    if converted == entry:
        return body
    return dump(converted)


def _convert(entry: Json) -> Json:
    match entry:
        case {"type": "delegated", "entry": inner}:
            return entry | {"entry": _convert(inner)}
        case {"type": "note", "kind": "unanswered"}:
            return {"type": "attemptCharged"}
        case {"type": "note", "kind": "copied"}:
            return {"type": "copied"}
        case {"type": "note", "kind": "held", "data": key}:
            return {"type": "callHeld", "callKey": key}
        case {"type": "note", "kind": "released", "data": key}:
            return {"type": "callReleased", "callKey": key}
        case {"type": "note", "kind": "subagent", "data": task}:
            return {"type": "subagentStarted", "task": task}
        case {"type": "note", "kind": "session", "data": {"id": session_id, "owner": dict(owner)}}:
            return {"type": "externalSessionStarted", "sessionId": session_id, **owner}
        case {"type": "note", "kind": "spent", "data": {"usage": usage, "reported": cost}}:
            return {"type": "externalUsageCharged", "usage": usage, "reportedCost": cost}
        case {"type": "note", "kind": "asked", "data": {"key": str(key), "question": question, "prompt": prompt_id}}:
            _, digest, occurrence = key.split()
            return {
                "type": "permissionAsked",
                "digest": digest,
                "occurrence": int(occurrence),
                "question": question,
                "promptId": prompt_id,
            }
        case {"type": "note", "kind": "answered", "data": digest}:
            return {"type": "permissionAnswered", "digest": digest}
    return entry
