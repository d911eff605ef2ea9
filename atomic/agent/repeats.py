"""Notices a model that makes the same calls again and again, and gets the same results."""

import re
from typing import TypeAlias

import msgspec

from atomic.agent.calls import arguments_of
from atomic.agent.entries import InputEntry
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import ToolError
from atomic.values.errors import Blocked
from atomic.values.messages import Image, Text, ToolCall, ToolResult
from atomic.values.records import Json

WARN_AT = 3
"""The model is told once it has had the same result from the same call this many times."""
BLOCK_AFTER = 9
"""The work stops after this many turns in a row that brought nothing new, so at the tenth equal call."""
_REMEMBERED = 200
"""The number of different calls to remember, which is also the longest cycle that is noticed."""
_SLEEP = re.compile(r"\bsleep\s+[1-9]")
_LOG_NAME = re.compile(r"/[0-9a-f]+\.log\]$", re.MULTILINE)
"""Long output begins with the path of a file that holds all of it, which is new for each call."""

WARNING = (
    "You have made the same calls several times, and got the same results each time. Another try will change nothing. "
    "Take a different approach, or say what prevents the task. If you are waiting for something, use one call that "
    "waits until it has happened. If you keep repeating, your work will be stopped."
)
_STOPPED = "Your work was stopped because you kept repeating the same calls. Do not make them again: try another way."

_Outcome: TypeAlias = tuple[str, str, str, tuple[str | Image, ...]]
"""A tool's name, its arguments, what it was aimed at, and its result."""


class RepeatDetector(msgspec.Struct):
    """Watches one attempt at one prompt, so a resume starts the count afresh.

    A turn is a repeat when each of its calls has been made before with the same result. That covers one call made
    over and over, and a cycle of several. One new call or result shows progress, and starts the count again.
    """

    _agent_name: str
    _recorder: ConversationRecorder
    _known: dict[_Outcome, None] = msgspec.field(default_factory=dict)
    """The outcomes that have been seen, oldest first."""
    _times: dict[_Outcome, int] = msgspec.field(default_factory=dict)
    """How often each outcome has occurred since the last progress."""
    _repeated_turns: int = 0
    _warned: bool = False

    async def check(self, *, waited: bool = False) -> str | None:
        """Count the latest turn, whose calls must have their results, and return a warning for the model if one is due.

        `waited` says that the caller saw the turn's calls take a long time, which counts as waiting if they succeeded.
        Raises `Blocked` when the model has gone on repeating after its warning.
        """
        branch = self._recorder.branch
        pairs = list(zip(branch.reply.tool_calls, branch.results, strict=False)) if branch.reply else []
        outcomes: set[_Outcome] = set()
        for call, result in pairs:
            arguments = _arguments_if_valid(call)
            is_answer = call.name == structured.NAME  # Answers have their own limit.
            if is_answer or (not result.is_error and (waited or _is_waiting(arguments, result))):
                self._start_again()
                return None
            outcomes.add((call.name, _normal_arguments(call, arguments), _target(result), _content(result)))

        if not outcomes or not outcomes <= self._known.keys():
            self._start_again()
            self._remember(outcomes)
            return None

        self._repeated_turns += 1
        times = 0
        for outcome in outcomes:
            self._times[outcome] = self._times.get(outcome, 0) + 1
            times = max(times, self._times[outcome])

        if times > WARN_AT and self._warned and self._repeated_turns >= BLOCK_AFTER:
            blocked = self._blocked(*pairs[-1])
            await self._recorder.record(InputEntry(_STOPPED, origin="note"))
            raise blocked
        if times >= WARN_AT and not self._warned:
            self._warned = True
            return WARNING
        return None

    def _start_again(self) -> None:
        self._times.clear()
        self._repeated_turns = 0
        self._warned = False

    def _remember(self, outcomes: set[_Outcome]) -> None:
        for outcome in outcomes:
            self._known[outcome] = None
            self._times[outcome] = 1
        while len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]

    def _blocked(self, call: ToolCall, result: ToolResult) -> Blocked:
        return Blocked(
            "repeating",
            f"The agent of {self._agent_name!r} was stopped, because it kept making the same calls and getting "
            f"the same results.\nIts last call: {call.name} {call.arguments[:300]}\nThe result: {result.text[-300:]}\n"
            "Remove the cause or tell it what to do instead, and it can go on.",
        )


def _arguments_if_valid(call: ToolCall) -> dict[str, Json] | None:
    try:
        return arguments_of(call)
    except ToolError:
        return None


def _is_waiting(arguments: dict[str, Json] | None, result: ToolResult) -> bool:
    """Tell whether the tool says that it waited for work that is still running, or the command sleeps."""
    if isinstance(result.details, dict) and result.details.get("waiting"):
        return True
    if arguments is None or "command" not in arguments:
        return False
    return bool(_SLEEP.search(str(arguments["command"])))


def _content(result: ToolResult) -> tuple[str | Image, ...]:
    parts: list[str | Image] = []
    for part in result.content:
        if not isinstance(part, Text):
            parts.append(part)
        elif ".log]" in part.text:  # This is much quicker than the pattern's own search.
            parts.append(_LOG_NAME.sub("", part.text, count=1))
        else:
            parts.append(part.text)
    return tuple(parts)


def _target(result: ToolResult) -> str:
    """Return a call's title and paths. They are all that tells calls apart if an external agent sends no arguments."""
    if not isinstance(result.details, dict):
        return ""
    return f"{result.details.get('title')} {result.details.get('paths')}"


def _normal_arguments(call: ToolCall, arguments: dict[str, Json] | None) -> str:
    """Return the arguments in a form in which spacing and the order of keys make no difference."""
    if arguments is None:
        return call.arguments
    try:
        return msgspec.json.encode(arguments, order="sorted").decode()
    except RecursionError:
        return call.arguments
