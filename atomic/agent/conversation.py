"""A conversation: an append-only history whose entries form a tree, and the branch that is now active."""

from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from atomic.agent.branch import ConversationBranch
from atomic.agent.entries import (
    Compacted,
    Delegated,
    Entry,
    InputEntry,
    Interrupted,
    ModelChanged,
    Moved,
    ThinkingChanged,
    WrapUp,
    decode,
    encode,
    readable,
)
from atomic.agent.events import MessageAdded
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json


class Conversation:
    """The decoded entries of a history, with the state of its active branch. It does no I/O."""

    def __init__(self, history: Sequence[bytes] = ()) -> None:
        self.entries: list[Entry] = [decode(stored) for stored in history]
        """The entries of every branch. An entry's id is its position here."""
        self.branch = ConversationBranch(self.path())

    def entry(self, entry_id: int) -> Entry:
        """Return the entry with this id. Raises `InvalidInput` if there is none."""
        if type(entry_id) is not int or not 0 <= entry_id < len(self.entries):
            raise InvalidInput(f"The conversation has no entry {entry_id!r}.")
        return self.entries[entry_id]

    def typed_at(self, entry_id: int) -> str | None:
        """Return the text of a prompt or a message, which the user can edit and send again, or else `None`."""
        entry = self.entry(entry_id)
        if isinstance(entry, InputEntry) and entry.origin != "note":
            return entry.text
        return None

    def parent(self, entry_id: int) -> int | None:
        """Return the id of the entry that this one follows, or `None` if it begins a branch from nothing."""
        entry = self.entries[entry_id]
        if not isinstance(entry, Moved):
            return entry_id - 1 if entry_id > 0 else None
        if entry.to is not None and not 0 <= entry.to < entry_id:
            raise InvalidInput(f"Entry {entry_id} of the conversation follows {entry.to}, which is no earlier entry.")
        return entry.to

    def path(self, leaf: int | None = None) -> list[tuple[int, Entry]]:
        """Return the entries, with their ids, from the root to `leaf` or else to the newest."""
        path = []
        entry_id: int | None = len(self.entries) - 1 if leaf is None else leaf
        while entry_id is not None and entry_id >= 0:
            path.append((entry_id, self.entries[entry_id]))
            entry_id = self.parent(entry_id)
        path.reverse()
        return path

    def transcript(self) -> "list[TranscriptEntry]":
        """Return the active branch as people read it. Compaction hides nothing from it."""
        return [row for entry_id, entry in self.path() for row in transcript_rows(entry_id, entry)]

    def tree(self) -> "list[TreeEntry]":
        """Return what the user and the agent said, on every branch, oldest first."""
        active = {entry_id for entry_id, _ in self.path()}
        # For each entry, the nearest one at or above it that is in the tree.
        nearest_shown: dict[int | None, int | None] = {None: None}
        tree = []
        for entry_id, entry in enumerate(self.entries):
            parent_id = nearest_shown[self.parent(entry_id)]
            said = [row for row in transcript_rows(entry_id, entry) if row.role in ("user", "assistant")]
            if said:
                tree.append(TreeEntry(entry_id, parent_id, said[0].role, said[0].text, active=entry_id in active))
                nearest_shown[entry_id] = entry_id
            else:
                nearest_shown[entry_id] = parent_id
        return tree

    def branch_after(self, prompt_id: str) -> ConversationBranch:
        """Return the active branch as it stood when the work on this prompt ended."""
        path = self.path()
        prompt_entry_id = self.branch.inputs[prompt_id]
        for position, (entry_id, entry) in enumerate(path):
            if entry_id > prompt_entry_id and isinstance(entry, InputEntry) and entry.origin == "prompt":
                return ConversationBranch(path[:position])
        return self.branch

    def subagent_history(self, task_id: str) -> list[bytes]:
        """Return the stored entries of one subagent's conversation."""
        return [encode(entry.entry) for entry in self.entries if isinstance(entry, Delegated) and entry.task == task_id]

    def add(self, entry: Entry) -> bytes:
        """Append an entry in memory, and return the bytes to store."""
        stored = encode(entry)
        self.entries.append(entry)
        if isinstance(entry, Moved):
            self.branch = ConversationBranch(self.path())
        else:
            self.branch.add(len(self.entries) - 1, entry)
        return stored


@attrs.frozen
class TranscriptEntry:
    """One row of a transcript. A reply gives a row for each text, thought and tool call, all with its `entry_id`."""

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
    """Something that the user or the agent said, with its place in the tree of branches."""

    entry_id: int
    parent_id: int | None
    role: str
    text: str
    active: bool
    """Whether it is on the branch that the conversation goes on from."""


def announcement(entry: Entry) -> MessageAdded | None:
    """Return the event that shows an entry to watchers, or `None` if the entry is no message."""
    if isinstance(entry, InputEntry):
        return MessageAdded(entry.as_written(), entry.origin, entry.sender)
    if isinstance(entry, (AssistantMessage, ToolResult)):
        return MessageAdded(entry)
    return None


def transcript(history: Sequence[bytes]) -> list[TranscriptEntry]:
    """Return the active branch of a stored history as people read it."""
    return Conversation(history).transcript()


def transcript_rows(entry_id: int, entry: Entry) -> Iterator[TranscriptEntry]:
    """Yield the rows that an entry adds to a transcript. The agent's own bookkeeping adds none."""
    match entry:
        case InputEntry(text, origin=origin, sender=sender, images=images):
            role: Literal["note", "user"] = "note" if origin == "note" else "user"
            yield TranscriptEntry(entry_id, role, readable((Text(text), *images)), sender=sender)
            if entry.addendum:
                yield TranscriptEntry(entry_id, "note", entry.addendum)
        case AssistantMessage(content, model):
            for part in content:
                match part:
                    case Text(text) if text:
                        yield TranscriptEntry(entry_id, "assistant", text, model=model)
                    case Thinking(text) if text:
                        yield TranscriptEntry(entry_id, "thinking", text, model=model)
                    case ToolCall(call_id, name, arguments):
                        yield TranscriptEntry(
                            entry_id, "tool_call", arguments, tool_name=name, tool_call_id=call_id, model=model
                        )
        case ToolResult(call_id, name, parts, is_error, details):
            yield TranscriptEntry(
                entry_id,
                "tool_result",
                readable(parts),
                tool_name=name,
                tool_call_id=call_id,
                is_error=is_error,
                details=details,
            )
        case WrapUp(message):
            yield TranscriptEntry(entry_id, "wrap_up", message.text, model=message.model)
        case Interrupted(text, model):
            yield TranscriptEntry(entry_id, "assistant", text, model=model)
            yield TranscriptEntry(entry_id, "note", "Interrupted.")
        case ModelChanged(model):
            yield TranscriptEntry(entry_id, "note", f"The model is now {model}.")
        case ThinkingChanged(effort):
            yield TranscriptEntry(entry_id, "note", f"The thinking level is now {effort}.")
        case Compacted():
            yield TranscriptEntry(entry_id, "note", "Older lines were dropped from the model's context.")
