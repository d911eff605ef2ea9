"""What the delivery calls return and raise."""

from collections.abc import Mapping

import attrs

from atomic.values.errors import StageFailed, StepFailed


@attrs.frozen
class Commit:
    """A commit that `ctx.git.commit` made.

    Attributes:
        id: Its full id.
        files: The paths that it changed, from the top of the repository.
    """

    id: str
    files: list[str]


@attrs.frozen
class Merge:
    """What `ctx.git.merge` did with each branch that it was given.

    Attributes:
        merged: The branches whose work the folder now has, in the order in which they were merged.
        rejected: The reason for each branch that was set aside. Those branches are as they were.
    """

    merged: list[str]
    rejected: dict[str, str]


@attrs.frozen
class Review:
    """A person's answer to `ctx.ui.review`.

    Attributes:
        approved: Whether they said yes to the files as they are now.
        feedback: What they wrote in place of yes or no, or else "".
    """

    approved: bool
    feedback: str = ""


class CheckFailed(StageFailed):
    """A stage's `check` still failed after its last round. The agent's changes stay in the files.

    Attributes:
        answer: The agent's last message.
        exit_code: The command's exit status.
        stdout: The end of its standard output.
        stderr: The end of its standard error.
    """

    code = "check_failed"

    def __init__(self, message: str, answer: str, exit_code: int, stdout: str, stderr: str) -> None:
        super().__init__(message)
        self.answer = answer
        self.exit_code = exit_code
        self.stdout = stdout
        self.stderr = stderr


class CommitRefused(StepFailed):
    """The run's changes hold something that is rarely meant to be committed. Nothing was committed.

    Attributes:
        files: The reason for each file or folder that stands in the way.
    """

    code = "commit_refused"

    def __init__(self, message: str, files: Mapping[str, str]) -> None:
        super().__init__(message)
        self.files = dict(files)
