"""Keys that a command prints, such as a cloud's short-lived tokens."""

import base64
import contextlib
import math
import time
from pathlib import Path

import trio

from atomic.models.failures import RequestFailed
from atomic.system.processes import CannotStart, Processes, TooMuchOutput
from atomic.values.records import load
from atomic.values.secrets import error_text, remember_key

_COMMAND_SECONDS = 60
_RENEWED_EARLY_SECONDS = 60


class KeyCommand:
    """Runs one command for all the requests that need its key, and again only when the key is old or refused."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._running = trio.Lock()
        self._key: str | None = None
        self._failure: RequestFailed | None = None
        self._ended_at = -math.inf
        """When the command last ended, on Trio's clock."""
        self._good_until = -math.inf
        """The time of day, which unlike Trio's clock goes on while the machine sleeps."""

    async def key(self, lifetime: float) -> str:
        """Return the key, which is kept for `lifetime` seconds. Raises `RequestFailed` if the command gives none."""
        asked_at = trio.current_time()
        async with self._running:
            if self._failure and self._ended_at > asked_at:  # It failed while this request waited for it.
                raise RequestFailed(self._failure.kind, str(self._failure))
            if self._key is None or (time.time() >= self._good_until and self._ended_at <= asked_at):
                self._key = self._failure = None
                try:
                    self._key = await self._run()
                except RequestFailed as failure:
                    self._failure = failure
                    raise
                finally:
                    self._ended_at = trio.current_time()
                self._good_until = min(time.time() + lifetime, _expiry_of(self._key) - _RENEWED_EARLY_SECONDS)
            return self._key

    def forget(self, key: str) -> None:
        """Take note that a key was refused. If another request has renewed it already, the new one stays."""
        if key == self._key:
            self._key = None

    async def _run(self) -> str:
        try:
            async with contextlib.aclosing(Processes()) as processes:
                with trio.fail_after(_COMMAND_SECONDS):
                    # Not in the project, where an agent could have put a file that the command would load.
                    finished = await processes.run(self._command, cwd=Path.home())
        except trio.TooSlowError:
            raise _failed(f"did not end in {_COMMAND_SECONDS} s") from None
        except (CannotStart, TooMuchOutput) as error:
            raise _failed(f"failed: {error}") from None
        key = finished.stdout.strip()
        if finished.exit_code != 0:
            said = " ".join(error_text(finished.stderr).split())[-500:]
            raise _failed(f"exited with {finished.exit_code}: {said or 'no reason given'}")
        if not key:
            raise _failed("printed nothing")
        remember_key(key)
        return key


def _failed(what: str) -> RequestFailed:
    return RequestFailed("auth_required", f"its apiKey command {what}")


def _expiry_of(key: str) -> float:
    """Return the time of day at which a JSON Web Token expires, or infinity for any other key."""
    try:
        _, claims, _ = key.split(".")
        return float(load(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return math.inf
