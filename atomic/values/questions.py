"""What a run or an agent asks a person, and which replies count as an answer."""

import json
import reprlib
from typing import Literal

import attrs
import msgspec

from atomic.values.errors import InvalidInput
from atomic.values.records import Json
from atomic.values.storable import check_expansion, check_outline

QuestionKind = Literal["confirm", "input", "select", "editor", "review", "questionnaire", "custom"]

APPROVALS = ("confirm", "review")
"""The kinds of question to which a yes lets something happen."""

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


@attrs.frozen
class Question:
    """A question for a person, from a gate or an agent."""

    kind: QuestionKind
    message: str
    choices: tuple[str, ...] | None = None
    """The answers that a `select` allows."""
    initial: str | None = None
    """The text with which the answer starts out."""
    details: Json = None
    """What a `questionnaire` or a `custom` question needs in order to be shown."""

    def accept(self, reply: object) -> Json:
        """Return the answer that a reply gives, or raise `InvalidInput` if it gives none. Only a real yes confirms."""
        match self.kind, reply:
            case "confirm" | "review", bool():
                return reply
            case "confirm" | "review", str(word) if word.strip().lower() in _YES_OR_NO:
                return _YES_OR_NO[word.strip().lower()]
            case "review", str(feedback) if feedback.strip():
                return feedback
            case "select", str() if reply in (self.choices or ()):
                return reply
            case "input" | "editor", str():
                return reply
            case "questionnaire", str(text):
                return _typed_answers(text)
            case "questionnaire" | "custom", _ if reply is not None:
                return _as_stored(reply)
        wanted = {
            "confirm": "yes or no",
            "review": "yes, no or what to change",
            "select": "one of " + ", ".join(map(repr, self.choices or ())),
        }
        raise InvalidInput(f"{self.message!r} takes {wanted.get(self.kind, 'text')}, not {reprlib.repr(reply)}.")


def typed_reply(kind: QuestionKind, text: str) -> Json:
    """Return the reply that a person means by a text, where only text can be given: in a command or in a form.

    A `custom` question takes any JSON, so for that a text which spells a value is that value.
    """
    return _as_json(text) if kind == "custom" else text


def _as_json(text: str) -> Json:
    """Return the value that a text spells, or else the text."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def _typed_answers(text: str) -> Json:
    """Return the answers to a questionnaire that a text spells as JSON, or else the text, which is one answer.

    A command line can give only text, so this is how it answers several questions, or declines.
    """
    match value := _as_json(text):
        case list() | {"answers": _} | {"cancelled": True}:
            return _as_stored(value)
    return text


def _as_stored(answer: Json) -> Json:
    """Return an answer as the journal will give it back, so that a run sees the same one before and after a resume.

    Raises `NotStorable` if it is past the limits, and `InvalidInput` if JSON cannot hold it.
    """
    check_expansion(answer)
    check_outline(answer)
    try:
        text = json.dumps(answer, ensure_ascii=False, allow_nan=False, default=msgspec.to_builtins)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"An answer must be JSON data. {error}.") from None
    return json.loads(text.encode(errors="replace"))
