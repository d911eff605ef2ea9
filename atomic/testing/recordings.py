"""Plays the file that `atomic record` prints, as a script for a test."""

import difflib
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from atomic.agent.entries import heading_for
from atomic.measuring.views import ANY_TEXT, RecordedPrompt, RunRecording
from atomic.models.protocol import Request
from atomic.testing.model import Failure, Reply, ScriptExhausted
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Text, ToolCall, UserMessage
from atomic.values.records import Json, dump, from_json
from atomic.values.secrets import MARK

_WILDCARD = re.compile(f"{re.escape(ANY_TEXT)}|{re.escape(MARK)}")
_CALL_ID = re.compile(r"recorded_(\d+)_(\d+)_\d+")
"""A played call has the positions of its prompt and its reply in its id, by which the next request is recognised."""
_NOT_PROMPTS = (heading_for("note", None), "[Message from ")


def recording(path: str | os.PathLike[str]) -> "Recording":
    """Return the replies in a file that `atomic record` printed, for `replies=` or a `ScriptedModel`.

    Raises `InvalidInput` if the file cannot be read, or is no recording.
    """
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read the recording {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The recording {path} is not JSON: {error}.") from None
    if not isinstance(data, dict) or not isinstance(data.get("atomicRecording"), int):
        raise InvalidInput(f"{path} is not what `atomic record` prints.")
    if data["atomicRecording"] > RunRecording.FORMAT:
        raise InvalidInput(f"A newer version of Atomic recorded {path}, so upgrade Atomic.")
    return Recording(from_json(data, RunRecording, str(path)), str(path))


class Recording:
    """A script that gives each prompt the replies that it got in a real run. `recording` makes it.

    A prompt that the run did not send raises `ScriptExhausted`, which shows how it differs from the nearest one. Equal
    prompts of one stage get their replies in turn.

    Attributes:
        inputs: The run's inputs.
        answers: What people answered, in the form that the harness takes.
        messages: What each `ctx.receive` got, likewise.
        problems: Each request so far that the recording had no reply for.
    """

    def __init__(self, recorded: RunRecording, path: str) -> None:
        self.inputs = recorded.inputs
        self.answers = recorded.answers
        self.messages = recorded.messages
        self.problems: list[str] = []
        self._prompts = recorded.prompts
        self._path = path
        self._times_played: Counter[int] = Counter()

    def __call__(self, request: Request) -> Reply | Failure:
        """Return the recorded reply to a request."""
        position, turn = self._place_of(request)
        prompt = self._prompts[position]
        if turn < len(prompt.replies):
            reply = prompt.replies[turn]
            calls = [
                ToolCall(f"recorded_{position}_{turn}_{number}", call.tool, _as_written(call.arguments))
                for number, call in enumerate(reply.calls)
            ]
            return Reply([reply.text, *calls] if reply.text else calls)
        if prompt.cut_off:
            return Reply(hang=True)
        if prompt.error is not None:
            return Failure(400, prompt.error)
        raise self._asked_on(request)

    def _place_of(self, request: Request) -> tuple[int, int]:
        """Return the position of the prompt that a request works on, and how many of its replies have been given."""
        for message in reversed(request.messages):
            if isinstance(message, UserMessage) and not message.text.startswith(_NOT_PROMPTS):
                written = next(part.text for part in message.content if isinstance(part, Text))
                return self._take_prompt(request.label, written, request.system_parts.role), 0
            if isinstance(message, AssistantMessage):
                played = _CALL_ID.fullmatch(message.tool_calls[0].id) if message.tool_calls else None
                if played:
                    return int(played[1]), int(played[2]) + 1
                break
        raise self._asked_on(request)

    def _take_prompt(self, stage: str, text: str, system: str) -> int:
        of_stage = {place: each for place, each in enumerate(self._prompts) if _matches([each.stage], stage)}
        same = [
            place for place, each in of_stage.items() if _matches(each.prompt, text) and _matches(each.system, system)
        ]
        if same:
            position = min(same, key=self._times_played.__getitem__)
            self._times_played[position] += 1
            return position
        if not of_stage:
            stages = ", ".join(dict.fromkeys(repr(each.stage) for each in self._prompts)) or "none"
            raise self._problem(f"Stage {stage!r} is not in the recording, whose stages are: {stages}.")
        nearest = max(of_stage.values(), key=lambda each: _likeness(each, text))
        if _matches(nearest.prompt, text):
            raise self._problem(f"The system prompt of stage {stage!r} has changed:\n{_diff(nearest.system, system)}")
        raise self._problem(f"The prompt of stage {stage!r} has changed:\n{_diff(nearest.prompt, text)}")

    def _asked_on(self, request: Request) -> ScriptExhausted:
        told = request.messages[-1].text
        return self._problem(f"Stage {request.label!r} did not accept its recorded answer. It was told: {told}")

    def _problem(self, text: str) -> ScriptExhausted:
        problem = f"{text}\nIf that is meant, edit {self._path}, or record a new run with `atomic record`."
        self.problems.append(problem)
        return ScriptExhausted(problem)


def _as_written(arguments: Json) -> str:
    return arguments if isinstance(arguments, str) else dump(arguments).decode()


def _matches(recorded: Sequence[str], text: str) -> bool:
    """Return whether a text has these lines, with anything in place of each wildcard."""
    first, *later = _WILDCARD.split("\n".join(recorded))
    if not later:
        return text == first
    if not text.startswith(first):
        return False
    position = len(first)
    for part in later[:-1]:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return text[position:].endswith(later[-1])


def _likeness(recorded: RecordedPrompt, text: str) -> tuple[bool, float]:
    words = difflib.SequenceMatcher(None, " ".join(recorded.prompt).split(), text.split())
    return _matches(recorded.prompt, text), words.quick_ratio()


def _diff(recorded: Sequence[str], text: str) -> str:
    """Return the lines that differ. One that a recorded line with wildcards matches counts as the same."""
    with_wildcards = [line for line in recorded if _WILDCARD.search(line) and not _WILDCARD.fullmatch(line)]
    lines = [next((each for each in with_wildcards if _matches([each], line)), line) for line in text.split("\n")]
    return "\n".join(difflib.unified_diff(recorded, lines, "recorded", "now", lineterm="", n=2))
