"""What a run or an agent asks a person, and which replies count as an answer."""

import reprlib
from typing import Literal

import attrs

from atomic.values.errors import InvalidInput
from atomic.values.records import Json
from atomic.values.storable import check_expansion

QuestionKind = Literal["confirm", "input", "select", "editor", "questionnaire", "custom"]

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


@attrs.frozen
class Question:
    kind: QuestionKind
    message: str
    choices: tuple[str, ...] | None = None
    initial: str | None = None
    details: Json = None

    def accept(self, reply: object) -> Json:
        """The answer that `reply` gives. Raises `InvalidInput` if it gives none: only a real yes confirms."""
        match self.kind, reply:
            case "confirm", bool():
                return reply
            case "confirm", str(word) if word.strip().lower() in _YES_OR_NO:
                return _YES_OR_NO[word.strip().lower()]
            case "select", str() if reply in (self.choices or ()):
                return reply
            case "input" | "editor", str():
                return reply
            case "questionnaire" | "custom", _ if reply is not None:
                check_expansion(reply)
                return reply
        wanted = {"confirm": "yes or no", "select": "one of " + ", ".join(map(repr, self.choices or ()))}
        raise InvalidInput(f"{self.message!r} takes {wanted.get(self.kind, 'text')}, not {reprlib.repr(reply)}.")
