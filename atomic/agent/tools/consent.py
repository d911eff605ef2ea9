"""Keeps a command from running unconfined, on a machine with no sandbox, unless the user has said that it may."""

import msgspec
import trio

from atomic.agent.protocol import AskPerson
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.setting import turn_off_for_user
from atomic.values.errors import AtomicError, Blocked
from atomic.values.questions import Question

_QUESTION = Question(
    "confirm",
    "This machine offers no sandbox. May agents run commands with all of your rights, from now on?\n"
    "Yes sets sandbox.mode to false in your settings. To have a sandbox, say no and install bubblewrap.",
)


class SandboxCheck(msgspec.Struct):
    """Checks, before an agent's commands, that they may run. It asks the user at most once."""

    _sandbox: Sandbox
    _ask: AskPerson | None
    _asked: bool = False
    _passed: bool = False
    _lock: trio.Lock = msgspec.field(default_factory=trio.Lock)

    async def require(self) -> None:
        """Return if a command may run. Raises what `Sandbox.require` does, unless the user turns the sandbox off."""
        if self._passed:
            return
        async with self._lock:
            try:
                await trio.to_thread.run_sync(self._sandbox.require)
            except Blocked:
                if not await self._user_agrees():
                    raise
                turn_off_for_user()
            self._passed = True

    async def _user_agrees(self) -> bool:
        if self._asked or not self._ask:
            return False
        try:
            answer = await self._ask("no sandbox", _QUESTION)
        except AtomicError:  # Nobody is there to answer.
            answer = None
        self._asked = True
        return answer is True
