"""One path through a conversation's tree, folded into what the next request needs."""

from collections.abc import Iterable

from atomic.agent import excerpt
from atomic.agent.entries import Briefing, Compacted, Entry, Input, ModelChanged, Note, Routed, ThinkingChanged
from atomic.models.protocol import Effort
from atomic.values.messages import AssistantMessage, Message, ToolCall, ToolResult
from atomic.values.records import Json


class Branch:
    """Adding an entry costs the same however long the branch is."""

    def __init__(self, entries: Iterable[tuple[int, Entry]] = ()) -> None:
        self.messages: list[Message] = []
        """What the model is sent. After a compaction, the first is the excerpt."""
        self.excerpt: list[excerpt.Line] = []
        self.estimate = 0.0
        """The tokens in `messages`, judged by their size."""
        self._unestimated = 0.0
        self.inputs: dict[str, int] = {}
        """The entry of each prompt and message, by its id."""
        self.prompt: Input | None = None
        self.has_replied = False
        """Whether the model has said anything since the latest prompt."""
        self.diverted = False
        """Whether a message has come since the model was last given its task, so that a reply may be only to that."""
        self.called: set[str] = set()
        """The tools that have succeeded since the latest prompt."""
        self.reply: AssistantMessage | None = None
        """The model's last message, unless an input has followed it."""
        self.reply_id = -1
        self.results: list[ToolResult] = []
        """Those of `reply`, in the order of its calls."""
        self.open_calls: list[ToolCall] = []
        self.briefing = ""
        self.model: ModelChanged | None = None
        self.effort: Effort | None = None
        self.routing: Json = None
        self.notes: dict[str, list[Json]] = {}
        for entry_id, entry in entries:
            self.add(entry_id, entry)

    @property
    def tokens(self) -> int:
        """The size of the next request: the estimate, raised by what the provider last counted."""
        return round(self.estimate + self._unestimated)

    @property
    def whole(self) -> list[Message]:
        """The messages that no compaction has touched."""
        return self.messages[bool(self.excerpt) :]

    def lines(self, count: int) -> list[excerpt.Line]:
        """The excerpt, then the lines of the oldest `count` whole messages."""
        return [*self.excerpt, *(line for message in self.whole[:count] for line in excerpt.lines_of(message))]

    def add(self, entry_id: int, entry: Entry) -> None:
        match entry:
            case AssistantMessage(usage=usage):
                self._append(entry)
                self.reply, self.reply_id, self.results, self.open_calls = entry, entry_id, [], entry.tool_calls
                self.has_replied = True
                counted = usage.input + usage.output + usage.cache_read + usage.cache_write
                self._unestimated = max(0, counted - self.estimate)
            case ToolResult():
                self._add_result(entry)
            case Input():
                self._append(entry.message())
                self.reply, self.results = None, []
                if entry.id is not None:
                    self.inputs[entry.id] = entry_id
                if entry.origin == "prompt":
                    self.prompt, self.called = entry, set()
                    self.has_replied = self.diverted = False
                elif entry.origin == "message":
                    self.diverted = True
                elif entry.returns_to_task:
                    self.diverted = False
            case Compacted(count, kept):
                self.excerpt, rest = excerpt.keep(self.lines(count), kept), self.whole[count:]
                self.messages = [excerpt.as_message(self.excerpt), *rest] if self.excerpt else rest
                self.estimate, self._unestimated = sum(map(excerpt.message_tokens, self.messages)), 0
            case Briefing(text):
                self.briefing = text
            case ModelChanged():
                self.model, self.effort, self.routing = entry, None, None
            case ThinkingChanged(effort):
                self.effort = effort
            case Routed(selection):
                self.routing = selection
            case Note(kind, data):
                self.notes.setdefault(kind, []).append(data)

    def _append(self, message: Message) -> None:
        self.messages.append(message)
        self.estimate += excerpt.message_tokens(message)

    def _add_result(self, result: ToolResult) -> None:
        self._append(result)
        self.results.append(result)
        if not result.is_error:
            self.called.add(result.name)
        if call := next((call for call in self.open_calls if call.id == result.call_id), None):
            self.open_calls.remove(call)
        if self.reply and len(self.results) > 1 and not self.open_calls:  # They are stored as they finish.
            order = {call.id: position for position, call in enumerate(self.reply.tool_calls)}
            self.results.sort(key=lambda each: order.get(each.call_id, len(order)))
            self.messages[-len(self.results) :] = self.results
