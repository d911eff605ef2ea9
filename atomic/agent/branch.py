"""Folds one path through a conversation's tree into what the agent needs for its next step."""

from collections import Counter
from collections.abc import Iterable

import attrs

from atomic.agent import excerpt
from atomic.agent.entries import (
    Briefing,
    CallHeld,
    CallReleased,
    Compacted,
    Entry,
    InputEntry,
    Interrupted,
    ModelChanged,
    PermissionAnswered,
    PermissionAsked,
    Prefix,
    Routed,
    SubagentStarted,
    SubagentTask,
    ThinkingChanged,
)
from atomic.models.protocol import Effort, RouterChoice
from atomic.values.messages import AssistantMessage, Message, ToolCall, ToolResult
from atomic.values.records import Json, to_json


class ConversationBranch:
    """The state that a path of entries leads to. Adding an entry costs the same however long the path is."""

    def __init__(self, entries: Iterable[tuple[int, Entry]] = ()) -> None:
        self.messages: list[Message] = []
        """What the model is sent. After a compaction, the first message is the excerpt."""
        self.excerpt: list[excerpt.ExcerptLine] = []
        self.estimate = 0.0
        """The tokens in `messages`, judged by their size."""
        self._tokens_beyond_estimate = 0.0

        self.inputs: dict[str, int] = {}
        """The entry id of each prompt and message, by the prompt's or message's own id."""
        self.prompt: InputEntry | None = None
        """The latest prompt."""
        self.has_replied = False
        """Whether the model has said anything since the latest prompt."""
        self.diverted = False
        """Whether a message has come since the model was last given its task, so that a reply may be only to that."""
        self.diverted_by_others = False
        """Whether any such message was from someone other than the user."""
        self.called: set[str] = set()
        """The tools that have succeeded since the latest prompt."""

        self.reply: AssistantMessage | None = None
        """The model's last message, unless an input has followed it."""
        self.reply_id = -1
        self._interrupted: Interrupted | None = None
        """It joins `messages` with the next input, because a request must not end with the model's own words."""
        self.results: list[ToolResult] = []
        """The results of `reply`'s tool calls. Once all are in, they are in the order of the calls."""
        self.open_calls: list[ToolCall] = []
        """The calls of `reply` that have no result yet."""
        self.held_calls: set[str] = set()
        """The keys of the calls that wait for a hook's dialog, and so have not begun."""

        self.briefing = ""
        self.instruction_files: set[str] = set()
        """The paths of the subfolders' instructions that the model has been given since the last compaction."""
        self.prefix: Prefix | None = None
        self.model: ModelChanged | None = None
        self.effort: Effort | None = None
        self.selection: RouterChoice | None = None
        """The router's ranking, for `model="auto"`."""
        self.background_tasks: list[SubagentTask] = []
        """Every subagent that was started in the background, whether or not it has reported."""
        self.last_permission: PermissionAsked | None = None
        self.permission_answers: Counter[str] = Counter()
        """How many requests for permission have been answered, by their digest."""

        for entry_id, entry in entries:
            self.add(entry_id, entry)

    @property
    def tokens(self) -> int:
        """The size of the next request: the estimate, raised to what the provider last counted."""
        return round(self.estimate + self._tokens_beyond_estimate)

    @property
    def whole_messages(self) -> list[Message]:
        """The messages that no compaction has touched."""
        if self.excerpt:
            return self.messages[1:]
        return list(self.messages)

    @property
    def routing(self) -> Json:
        """The router's ranking as JSON data, as a step's details show it."""
        return to_json(self.selection, compact=True)

    def lines(self, count: int) -> list[excerpt.ExcerptLine]:
        """Return the lines of the excerpt, followed by those of the oldest `count` whole messages."""
        lines = list(self.excerpt)
        for message in self.whole_messages[:count]:
            lines.extend(excerpt.lines_of(message))
        return lines

    def call_key(self, call_id: str) -> str:
        """Return a unique name for a call of the latest reply. Some servers use the same ids in every turn."""
        return f"{self.reply_id}:{call_id}"

    def add(self, entry_id: int, entry: Entry) -> None:
        """Apply the next entry of the path."""
        match entry:
            case AssistantMessage():
                self._add_reply(entry_id, entry)
            case ToolResult():
                self._add_result(entry)
            case InputEntry():
                self._add_input(entry_id, entry)
            case Interrupted():
                self._interrupted = entry
            case Compacted():
                self._compact(entry)
            case Briefing(text):
                self.briefing = text
            case ModelChanged():
                self.model = entry
                self.effort = None
                self.selection = None
            case ThinkingChanged(effort):
                self.effort = effort
            case Routed(selection):
                self.selection = selection
            case CallHeld(key):
                self.held_calls.add(key)
            case CallReleased(key):
                self.held_calls.discard(key)
            case SubagentStarted(task):
                self.background_tasks.append(task)
            case PermissionAsked():
                self.last_permission = entry
            case PermissionAnswered(digest):
                self.permission_answers[digest] += 1

    def _append(self, message: Message) -> None:
        self.messages.append(message)
        self.estimate += excerpt.message_tokens(message)

    def _add_reply(self, entry_id: int, reply: AssistantMessage) -> None:
        self._append(reply)
        self._interrupted = None
        self.reply = reply
        self.reply_id = entry_id
        self.results = []
        self.open_calls = reply.tool_calls
        self.has_replied = True
        usage = reply.usage
        counted = usage.input + usage.output + usage.cache_read + usage.cache_write
        self._tokens_beyond_estimate = max(0, counted - self.estimate)

    def _add_result(self, result: ToolResult) -> None:
        self._append(result)
        self.results.append(result)
        if not result.is_error:
            self.called.add(result.name)
        for call in self.open_calls:
            if call.id == result.call_id:
                self.open_calls.remove(call)
                break
        if self.reply and len(self.results) > 1 and not self.open_calls:
            # Results are stored as they finish, but the model is sent them in the order of its calls.
            order = {call.id: position for position, call in enumerate(self.reply.tool_calls)}
            self.results.sort(key=lambda each: order.get(each.call_id, len(order)))
            self.messages[-len(self.results) :] = self.results

    def _add_input(self, entry_id: int, entry: InputEntry) -> None:
        if self._interrupted:
            self._append(self._interrupted.message())
            self._interrupted = None
        self._append(entry.message())
        self.reply = None
        self.results = []
        self.instruction_files.update(entry.instruction_files)
        if entry.id is not None:
            self.inputs[entry.id] = entry_id
        if entry.origin == "prompt":
            self.prompt = entry
            self.prefix = entry.prefix
            self.called = set()
            self.has_replied = False
            self.diverted = False
            self.diverted_by_others = False
        elif entry.origin == "message":
            self.diverted = True
            if entry.sender:
                self.diverted_by_others = True
        elif entry.returns_to_task:
            self.diverted = False
            self.diverted_by_others = False
        if self.prefix and self.prefix.unlisted:
            unnamed = tuple(name for name in self.prefix.unlisted if name not in entry.text.lower())
            self.prefix = attrs.evolve(self.prefix, unlisted=unnamed)

    def _compact(self, entry: Compacted) -> None:
        if self.prefix:
            # A note about a change of folder may be dropped. The cache is lost in any case, so state the real folder.
            self.prefix = attrs.evolve(self.prefix, folder=self.prefix.actual_folder, moved_to=None)
        self.instruction_files = set()
        messages = self.whole_messages[entry.messages :]
        self.excerpt = excerpt.keep(self.lines(entry.messages), entry.kept)
        if self.excerpt:
            messages.insert(0, excerpt.as_message(self.excerpt))
        self.messages = messages
        self.estimate = sum(map(excerpt.message_tokens, messages))
        self._tokens_beyond_estimate = 0
