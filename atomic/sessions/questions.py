"""The questions that a session's agent, extensions and tools put to the person."""

import uuid
from collections.abc import Callable

import attrs
import trio

from atomic.control.presenter import HumanInput, dialog_of, reply_of
from atomic.control.views import PendingInput
from atomic.sessions.events import QuestionAsked, QuestionClosed, Subscribers
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json


class HumanInputUnavailable(AtomicError):
    """Nobody answered, which approves nothing."""

    code = "HUMAN_INPUT_UNAVAILABLE"


@attrs.define
class _OpenQuestion:
    question: Question
    request: PendingInput
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    answer: Json = None


class Questions:
    """A session's open questions. Each is answered by the adapter or through `answer`, whichever comes first."""

    def __init__(
        self, session_id: str, subscribers: Subscribers, current_adapter: Callable[[], HumanInput | None]
    ) -> None:
        self._session_id = session_id
        self._subscribers = subscribers
        self._current_adapter = current_adapter
        self._open: dict[str, _OpenQuestion] = {}

    @property
    def pending(self) -> list[PendingInput]:
        """The questions that are open, oldest first."""
        return [each.request for each in self._open.values()]

    async def ask(self, question: Question) -> Json:
        """Ask the person, and return the answer. Raises `HumanInputUnavailable` if there is none."""
        prompt_id = str(uuid.uuid4())
        fields = attrs.asdict(question, recurse=False)
        request = PendingInput(prompt_id=prompt_id, name="chat", run_id=self._session_id, **fields)
        human = self._current_adapter()
        adapter = None if human is None else dialog_of(human, request)
        if not adapter:
            raise HumanInputUnavailable(f"Nobody is here to answer {question.message!r}.")
        asked = self._open[prompt_id] = _OpenQuestion(question, request)
        self._subscribers.publish(QuestionAsked(request))
        try:
            with asked.scope:
                reply = await reply_of(adapter, request)
                if not asked.scope.cancel_called:
                    self.answer(prompt_id, reply)
        finally:
            del self._open[prompt_id]
            self._subscribers.publish(QuestionClosed(prompt_id))
        await trio.lowlevel.checkpoint()  # A reply that outlived an abort counts for nothing.
        if asked.answer is None:
            raise HumanInputUnavailable(f"The user did not answer {question.message!r}.")
        return asked.answer

    def answer(self, prompt_id: str, reply: object) -> None:
        """Settle an open question. `None` declines it. Raises `InvalidInput` if the reply does not fit."""
        asked = self._open.get(prompt_id)
        if asked is None or asked.scope.cancel_called:
            raise InvalidInput(f"The session has no open question {prompt_id!r}.")
        asked.answer = None if reply is None else asked.question.accept(reply)
        asked.scope.cancel()

    def bind(self, human: HumanInput | None) -> None:
        """Use this adapter from now on. The questions that are open go unanswered."""
        self._current_adapter = lambda: human
        self.close()

    def close(self) -> None:
        """End every open question without an answer."""
        for asked in self._open.values():
            asked.scope.cancel()
