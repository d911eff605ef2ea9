"""Puts the open questions of hosted runs to the host program."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import trio

from atomic.actors.core import ActorGone
from atomic.actors.requests import Answer
from atomic.control.host import Host, Hosted
from atomic.control.views import PendingInput, pending_input
from atomic.journal.events import Event, RunChanged
from atomic.journal.selectors import open_gates
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput


class Dialogs(Protocol):
    """A method for each kind of question: `confirm`, and any of `input`, `select`, `editor` and `questionnaire`."""

    async def confirm(self, request: PendingInput, /) -> bool | None: ...


HumanInput: TypeAlias = Dialogs | Callable[[PendingInput], object]
"""A call is cancelled when its question closes. `None`, an error or an invalid reply leaves the question open."""


async def reply_of(ask: Callable[[PendingInput], object], request: PendingInput) -> Any:
    """A plain function runs in a thread, because it may block on a person."""
    if inspect.iscoroutinefunction(ask) or inspect.iscoroutinefunction(type(ask).__call__):
        reply = ask(request)
    else:
        [reply] = await trio.to_thread.run_sync(lambda: [ask(request)], abandon_on_cancel=True)
    reply = await reply if inspect.isawaitable(reply) else reply
    if request.kind == "confirm" and not isinstance(reply, bool | None):
        raise InvalidInput(f"A confirm takes True or False, and the host gave {reply!r}.")
    return reply


class Presenter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.human: HumanInput | None = None
        self._shown: dict[str, dict[int, trio.CancelScope | None]] = {}
        """For each run, the gates put to this adapter, with a scope while it is still asking."""
        host.on_commit.append(self._changed)
        host.on_released.append(lambda hosted: self._withdraw(hosted.log.state.run_id))

    def bind(self, human: HumanInput | None) -> None:
        if not (human is None or callable(human) or hasattr(human, "confirm")):
            raise InvalidInput(f"human_input must be a function, or have a `confirm` method. Got {human!r}.")
        for run_id in list(self._shown):
            self._withdraw(run_id)
        self.human = human
        for hosted in self._host.runs.value.values():
            self._present(hosted)
            hosted.log.touch()

    def is_asking(self, run_id: str) -> bool:
        return any(self._shown.get(run_id, {}).values())

    def _withdraw(self, run_id: str) -> None:
        for scope in self._shown.pop(run_id, {}).values():
            if scope:
                scope.cancel()

    def _changed(self, state: RunState, events: list[Event]) -> None:
        if self.human and (hosted := self._host.runs.value.get(state.run_id)):
            shown = self._shown.get(state.run_id, ())
            recent = state.nodes[-len(events) :] if events else ()
            if (
                any(node.start.kind == "gate" for node in recent)
                or any(type(event) is RunChanged or getattr(event, "step", None) in shown for event in events)
                or any(state.nodes[index].status != "waiting" for index in shown)
            ):
                self._present(hosted)

    def _present(self, hosted: Hosted) -> None:
        state = hosted.log.state
        if not self.human:
            return
        shown = self._shown.setdefault(state.run_id, {})
        gates = {gate.index: gate for gate in open_gates(state)}
        for index in shown.keys() - gates.keys():
            if scope := shown.pop(index):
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
                ask = human if callable(human) else getattr(human, request.kind, None)
                reply = await reply_of(ask, request) if ask else None
                if reply is None or scope.cancel_called:
                    return
                await hosted.ref.ask(Answer(request.prompt_id, reply, "user"))
        except ActorGone:
            return
        except Exception as error:
            self._host.services.diagnose("human_input", f"{request.message!r} stays open: {error!r}")
        finally:
            if (shown := self._shown.get(request.run_id, {})).get(index) is scope:
                shown[index] = None
            hosted.log.touch()
