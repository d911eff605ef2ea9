"""The form for each kind of question, and the answer that a posted one gives."""

import attrs

from atomic.control.views import PendingInput
from atomic.pages.masking import masked
from atomic.pages.text import shown
from atomic.values.errors import InvalidInput
from atomic.values.questions import Question, typed_reply
from atomic.values.records import Json
from atomic.web.visits import Fields


@attrs.frozen
class Option:
    """One thing that can be chosen."""

    label: str
    value: str
    """What the form posts for it: its label, unless a page would mask or alter that."""
    description: str = ""


@attrs.frozen
class Item:
    """One question of a questionnaire."""

    field: str
    question: str
    options: list[Option]
    takes_several: bool


class AnswerForm:
    """The controls for one question."""

    def __init__(self, question: PendingInput) -> None:
        self._question = question
        self.initial = (question.initial or "") if question.kind in ("input", "editor") else ""
        self.holds_secret = masked(self.initial) != self.initial
        """Whether the text to edit cannot be shown. A masked one would come back as the answer, without its secret."""
        self.choices = [self._option(index, label) for index, label in enumerate(question.choices or ())]
        self.items = []
        if question.kind == "questionnaire":
            self.items = [self._item(index, item) for index, item in enumerate(question.details["questions"])]

    def _option(self, index: int, label: str, description: str = "") -> Option:
        value = label if shown(label) == label else f"{self._question.prompt_id}/{index}"
        return Option(label, value, description)

    def _item(self, index: int, item: Json) -> Item:
        options = [
            self._option(position, option["label"], option.get("description", ""))
            for position, option in enumerate(item["options"])
        ]
        return Item(f"answer-{index}", item["question"], options, bool(item.get("multiSelect")))

    def answer(self, fields: Fields) -> Json:
        """Return the answer in a posted form. Raises `InvalidInput` if it has none, or two that disagree."""
        kind = self._question.kind
        if kind == "review" and (feedback := fields.get("feedback", [""])[0].strip()):
            return _as_feedback(feedback, fields)
        if kind == "questionnaire" and "answer" not in fields:
            return [_answer_to(item, fields) for item in self.items]
        if len(fields.get("answer", ())) != 1:
            raise InvalidInput("Say what to change, or approve or reject." if kind == "review" else "Give one answer.")
        [text] = fields["answer"]
        if kind == "select":
            return next((option.label for option in self.choices if option.value == text), text)
        if kind in ("custom", "questionnaire"):
            if not text.strip():
                raise InvalidInput("The answer is empty.")
            return typed_reply(kind, text)
        return text.replace("\n", "\r\n") if "\r\n" in self.initial else text


def _as_feedback(feedback: str, fields: Fields) -> str:
    if fields.get("answer") == ["yes"]:
        raise InvalidInput("An approval carries no feedback. Request changes, or empty the box and approve.")
    if Question("review", "").accept(feedback) is True:
        raise InvalidInput(f"{feedback!r} would approve the changes. To do that, empty the box and approve.")
    return feedback


def _answer_to(item: Item, fields: Fields) -> Json:
    chosen = [option.label for option in item.options if option.value in fields.get(item.field, ())]
    if own_words := fields.get(f"{item.field}-own", [""])[0].strip():
        return f"{', '.join(chosen)}: {own_words}" if chosen else own_words
    if not chosen:
        raise InvalidInput(f"This still needs an answer: {item.question}")
    return chosen if item.takes_several else chosen[0]
