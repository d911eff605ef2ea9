"""The `ask_user_question` tool, and the readiness gate that ends a stage which has used it."""

import itertools
import reprlib
from collections.abc import Sequence
from typing import Literal

import attrs
import msgspec
import trio

from atomic.agent.concurrency import together
from atomic.agent.conversation import Conversation
from atomic.agent.message_queue import MessageQueue
from atomic.agent.protocol import AskPerson, Incoming
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.values.errors import InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json, to_json

NAME = "ask_user_question"
READY = "Yes, move on"
NOT_READY = "Not yet"
CHAT = "Chat about this"
_MOST_QUESTIONS = 4


# An `Item` is one question. These two have no docstrings, which would be sent to the model in the tool's schema.
@attrs.frozen
class Option:
    label: str
    description: str = ""


@attrs.frozen
class Item:
    question: str
    options: list[Option] = attrs.Factory(list)
    header: str = ""
    multiSelect: bool = False  # As the model writes it.


@attrs.frozen
class GivenAnswer:
    """A person's answer to one question: one of its options, several of them, or text of their own."""

    question_index: int
    kind: Literal["option", "multi", "custom"]
    answer: str | tuple[str, ...]


_READINESS = Item("Are you ready to move on to the next stage?", [Option(READY), Option(NOT_READY), Option(CHAT)])


def read_replies(items: Sequence[Item], given: Json) -> list[GivenAnswer] | None:
    """Return a reply for each question, or `None` if the person declined to answer.

    Raises `InvalidInput` if what they gave does not fit the questions.
    """
    answers = given
    if isinstance(given, dict):
        if given.get("cancelled") is True:
            return None
        answers = given.get("answers")
    is_list_of_one = isinstance(answers, list) and len(answers) == 1
    if len(items) == 1 and not is_list_of_one:
        answers = [answers]
    if not isinstance(answers, list) or len(answers) != len(items):
        raise InvalidInput(f"Give a list of {len(items)} answers, one for each question.")
    by_index = {}
    for position, answer in enumerate(answers):
        index = position
        if isinstance(answer, dict):
            index = answer.get("questionIndex", position)
            answer = answer.get("selected") or answer.get("answer")
        if type(index) is not int or not 0 <= index < len(items) or index in by_index:
            raise InvalidInput(f"Answer each question once: questionIndex {index!r} is out of place.")
        by_index[index] = answer
    return [_read_reply(index, item, by_index[index]) for index, item in enumerate(items)]


def _read_reply(index: int, item: Item, given: Json) -> GivenAnswer:
    labels = {option.label.strip().casefold(): option.label for option in item.options}
    # In a list of answers that a person typed as JSON, one may be a boolean or a number.
    if isinstance(given, bool):
        given = "yes" if given else "no"
    elif isinstance(given, int | float):
        given = str(given)
    if isinstance(given, str) and given.strip():
        if label := labels.get(given.strip().casefold()):
            return GivenAnswer(index, "option", label)
        return GivenAnswer(index, "custom", given)
    if isinstance(given, list) and given:
        chosen = tuple(labels.get(str(each).strip().casefold(), "") for each in given)
        if all(chosen) and item.multiSelect:
            return GivenAnswer(index, "multi", chosen)
        if all(chosen) and len(chosen) == 1:
            return GivenAnswer(index, "option", chosen[0])
    wanted = "a list of its options" if item.multiSelect else "one of its options"
    raise InvalidInput(f"{item.question!r} takes {wanted}, or text, not {reprlib.repr(given)}.")


async def _ask(ask_person: AskPerson, key: str, items: Sequence[Item], kind: str) -> list[GivenAnswer] | None:
    """Return the person's replies, or `None` if they decline. Ask again, saying why, until the answer fits."""
    message = "\n".join(item.question for item in items)
    choices = tuple(option.label for option in items[0].options) if len(items) == 1 else ()
    details = {"kind": kind, "questions": to_json(list(items))}
    problem = ""
    attempts = itertools.count()
    while True:
        question = Question("questionnaire", problem + message, choices or None, details=details)
        given = await ask_person(f"{key}:{next(attempts)}", question)
        try:
            return read_replies(items, given)
        except InvalidInput as error:
            problem = f"{error}\n"
            await trio.lowlevel.checkpoint()


class _Asker(msgspec.Struct, frozen=True):
    ask_person: AskPerson
    conversation: Conversation

    async def ask_user_question(self, questions: list[Item], call: Call) -> Output:
        """Ask up to 4 questions, only on decisions that are the user's. Give each 2 to 4 options, the best first, and
        no "other".
        """
        if not 1 <= len(questions) <= _MOST_QUESTIONS or not all(item.question.strip() for item in questions):
            raise ToolError(f"Ask between 1 and {_MOST_QUESTIONS} questions, none of them empty.")
        key = f"ask:{self.conversation.branch.call_key(call.id)}"
        replies = await _ask(self.ask_person, key, questions, NAME)
        details = {"answers": to_json(replies or []), "cancelled": replies is None}
        if replies is None:
            return Output.of("The user declined to answer. That approves nothing.", details=details)
        rows = []
        for item, reply in zip(questions, replies, strict=True):
            text = reply.answer if isinstance(reply.answer, str) else ", ".join(reply.answer)
            rows.append(f"Question: {item.question}\nAnswer: {text}")
        return Output.of("\n\n".join(rows), details=details)


def ask_tool(ask_person: AskPerson, conversation: Conversation) -> Tool:
    """Return the `ask_user_question` tool of the agent that has this conversation."""
    return function_tool(_Asker(ask_person, conversation).ask_user_question)


async def readiness_gate(ask_person: AskPerson, queue: MessageQueue, reply_id: int) -> None:
    """Ask whether the stage may end. Return when the person says so, or when a message is queued for the agent.

    Any other answer is queued as a message.
    """
    key = f"ready:{reply_id}"
    with trio.CancelScope() as scope:

        async def until_message() -> None:
            while not queue:
                await queue.changed.wait()
            scope.cancel()

        async def until_answer() -> None:
            try:
                if text := await _next_message(ask_person, key):
                    queue.deliver(Incoming(key, text))
            finally:
                scope.cancel()

        await together((until_message, until_answer))


async def _next_message(ask_person: AskPerson, key: str) -> str | None:
    """Return what the person wants to tell the agent before the stage ends, or `None` if they are ready."""
    attempts = itertools.count()
    while True:
        attempt = f"{key}:{next(attempts)}"
        replies = await _ask(ask_person, attempt, [_READINESS], "readiness_gate")
        text = str(replies[0].answer) if replies else NOT_READY
        if text == READY or text.strip().lower() in ("yes", "y", "true", "ready"):
            return None
        if text == CHAT:
            return "The user would like to chat more about this."
        if text != NOT_READY and text.strip().lower() not in ("no", "n", "false"):
            return text
        question = Question("input", "What should the agent do before this stage ends?")
        answer = await ask_person(f"{attempt}:next", question)
        text = str(question.accept(answer)).strip()
        if text:
            return text
