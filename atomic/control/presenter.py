"""Puts the open questions of hosted runs to the host program."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import trio

from atomic.actors.core import ActorGone
from atomic.actors.requests import AnswerGate
from atomic.control.host import Host, Hosted
from atomic.control.updates import Update, listening
from atomic.control.views import PendingInput, pending_input
from atomic.journal.events import RunChanged, StepStarted
from atomic.journal.selectors import open_gates
from atomic.values.errors import InvalidInput


class Dialogs(Protocol):
    """An object with a method for each kind of question: `confirm`, and any of the other kinds that it can show."""

    async def confirm(self, request: PendingInput, /) -> bool | None:
        """Ask a yes-or-no question, and return the answer, or `None` to leave the question open."""


HumanInput: TypeAlias = Dialogs | Callable[[PendingInput], object]
"""What a program gives a runtime so that it can ask a person.

A call is cancelled when its question closes. `None`, an error or an invalid reply leaves the question open.
"""


def dialog_of(human: HumanInput, request: PendingInput) -> Callable[[PendingInput], object] | None:
    """Return what asks this kind of question, if anything does. Without a method `review`, a review is confirmed."""
    if callable(human):
        return human
    if request.kind == "review":
        return getattr(human, "review", human.confirm)
    return getattr(human, request.kind, None)


async def reply_of(ask: Callable[[PendingInput], object], request: PendingInput) -> Any:
    """Return what `ask` replies to a question. A plain function runs in a thread, because it may block."""
    if inspect.iscoroutinefunction(ask) or inspect.iscoroutinefunction(type(ask).__call__):
        reply = ask(request)
    else:
        # The list keeps Trio from refusing a function that returns a coroutine.
        [reply] = await trio.to_thread.run_sync(lambda: [ask(request)], abandon_on_cancel=True)
    if inspect.isawaitable(reply):
        reply = await reply
    if request.kind == "confirm" and not isinstance(reply, bool | None):
        raise InvalidInput(f"A confirm takes True or False, and the host gave {reply!r}.")
    return reply


class Presenter:
    """Puts each open question of this process's runs to the bound `HumanInput` once, and records the reply."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.human: HumanInput | None = None
        self._shown: dict[str, dict[int, trio.CancelScope | None]] = {}
        """For each run, the gates put to this adapter, with a scope while it is still asking."""
        self._listening = contextlib.ExitStack()

    def bind(self, human: HumanInput | None) -> None:
        """Withdraw the questions that are being asked, and put all open ones to `human` from now on."""
        if not (human is None or callable(human) or hasattr(human, "confirm")):
            raise InvalidInput(f"human_input must be a function, or have a `confirm` method. Got {human!r}.")
        for run_id in list(self._shown):
            self._withdraw(run_id)
        self.human = human
        self._listening.close()
        if human:
            self._listening.enter_context(listening(self._host, self._on_update))
        for hosted in self._host.runs.value.values():
            self._present(hosted)
            hosted.log.touch()  # A `wait` that went on because a person was being asked looks again.

    def is_asking(self, run_id: str) -> bool:
        """Tell whether a person is being asked one of the run's questions."""
        return any(self._shown.get(run_id, {}).values())

    def _withdraw(self, run_id: str) -> None:
        for scope in self._shown.pop(run_id, {}).values():
            if scope:
                scope.cancel()

    def _on_update(self, update: Update) -> None:
        run_id = update.state.run_id
        if update.released:
            self._withdraw(run_id)
        elif update.owner and self._may_change_questions(update):
            self._present(self._host.runs.value[run_id])

    def _may_change_questions(self, update: Update) -> bool:
        """Tell whether a commit may have opened or closed a question, without looking at every node."""
        state = update.state
        shown = self._shown.get(state.run_id, ())
        for event in update.events:
            opens_gate = type(event) is StepStarted and event.kind == "gate"
            step = getattr(event, "step", None)
            # A fork records the worktree of a reused stage before that step has started.
            touches_gate = step is not None and step < len(state.nodes) and state.nodes[step].start.kind == "gate"
            if opens_gate or touches_gate or type(event) is RunChanged:
                return True
        return any(state.nodes[index].status != "waiting" for index in shown)

    def _present(self, hosted: Hosted) -> None:
        state = hosted.log.state
        if not self.human:
            return
        shown = self._shown.setdefault(state.run_id, {})
        gates = {gate.index: gate for gate in open_gates(state)}
        for index in shown.keys() - gates.keys():
            scope = shown.pop(index)
            if scope:
                scope.cancel()
        if state.status != "paused":
            for index in sorted(gates.keys() - shown.keys()):
                shown[index] = scope = trio.CancelScope()
                request = pending_input(state, gates[index])
                self._host.supervisor.start(functools.partial(self._ask, self.human, hosted, index, request, scope))

    async def _ask(
        self, human: HumanInput, hosted: Hosted, index: int, request: PendingInput, scope: trio.CancelScope
    ) -> None:
        try:
            with scope:
                ask = dialog_of(human, request)
                reply = await reply_of(ask, request) if ask else None
                if reply is None or scope.cancel_called:
                    return
                await hosted.ref.ask(AnswerGate(request.prompt_id, reply, "user"))
        except ActorGone:
            return
        except Exception as error:
            self._host.services.diagnose("human_input", f"{request.message!r} stays open: {error!r}")
        finally:
            shown = self._shown.get(request.run_id, {})
            if shown.get(index) is scope:
                shown[index] = None
            hosted.log.touch()
