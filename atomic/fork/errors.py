"""The error of a fork that needs a decision."""

from collections.abc import Mapping

from atomic.values.errors import AtomicError


class StaleSteps(AtomicError):
    """A fork would reuse steps although someone has since changed files that they could have read. No run was made.

    Attributes:
        listing: The part of the message that names the steps.
        steps: The reason for each of them, by its index in the source.
    """

    code = "stale_steps"

    def __init__(self, listing: str, steps: Mapping[int, str]) -> None:
        super().__init__(f"{listing}\nAdd --rerun to run them again, or --keep-files to reuse their results.")
        self.listing = listing
        self.steps = dict(steps)
