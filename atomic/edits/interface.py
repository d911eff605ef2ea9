"""What operations take and give about edits. Every command loads this module, and few need the others."""

from collections.abc import Sequence

import attrs
import msgspec

from atomic.values.errors import InvalidInput


class CodeWish(msgspec.Struct, frozen=True):
    """What a resume says about code. With nothing set, the usual rule holds."""

    latest: bool = False
    """Use today's code, or refuse."""
    accept: Sequence[str] = ()
    """The same, and keep the results of the steps with these names or ids although they do not match."""
    stored: bool = False
    """Use the code that the run last ran on, or refuse."""

    def __post_init__(self) -> None:
        if self.stored and self.insists_on_latest:
            raise InvalidInput("A run goes on with either today's code or its stored code, so ask for only one.")

    @property
    def insists_on_latest(self) -> bool:
        """Whether only today's code will do."""
        return self.latest or bool(self.accept)


USUAL_CODE = CodeWish()


@attrs.frozen
class RunCheck:
    """Whether one unfinished run replays on today's code."""

    run_id: str
    name: str
    """The workflow's name."""
    replays: bool
    step: str | None = None
    """The name of the first step at which it does not."""
    reason: str | None = None
    """Why it does not. For a run that does, what could still leave it on its old code."""
