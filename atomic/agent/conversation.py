"""A conversation: an append-only history whose entries form a tree, and the branch that is now active."""

from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from atomic.agent.branch import ConversationBranch
from atomic.agent.entries import (
    Compacted,
    Delegated,
    Entry,
    Input,
    ModelChanged,
    Moved,
    ThinkingChanged,
    WrapUp,
    decode,
    encode,
)
from atomic.agent.events import MessageAdded
from atomic.agent.protocol import Host
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Image, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json


class Conversation:
    def __init__(self, history: Sequence[bytes] = ()) -> None:
        self.entries: list[Entry] = [decode(stored) for stored in history]
        """Those of every branch. An entry's id is its position here."""
        self.branch = ConversationBranch(self.path())

    def entry(self, entry_id: int) -> Entry:
        if type(entry_id) is not int or not 0 <= entry_id < len(self.entries):
            raise InvalidInput(f"The conversation has no entry {entry_id!r}.")
        return self.entries[entry_id]

    def typed_at(self, entry_id: int) -> str | None:
        """The text of a prompt or a message, which the user can edit and send again."""
        entry = self.entry(entry_id)
        return entry.text if isinstance(entry, Input) and entry.origin != "note" else None

    def parent(self, entry_id: int) -> int | None:
        entry = self.entries[entry_id]
        if not isinstance(entry, Moved):
            return entry_id - 1 if entry_id else None
        if entry.to is not None and not 0 <= entry.to < entry_id:
            raise InvalidInput(f"Entry {entry_id} of the conversation follows {entry.to}, which is no earlier entry.")
        return entry.to

    def path(self, leaf: int | None = None) -> list[tuple[int, Entry]]:
        """The entries, with their ids, from the root to `leaf` or else to the newest."""
        path = []
        entry_id: int | None = len(self.entries) - 1 if leaf is None else leaf
        while entry_id is not None and entry_id >= 0:
            path.append((entry_id, self.entries[entry_id]))
            entry_id = self.parent(entry_id)
        return path[::-1]

    def transcript(self) -> "list[TranscriptEntry]":
        """The active branch, for people. Compaction hides nothing from it."""
        return [row for entry_id, entry in self.path() for row in transcript_rows(entry_id, entry)]

    def tree(self) -> "list[TreeEntry]":
        """What the user and the agent said, on every branch, oldest first."""
        active = {entry_id for entry_id, _ in self.path()}
        nearest: dict[int | None, int | None] = {None: None}
        tree = []
        for entry_id, entry in enumerate(self.entries):
            nearest[entry_id] = above = nearest[self.parent(entry_id)]
            said = next((row for row in transcript_rows(entry_id, entry) if row.role in ("user", "assistant")), None)
            if said:
                tree.append(TreeEntry(entry_id, above, said.role, said.text, entry_id in active))
                nearest[entry_id] = entry_id
        return tree

    def exchange(self, prompt_id: str) -> ConversationBranch:
        """The active branch as it stood when this prompt was last worked on."""
        path = self.path()
        for position, (entry_id, entry) in enumerate(path):
            if entry_id > self.branch.inputs[prompt_id] and isinstance(entry, Input) and entry.origin == "prompt":
                return ConversationBranch(path[:position])
        return self.branch

    def delegated(self, task: str) -> list[bytes]:
        """The history of a subagent's task."""
        return [encode(entry.entry) for entry in self.entries if isinstance(entry, Delegated) and entry.task == task]

    def add(self, entry: Entry) -> bytes:
        """Appends an entry, and returns the bytes to store."""
        stored = encode(entry)
        self.entries.append(entry)
        if isinstance(entry, Moved):
            self.branch = ConversationBranch(self.path())
        else:
            self.branch.add(len(self.entries) - 1, entry)
        return stored

    async def record(self, host: Host, entry: Entry) -> None:
        """Appends an entry, stores it with its cost, and shows its message. Cancelling does not withdraw it."""
        stored = self.add(entry)
        paid = entry.message if isinstance(entry, WrapUp) else entry
        try:
            if isinstance(paid, AssistantMessage):
                await host.record(stored, usage=paid.usage, model=paid.model)
            else:
                await host.record(stored)
        finally:
            if event := announcement(entry):
                host.show(event)


@attrs.frozen
class TranscriptEntry:
    entry_id: int
    role: Literal["user", "assistant", "thinking", "tool_call", "tool_result", "note", "wrap_up"]
    text: str
    """For a tool call, its arguments as JSON text."""
    tool_name: str | None = None
    tool_call_id: str | None = None
    is_error: bool = False
    sender: str | None = None
    model: str | None = None
    details: Json = None


@attrs.frozen
class TreeEntry:
    entry_id: int
    parent_id: int | None
    role: str
    text: str
    active: bool
    """Whether it is on the branch that the conversation goes on from."""


def announcement(entry: Entry) -> MessageAdded | None:
    if isinstance(entry, Input | AssistantMessage | ToolResult):
        return MessageAdded(entry.message() if isinstance(entry, Input) else entry)
    return None


def transcript(history: Sequence[bytes]) -> list[TranscriptEntry]:
    return Conversation(history).transcript()


def transcript_rows(entry_id: int, entry: Entry) -> Iterator[TranscriptEntry]:
    match entry:
        case Input(text, origin=origin, sender=sender, images=images):
            role: Literal["note", "user"] = "note" if origin == "note" else "user"
            yield TranscriptEntry(entry_id, role, _readable((Text(text), *images)), sender=sender)
        case AssistantMessage(content, model):
            for part in content:
                match part:
                    case Text(text) if text:
                        yield TranscriptEntry(entry_id, "assistant", text, model=model)
                    case Thinking(text) if text:
                        yield TranscriptEntry(entry_id, "thinking", text, model=model)
                    case ToolCall(call_id, name, arguments):
                        yield TranscriptEntry(entry_id, "tool_call", arguments, name, call_id, model=model)
        case ToolResult(call_id, name, parts, is_error, details):
            yield TranscriptEntry(entry_id, "tool_result", _readable(parts), name, call_id, is_error, details=details)
        case WrapUp(message):
            yield TranscriptEntry(entry_id, "wrap_up", message.text, model=message.model)
        case ModelChanged(model):
            yield TranscriptEntry(entry_id, "note", f"The model is now {model}.")
        case ThinkingChanged(effort):
            yield TranscriptEntry(entry_id, "note", f"The thinking level is now {effort}.")
        case Compacted():
            yield TranscriptEntry(entry_id, "note", "Older lines were dropped from the model's context.")


def _readable(parts: Sequence[Text | Image]) -> str:
    return "\n".join(part.text if isinstance(part, Text) else f"[{part.mime_type}]" for part in parts)
